package report

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// Span is a unit of the calendar, in UTC.
type Span string

// The spans that totals are kept for.
const (
	Hour  Span = "hour"
	Day   Span = "day"
	Month Span = "month"
)

// Start returns when the span n after the one that holds t begins.
func (s Span) Start(t time.Time, n int) time.Time {
	t = t.UTC()
	switch s {
	case Month:
		return time.Date(t.Year(), t.Month()+time.Month(n), 1, 0, 0, 0, 0, time.UTC)
	case Day:
		return time.Date(t.Year(), t.Month(), t.Day()+n, 0, 0, 0, 0, time.UTC)
	}
	return t.Truncate(time.Hour).Add(time.Duration(n) * time.Hour)
}

// Total counts payments and adds up their amounts. It keeps whole units and
// their fractions apart, so that no journal is large enough to overflow it.
type Total struct {
	Count, Units, Billionths int64
}

func (t *Total) add(other Total, sign int64) {
	t.Count += sign * other.Count
	t.Units += sign * other.Units
	t.Billionths += sign * other.Billionths
}

// Amount writes the sum as money.Amount would.
func (t Total) Amount() string {
	units, fraction := t.split()
	if units < 0 {
		return "-" + Total{Units: -t.Units, Billionths: -t.Billionths}.Amount()
	}
	return strconv.FormatInt(units, 10) + strings.TrimPrefix(fraction.String(), "0")
}

// split returns the sum rounded down, and the rest.
func (t Total) split() (units int64, fraction money.Amount) {
	units = t.Units + t.Billionths/int64(money.Unit)
	fraction = money.Amount(t.Billionths) % money.Unit
	if fraction < 0 {
		return units - 1, fraction + money.Unit
	}
	return units, fraction
}

// totalOf is the total of one payment.
func totalOf(amount money.Amount) Total {
	return Total{1, int64(amount / money.Unit), int64(amount % money.Unit)}
}

func (t Total) compare(other Total) int {
	units, fraction := t.split()
	otherUnits, otherFraction := other.split()
	return cmp.Or(cmp.Compare(units, otherUnits), cmp.Compare(fraction, otherFraction))
}

// MarshalJSON writes the count, and the amount as a string.
func (t Total) MarshalJSON() ([]byte, error) {
	return fmt.Appendf(nil, `{"count":%d,"amount":%q}`, t.Count, t.Amount()), nil
}

// Totals are the payments in one currency. Each is in exactly one of the three totals.
type Totals struct {
	// Revenue is money that came in and was kept. Credit counts here when it is bought,
	// and against it when it is paid back, so a period's can be below zero.
	Revenue Total `json:"revenue"`
	// Refunded came in and was given back.
	Refunded Total `json:"refunded"`
	// Credit was spent from balances, and so is no new money.
	Credit Total `json:"credit"`
}

func (t *Totals) add(kind string, total Total) {
	switch kind {
	case "revenue":
		t.Revenue.add(total, 1)
	case "refunded":
		t.Refunded.add(total, 1)
	case "credit":
		t.Credit.add(total, 1)
	case "repaid":
		t.Refunded.add(total, 1)
		t.Revenue.add(Total{Units: total.Units, Billionths: total.Billionths}, -1)
	}
}
