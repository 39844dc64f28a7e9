package evm

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Audit is a mechanism's search for payments that the books lack, as in pipeline.Auditor.
type Audit struct {
	Mechanism string
	Since     time.Time
	Books     pipeline.Books
	Report    func(pipeline.Received)
	// Payments returns the transfers to pay_to that a transaction made by the mechanism.
	Payments func(ctx context.Context, network *Network, transaction common.Hash, mined *Receipt) ([]Payment, error)
}

// Payment is a transfer, and the evidence that the journal would hold for it.
type Payment struct {
	Transfer
	Evidence []byte
}

// Run searches the networks. A transaction's receipt is fetched only if the books do not account for its transfers.
func (a Audit) Run(ctx context.Context, networks []*Network) error {
	var failures []error
	for _, network := range networks {
		if network.Node == nil || !a.Books.Claim(fmt.Sprint(a.Mechanism, network.ID, network.Token.Address, network.PayTo)) {
			continue
		}
		err := network.Incoming(ctx, a.Since, func(transaction common.Hash, transfers int) error {
			if a.Books.Count(transaction.Hex()) >= transfers {
				return nil
			}
			return a.examine(ctx, network, transaction)
		})
		if err != nil {
			failures = append(failures, fmt.Errorf("listing transfers on %s: %w", network.Name, err))
		}
	}
	return errors.Join(failures...)
}

// examine reports a transaction's payments that the books lack.
func (a Audit) examine(ctx context.Context, network *Network, transaction common.Hash) error {
	mined, err := network.Node.Receipt(ctx, transaction)
	if err != nil {
		return err
	}
	if mined == nil {
		return fmt.Errorf("the node lists transaction %s, and has no receipt for it", transaction)
	}
	payments, err := a.Payments(ctx, network, transaction, mined)
	if err != nil {
		return err
	}
	for _, paid := range payments {
		name := string(paid.Evidence)
		if a.Books.Count(name) > 0 {
			continue
		}
		at, err := network.Node.MinedAt(ctx, mined)
		if err != nil || at.Unix() < a.Since.Unix() {
			return err
		}
		amount, err := money.FromUnits(paid.Value.Big(), network.Token.Decimals)
		if err != nil || amount == 0 {
			continue // no price could have been that amount
		}
		a.Report(pipeline.Received{
			Name: name, At: at, Price: money.Price{Amount: amount, Currency: network.Token.Currency},
			Payer: paid.From.Hex(), Network: network.ID, Reference: transaction.Hex(),
		})
	}
	return nil
}
