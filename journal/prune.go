package journal

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"time"
)

// KeepEvents is how long the gateway's own timeline entries are kept. An operator's are kept for good.
const KeepEvents = 90 * 24 * time.Hour

// One step of pruning looks at no more than this, which bounds how long its write holds up sales.
const (
	pruneRows  = 500
	pruneBytes = 4 << 20
)

// prunable is a table whose rows end. Transactions and balances never do.
type prunable struct {
	table string
	key   []string
	// ended is the condition for deleting a row. Its argument is the time, less keep.
	ended string
	keep  time.Duration
	// size is the bytes that deleting a row frees.
	size string
}

const expired = "expires_at BETWEEN 1 AND ?"

func andFinished(table string) string {
	return " AND NOT EXISTS (SELECT 1 FROM transactions t WHERE t.id = " + table + ".transaction_id AND t.unfinished = 1)"
}

var prunables = []prunable{
	{"results", []string{"transaction_id"}, expired + andFinished("results"), 0, "coalesce(length(body), 0)"},
	{"documents", []string{"scope", "kind", "id"}, expired, 0, "coalesce(length(data), 0)"},
	{"marks", []string{"key", "transaction_id"}, expired + andFinished("marks"), 0, "0"},
	{"claims", []string{"key"}, expired + andFinished("claims"), 0, "0"},
	{"events", []string{"transaction_id", "version", "position"}, "actor = '' AND at < ?" + andFinished("events"), KeepEvents, "0"},
}

// Prune deletes expired results, documents, marks and claims, and old events,
// except those of a transaction that is open, unresolved, owed or watched. It
// returns how many rows it found to delete.
//
// An index by expiry would tax every sale, so it walks each table by primary
// key instead, in small steps, and rests between them.
func (j *Journal) Prune(ctx context.Context) (pruned int, err error) {
	for _, p := range prunables {
		for after, more := []any(nil), true; more; more = after != nil {
			var found int
			start := time.Now()
			if after, found, err = j.pruneStep(ctx, p, after); err != nil {
				return pruned, fmt.Errorf("pruning %s: %w", p.table, err)
			}
			pruned += found
			select {
			case <-ctx.Done():
				return pruned, ctx.Err()
			case <-time.After(3 * time.Since(start)):
			}
		}
	}
	return pruned, nil
}

// pruneStep prunes the next rows after a key. It returns the last key that it
// looked at, or nil at the table's end. Where nothing has ended, it only reads.
func (j *Journal) pruneStep(ctx context.Context, p prunable, after []any) (last []any, found int, err error) {
	type row struct {
		key         []any
		ended, size int
	}
	columns, values := strings.Join(p.key, ", "), "("+placeholders(len(p.key))+")"
	from := "1 = 1"
	if after != nil {
		from = "(" + columns + ") > " + values
	}
	args := append([]any{millis(j.now().Add(-p.keep))}, after...)
	rows, err := queryAll(ctx, j, func(rows *sql.Rows) (*row, error) {
		r := &row{key: make([]any, len(p.key))}
		into := []any{&r.ended, &r.size}
		for i := range r.key {
			into = append(into, &r.key[i])
		}
		return r, rows.Scan(into...)
	}, fmt.Sprintf("SELECT CASE WHEN %s THEN 1 ELSE 0 END, %s, %s FROM %s WHERE %s ORDER BY %[3]s LIMIT %[6]d", p.ended, p.size, columns, p.table, from, pruneRows), args...)

	size := 0
	for _, r := range rows {
		last, found = r.key, found+r.ended
		if size += r.ended * r.size; size > pruneBytes {
			break
		}
	}
	if found == 0 {
		return last, 0, err
	}
	return last, found, j.store.Write(ctx, []Statement{{
		SQL:  fmt.Sprintf("DELETE FROM %s WHERE %s AND %s AND (%s) <= %s", p.table, p.ended, from, columns, values),
		Args: slices.Concat(args, last),
	}})
}
