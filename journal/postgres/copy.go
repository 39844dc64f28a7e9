package postgres

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/history"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/tables"
)

// unhurried lets a transaction go through a large journal, and wait for the other side of a copy.
const unhurried = "SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL statement_timeout = 0"

// Import copies another store's journal, which nothing may be writing to, into
// this empty one. It commits only once every table reads the same from both.
// The original is refused from then on.
func (s *Source) Import(ctx context.Context, from journal.Store) ([]tables.Copied, error) {
	primary, err := findPrimary(ctx, s.config)
	if err != nil {
		return nil, classify(s.config, err)
	}
	db := stdlib.OpenDB(*primary.config, stdlib.OptionAfterConnect(makeReady))
	defer db.Close()
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, classify(s.config, err)
	}
	defer conn.Close()
	tx, err := conn.BeginTx(ctx, nil)
	if err != nil {
		return nil, err
	}
	defer func() { _ = tx.Rollback() }() // does nothing after Commit
	all := strings.Join(tables.Names(), ", ")
	if _, err := tx.ExecContext(ctx, unhurried+"; LOCK "+all+"; SELECT "+synchronous); err != nil {
		return nil, err
	}
	if err := checkEmpty(ctx, tx); err != nil {
		return nil, err
	}
	copied, err := tables.Copy(ctx, from.Query, tx.QueryContext, func(rows *tables.Rows) error {
		return conn.Raw(func(raw any) error {
			_, err := raw.(*stdlib.Conn).Conn().CopyFrom(ctx, pgx.Identifier{rows.Table}, rows.Columns, rows)
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	if _, err := tx.ExecContext(ctx, "ANALYZE "+all); err != nil {
		return nil, err
	}
	// Before the commit, so that no failure leaves two journals that can be served from.
	if err := from.Write(ctx, []journal.Statement{history.Moved("PostgreSQL at "+place(primary.config), time.Now())}); err != nil {
		return nil, fmt.Errorf("marking the original as moved: %w", err)
	}
	return copied, tx.Commit()
}

func checkEmpty(ctx context.Context, tx *sql.Tx) error {
	for _, table := range tables.Names() {
		var used bool
		if err := tx.QueryRowContext(ctx, "SELECT EXISTS (SELECT 1 FROM "+table+")").Scan(&used); err != nil {
			return err
		}
		if used {
			return fmt.Errorf("the PostgreSQL journal already has %s, and a copy replaces nothing: copy into an empty schema, before any server starts on it", table)
		}
	}
	return nil
}

// Snapshot implements journal.Snapshotter.
func (s *Store) Snapshot(ctx context.Context, use func(journal.Read) error) error {
	return s.atOneMoment(ctx, func(tx *sql.Tx) error { return use(tx.QueryContext) })
}

func (s *Store) atOneMoment(ctx context.Context, use func(*sql.Tx) error) error {
	if err := s.ready(); err != nil {
		return err
	}
	tx, err := s.readers.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true})
	if err != nil {
		return classify(s.config, err)
	}
	defer func() { _ = tx.Rollback() }() // it has written nothing
	if _, err := tx.ExecContext(ctx, unhurried); err != nil {
		return classify(s.config, err)
	}
	return use(tx)
}

// Verify implements journal.Verifier. It reads every row. Looking inside the
// indexes would take the amcheck extension, and a superuser.
func (s *Store) Verify(ctx context.Context) error {
	return s.atOneMoment(ctx, func(tx *sql.Tx) error {
		for _, table := range tables.Names() {
			var unlogged, badIndex bool
			// The cast fetches the values that are stored outside their rows.
			err := tx.QueryRowContext(ctx, `SELECT (SELECT count(r::text) FROM `+table+` r), relpersistence <> 'p',
				(SELECT bool_and(indisvalid) AND bool_or(indisprimary) FROM pg_index WHERE indrelid = c.oid) IS NOT TRUE
				FROM pg_class c WHERE oid = '`+table+`'::regclass`).Scan(new(int64), &unlogged, &badIndex)
			switch {
			case err != nil:
			case unlogged:
				err = unfit{errors.New("it is unlogged, so a crash would empty it")}
			case badIndex:
				err = unfit{errors.New("its primary key is missing, or an index is invalid")}
			}
			if err != nil {
				return classify(s.config, fmt.Errorf("table %s: %w", table, err))
			}
		}
		return nil
	})
}

var (
	_ journal.Snapshotter = (*Store)(nil)
	_ journal.Verifier    = (*Store)(nil)
)
