package testbed

import (
	"errors"
	"time"

	"github.com/caddyserver/caddy/v2"
	"golang.org/x/sync/errgroup"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/postgres"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/sqlite"
)

// OpenJournal opens the test's journal, of either kind, for the caller to close.
func (b *Bed) OpenJournal() *journal.Journal {
	b.t.Helper()
	var source journal.Source = &sqlite.Source{Path: b.Journal}
	if b.Database != "" {
		server := &postgres.Source{URL: b.Database}
		check(b.t, server.Provision(caddy.Context{}))
		source = server
	}
	store, err := source.Open(b.t.Context())
	check(b.t, err)
	return journal.New(store, time.Now)
}

// Documents measures the documents of a kind that have not expired.
func (b *Bed) Documents(kind string) (size journal.GroupSize) {
	b.t.Helper()
	j := b.OpenJournal()
	defer j.Close()
	const query = `SELECT count(*), coalesce(sum(length(data)), 0) FROM documents
		WHERE kind = ? AND (expires_at = 0 OR expires_at > ?)`
	rows, err := j.Store().Query(b.t.Context(), query, kind, time.Now().UnixMilli())
	check(b.t, err)
	defer rows.Close()
	rows.Next()
	check(b.t, errors.Join(rows.Scan(&size.Count, &size.Bytes), rows.Err()))
	return size
}

// Expire moves the recorded expiry of a purchase's proof to now, and waits until a final block is past it.
// A proof that was signed to expire soon would leave a slow machine no time to use it.
func (b *Bed) Expire(res *buyer.Response) {
	b.t.Helper()
	j, now := b.OpenJournal(), time.Now()
	defer j.Close()
	check(b.t, j.Store().Write(b.t.Context(), []journal.Statement{{
		SQL: "UPDATE transactions SET payable_until = ? WHERE id = ?", Args: []any{now.UnixMilli(), res.Receipt()},
	}}))
	b.RPC.SetFinalityLag(0)
	b.AwaitBlock(now)
}

// AwaitBlock waits until the chain's clock has reached a time.
func (b *Bed) AwaitBlock(at time.Time) {
	b.t.Helper()
	b.Eventually("a block", func() bool {
		head, err := b.Chain.Client.HeaderByNumber(b.t.Context(), nil)
		check(b.t, err)
		return int64(head.Time) >= at.Unix()
	})
}

// AwaitDisconnect waits until a gateway has noted that the buyer of an open purchase has left.
// Until then, the same call with a fresh proof is another purchase.
func (b *Bed) AwaitDisconnect() {
	b.t.Helper()
	j := b.OpenJournal()
	defer j.Close()
	b.Eventually("the gateway to notice that the buyer left", func() bool {
		open, err := j.Transactions(b.t.Context(), journal.Filter{Open: true})
		check(b.t, err)
		for _, tx := range open {
			marked, err := j.Marked(b.t.Context(), tx.RetryKey())
			if check(b.t, err); marked != nil {
				return true
			}
		}
		return false
	})
}

// Age makes a purchase as old as if it had been left alone for so long.
func (b *Bed) Age(res *buyer.Response, age time.Duration) {
	b.t.Helper()
	j, then := b.OpenJournal(), time.Now().Add(-age).UnixMilli()
	defer j.Close()
	check(b.t, j.Store().Write(b.t.Context(), []journal.Statement{{
		SQL:  "UPDATE transactions SET created_at = ?, executed_at = ?, updated_at = ? WHERE id = ?",
		Args: []any{then, then, then, res.Receipt()},
	}}))
}

// Copy fills the journal with transactions like an answer's own, all due to be reconciled, as an outage leaves them.
func (b *Bed) Copy(res *buyer.Response, copies int) {
	b.t.Helper()
	j := b.OpenJournal()
	defer j.Close()
	original, err := j.Transaction(b.t.Context(), res.Receipt())
	check(b.t, err)
	var commits errgroup.Group
	for range copies {
		tx := *original
		tx.ID = journal.NewID(time.Now())
		tx.Version = 0
		tx.CheckAt = time.Now()
		commits.Go(func() error { return j.Commit(b.t.Context(), journal.Change{Transaction: &tx}) })
	}
	check(b.t, commits.Wait())
}
