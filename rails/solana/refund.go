package solana

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"slices"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// CheckRefund implements pipeline.RefundChecker. It goes by the balances that the transaction changed, so the
// refund may come from any wallet, by any program. The merchant often cannot send from pay_to directly.
func (m *exact) CheckRefund(ctx context.Context, tx *journal.Transaction, amount money.Amount, reference string) error {
	id, ok := parseSignature(reference)
	if !ok {
		return errors.New("a refund's reference is its transaction's signature: about 88 base58 characters")
	}
	n, recorded, err := m.recall(&tx.Payment)
	if err != nil {
		return err
	}
	price := money.Price{Amount: amount, Currency: tx.Payment.Price.Currency}
	units, err := price.Amount.Units(recorded.decimals)
	if err != nil {
		return err
	}

	final, err := n.node.newest(ctx, finalized)
	if err != nil {
		return err
	}
	refund, err := n.node.transaction(ctx, id)
	switch {
	case err != nil:
		return err
	case refund == nil:
		return fmt.Errorf("%s has no confirmed transaction %s", n.name, reference)
	case refund.Meta.Error.happened || refund.gainOf(tx.Payment.Payer, recorded).Cmp(units) != 0:
		return fmt.Errorf("%s does not transfer exactly %s to the payer, %s", reference, price, tx.Payment.Payer)
	}
	early, err := n.node.precedesPayment(ctx, refund, tx)
	switch {
	case err != nil:
		return err
	case early:
		return fmt.Errorf("%s was made before the payment", reference)
	case refund.Slot > final.slot:
		return errors.New("the transfer is not final yet; try again in a few seconds")
	}
	return nil
}

// gainOf returns how many units of a payment's token the transaction added to the
// payer's accounts. The account that paid counts as one, since the payer may be its delegate.
func (l *landed) gainOf(payer string, paid evidence) *big.Int {
	sourceIndex := -1
	if tx, err := decodeTransaction(l.Raw.bytes); err == nil {
		sourceIndex = slices.Index(tx.keys, paid.source)
	}
	mint := paid.mint.String()
	total := func(balances []tokenBalance) *big.Int {
		sum := new(big.Int)
		for _, balance := range balances {
			if balance.Mint == mint && (balance.Owner == payer || balance.Index == sourceIndex) {
				sum.Add(sum, new(big.Int).SetUint64(balance.Amount.Units))
			}
		}
		return sum
	}
	return new(big.Int).Sub(total(l.Meta.After), total(l.Meta.Before))
}

// precedesPayment compares slots, or clocks when an operator settled the payment without a signature.
func (n *node) precedesPayment(ctx context.Context, refund *landed, tx *journal.Transaction) (bool, error) {
	if id, ok := parseSignature(tx.Payment.Reference); ok {
		payment, err := n.transaction(ctx, id)
		if err != nil {
			return false, err
		}
		if payment != nil {
			return refund.Slot < payment.Slot, nil
		}
	}
	return refund.Time < tx.CreatedAt.Unix(), nil
}
