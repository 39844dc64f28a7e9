package journal

import (
	"bytes"
	"context"
	"database/sql"
	"slices"
	"strings"
	"sync"
	"time"
)

// A transaction's columns: those written once, and those of its progress.
var (
	fixedColumns = strings.Fields(`id site mode capability channel request_id fingerprint input_digest
		rail prepaid payer funds currency network proof_key evidence payable_until created_at`)
	progressColumns = strings.Fields(`version amount settled_at refunding runs backend_status duration_ms executed_at delivered_at check_at updated_at unfinished
		subject payment reference refund_reference execution backend_key delivery owner continued_by
		result_digest`)

	allColumns = strings.Join(slices.Concat(fixedColumns, progressColumns), ", ")
)

func placeholders(n int) string { return strings.Repeat(", ?", n)[2:] }

// addFixed adds the arguments for fixedColumns.
func (t *Transaction) addFixed(s *script) {
	p := &t.Payment
	s.args = append(s.args, t.ID, t.Site, string(t.Mode), t.Capability, t.Channel, t.RequestID, t.Fingerprint, t.InputDigest,
		p.Rail, flag(p.Prepaid), p.Payer, p.Funds, p.Price.Currency, p.Network, p.ProofKey, p.Evidence, millis(p.PayableUntil), millis(t.CreatedAt))
}

// progress is the values of progressColumns, in their order.
type progress struct {
	numbers [12]int64
	texts   [9]string
	digest  []byte
}

func (t *Transaction) progress(version int64) progress {
	p, e := &t.Payment, &t.Execution
	return progress{
		[...]int64{version, int64(p.Price.Amount), millis(p.SettledAt), flag(p.Refunding), int64(e.Runs), int64(e.BackendStatus),
			e.Duration.Milliseconds(), millis(e.EndedAt), millis(t.Delivery.At), millis(t.CheckAt), millis(t.UpdatedAt), flag(t.unfinished())},
		[...]string{t.Subject, string(p.Status), p.Reference, p.RefundReference, string(e.Status), e.Key, string(t.Delivery.Status), t.Owner, t.ContinuedBy},
		e.ResultDigest,
	}
}

// addProgress adds the arguments that differ from the row on disk, or from a new row's
// defaults, and says which columns they are. If the row is not known, it is all of them.
func (t *Transaction) addProgress(s *script) (changed columnSet) {
	now, was := t.progress(t.Version+1), t.written
	if t.Version == 0 {
		was = progress{}
	}
	all := was.numbers[0] != t.Version
	for i, number := range now.numbers {
		if all || number != was.numbers[i] {
			s.args, changed = append(s.args, number), changed|1<<i
		}
	}
	for i, text := range now.texts {
		if all || text != was.texts[i] {
			s.args, changed = append(s.args, text), changed|1<<(len(now.numbers)+i)
		}
	}
	if all || !bytes.Equal(now.digest, was.digest) {
		s.args, changed = append(s.args, now.digest), changed|1<<(len(progressColumns)-1)
	}
	return changed
}

// columnSet has a bit for each of progressColumns. Writing just those spares the
// store binding the others and keeping their indexes.
type columnSet uint32

// writes are the two ways to write a columnSet.
type writes struct{ insert, update string }

// knownWrites stays small, as the steps of a sale make only a few sets.
var knownWrites sync.Map

func (set columnSet) writes() *writes {
	if known, ok := knownWrites.Load(set); ok {
		return known.(*writes)
	}
	var columns []string
	for i, column := range progressColumns {
		if set&(1<<i) != 0 {
			columns = append(columns, column)
		}
	}
	inserted := slices.Concat(fixedColumns, columns)
	w := &writes{
		insert: "INSERT INTO transactions (" + strings.Join(inserted, ", ") + ") VALUES (" + placeholders(len(inserted)) + ")",
		update: "UPDATE transactions SET " + strings.Join(columns, " = ?, ") + " = ? WHERE id = ? AND version = ?",
	}
	knownWrites.Store(set, w)
	return w
}

// synced notes that the transaction is as it is on disk.
func (t *Transaction) synced() {
	t.written, t.stored, t.funded, t.final = t.progress(t.Version), t.Payment.Status, t.Payment.kept(), t.outcome()
}

func scanTransaction(rows *sql.Rows) (*Transaction, error) {
	t := new(Transaction)
	p, e := &t.Payment, &t.Execution
	var unfinished bool
	err := rows.Scan(&t.ID, &t.Site, &t.Mode, &t.Capability, &t.Channel, &t.RequestID, &t.Fingerprint, &t.InputDigest,
		&p.Rail, &p.Prepaid, &p.Payer, &p.Funds, &p.Price.Currency, &p.Network, &p.ProofKey, &p.Evidence, instant{&p.PayableUntil}, instant{&t.CreatedAt},
		&t.Version, &p.Price.Amount, instant{&p.SettledAt}, &p.Refunding, &e.Runs, &e.BackendStatus,
		&e.Duration, instant{&e.EndedAt}, instant{&t.Delivery.At}, instant{&t.CheckAt}, instant{&t.UpdatedAt}, &unfinished,
		&t.Subject, &p.Status, &p.Reference, &p.RefundReference, &e.Status, &e.Key, &t.Delivery.Status, &t.Owner, &t.ContinuedBy,
		&e.ResultDigest)
	e.Duration *= time.Millisecond
	t.synced()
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
