package eip3009

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
)

// Unrecorded implements pipeline.Auditor. Only transfers by authorization count, so an ordinary one to
// pay_to is not listed. A transaction's receipt is fetched only if the books do not account for its transfers.
func (b base) Unrecorded(ctx context.Context, since time.Time, books pipeline.Books, report func(pipeline.Received)) error {
	var failures []error
	for _, network := range b.Networks {
		if network.Node == nil || !books.Claim(fmt.Sprint("eip3009", network.ID, network.Token.Address, network.PayTo)) {
			continue
		}
		audit := audit{network: network, since: since, books: books, report: report}
		err := network.Incoming(ctx, since, func(transaction common.Hash, transfers int) error {
			if books.Count(transaction.Hex()) >= transfers {
				return nil
			}
			return audit.examine(ctx, transaction)
		})
		if err != nil {
			failures = append(failures, fmt.Errorf("listing transfers on %s: %w", network.Name, err))
		}
	}
	return errors.Join(failures...)
}

// audit is the search of one network.
type audit struct {
	network *evm.Network
	since   time.Time
	books   pipeline.Books
	report  func(pipeline.Received)
}

// examine reports a transaction's payments that the books lack.
func (a audit) examine(ctx context.Context, transaction common.Hash) error {
	mined, err := a.network.Node.Receipt(ctx, transaction)
	if err != nil {
		return err
	}
	if mined == nil {
		return fmt.Errorf("the node lists transaction %s, and has no receipt for it", transaction)
	}
	for _, paid := range authorizedTransfers(mined, a.network) {
		name := string(paid.encode())
		if a.books.Count(name) > 0 {
			continue
		}
		at, err := a.network.Node.MinedAt(ctx, mined)
		if err != nil || at.Unix() < a.since.Unix() {
			return err
		}
		amount, err := money.FromUnits(paid.Value.Big(), a.network.Token.Decimals)
		if err != nil || amount == 0 {
			continue // no price could have been that amount
		}
		a.report(pipeline.Received{
			Name: name, At: at, Price: money.Price{Amount: amount, Currency: a.network.Token.Currency},
			Payer: paid.From.Hex(), Network: a.network.ID, Reference: transaction.Hex(),
		})
	}
	return nil
}

// authorizedTransfers returns the transfers to pay_to that come right after the use of their sender's nonce.
func authorizedTransfers(mined *evm.Receipt, network *evm.Network) []evidence {
	var found []evidence
	events := mined.EventsOf(network.Token.Address)
	for i := 1; i < len(events); i++ {
		used, next := events[i-1], events[i]
		if len(used.Topics) != 3 || used.Topics[0] != usedEvent {
			continue
		}
		transfer := evm.Transfer{
			Token: network.Token.Address, From: common.BytesToAddress(used.Topics[1][:]),
			To: network.PayTo, Value: common.BytesToHash(next.Data),
		}
		if transfer.Matches(next) {
			found = append(found, evidence{Transfer: transfer, nonce: used.Topics[2]})
		}
	}
	return found
}
