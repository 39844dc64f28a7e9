package report

import (
	"context"
	"database/sql"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/db"
)

// This file keeps running totals of the entries. It closes the books up to a moment, after which
// nothing before that moment can change, and adds what lies before it to the totals, once. A report
// reads the totals, and adds the few entries beyond them, so it is exact however far they have come.
//
// An entry in a transaction's row lies where its transaction began, and any other at its own date.

const (
	// tallySize is about how many rows one step adds up, and so how many a report may have to read.
	tallySize = 2000
	// The totals stay so far behind the present, so that few sales are in flight across a closing.
	// They come closer while someone waits for a report.
	tallyLag, waitingTallyLag = time.Minute, 2 * time.Second
)

// dimensions are the columns that revenue is broken down by.
var dimensions = [...]string{"capability", "rail", "channel"}

// subtotal is the total of the entries that are alike, and dated in one quarter of an hour.
type subtotal struct {
	site, mode, currency, kind string
	names                      [len(dimensions)]string
	quarter                    int64
	Total
}

// selection is the entries that lie in one interval and are dated in another. An empty site selects all.
type selection struct {
	site         string
	mode         journal.Mode
	lying, dated interval
}

var selectSubtotals = func() string {
	const quarterMs = "900000"
	alike := "site, mode, currency, kind, " + strings.Join(dimensions[:], ", ")
	const ofSite = " AND (? = '' OR site = ? AND mode = ?)"
	return "SELECT " + alike + ", at / " + quarterMs + " * " + quarterMs + `, count(*),
			CAST(sum(amount / 1000000000) AS BIGINT), CAST(sum(amount % 1000000000) AS BIGINT)
		FROM (
			SELECT site, mode, currency, CASE prepaid WHEN 1 THEN 'credit_spent' ELSE 'sale' END AS kind,
				capability, rail, channel, created_at + sale_delay AS at, amount + sale_excess AS amount
			FROM transactions WHERE id >= ? AND id < ? AND sale_delay >= 0` + ofSite + `
			UNION ALL
			SELECT site, mode, currency, kind || '` + kindSeparator + `' || corrected_kind, capability, rail, channel, at, amount
			FROM entries WHERE at >= ? AND at < ?` + ofSite + `
		) booked WHERE at >= ? AND at < ? GROUP BY ` + alike + ", at / " + quarterMs
}()

// subtotals reads the entries themselves.
func (s *Summary) subtotals(ctx context.Context, of selection) ([]subtotal, error) {
	until := min(of.lying.until.UnixMilli(), of.dated.until.UnixMilli())
	firstBegun := max(of.lying.since.UnixMilli(), of.dated.since.Add(-journal.LongestSale).UnixMilli())
	firstDated := max(of.lying.since.UnixMilli(), of.dated.since.UnixMilli())
	if firstBegun >= until {
		return nil, nil
	}
	site := []any{db.Text(of.site), db.Text(of.site), string(of.mode)}
	args := slices.Concat(
		[]any{journal.FirstID(time.UnixMilli(firstBegun)), journal.FirstID(time.UnixMilli(until))}, site,
		[]any{firstDated, until}, site,
		[]any{of.dated.since.UnixMilli(), of.dated.until.UnixMilli()},
	)
	return db.All(ctx, s.store, func(rows *sql.Rows) (g subtotal, err error) {
		err = rows.Scan(&g.site, &g.mode, &g.currency, &g.kind, &g.names[0], &g.names[1], &g.names[2],
			&g.quarter, &g.Count, &g.Units, &g.Billionths)
		g.kind = strings.TrimSuffix(g.kind, kindSeparator)
		return g, err
	}, selectSubtotals, args...)
}

// always holds every entry.
var always = interval{time.UnixMilli(0), time.Date(9000, 1, 1, 0, 0, 0, 0, time.UTC)}

const selectProgress = "SELECT coalesce(max(totalled_until), 0) FROM summary_progress"

// tally adds the next entries to the totals, if enough of them are old enough. It fails
// with journal.ErrStale if another process has done so meanwhile.
func (s *Summary) tally(ctx context.Context, reach reach) (added bool, err error) {
	from, err := db.One(ctx, s.store, db.Value[int64], selectProgress)
	if err != nil {
		return false, err
	}
	until, err := s.endOfStep(ctx, from)
	lag := tallyLag
	if reach == everything {
		lag = waitingTallyLag
	}
	if err != nil || until.After(s.now().Add(-lag)) {
		return false, err
	}
	if err := s.journal.CloseBooks(ctx, until); err != nil {
		return false, err
	}
	// The journal's clock may not be the summary's, and it closes nothing that is yet to come.
	if closed, err := s.journal.ClosedUntil(ctx); err != nil || closed.Before(until) {
		return false, err
	}
	subtotals, err := s.subtotals(ctx, selection{lying: interval{time.UnixMilli(from), until}, dated: always})
	if err != nil {
		return false, err
	}
	advance := journal.Statement{
		SQL: `INSERT INTO summary_progress (id, totalled_until) VALUES (1, ?)
			ON CONFLICT (id) DO UPDATE SET totalled_until = excluded.totalled_until WHERE summary_progress.totalled_until = ?`,
		Args: []any{until.UnixMilli(), from}, Row: summaryRow, Expect: journal.ChangesARow, Refusal: journal.ErrStale,
	}
	err = s.store.Write(ctx, append([]journal.Statement{advance}, addToTotals(subtotals)...))
	return err == nil, err
}

// endOfStep returns a time by which tallySize more rows lie in either table. It is far off if neither has so many.
func (s *Summary) endOfStep(ctx context.Context, from int64) (time.Time, error) {
	offset := " LIMIT 1 OFFSET " + strconv.Itoa(tallySize)
	id, err := db.One(ctx, s.store, db.Value[string],
		"SELECT coalesce((SELECT id FROM transactions WHERE id >= ? ORDER BY id"+offset+"), '')", journal.FirstID(time.UnixMilli(from)))
	if err != nil {
		return time.Time{}, err
	}
	end, err := db.One(ctx, s.store, db.Value[int64],
		"SELECT coalesce((SELECT at FROM entries WHERE at >= ? ORDER BY at"+offset+"), ?)", from, always.until.UnixMilli())
	if began := journal.IDTime(id); !began.IsZero() {
		end = min(end, began.UnixMilli())
	}
	return time.UnixMilli(end + 1), err
}

// account names a row of summary_totals.
type account struct {
	site, mode, dimension, name, currency, kind string
	span                                        Span
	start                                       int64
}

// addToTotals returns the statements that add the subtotals to their accounts.
func addToTotals(subtotals []subtotal) []journal.Statement {
	totals := map[account]Total{}
	for _, g := range subtotals {
		for _, span := range spans {
			start := span.Start(time.UnixMilli(g.quarter).UTC(), 0).UnixMilli()
			for i, dimension := range dimensions {
				a := account{g.site, g.mode, dimension, g.names[i], g.currency, g.kind, span, start}
				total := totals[a]
				total.add(g.Total, 1)
				totals[a] = total
			}
		}
	}
	var statements []journal.Statement
	for a, total := range totals {
		statements = append(statements, journal.Statement{
			SQL: `INSERT INTO summary_totals (site, mode, span, dimension, starts_at, currency, name, kind, payments, units, billionths)
				VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (site, mode, span, dimension, starts_at, currency, name, kind)
				DO UPDATE SET payments = summary_totals.payments + excluded.payments, units = summary_totals.units + excluded.units,
				billionths = summary_totals.billionths + excluded.billionths`,
			Args: []any{
				a.site, a.mode, string(a.span), a.dimension, a.start, a.currency, a.name, a.kind,
				total.Count, total.Units, total.Billionths,
			},
		})
	}
	return statements
}

// line is the total of one kind of entry, for one name in a dimension.
type line struct {
	dimension, name, currency, kind string
	Total
}

// lines returns the totals of a site's entries that are dated in an interval, once for each of some dimensions.
func (s *Summary) lines(ctx context.Context, site string, mode journal.Mode, dated interval, by ...string) ([]line, error) {
	pieces := dated.pieces(spans)
	all, totalled, err := s.keptLines(ctx, site, mode, pieces, by)
	if err != nil {
		return nil, err
	}
	// The totals lack what lies beyond them, and cannot be cut finer than their shortest span.
	rest := []selection{{site, mode, interval{totalled, always.until}, dated}}
	for _, p := range pieces {
		if p.span == "" {
			rest = append(rest, selection{site, mode, interval{always.since, totalled}, p.interval})
		}
	}
	for _, selected := range rest {
		subtotals, err := s.subtotals(ctx, selected)
		if err != nil {
			return nil, err
		}
		for _, g := range subtotals {
			for _, dimension := range by {
				name := g.names[slices.Index(dimensions[:], dimension)]
				all = append(all, line{dimension, name, g.currency, g.kind, g.Total})
			}
		}
	}
	return all, nil
}

// keptLines reads the totals and how far they reach in one query, so that the two agree.
func (s *Summary) keptLines(ctx context.Context, site string, mode journal.Mode, pieces []piece, by []string) ([]line, time.Time, error) {
	query := "SELECT '', '', '', '', (" + selectProgress + "), 0, 0"
	var args []any
	for _, p := range pieces {
		if p.span == "" {
			continue
		}
		query += ` UNION ALL SELECT dimension, name, currency, kind,
			CAST(sum(payments) AS BIGINT), CAST(sum(units) AS BIGINT), CAST(sum(billionths) AS BIGINT)
			FROM summary_totals WHERE site = ? AND mode = ? AND span = ? AND dimension IN ('` + strings.Join(by, "', '") + `')
			AND starts_at >= ? AND starts_at < ? GROUP BY dimension, name, currency, kind`
		args = append(args, db.Text(site), string(mode), string(p.span), p.since.UnixMilli(), p.until.UnixMilli())
	}
	all, err := db.All(ctx, s.store, func(rows *sql.Rows) (l line, err error) {
		err = rows.Scan(&l.dimension, &l.name, &l.currency, &l.kind, &l.Count, &l.Units, &l.Billionths)
		return l, err
	}, query, args...)
	if err != nil {
		return nil, time.Time{}, err
	}
	progress := slices.IndexFunc(all, func(l line) bool { return l.dimension == "" })
	totalled := time.UnixMilli(all[progress].Count)
	return slices.Delete(all, progress, progress+1), totalled, nil
}
