package journal_test

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed/pgtest"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/tables"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/postgres"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/report"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/sqlite"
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
	tx.Refund("re_1")
	file.commit(journal.Change{Transaction: tx}, nil)
	noError(t, file.CloseBooks(t.Context(), file.now()))
	_, err := report.New(file.Journal, file.now).Summarize(t.Context())
	noError(t, err)

	_, err = server.Import(t.Context(), meddler{file.Store(), func() { file.commit(balances(credit("b", 1)), nil) }})
	if err == nil || !strings.Contains(err.Error(), "verifying balances") {
		t.Fatalf("copying a journal that was changing: %v", err)
	}
	copies, err := server.Import(t.Context(), file.Store())
	noError(t, err)
	copied := openNode(t, server)
	for _, table := range copies {
		if want := file.count(table.Table); copied.count(table.Table) != want || table.Rows != int64(want) {
			t.Errorf("%+v, want %d rows", table, want)
		}
	}
	if all := file.count("sqlite_schema WHERE type = 'table' AND name NOT IN ('nodes', 'history', 'witnesses')"); len(copies) != all || !slices.Contains(copies, tables.Copied{Table: "results", Rows: 3}) {
		t.Errorf("copied %v of %d tables", copies, all)
	}
	if got, want := copied.read(tx.ID), file.read(tx.ID); !reflect.DeepEqual(got, want) {
		t.Errorf("copied %+v\nas %+v", want, got)
	}
	if _, err := server.Import(t.Context(), file.Store()); err == nil || !strings.Contains(err.Error(), "replaces nothing") {
		t.Errorf("a second copy: %v", err)
	}

	// And back again.
	backup := sqliteSource(t)
	if count, err := sqlite.Backup(t.Context(), copied.Store(), backup.Path); count != 3 || err != nil {
		t.Fatalf("backed up %d transactions: %v", count, err)
	}
	restored := openNode(t, backup)
	if got, want := restored.read(tx.ID), file.read(tx.ID); !reflect.DeepEqual(got, want) || restored.count("results WHERE body IS NULL") != file.count("results WHERE body IS NULL") {
		t.Errorf("backed up %+v\nas %+v", want, got)
	}
}

// restless is a store that changes before each read of its snapshot.
type restless struct {
	*postgres.Store
	change func()
}

func (r restless) Snapshot(ctx context.Context, use func(journal.Read) error) error {
	return r.Store.Snapshot(ctx, func(read journal.Read) error {
		return use(func(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
			r.change()
			return read(ctx, query, args...)
		})
	})
}

func TestPostgresBackupIsOfOneMoment(t *testing.T) {
	t.Parallel()
	n, backup := openNode(t, postgresSource(t, pgtest.Schema(t))), sqliteSource(t)
	sell := func() {
		change := balances(credit("b", 1))
		change.Transaction = n.sale(journal.Settled)
		n.commit(change, nil)
	}
	sales, err := sqlite.Backup(t.Context(), restless{n.Store().(*postgres.Store), sell}, backup.Path)
	noError(t, err)
	if balance, err := openNode(t, backup).Balance(t.Context(), "b"); err != nil || sales != 1 || balance.Amount != 1 {
		t.Errorf("the backup has %d sales and %+v: %v", sales, balance, err)
	}
}

func TestPostgresFindsDamage(t *testing.T) {
	t.Parallel()
	server := pgtest.New(t)
	n := openNode(t, postgresSource(t, server.URL))
	verify := func() error { return n.Store().(journal.Verifier).Verify(t.Context()) }
	expectDamage := func(words string) {
		t.Helper()
		if err := verify(); err == nil || errors.Is(err, journal.ErrAway) || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
	n.commit(journal.Change{Transaction: n.sale(journal.Settled)}, nil)
	noError(t, verify())
	pgtest.Exec(t, server.URL, "ALTER TABLE balances SET UNLOGGED")
	expectDamage("balances: it is unlogged")
	pgtest.Exec(t, server.URL, "ALTER TABLE claims DROP CONSTRAINT claims_pkey")
	expectDamage("claims: its primary key")

	rows, err := n.Store().Query(t.Context(), "SELECT current_setting('data_directory') || '/' || pg_relation_filepath('transactions')")
	noError(t, err)
	defer rows.Close()
	var file string
	rows.Next()
	noError(t, errors.Join(rows.Scan(&file), rows.Err(), rows.Close()))
	pgtest.Exec(t, server.URL, "VACUUM FREEZE transactions") // so that nothing touches its page again
	pgtest.Exec(t, server.URL, "CHECKPOINT")
	noError(t, server.Crash())
	noError(t, os.WriteFile(file, bytes.Repeat([]byte{0xff}, 8192), 0))
	noError(t, server.Resume())
	eventually(t, "a new connection", func() bool { return !errors.Is(verify(), journal.ErrAway) })
	expectDamage("transactions: ERROR: invalid page")
}
