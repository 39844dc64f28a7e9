package journal

import (
	"context"
	"database/sql"
	"strings"
	"time"
)

// A transaction's columns: those written once, and those that every commit writes.
var (
	fixedColumns = strings.Fields(`id site mode capability channel request_id fingerprint input_digest
		rail prepaid payer funds currency network proof_key evidence payable_until created_at`)
	changingColumns = strings.Fields(`version subject payment amount reference settled_at refunding refund_reference
		execution runs backend_key backend_status duration_ms executed_at result_digest
		delivery delivered_at owner continued_by check_at updated_at unfinished`)

	allColumns        = strings.Join(fixedColumns, ", ") + ", " + strings.Join(changingColumns, ", ")
	insertTransaction = "INSERT INTO transactions (" + allColumns + ") VALUES (" + placeholders(len(fixedColumns)+len(changingColumns)) + ")"
	updateTransaction = "UPDATE transactions SET " + strings.Join(changingColumns, " = ?, ") + " = ? WHERE id = ? AND version = ?"
)

func placeholders(n int) string { return strings.Repeat(", ?", n)[2:] }

func (t *Transaction) appendFixed(args []any) []any {
	p := &t.Payment
	return append(args, t.ID, t.Site, string(t.Mode), t.Capability, t.Channel, t.RequestID, t.Fingerprint, t.InputDigest,
		p.Rail, flag(p.Prepaid), p.Payer, p.Funds, p.Price.Currency, p.Network, p.ProofKey, p.Evidence, millis(p.PayableUntil), millis(t.CreatedAt))
}

func (t *Transaction) appendChanging(args []any) []any {
	p, e := &t.Payment, &t.Execution
	return append(args, t.Version+1, t.Subject, string(p.Status), int64(p.Price.Amount), p.Reference, millis(p.SettledAt), flag(p.Refunding), p.RefundReference,
		string(e.Status), int64(e.Runs), e.Key, int64(e.BackendStatus), e.Duration.Milliseconds(), millis(e.EndedAt), e.ResultDigest,
		string(t.Delivery.Status), millis(t.Delivery.At), t.Owner, t.ContinuedBy, millis(t.CheckAt), millis(t.UpdatedAt), flag(t.unfinished()))
}

func scanTransaction(rows *sql.Rows) (*Transaction, error) {
	t := new(Transaction)
	p, e := &t.Payment, &t.Execution
	var unfinished bool
	err := rows.Scan(&t.ID, &t.Site, &t.Mode, &t.Capability, &t.Channel, &t.RequestID, &t.Fingerprint, &t.InputDigest,
		&p.Rail, &p.Prepaid, &p.Payer, &p.Funds, &p.Price.Currency, &p.Network, &p.ProofKey, &p.Evidence, instant{&p.PayableUntil}, instant{&t.CreatedAt},
		&t.Version, &t.Subject, &p.Status, &p.Price.Amount, &p.Reference, instant{&p.SettledAt}, &p.Refunding, &p.RefundReference,
		&e.Status, &e.Runs, &e.Key, &e.BackendStatus, &e.Duration, instant{&e.EndedAt}, &e.ResultDigest,
		&t.Delivery.Status, instant{&t.Delivery.At}, &t.Owner, &t.ContinuedBy, instant{&t.CheckAt}, instant{&t.UpdatedAt}, &unfinished)
	e.Duration *= time.Millisecond
	t.stored, t.funded, t.final = p.Status, p.kept(), t.outcome()
	return t, err
}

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
