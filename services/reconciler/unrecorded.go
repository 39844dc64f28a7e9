package reconciler

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const (
	// longestSale is how long before its payment a transaction is looked for.
	longestSale = 24 * time.Hour
	// clockSlack is how far a node's clock may be behind this one's.
	clockSlack = 5 * time.Minute
)

// Unrecorded returns the payments since a time that the sites' providers hold and that none of the
// journals does. With an error, it still returns what the other providers showed.
func Unrecorded(
	ctx context.Context, sites []*pipeline.Pipeline, journals []*journal.Journal, since time.Time,
) ([]pipeline.Received, error) {
	began := time.Now()
	recorded := newBooks()
	if err := recorded.read(ctx, journals, since.Add(-longestSale)); err != nil {
		return nil, err
	}
	var missing []pipeline.Received
	var failures []error
	for _, p := range sites {
		for _, auditor := range pipeline.Guests[pipeline.Auditor](p) {
			err := auditor.Unrecorded(ctx, since, recorded, func(r pipeline.Received) { missing = append(missing, r) })
			if err != nil {
				failures = append(failures, fmt.Errorf("site %s: %w", p.Config().Site, err))
			}
		}
	}

	// Sales have gone on meanwhile. Each was in the journal before its money moved.
	if err := recorded.read(ctx, journals, began.Add(-clockSlack)); err != nil {
		return nil, err
	}
	missing = slices.DeleteFunc(missing, func(r pipeline.Received) bool { return recorded.Count(r.Name) > 0 })
	slices.SortFunc(missing, func(a, b pipeline.Received) int { return a.At.Compare(b.At) })
	return missing, errors.Join(failures...)
}

// books implements pipeline.Books. It keeps hashes, so that a million sales take tens of megabytes.
type books struct {
	seed     maphash.Seed
	names    map[uint64]int32
	accounts map[string]bool
}

func newBooks() *books {
	return &books{seed: maphash.MakeSeed(), names: map[uint64]int32{}, accounts: map[string]bool{}}
}

// read adds the transactions of every site and status. The reconciler answers for those that are not settled.
func (b *books) read(ctx context.Context, journals []*journal.Journal, since time.Time) error {
	for _, j := range journals {
		for tx, err := range j.Each(ctx, journal.Filter{Cash: true, Since: since}) {
			if err != nil {
				return err
			}
			b.add(tx.ID)
			b.add(string(tx.Payment.Evidence))
			if tx.Payment.Captured() > 0 {
				b.add(tx.Payment.Reference)
			}
		}
	}
	return nil
}

func (b *books) add(name string) { b.names[maphash.String(b.seed, name)]++ }

func (b *books) Count(name string) int { return int(b.names[maphash.String(b.seed, name)]) }

func (b *books) Claim(account string) bool {
	first := !b.accounts[account]
	b.accounts[account] = true
	return first
}
