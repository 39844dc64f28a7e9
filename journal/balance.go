package journal

import (
	"context"
	"database/sql"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/db"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// Balance is prepaid money. Whatever happens,
//
//	settled payments that fund it + Granted = settled payments from it + Repaid + Amount
//
// where a payment stops funding it as soon as its refund begins.
type Balance struct {
	ID       string       `json:"id"`
	Site     string       `json:"site"`
	Mode     Mode         `json:"mode"`
	Currency string       `json:"currency"`
	Amount   money.Amount `json:"amount"`
	// Granted and Repaid total what the operator has put in and paid back.
	Granted money.Amount `json:"granted"`
	Repaid  money.Amount `json:"repaid"`
	// Revoked says that it pays for nothing any more. Its amount can still be refunded.
	Revoked bool `json:"revoked"`
}

// NewBalance stands for the id of a balance that a payment is about to open.
const NewBalance = "new"

// NewBalanceID returns an id that sorts by time. It is no secret.
func NewBalanceID(now time.Time) string { return "bal_" + NewID(now) }

// BalanceChange adds its Amount to the balance with its ID. A positive amount
// opens the balance if need be. A negative one fails with ErrInsufficient
// rather than overdraw, or spend from a revoked balance.
type BalanceChange struct {
	ID       string
	Site     string
	Mode     Mode
	Currency string
	Amount   money.Amount
	// ByOperator counts the amount as granted or repaid.
	ByOperator bool
	// Reference names the payment by which the merchant repaid the amount.
	Reference string
	// Revoke, with an amount of zero, ends the balance's use.
	Revoke bool
	// After is set by a successful commit to what the balance then held.
	After money.Amount
	// Committed, if set, is told the same. It serves a guest whose change is committed along with others.
	Committed func(after money.Amount)

	// refund takes back what a payment funded.
	refund bool
}

func (b *BalanceChange) statement() Statement {
	var byOperator money.Amount
	if b.ByOperator {
		byOperator = b.Amount
	}
	s := Statement{Row: b.ID, Expect: ChangesARow}
	if b.Amount < 0 {
		s.SQL, s.Refusal = `UPDATE balances SET amount = amount - ?, repaid = repaid + ?
			WHERE id = ? AND site = ? AND mode = ? AND currency = ? AND amount >= ? AND revoked <= ?`, ErrInsufficient
		s.Args = []any{int64(-b.Amount), int64(-byOperator), b.ID, b.Site, string(b.Mode), b.Currency, int64(-b.Amount), flag(b.ByOperator || b.refund)}
		return s
	}
	// The last condition keeps SQLite from turning a sum that overflows into a float.
	s.SQL, s.Refusal = `INSERT INTO balances (id, site, mode, currency, amount, granted, repaid, revoked) VALUES (?, ?, ?, ?, ?, ?, 0, ?)
		ON CONFLICT (id) DO UPDATE SET amount = balances.amount + excluded.amount, granted = balances.granted + excluded.granted, revoked = balances.revoked | excluded.revoked
		WHERE balances.site = excluded.site AND balances.mode = excluded.mode AND balances.currency = excluded.currency
		AND balances.amount <= 9223372036854775807 - excluded.amount`, ErrInvariant
	s.Args = []any{b.ID, b.Site, string(b.Mode), b.Currency, int64(b.Amount), int64(byOperator), flag(b.Revoke)}
	return s
}

// BalanceChange adds an amount to a balance of the transaction's site and currency.
func (t *Transaction) BalanceChange(id string, amount money.Amount) BalanceChange {
	return BalanceChange{ID: id, Site: t.Site, Mode: t.Mode, Currency: t.Payment.Price.Currency, Amount: amount}
}

// kept reports whether the merchant has the money and is not giving it back.
func (p *Payment) kept() bool { return p.Status == Settled && !p.Refunding }

// funding returns what committing the transaction does to the balance that it
// funds. Deriving it here keeps the two in step, whoever settles or refunds.
func (t *Transaction) funding() (change BalanceChange, changed bool) {
	if t == nil || t.Payment.Funds == "" || t.Payment.kept() == t.funded {
		return change, false
	}
	if change = t.BalanceChange(t.Payment.Funds, t.Payment.Price.Amount); t.funded {
		change.Amount, change.refund = -change.Amount, true
	}
	return change, true
}

// ErrSpent refuses the refund of a payment whose credit is no longer all there.
var ErrSpent error = spentError{}

// spentError is the ErrInsufficient of a refund.
type spentError struct{}

func (spentError) Error() string {
	return `some of the credit that it bought is spent: pay back what is left with "credit refund"`
}

func (spentError) Unwrap() error { return ErrInsufficient }

// CheckUnspent returns ErrSpent if a refund of the transaction would, so that the
// operator can know before sending any money. The refund's commit is what enforces it.
func (j *Journal) CheckUnspent(ctx context.Context, t *Transaction) error {
	if t.Payment.Funds == "" || t.Payment.Refunding {
		return nil
	}
	balance, err := j.Balance(ctx, t.Payment.Funds)
	if err == nil && balance.Amount < t.Payment.Price.Amount {
		return ErrSpent
	}
	return err
}

const selectBalances = "SELECT id, site, mode, currency, amount, granted, repaid, revoked FROM balances WHERE "

func scanBalance(rows *sql.Rows) (*Balance, error) {
	b := new(Balance)
	return b, rows.Scan(&b.ID, &b.Site, &b.Mode, &b.Currency, &b.Amount, &b.Granted, &b.Repaid, &b.Revoked)
}

// Balance returns the balance with the id, or ErrNotFound.
func (j *Journal) Balance(ctx context.Context, id string) (*Balance, error) {
	return db.One(ctx, j.store, scanBalance, selectBalances+"id = ?", db.Text(id))
}

// Balances returns up to limit of a site's balances, newest first. After is the
// last id of the previous page, or empty.
func (j *Journal) Balances(ctx context.Context, site, after string, limit int) ([]*Balance, error) {
	query, args := selectBalances+"site = ?", []any{db.Text(site)}
	if after != "" {
		query, args = query+" AND id < ?", append(args, db.Text(after))
	}
	return db.All(ctx, j.store, scanBalance, query+" ORDER BY id DESC LIMIT ?", append(args, int64(limit))...)
}

// Liability totals a site's balances in one kind of money.
type Liability struct {
	Site     string `json:"site"`
	Mode     Mode   `json:"mode"`
	Currency string `json:"currency"`
	Balances int    `json:"balances"`
	// Unspent is what buyers can still spend, and Revoked what is left in revoked balances.
	Unspent money.Amount `json:"unspent"`
	Revoked money.Amount `json:"revoked"`
	// Granted and Repaid are as in Balance. Neither is in any transaction.
	Granted money.Amount `json:"granted"`
	Repaid  money.Amount `json:"repaid"`
}

// Liabilities returns a site's unspent credit, by mode and currency.
func (j *Journal) Liabilities(ctx context.Context, site string) ([]Liability, error) {
	return db.All(ctx, j.store, func(rows *sql.Rows) (Liability, error) {
		l := Liability{Site: site}
		err := rows.Scan(&l.Mode, &l.Currency, &l.Balances, &l.Unspent, &l.Revoked, &l.Granted, &l.Repaid)
		return l, err
	}, `SELECT mode, currency, count(*), CAST(sum(amount * (1 - revoked)) AS BIGINT), CAST(sum(amount * revoked) AS BIGINT),
		CAST(sum(granted) AS BIGINT), CAST(sum(repaid) AS BIGINT)
		FROM balances WHERE site = ? GROUP BY mode, currency ORDER BY mode, currency`, db.Text(site))
}
