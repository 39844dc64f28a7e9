package solana

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Unrecorded implements pipeline.Auditor. Only transactions with the shape of a payment count, so a
// transfer whose sender paid its fee is not listed. One is fetched only if the books lack its signature.
func (m *exact) Unrecorded(ctx context.Context, since time.Time, books pipeline.Books, report func(pipeline.Received)) error {
	var failures []error
	for _, n := range m.networks {
		for _, receiver := range n.receivers {
			if n.node == nil || !books.Claim(n.id+" "+receiver.String()) {
				continue
			}
			search := audit{network: n, since: since, books: books, report: report}
			if err := search.run(ctx, receiver); err != nil {
				failures = append(failures, fmt.Errorf("listing transfers on %s: %w", n.name, err))
			}
		}
	}
	return errors.Join(failures...)
}

// audit is the search of one network.
type audit struct {
	*network
	since  time.Time
	books  pipeline.Books
	report func(pipeline.Received)
}

func (a audit) run(ctx context.Context, receiver address) error {
	for listed, err := range a.node.history(ctx, receiver, 0) {
		if err != nil {
			return err
		}
		if listed.isBefore(a.since) {
			return nil
		}
		if listed.Error.happened || a.books.Count(listed.ID.String()) > 0 {
			continue
		}
		found, err := a.node.listedTransaction(ctx, listed.ID)
		if err != nil {
			return err
		}
		a.examine(listed.ID, found)
	}

	start, err := a.node.historyStart(ctx)
	if err == nil && start.After(a.since) {
		return fmt.Errorf("the node's history begins only at %s", start.UTC().Format(time.RFC3339))
	}
	return err
}

// examine reports a transaction if it is a payment that the books lack.
func (a audit) examine(id signature, found *landed) {
	tx, err := decodeTransaction(found.Raw.bytes)
	if err != nil {
		return
	}
	paid, err := readTransfer(tx)
	if err != nil || !a.receives(paid) {
		return
	}
	name := string(newEvidence(tx, paid).encode())
	amount, err := money.FromUnits(new(big.Int).SetUint64(paid.units), a.token.decimals)
	// With an error or no amount, no price could have been that amount.
	if err != nil || amount == 0 || a.books.Count(name) > 0 {
		return
	}
	a.report(pipeline.Received{
		Name: name, At: time.Unix(found.Time, 0).UTC(), Price: money.Price{Amount: amount, Currency: a.token.currency},
		Payer: paid.payer.String(), Network: a.id, Reference: id.String(),
	})
}
