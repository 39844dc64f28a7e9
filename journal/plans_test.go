package journal_test

import (
	"context"
	"database/sql"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/db"
)

// explainingStore keeps SQLite's plan for its last query.
type explainingStore struct {
	journal.Store
	plan string
}

func (s *explainingStore) Query(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	scan := func(rows *sql.Rows) (step string, err error) {
		err = rows.Scan(new(int), new(int), new(int), &step)
		return step, err
	}
	steps, err := db.All(ctx, s.Store, scan, "EXPLAIN QUERY PLAN "+query, args...)
	if err != nil {
		return nil, err
	}
	s.plan = strings.Join(steps, "\n")
	return s.Store.Query(ctx, query, args...)
}

func TestFrequentCountsGoByTheirIndexes(t *testing.T) {
	opened, err := sqliteSource(t).Open(t.Context())
	noError(t, err)
	store := &explainingStore{Store: opened}
	n := nodeOn(t, store)
	expectIndex := func(index string) {
		t.Helper()
		if !strings.Contains(store.plan, index) {
			t.Errorf("want %s used, in:\n%s", index, store.plan)
		}
	}

	_, err = n.GroupSizes(t.Context(), "shop", "task")
	noError(t, err)
	expectIndex("documents_grouped")

	_, err = n.Count(t.Context(), journal.Filter{Site: "shop", Unconfirmed: true})
	noError(t, err)
	expectIndex("transactions_unconfirmed")

	_, err = n.Transactions(t.Context(), journal.Filter{Site: "shop", Unconfirmed: true, Owed: true})
	noError(t, err)
	expectIndex("transactions_unconfirmed")
	expectIndex("transactions_unfinished")
}
