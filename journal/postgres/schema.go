package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

var dialect = journal.Dialect{Bytes: "BYTEA", ID: `TEXT COLLATE "C"`}

// additions is what this store needs beyond the shared schema.
const additions = `
CREATE TABLE journal_version (version BIGINT NOT NULL);
INSERT INTO journal_version VALUES (0);

-- Failing inside the database is what lets a write commit or roll back in one round trip.
CREATE FUNCTION journal_refuse() RETURNS BIGINT LANGUAGE plpgsql AS $$
BEGIN RAISE 'the journal refused a write, as it does for any replay or lost race' USING ERRCODE = '` + refused + `'; END $$;

-- Finds a payer's identical purchases that are open at other nodes.
CREATE INDEX transactions_open ON transactions (payer, fingerprint) WHERE owner <> '';

-- Room for a row's next versions on its own page, which spares the indexes.
ALTER TABLE transactions SET (fillfactor = 80, autovacuum_vacuum_scale_factor = 0.02)`

// connect opens a session for writing, with the schema up to date.
func connect(ctx context.Context, config *pgx.ConnConfig) (*pgx.Conn, error) {
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	if err := prepareSession(ctx, conn); err != nil {
		_ = conn.Close(ctx)
		return nil, err
	}
	return conn, nil
}

func prepareSession(ctx context.Context, conn *pgx.Conn) error {
	var fsync bool
	// A statement must see what was committed while it waited for its lock.
	err := conn.QueryRow(ctx, `SELECT current_setting('fsync')::bool,
		set_config('default_transaction_isolation', 'read committed', false),
		set_config('synchronous_commit', `+synchronous+`, false),
		set_config('idle_in_transaction_session_timeout', '1min', false)`).Scan(&fsync, nil, nil, nil)
	if err != nil {
		return err
	}
	if !fsync {
		return unfit{errors.New("the server runs with fsync off, so a crash could lose payments: turn it on")}
	}
	return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error { return migrate(ctx, tx.Conn()) })
}

// synchronous is the value for synchronous_commit: on, unless the server asks for more.
const synchronous = "CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END"

// migrate runs in a transaction. Of nodes that start together, one migrates while the others wait.
func migrate(ctx context.Context, conn *pgx.Conn) error {
	if _, err := conn.Exec(ctx, "SELECT pg_advisory_xact_lock(hashtext('agent-commerce'), hashtext(current_schema()))"); err != nil {
		return err
	}
	version, err := schemaVersion(ctx, conn)
	if err != nil {
		return err
	}
	scripts, err := journal.Migrations(version, dialect)
	if err != nil {
		return unfit{err}
	}
	if len(scripts) == 0 {
		return nil
	}
	stamp := fmt.Sprintf("UPDATE journal_version SET version = %d", version+len(scripts))
	if version == 0 {
		scripts = append(scripts, additions)
	}
	for _, script := range append(scripts, stamp) {
		if _, err := conn.Exec(ctx, script); err != nil {
			return fmt.Errorf("migrating: %w", err)
		}
	}
	return nil
}

// schemaVersion is 0 for an empty schema.
func schemaVersion(ctx context.Context, conn *pgx.Conn) (version int, err error) {
	var exists, empty, ours bool
	err = conn.QueryRow(ctx, `SELECT current_schema() IS NOT NULL, count(*) = 0, count(*) FILTER (WHERE tablename = 'journal_version') > 0
		FROM pg_tables WHERE schemaname = current_schema()`).Scan(&exists, &empty, &ours)
	switch {
	case err != nil:
		return 0, err
	case !exists:
		return 0, unfit{errors.New("search_path names no schema that this role can use: create it")}
	case empty:
		return 0, nil
	case !ours:
		return 0, unfit{errors.New("the schema holds another program's tables: name an empty database, or an empty schema with search_path")}
	}
	err = conn.QueryRow(ctx, "SELECT version FROM journal_version").Scan(&version)
	return version, err
}
