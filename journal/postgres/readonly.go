package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/history"
)

// This file lets a role that may only SELECT, such as an accountant's, run the commands that only read.

// OnlyRead implements journal.Readable.
func (s *Source) OnlyRead() { s.onlyRead = true }

// findConfig is how Find connects. A reader needs a primary, but no session that can write.
func (s *Source) findConfig() *pgx.ConnConfig {
	if !s.onlyRead {
		return s.config
	}
	config := s.config.Copy()
	config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsPrimary
	return config
}

// checkRole notes whether the role cannot write. Such a role can read only a journal that needs no change first.
func (s *Source) checkRole(ctx context.Context, conn *pgx.Conn, version int) error {
	var refusal string
	err := conn.QueryRow(ctx, `SELECT current_setting('transaction_read_only')::bool
		OR NOT has_table_privilege('transactions', 'INSERT')`).Scan(&s.readOnly)
	switch {
	case err != nil || !s.readOnly:
		return err
	case version < journal.Format():
		return fmt.Errorf("the journal at %s has an earlier format, and this role cannot migrate it: upgrade the server first", place(s.config))
	case version > journal.Format():
		return journal.CheckFormat(version)
	}
	err = conn.QueryRow(ctx, "SELECT refusal FROM history").Scan(&refusal)
	if err == nil && refusal != "" {
		err = &history.Refusal{Reason: refusal, Recorded: true}
	}
	if err != nil {
		return fmt.Errorf("the journal at %s: %w", place(s.config), err)
	}
	return nil
}

// stopWriting has a store that is yet to be used read without its writer.
func (s *Store) stopWriting(config *pgx.ConnConfig) error {
	unused := s.readers
	s.readOnly = true
	s.readers = stdlib.OpenDB(*config)
	return unused.Close()
}

var _ journal.Readable = (*Source)(nil)
