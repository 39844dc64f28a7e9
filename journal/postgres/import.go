package postgres

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// Imported is one table of a verified copy.
type Imported struct {
	Table string `json:"table"`
	Rows  int64  `json:"rows"`
}

// Import copies another store's journal, which nothing may be writing to, into
// this empty one. It commits only once every table reads the same from both.
func (s *Source) Import(ctx context.Context, from journal.Store) (tables []Imported, err error) {
	conn, err := connect(ctx, s.config)
	if err != nil {
		return nil, classify(s.config, err)
	}
	defer func() { _ = conn.Close(ctx) }()
	err = pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		// Reading a large table from the other store keeps this session waiting.
		if _, err := tx.Exec(ctx, "SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL statement_timeout = 0"); err != nil {
			return err
		}
		all, err := claimTables(ctx, tx)
		if err != nil {
			return err
		}
		for _, t := range all {
			if err := t.copy(ctx, from, tx); err != nil {
				return fmt.Errorf("copying %s: %w", t.Name, err)
			}
		}
		for _, t := range all {
			rows, err := t.verify(ctx, from, tx)
			if err != nil {
				return fmt.Errorf("verifying %s: %w", t.Name, err)
			}
			tables = append(tables, Imported{t.Name, rows})
		}
		_, err = tx.Exec(ctx, "ANALYZE "+names(all))
		return err
	})
	return tables, err
}

type table struct {
	Name    string
	Columns []string
}

func names(tables []table) string {
	var quoted []string
	for _, t := range tables {
		quoted = append(quoted, pgx.Identifier{t.Name}.Sanitize())
	}
	return strings.Join(quoted, ", ")
}

// claimTables locks the tables that hold records, and checks that they are empty.
func claimTables(ctx context.Context, tx pgx.Tx) ([]table, error) {
	rows, _ := tx.Query(ctx, `SELECT table_name::text, array_agg(column_name::text ORDER BY ordinal_position)
		FROM information_schema.columns JOIN information_schema.tables USING (table_schema, table_name)
		WHERE table_schema = current_schema() AND table_type = 'BASE TABLE' AND table_name NOT IN ('nodes', 'journal_version', 'journal_fences')
		GROUP BY table_name ORDER BY table_name`) // CollectRows reports its error
	tables, err := pgx.CollectRows(rows, pgx.RowToStructByPos[table])
	if err != nil {
		return nil, err
	}
	if _, err := tx.Exec(ctx, "LOCK "+names(tables)); err != nil {
		return nil, err
	}
	for _, t := range tables {
		var used bool
		if err := tx.QueryRow(ctx, "SELECT EXISTS ("+t.selectAll()+")").Scan(&used); err != nil {
			return nil, err
		}
		if used {
			return nil, fmt.Errorf("the PostgreSQL journal already has %s, and a copy replaces nothing: copy into an empty schema, before any server starts on it", t.Name)
		}
	}
	return tables, nil
}

func (t table) selectAll() string {
	return "SELECT " + strings.Join(t.Columns, ", ") + " FROM " + t.Name
}

func (t table) copy(ctx context.Context, from journal.Store, to pgx.Tx) error {
	rows, err := from.Query(ctx, t.selectAll()) //nolint:rowserrcheck // CopyFrom does, through foreignRows
	if err != nil {
		return err
	}
	defer rows.Close()
	_, err = to.CopyFrom(ctx, pgx.Identifier{t.Name}, t.Columns, foreignRows{rows, len(t.Columns)})
	return err
}

// verify reads the table afresh from both stores, and returns its number of rows.
func (t table) verify(ctx context.Context, from journal.Store, to pgx.Tx) (int64, error) {
	original, err := from.Query(ctx, t.selectAll()) //nolint:rowserrcheck // summarize does
	if err != nil {
		return 0, err
	}
	defer original.Close()
	want, err := summarize(foreignRows{original, len(t.Columns)})
	if err != nil {
		return 0, err
	}
	copied, _ := to.Query(ctx, t.selectAll()) // summarize reports its error
	defer copied.Close()
	got, err := summarize(copied)
	if err == nil && got != want {
		return 0, fmt.Errorf("the %d rows copied differ from the original's %d, so nothing was kept: was a command writing to the original?", got.rows, want.rows)
	}
	return got.rows, err
}

// foreignRows reads another store's rows as PostgreSQL can hold them.
type foreignRows struct {
	*sql.Rows
	columns int
}

func (r foreignRows) Values() ([]any, error) {
	values, into := make([]any, r.columns), make([]any, r.columns)
	for i := range values {
		into[i] = &values[i]
	}
	err := r.Scan(into...)
	for i, value := range values {
		switch value := value.(type) {
		case string:
			values[i] = journal.Text(value)
		case []byte:
			if value == nil { // how SQLite's driver spells empty; NULL is an untyped nil
				values[i] = []byte{}
			}
		}
	}
	return values, err
}

// summary is equal for two tables with the same rows, in whatever order.
type summary struct {
	rows int64
	sum  [4]uint64
}

func summarize(rows pgx.CopyFromSource) (s summary, err error) {
	var text []byte
	for rows.Next() {
		values, err := rows.Values()
		if err != nil {
			return s, err
		}
		text = text[:0]
		for _, value := range values {
			start := len(text)
			if data, ok := value.([]byte); ok {
				text = append(append(text, "bytes "...), data...)
			} else {
				text = fmt.Appendf(text, "%T %[1]v", value)
			}
			text = binary.BigEndian.AppendUint64(text, uint64(len(text)-start))
		}
		digest := sha256.Sum256(text)
		for i, part := range slices.Collect(slices.Chunk(digest[:], 8)) {
			s.sum[i] += binary.BigEndian.Uint64(part)
		}
		s.rows++
	}
	return s, rows.Err()
}
