package journal_test

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/storetest"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

var (
	onEachStore    = storetest.OnEachStore
	sqliteSource   = storetest.SQLite
	postgresSource = storetest.Postgres
)

// node is one process's journal, with a clock that the test can move.
type node struct {
	*journal.Journal
	t     *testing.T
	ahead atomic.Int64
}

func openNode(t *testing.T, source journal.Source) *node {
	t.Helper()
	store, err := source.Open(t.Context())
	noError(t, err)
	return nodeOn(t, store)
}

func nodeOn(t *testing.T, store journal.Store) *node {
	n := &node{t: t}
	n.Journal = journal.New(store, n.now)
	t.Cleanup(func() { noError(t, n.Close()) })
	return n
}

func (n *node) serving() *node {
	n.t.Helper()
	noError(n.t, n.Serve(n.t.Context()))
	return n
}

func (n *node) now() time.Time {
	return time.Now().Add(time.Duration(n.ahead.Load())).Truncate(time.Millisecond).UTC()
}

// sale returns a transaction that is not yet committed, and has no owner.
func (n *node) sale(status journal.PaymentStatus) *journal.Transaction {
	return &journal.Transaction{
		ID: journal.NewID(n.now()), Site: "shop", Mode: journal.Test, Capability: "report", CreatedAt: n.now(), Fingerprint: []byte("same"),
		Payment:   journal.Payment{Status: status, Rail: "x402", Payer: "0xAb", Price: money.Price{Amount: 80, Currency: "USDC"}},
		Execution: journal.Execution{Status: journal.NotStarted}, Delivery: journal.Delivery{Status: journal.Pending},
	}
}

// commit expects a change to meet with a refusal, or with none.
func (n *node) commit(change journal.Change, want error) {
	n.t.Helper()
	if err := n.Commit(n.t.Context(), change); !errors.Is(err, want) {
		n.t.Fatalf("the commit returned %v, want %v", err, want)
	}
}

func (n *node) read(id string) *journal.Transaction {
	n.t.Helper()
	tx, err := n.Transaction(n.t.Context(), id)
	noError(n.t, err)
	return tx
}

func (n *node) count(table string) (count int) {
	n.t.Helper()
	rows, err := n.Store().Query(n.t.Context(), "SELECT count(*) FROM "+table)
	noError(n.t, err)
	defer rows.Close()
	rows.Next()
	noError(n.t, errors.Join(rows.Scan(&count), rows.Err()))
	return count
}

func credit(id string, amount money.Amount) journal.BalanceChange {
	return journal.BalanceChange{ID: id, Site: "shop", Mode: journal.Test, Currency: "USDC", Amount: amount}
}

func balances(changes ...journal.BalanceChange) journal.Change {
	return journal.Change{Effects: journal.Effects{Balances: changes}}
}

func claims(claims ...journal.Claim) journal.Change {
	return journal.Change{Effects: journal.Effects{Claims: claims}}
}

func documents(documents ...*journal.Document) journal.Change {
	return journal.Change{Effects: journal.Effects{Documents: documents}}
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !happened(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited a minute for %s", what)
		}
	}
}
