package report

import (
	"cmp"
	"context"
	"database/sql"
	"slices"
	"strings"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/db"
)

// Revenue is a site's totals in one currency and one kind of money.
type Revenue struct {
	Currency string `json:"currency"`
	Totals
	// Series has the spans in which anything was paid, oldest first. A payment
	// and its refund both belong to the span in which the purchase began.
	Series []Period `json:"series"`
	// By lists, for "capability", "rail" and "channel", each one's part, largest first.
	By map[string][]Part `json:"by"`
}

// Period is the totals of one span.
type Period struct {
	Start time.Time `json:"start"`
	Totals
}

// Part is the totals of one capability, rail or channel.
type Part struct {
	Name string `json:"name"`
	Totals
}

// repaidPart names repayments in each breakdown, since they have no capability, rail or channel.
const repaidPart = "credit paid back"

// line is an account with its total. Those of the series have no dimension, and the others no start.
type line struct {
	account
	Total
}

// Revenue returns a site's totals by currency, from the span that holds since
// onwards. It reads payments from the summary, and so is as new as the last Summarize.
func (s *Summary) Revenue(ctx context.Context, site string, mode journal.Mode, span Span, since time.Time) ([]*Revenue, error) {
	// One query, so that the parts agree with the whole. The series, which has no
	// dimension, adds up the rails.
	const sums = `currency, kind, CAST(sum(payments) AS BIGINT), CAST(sum(units) AS BIGINT), CAST(sum(billionths) AS BIGINT)
		FROM summary_totals WHERE site = ? AND mode = ? AND span = ? AND starts_at >= ? AND payments > 0`
	args := []any{db.Text(site), string(mode), string(span), span.Start(since, 0).UnixMilli()}
	rows, err := db.All(ctx, s.store, func(rows *sql.Rows) (r line, err error) {
		err = rows.Scan(&r.Dimension, &r.Name, &r.Start, &r.Currency, &r.Kind, &r.Count, &r.Units, &r.Billionths)
		return r, err
	}, "SELECT dimension, name, 0, "+sums+" AND dimension IN ('"+strings.Join(dimensions, "', '")+"') GROUP BY dimension, name, currency, kind"+
		" UNION ALL SELECT '', '', starts_at, "+sums+" AND dimension = 'rail' GROUP BY starts_at, currency, kind", slices.Concat(args, args)...)
	if err != nil {
		return nil, err
	}
	repayments, err := s.journal.Repayments(ctx, journal.Filter{Site: site, Mode: mode, Since: span.Start(since, 0)})
	for _, r := range repayments {
		currency, total := r.Price.Currency, totalOf(r.Price.Amount)
		rows = append(rows, line{account{Currency: currency, Kind: "repaid", Start: span.Start(r.At, 0).UnixMilli()}, total})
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
		r := all[len(all)-1]
		first := row.account != previous
		previous = row.account
		if row.Dimension == "" {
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
