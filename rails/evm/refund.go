package evm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// CheckRefundOf is a mechanism's CheckRefund, for a payment that made the given transfer.
func (a *Acceptor) CheckRefundOf(ctx context.Context, tx *journal.Transaction, paid Transfer, amount money.Amount, reference string) error {
	hash, ok := ParseHash(reference)
	if !ok {
		return errors.New("a refund's reference is its transaction hash: 0x and 64 hexadecimal digits")
	}
	due := money.Price{Amount: amount, Currency: tx.Payment.Price.Currency}
	q, err := a.Inquire(ctx, tx)
	if err != nil {
		return err
	}
	part, err := q.partOf(paid, amount)
	if err != nil {
		return err
	}
	mined, err := q.Node.Receipt(ctx, hash)
	if err != nil {
		return err
	}
	if mined == nil {
		return fmt.Errorf("%s has no mined transaction %s", q.Name, reference)
	}
	if !slices.ContainsFunc(mined.EventsOf(paid.Token), part.isRefundedBy) {
		return fmt.Errorf("%s does not transfer exactly %s to the payer, %s", reference, due, paid.From)
	}
	early, err := q.precedesPayment(ctx, mined)
	if err != nil {
		return err
	}
	if early {
		return fmt.Errorf("%s was made before the payment", reference)
	}
	return q.Confirmed(mined)
}

// partOf returns the payment's transfer, as if it had been of another amount.
func (q *Inquiry) partOf(paid Transfer, amount money.Amount) (Transfer, error) {
	if paid.Token != q.Token.Address { // so its decimals are not known
		if amount != q.Tx.Payment.Price.Amount {
			return paid, fmt.Errorf("%s no longer takes the payment's token, so only all of it can be refunded", q.Name)
		}
		return paid, nil
	}
	units, err := amount.Units(q.Token.Decimals)
	if err != nil {
		return paid, err
	}
	paid.Value = common.BigToHash(units)
	return paid, nil
}

// isRefundedBy accepts a refund from any wallet but the payer's, since pay_to is often an address
// that the merchant cannot send from.
func (t Transfer) isRefundedBy(event Event) bool {
	if len(event.Topics) < 2 {
		return false
	}
	refund := Transfer{Token: t.Token, From: common.BytesToAddress(event.Topics[1][:]), To: t.From, Value: t.Value}
	return refund.From != t.From && refund.Matches(event)
}

// precedesPayment compares blocks, or clocks when an operator settled the payment without a hash.
func (q *Inquiry) precedesPayment(ctx context.Context, mined *Receipt) (bool, error) {
	if hash, ok := ParseHash(q.Tx.Payment.Reference); ok {
		payment, err := q.Node.Receipt(ctx, hash)
		if err != nil {
			return false, err
		}
		if payment != nil {
			return mined.Block < payment.Block, nil
		}
	}
	minedIn, err := q.Node.Block(ctx, mined.Block.String())
	return int64(minedIn.Time) < q.Tx.CreatedAt.Unix(), err
}
