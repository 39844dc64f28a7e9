package journal

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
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
	units, fraction = t.Units+t.Billionths/int64(money.Unit), money.Amount(t.Billionths)%money.Unit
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

// Takings are the payments in one currency. Each is in exactly one of the three totals.
type Takings struct {
	// Revenue is money that came in and was kept. Credit counts here when it is bought,
	// and against it when it is paid back, so a period's can be below zero.
	Revenue Total `json:"revenue"`
	// Refunded came in and was given back.
	Refunded Total `json:"refunded"`
	// Credit was spent from balances, and so is no new money.
	Credit Total `json:"credit"`
}

func (t *Takings) add(kind string, total Total) {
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

// kind names the total of Takings that the transaction is in, if any.
func (s *summarized) kind() string {
	switch status := PaymentStatus(s.payment); {
	case status == Settled && s.prepaid == 0:
		return "revenue"
	case status == Settled:
		return "credit"
	case status == Refunded && s.prepaid == 0:
		return "refunded"
	}
	return ""
}

// account names a row of summary_totals, but for its span.
type account struct {
	Site, Mode, Dimension, Name, Currency, Kind string
	Start                                       int64
}

// tally is what one block adds to an account in one hour.
type tally struct {
	Account account
	Total   [3]int64
}

// dimensions are the columns that revenue is broken down by.
var dimensions = searchColumns[:3]

func tallies(rows []*summarized) []tally {
	type group struct {
		account
		names [3]string
	}
	groups := map[group]Total{}
	for _, row := range rows {
		if kind := row.kind(); kind != "" {
			hour := millis(Hour.Start(idTime(row.id), 0))
			g := group{account{Site: row.site, Mode: row.mode, Currency: row.currency, Kind: kind, Start: hour}, [3]string(row.searchable[:])}
			total := groups[g]
			total.add(totalOf(money.Amount(row.amount)), 1)
			groups[g] = total
		}
	}
	accounts := map[account]Total{}
	for g, part := range groups {
		for i, name := range g.names {
			g.Dimension, g.Name = dimensions[i], name
			total := accounts[g.account]
			total.add(part, 1)
			accounts[g.account] = total
		}
	}
	var list []tally
	for a, t := range accounts {
		list = append(list, tally{a, [3]int64{t.Count, t.Units, t.Billionths}})
	}
	return list
}

// adjustTotals returns the statements that replace a block's old share of the totals with its new one.
func adjustTotals(before, after []tally) (statements []Statement) {
	for _, span := range []Span{Hour, Day, Month} {
		differences := map[account]Total{}
		for sign, share := range map[int64][]tally{-1: before, 1: after} {
			for _, t := range share {
				t.Account.Start = millis(span.Start(time.UnixMilli(t.Account.Start), 0))
				difference := differences[t.Account]
				difference.add(Total{t.Total[0], t.Total[1], t.Total[2]}, sign)
				differences[t.Account] = difference
			}
		}
		// In one order, so that two nodes cannot deadlock.
		for _, a := range slices.SortedFunc(maps.Keys(differences), account.compare) {
			if d := differences[a]; d != (Total{}) {
				statements = append(statements, Statement{
					SQL: `INSERT INTO summary_totals (site, mode, span, dimension, starts_at, currency, name, kind, payments, units, billionths)
						VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (site, mode, span, dimension, starts_at, currency, name, kind)
						DO UPDATE SET payments = summary_totals.payments + excluded.payments, units = summary_totals.units + excluded.units,
						billionths = summary_totals.billionths + excluded.billionths`,
					Args: []any{a.Site, a.Mode, string(span), a.Dimension, a.Start, a.Currency, a.Name, a.Kind, d.Count, d.Units, d.Billionths},
				})
			}
		}
	}
	return statements
}

func (a account) compare(b account) int {
	return cmp.Or(cmp.Compare(a.Start, b.Start), slices.Compare(
		[]string{a.Site, a.Mode, a.Dimension, a.Name, a.Currency, a.Kind},
		[]string{b.Site, b.Mode, b.Dimension, b.Name, b.Currency, b.Kind}))
}

// Revenue is a site's takings in one currency and one kind of money.
type Revenue struct {
	Currency string `json:"currency"`
	Takings
	// Series has the spans in which anything was paid, oldest first. A payment
	// and its refund both belong to the span in which the purchase began.
	Series []Period `json:"series"`
	// By lists, for "capability", "rail" and "channel", each one's part, largest first.
	By map[string][]Part `json:"by"`
}

// Period is the takings of one span.
type Period struct {
	Start time.Time `json:"start"`
	Takings
}

// Part is the takings of one capability, rail or channel.
type Part struct {
	Name string `json:"name"`
	Takings
}

// repaidPart names repayments in each breakdown, since they have no capability, rail or channel.
const repaidPart = "credit paid back"

// line is an account with its total. Those of the series have no dimension, and the others no start.
type line struct {
	account
	Total
}

// Revenue returns a site's takings by currency, from the span that holds since
// onwards. It reads payments from the summary, and so is as new as the last Summarize.
func (j *Journal) Revenue(ctx context.Context, site string, mode Mode, span Span, since time.Time) ([]*Revenue, error) {
	// One query, so that the parts agree with the whole. The series, which has no
	// dimension, adds up the rails.
	const sums = `currency, kind, CAST(sum(payments) AS BIGINT), CAST(sum(units) AS BIGINT), CAST(sum(billionths) AS BIGINT)
		FROM summary_totals WHERE site = ? AND mode = ? AND span = ? AND starts_at >= ? AND payments > 0`
	args := []any{storable(site), string(mode), string(span), millis(span.Start(since, 0))}
	rows, err := queryAll(ctx, j, func(rows *sql.Rows) (r line, err error) {
		err = rows.Scan(&r.Dimension, &r.Name, &r.Start, &r.Currency, &r.Kind, &r.Count, &r.Units, &r.Billionths)
		return r, err
	}, "SELECT dimension, name, 0, "+sums+" AND dimension IN ('"+strings.Join(dimensions, "', '")+"') GROUP BY dimension, name, currency, kind"+
		" UNION ALL SELECT '', '', starts_at, "+sums+" AND dimension = 'rail' GROUP BY starts_at, currency, kind", slices.Concat(args, args)...)
	if err != nil {
		return nil, err
	}
	repayments, err := j.Repayments(ctx, Filter{Site: site, Mode: mode, Since: span.Start(since, 0)})
	for _, r := range repayments {
		currency, total := r.Price.Currency, totalOf(r.Price.Amount)
		rows = append(rows, line{account{Currency: currency, Kind: "repaid", Start: millis(span.Start(r.At, 0))}, total})
		for _, dimension := range dimensions {
			rows = append(rows, line{account{Currency: currency, Kind: "repaid", Dimension: dimension, Name: repaidPart}, total})
		}
	}
	return byCurrency(rows), err
}

func byCurrency(rows []line) (all []*Revenue) {
	slices.SortFunc(rows, func(a, b line) int { return cmp.Or(cmp.Compare(a.Currency, b.Currency), a.account.compare(b.account)) })
	var previous account
	for _, row := range rows {
		kind := row.Kind
		row.Kind = ""
		if row.Currency != previous.Currency {
			all = append(all, &Revenue{Currency: row.Currency, By: map[string][]Part{}})
		}
		r, first := all[len(all)-1], row.account != previous
		if previous = row.account; row.Dimension == "" {
			if first {
				r.Series = append(r.Series, Period{Start: time.UnixMilli(row.Start).UTC()})
			}
			r.Series[len(r.Series)-1].add(kind, row.Total)
			r.add(kind, row.Total)
			continue
		}
		if first {
			r.By[row.Dimension] = append(r.By[row.Dimension], Part{Name: row.Name})
		}
		parts := r.By[row.Dimension]
		parts[len(parts)-1].add(kind, row.Total)
	}
	for _, r := range all {
		for _, parts := range r.By {
			slices.SortStableFunc(parts, func(a, b Part) int { return cmp.Or(b.Revenue.compare(a.Revenue), b.Credit.compare(a.Credit)) })
		}
	}
	return all
}
