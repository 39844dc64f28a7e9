package journal

import (
	"errors"
	"math"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// This file bounds what the deferred flow can lose. Each payer has a standing, and each site a total
// at risk. Both follow from the transactions, and change in the same commits as those do.

// ErrNoAllowance refuses a Change whose Allowance does not cover its payment.
var ErrNoAllowance = errors.New("the payment may not be deferred")

// ErrUnfunded refuses a Change whose payment, with its payer's unsettled ones, is more than the Allowance's Funds.
var ErrUnfunded = errors.New("the payer's funds are taken up by unsettled payments")

// lossWindow is how long a loss counts against its site's budget, give or take the hour to which that is rounded up.
const lossWindow = 24 * time.Hour

// untilDecided is when the unsettled amounts stop counting against the budget.
const untilDecided = int64(math.MaxInt64)

// Allowance is what a payment must fit within to be deferred. A payer who has caused a loss has none.
type Allowance struct {
	// Exposure bounds what the payer has unsettled.
	Exposure money.Amount
	// Earned also bounds that by what the payer has paid for delivered calls.
	Earned bool
	// LossBudget bounds what the whole site has unsettled, together with its recent losses.
	LossBudget money.Amount
	// Funds, unless zero, is what the payer is known to be able to pay.
	Funds money.Amount
}

// standing is a transaction's part in its payer's totals.
type standing struct{ paid, unsettled, lost money.Amount }

func (t *Transaction) standing() standing {
	p := &t.Payment
	switch {
	case p.Deferred && (p.Status == Reserved || p.Status == Unknown):
		return standing{unsettled: p.Authorized}
	case t.Lost():
		return standing{lost: p.Price.Amount}
	case p.Earns && t.Delivery.Written():
		return standing{paid: p.kept()}
	}
	return standing{}
}

// payerKey names the row of the payer's standing, and budgetKey the rows of the site's total.
func (t *Transaction) payerKey() []byte {
	p := &t.Payment
	return Key("standing", t.Site, string(t.Mode), p.Price.Currency, p.Network, p.Payer)
}

func (t *Transaction) budgetKey() []byte {
	return Key("loss budget", t.Site, string(t.Mode), t.Payment.Price.Currency)
}

// checks returns the statements that refuse a transaction whose payment does not fit.
func (a *Allowance) checks(t *Transaction, now time.Time) []Statement {
	amount := t.Payment.Authorized
	unearned := a.Exposure
	if a.Earned {
		unearned = 0
	}
	payer, budget := t.payerKey(), t.budgetKey()
	limits := []Statement{{
		SQL: `SELECT count(*) FROM standings WHERE payer = ?
			HAVING coalesce(sum(lost), 0) > 0 OR coalesce(sum(unsettled), 0) > ? OR coalesce(sum(unsettled - paid), 0) > ?`,
		Args: []any{payer, int64(a.Exposure - amount), int64(unearned - amount)},
		Row:  payer, Expect: FindsNothing, Refusal: ErrNoAllowance,
	}, {
		SQL:  "SELECT count(*) FROM at_risk WHERE budget = ? AND counts_until > ? HAVING coalesce(sum(amount), 0) > ?",
		Args: []any{budget, millis(now), int64(a.LossBudget - amount)},
		Row:  budget, Expect: FindsNothing, Refusal: ErrNoAllowance,
	}}
	if a.Funds == 0 {
		return limits
	}
	// This comes first, since such a payment would take the others' money even if it were not deferred.
	funded := Statement{
		SQL:  "SELECT count(*) FROM standings WHERE payer = ? HAVING coalesce(sum(unsettled), 0) > ?",
		Args: []any{payer, int64(a.Funds - amount)},
		Row:  payer, Expect: FindsNothing, Refusal: ErrUnfunded,
	}
	return append([]Statement{funded}, limits...)
}

// standingChanges returns the statements that bring the totals up to date with the transaction.
func (t *Transaction) standingChanges(now time.Time) []Statement {
	was, is := t.stood, t.standing()
	if was == is {
		return nil
	}
	payer := t.payerKey()
	all := []Statement{{
		SQL: `INSERT INTO standings (payer, paid, unsettled, lost) VALUES (?, ?, ?, ?)
			ON CONFLICT (payer) DO UPDATE SET paid = standings.paid + excluded.paid,
			unsettled = standings.unsettled + excluded.unsettled, lost = standings.lost + excluded.lost`,
		Args: []any{payer, int64(is.paid - was.paid), int64(is.unsettled - was.unsettled), int64(is.lost - was.lost)},
		Row:  payer,
	}}
	if is.unsettled != was.unsettled {
		all = append(all, t.addRisk(is.unsettled-was.unsettled, untilDecided))
	}
	if is.lost > was.lost {
		until := now.Add(lossWindow + time.Hour).Truncate(time.Hour)
		all = append(all, t.addRisk(is.lost-was.lost, millis(until)))
	}
	return all
}

func (t *Transaction) addRisk(amount money.Amount, until int64) Statement {
	budget := t.budgetKey()
	return Statement{
		SQL: `INSERT INTO at_risk (budget, counts_until, amount) VALUES (?, ?, ?)
			ON CONFLICT (budget, counts_until) DO UPDATE SET amount = at_risk.amount + excluded.amount`,
		Args: []any{budget, until, int64(amount)},
		Row:  budget,
	}
}
