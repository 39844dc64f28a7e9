package report

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/db"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// kind names the total of Totals that the transaction is in, if any. A reused payment
// stays revenue where it came in, so the purchase that it passed to counts only if it is refunded.
func (s *summarized) kind() string {
	switch status := journal.PaymentStatus(s.payment); {
	case s.reusedFrom != "" && status == journal.Refunded:
		return "repaid"
	case s.reusedFrom != "":
		return ""
	case status == journal.Settled && s.prepaid == 0, status == journal.Reused:
		return "revenue"
	case status == journal.Settled:
		return "credit"
	case status == journal.Refunded && s.prepaid == 0:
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
var dimensions = db.SearchColumns[:3]

func tallies(rows []*summarized) []tally {
	type group struct {
		account
		names [3]string
	}
	groups := map[group]Total{}
	for _, row := range rows {
		if kind := row.kind(); kind != "" {
			hour := Hour.Start(journal.IDTime(row.id), 0).UnixMilli()
			g := group{account{Site: row.site, Mode: row.mode, Currency: row.currency, Kind: kind, Start: hour}, [3]string(row.searchable[:])}
			total := groups[g]
			total.add(totalOf(money.Amount(row.amount)), 1)
			groups[g] = total
		}
	}
	accounts := map[account]Total{}
	for g, part := range groups {
		for i, name := range g.names {
			g.Dimension = dimensions[i]
			g.Name = name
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
func adjustTotals(before, after []tally) (statements []journal.Statement) {
	for _, span := range []Span{Hour, Day, Month} {
		differences := map[account]Total{}
		for sign, share := range map[int64][]tally{-1: before, 1: after} {
			for _, t := range share {
				t.Account.Start = span.Start(time.UnixMilli(t.Account.Start), 0).UnixMilli()
				difference := differences[t.Account]
				difference.add(Total{t.Total[0], t.Total[1], t.Total[2]}, sign)
				differences[t.Account] = difference
			}
		}
		// In one order, so that two nodes cannot deadlock.
		for _, a := range slices.SortedFunc(maps.Keys(differences), account.compare) {
			if d := differences[a]; d != (Total{}) {
				statements = append(statements, journal.Statement{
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
