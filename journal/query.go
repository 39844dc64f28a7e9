package journal

import (
	"context"
	"database/sql"
	"strings"
	"time"
)

// placeholders returns n question marks, separated by commas.
func placeholders(n int) string { return strings.Repeat(", ?", n)[2:] }

func flag(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

func millis(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

// instant scans what millis wrote.
type instant struct{ to *time.Time }

func (i instant) Scan(value any) error {
	var ms sql.NullInt64
	err := ms.Scan(value)
	if ms.Int64 != 0 {
		*i.to = time.UnixMilli(ms.Int64).UTC()
	}
	return err
}

// live is the condition that a row has not expired. Its argument is the time.
const live = "(expires_at = 0 OR expires_at > ?)"

// queryAll returns every row of a query.
func queryAll[T any](ctx context.Context, j *Journal, scan func(*sql.Rows) (T, error), query string, args ...any) ([]T, error) {
	rows, err := j.store.Query(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }() // rows.Err reports what matters
	var all []T
	for rows.Next() {
		row, err := scan(rows)
		if err != nil {
			return nil, err
		}
		all = append(all, row)
	}
	return all, rows.Err()
}

// queryOne returns a query's first row, or ErrNotFound.
func queryOne[T any](ctx context.Context, j *Journal, scan func(*sql.Rows) (T, error), query string, args ...any) (row T, err error) {
	all, err := queryAll(ctx, j, scan, query, args...)
	if err != nil {
		return row, err
	}
	if len(all) == 0 {
		return row, ErrNotFound
	}
	return all[0], nil
}

func scanValue[T any](rows *sql.Rows) (value T, err error) {
	err = rows.Scan(&value)
	return value, err
}
