package journal

import (
	"database/sql"
	"slices"
	"strings"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// A transaction's fixed columns are written once, and its changing columns by every commit.
// The values and the scan below list them in the same order, line for line.
var (
	fixedColumns = strings.Fields(`
		id site mode capability channel request_id fingerprint input_digest created_at
		loose_fingerprint session keyed
		rail prepaid payer funds currency network proof_key evidence payable_until`)
	changingColumns = strings.Fields(`
		version subject owner continued_by check_at updated_at unfinished
		payment amount uncaptured reference settled_at refunding refund_reference signed_authorization payment_key
		reusable_until reuse_barred reused_from reused_by
		execution runs backend_key backend_status duration_ms executed_at result_digest metered_usage
		delivery delivered_at delivery_begun`)

	allColumns = strings.Join(slices.Concat(fixedColumns, changingColumns), ", ")

	insertTransaction = "INSERT INTO transactions (" + allColumns + ") VALUES (" +
		placeholders(len(fixedColumns)+len(changingColumns)) + ")"
	updateTransaction = "UPDATE transactions SET " + strings.Join(changingColumns, " = ?, ") + " = ?" +
		" WHERE id = ? AND version = ?"
)

// insert returns the statement that writes a new transaction.
func (t *Transaction) insert() Statement {
	return Statement{SQL: insertTransaction, Args: append(t.fixedValues(), t.changingValues()...), Writes: t.nextRevision()}
}

// update returns the statement that writes the transaction's next version,
// unless someone else has written it first.
func (t *Transaction) update() Statement {
	return Statement{
		SQL: updateTransaction, Args: append(t.changingValues(), t.ID, t.Version),
		Row: t.ID, Expect: ChangesARow, Refusal: ErrStale, Writes: t.nextRevision(),
	}
}

func (t *Transaction) nextRevision() Revision { return Revision{ID: t.ID, Version: t.Version + 1} }

func (t *Transaction) fixedValues() []any {
	p := &t.Payment
	return []any{
		t.ID, t.Site, string(t.Mode), t.Capability, t.Channel, t.RequestID, t.Fingerprint, t.InputDigest,
		millis(t.CreatedAt),

		t.LooseFingerprint, t.Session, flag(t.Keyed),

		p.Rail, flag(p.Prepaid), p.Payer, p.Funds, p.Price.Currency, p.Network, p.ProofKey, p.Evidence,
		millis(p.PayableUntil),
	}
}

func (t *Transaction) changingValues() []any {
	p, e := &t.Payment, &t.Execution
	uncaptured := p.Authorized - p.Price.Amount
	var authorization []byte
	if p.Status == Unknown {
		authorization = p.Authorization
	}
	return []any{
		t.Version + 1, t.Subject, t.Owner, t.ContinuedBy, millis(t.CheckAt), millis(t.UpdatedAt), flag(t.unfinished()),

		string(p.Status), int64(p.Price.Amount), int64(uncaptured), p.Reference, millis(p.SettledAt),
		flag(p.Refunding), p.RefundReference, authorization, p.Key,

		millis(p.ReusableUntil), flag(p.ReuseBarred), p.ReusedFrom, p.ReusedBy,

		string(e.Status), int64(e.Runs), e.Key, int64(e.BackendStatus), e.Duration.Milliseconds(),
		millis(e.EndedAt), e.ResultDigest, t.Usage.column(),

		string(t.Delivery.Status), millis(t.Delivery.At), flag(t.Delivery.Begun),
	}
}

// scanTransaction reads a row of allColumns.
func scanTransaction(rows *sql.Rows) (*Transaction, error) {
	var (
		t          = new(Transaction)
		p, e       = &t.Payment, &t.Execution
		unfinished bool // derived from the other columns
		uncaptured money.Amount
		durationMs int64
	)
	err := rows.Scan(
		&t.ID, &t.Site, &t.Mode, &t.Capability, &t.Channel, &t.RequestID, &t.Fingerprint, &t.InputDigest,
		instant{&t.CreatedAt},

		&t.LooseFingerprint, &t.Session, &t.Keyed,

		&p.Rail, &p.Prepaid, &p.Payer, &p.Funds, &p.Price.Currency, &p.Network, &p.ProofKey, &p.Evidence,
		instant{&p.PayableUntil},

		&t.Version, &t.Subject, &t.Owner, &t.ContinuedBy, instant{&t.CheckAt}, instant{&t.UpdatedAt}, &unfinished,

		&p.Status, &p.Price.Amount, &uncaptured, &p.Reference, instant{&p.SettledAt},
		&p.Refunding, &p.RefundReference, &p.Authorization, &p.Key,

		instant{&p.ReusableUntil}, &p.ReuseBarred, &p.ReusedFrom, &p.ReusedBy,

		&e.Status, &e.Runs, &e.Key, &e.BackendStatus, &durationMs,
		instant{&e.EndedAt}, &e.ResultDigest, usageColumn{&t.Usage},

		&t.Delivery.Status, instant{&t.Delivery.At}, &t.Delivery.Begun,
	)
	p.Authorized = p.Price.Amount + uncaptured
	e.Duration = time.Duration(durationMs) * time.Millisecond
	t.synced()
	return t, err
}

// synced notes that the transaction is as it is on disk.
func (t *Transaction) synced() {
	t.stored = t.Payment.Status
	t.funded = t.Payment.kept()
	t.final = t.outcome()
}
