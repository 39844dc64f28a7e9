package journal_test

import (
	"context"
	"database/sql"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed/pgtest"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/postgres"
)

// meddler calls a function before each read.
type meddler struct {
	journal.Store
	before func()
}

func (m meddler) Query(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	m.before()
	return m.Store.Query(ctx, query, args...)
}

func TestImportCopiesEveryTableOrNothing(t *testing.T) {
	t.Parallel()
	file, server := openNode(t, sqliteSource(t)), postgresSource(t, pgtest.Schema(t))
	var tx *journal.Transaction
	for i, body := range [][]byte{nil, {}, {0, 255}} {
		tx = file.sale(journal.Settled)
		change := tx.Conclude(file.now())
		change.Result, change.Events = &journal.Result{Status: 200, Body: body}, []journal.Event{{Kind: "noted"}}
		change.Effects = journal.Effects{Claims: []journal.Claim{{Key: []byte{byte(i)}}}, Documents: []*journal.Document{{ID: tx.ID + "\xff", Data: body}}, Balances: []journal.BalanceChange{credit("b", 1)}}
		file.commit(change, nil)
	}
	_, err := file.Summarize(t.Context())
	noError(t, err)

	_, err = server.Import(t.Context(), meddler{file.Store(), func() { file.commit(balances(credit("b", 1)), nil) }})
	if err == nil || !strings.Contains(err.Error(), "verifying balances") {
		t.Fatalf("copying a journal that was changing: %v", err)
	}
	tables, err := server.Import(t.Context(), file.Store())
	noError(t, err)
	copied := openNode(t, server)
	for _, table := range tables {
		if want := file.count(table.Table); copied.count(table.Table) != want || table.Rows != int64(want) {
			t.Errorf("%+v, want %d rows", table, want)
		}
	}
	if all := file.count("sqlite_schema WHERE type = 'table' AND name <> 'nodes'"); len(tables) != all || !slices.Contains(tables, postgres.Imported{Table: "results", Rows: 3}) {
		t.Errorf("copied %v of %d tables", tables, all)
	}
	if got, want := copied.read(tx.ID), file.read(tx.ID); !reflect.DeepEqual(got, want) {
		t.Errorf("copied %+v\nas %+v", want, got)
	}
	if _, err := server.Import(t.Context(), file.Store()); err == nil || !strings.Contains(err.Error(), "replaces nothing") {
		t.Errorf("a second copy: %v", err)
	}
}
