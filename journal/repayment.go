package journal

import (
	"context"
	"database/sql"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/db"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// Repayment is unspent credit that the merchant has paid back. It is the only
// movement of money that is in no transaction.
type Repayment struct {
	// ID sorts by time among the ids of transactions.
	ID        string
	At        time.Time
	Site      string
	Mode      Mode
	Balance   string
	Price     money.Price
	Reference string
}

// repayment returns the statement that records the change, if it pays credit back.
func (b *BalanceChange) repayment(now time.Time) (s Statement, repays bool) {
	if !b.ByOperator || b.Amount >= 0 {
		return s, false
	}
	return Statement{
		SQL:  "INSERT INTO repayments (id, site, mode, balance, amount, currency, reference) VALUES (?, ?, ?, ?, ?, ?, ?)",
		Args: []any{NewID(now), b.Site, string(b.Mode), b.ID, int64(-b.Amount), b.Currency, db.Text(b.Reference)},
	}, true
}

// Repayments returns, oldest first, those of the filter's site, mode and period.
// A repayment's payer is its balance, and it belongs to no capability.
func (j *Journal) Repayments(ctx context.Context, f Filter) ([]Repayment, error) {
	if f.Capability != "" {
		return nil, nil
	}
	where, args := Filter{Site: f.Site, Mode: f.Mode, Since: f.Since, Until: f.Until}.where()
	if f.Payer != "" {
		where, args = where+" AND lower(balance) = lower(?)", append(args, db.Text(f.Payer))
	}
	return db.All(ctx, j.store, func(rows *sql.Rows) (r Repayment, err error) {
		err = rows.Scan(&r.ID, &r.Site, &r.Mode, &r.Balance, &r.Price.Amount, &r.Price.Currency, &r.Reference)
		r.At = IDTime(r.ID)
		return r, err
	}, "SELECT id, site, mode, balance, amount, currency, reference FROM repayments"+where+" ORDER BY id", args...)
}
