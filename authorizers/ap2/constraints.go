package ap2

import (
	"math/big"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// The constraints that more than one step looks for.
const (
	lineItems   = "checkout.line_items"
	amountRange = "payment.amount_range"
	budget      = "payment.budget"
	recurrence  = "payment.agent_recurrence"
	reference   = "payment.reference"
)

// constraint holds the members of every type of constraint.
type constraint struct {
	Type    string  `json:"type"`
	Allowed []party `json:"allowed"`
	Items   []struct {
		Acceptable []party `json:"acceptable_items"`
		Quantity   int     `json:"quantity"`
	} `json:"items"`
	Currency string `json:"currency"`
	// Min and Max are in minor units for a range, and Max is in whole units for a budget.
	Min            number `json:"min"`
	Max            number `json:"max"`
	Checkout       string `json:"conditional_transaction_id"`
	Frequency      string `json:"frequency"`
	MaxOccurrences *int   `json:"max_occurrences"`
	NotBefore      string `json:"not_before"`
	NotAfter       string `json:"not_after"`
}

// number is a JSON number, read exactly. It is nil when absent.
type number struct{ value *big.Rat }

func (n *number) UnmarshalJSON(text []byte) error {
	var isNumber bool
	if n.value, isNumber = new(big.Rat).SetString(string(text)); !isNumber && jsontext.Value(text).Kind() != 'n' {
		return badCredential("a limit is not a number")
	}
	return nil
}

func (n number) atLeast(r *big.Rat) bool { return n.value != nil && n.value.Cmp(r) >= 0 }

// purchase is what constraints are evaluated against.
type purchase struct {
	checkout *checkout
	// checkouts and payments are the two mandates; payments is nil if none came.
	checkouts, payments chain
	// before is the use that the open payment mandate has had.
	before usage
	now    time.Time
}

// rules holds the constraints of each kind of mandate. Any other is refused.
var rules = map[kind]map[string]func(*constraint, *purchase) bool{
	checkoutKind: {
		"checkout.allowed_merchants": allowsMerchant,
		// A checkout is one call, so exactly one item must be asked for.
		lineItems: func(c *constraint, p *purchase) bool {
			return len(c.Items) == 1 && c.Items[0].Quantity == 1 && hasID(c.Items[0].Acceptable, p.checkout.Lines[0].Item.ID)
		},
	},
	paymentKind: {
		"payment.allowed_payees": allowsMerchant,
		"payment.allowed_payment_instruments": func(c *constraint, p *purchase) bool {
			return c.allows(p.payments.closed().Instrument)
		},
		"payment.allowed_pisps": func(c *constraint, p *purchase) bool { return c.allows(p.payments.closed().PISP) },
		"payment.execution_date": func(c *constraint, p *purchase) bool {
			return reached(c.NotBefore, p.now) && notPassed(c.NotAfter, p.now)
		},
		amountRange: func(c *constraint, p *purchase) bool {
			due := minorUnits(p.checkout.Terms.Price)
			amount := big.NewRat(due.Amount, 1)
			return c.Currency == due.Currency && c.Max.atLeast(amount) && (c.Min.value == nil || c.Min.value.Cmp(amount) <= 0)
		},
		budget: func(c *constraint, p *purchase) bool {
			total := big.NewRat(int64(p.before.Spent), int64(money.Unit))
			total.Add(total, big.NewRat(int64(p.checkout.Terms.Price.Amount), int64(money.Unit)))
			return c.Currency == p.checkout.Currency && c.Max.atLeast(total)
		},
		recurrence: func(c *constraint, p *purchase) bool {
			period, known := periods[c.Frequency]
			due := p.before.Last.AddDate(0, period.months, period.days)
			return known && (period == interval{} || !p.now.Before(due)) && (c.MaxOccurrences == nil || p.before.Count < *c.MaxOccurrences)
		},
		reference: func(c *constraint, p *purchase) bool {
			return slices.ContainsFunc(p.checkouts[:len(p.checkouts)-1], func(open *token) bool {
				return c.Checkout == digest(open.hash, open.text) || c.Checkout == digest(open.hash, open.jwt)
			})
		},
	},
}

type interval struct{ months, days int }

var periods = map[string]interval{
	"ON_DEMAND": {}, "DAILY": {days: 1}, "WEEKLY": {days: 7}, "BIWEEKLY": {days: 14},
	"MONTHLY": {months: 1}, "QUARTERLY": {months: 3}, "ANNUALLY": {months: 12},
}

func allowsMerchant(c *constraint, p *purchase) bool { return hasID(c.Allowed, p.checkout.Merchant.ID) }

// allows needs the party named, since an entry with only members that we do not read would match an absent one.
func (c *constraint) allows(named party) bool {
	return named != party{} && slices.Contains(c.Allowed, named)
}

func hasID(parties []party, id string) bool {
	return slices.ContainsFunc(parties, func(p party) bool { return p.ID == id })
}

// span reads an ISO 8601 time, or a date, which stands for its whole day in UTC.
func span(text string) (start, end time.Time, ok bool) {
	if day, err := time.Parse(time.DateOnly, text); err == nil {
		return day, day.AddDate(0, 0, 1), true
	}
	instant, err := time.Parse(time.RFC3339, text)
	return instant, instant, err == nil
}

func reached(date string, now time.Time) bool {
	start, _, ok := span(date)
	return date == "" || ok && !now.Before(start)
}

func notPassed(date string, now time.Time) bool {
	_, end, ok := span(date)
	return date == "" || ok && now.Before(end)
}

// meets evaluates every constraint of a chain's open mandates.
func (p *purchase) meets(of kind, mandates chain) error {
	for _, open := range mandates.open() {
		for i := range open.Constraints {
			c := &open.Constraints[i]
			if rule := rules[of][c.Type]; rule == nil {
				return unresolved("the constraint %.64q is not known here", c.Type)
			} else if !rule(c, p) {
				return badMandate("the purchase does not meet the constraint %s", c.Type)
			}
		}
	}
	return nil
}

// constrains reports whether the chain's first mandate is open, and has a constraint of one of the types.
func (c chain) constrains(types ...string) bool {
	return c.autonomous() && slices.ContainsFunc(c[0].Mandates[0].Constraints, func(c constraint) bool { return slices.Contains(types, c.Type) })
}
