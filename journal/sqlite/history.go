package sqlite

import (
	"context"
	"database/sql"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/history"
)

func rowOn(db querier) history.Row {
	return func(ctx context.Context, query string, args ...any) history.Scanner {
		return db.QueryRowContext(ctx, query, args...)
	}
}

// Remember implements journal.Witnessed.
func (s *Source) Remember(dir string) { s.marks = dir }

// Accept implements journal.Witnessed.
func (s *Source) Accept(ctx context.Context) error {
	return withDatabase(dsn(s.Path, durable...), func(db *sql.DB) error {
		if err := migrate(ctx, db); err != nil {
			return err
		}
		accept := history.Accept(time.Now())
		_, err := db.ExecContext(ctx, accept.SQL, accept.Args...)
		return err
	})
}

// Risks implements journal.Assessor.
func (s *Store) Risks(ctx context.Context) ([]journal.Risk, error) {
	if err := s.ready(ctx); err != nil {
		return nil, err
	}
	return s.writer.witness.Risks(), nil
}

var (
	_ journal.Witnessed = (*Source)(nil)
	_ journal.Assessor  = (*Store)(nil)
)
