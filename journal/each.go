package journal

import (
	"context"
	"database/sql"
	"iter"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/db"
)

const pageSize = 1000

// Each yields the transactions that the filter selects, however many, in
// bounded memory. It reads a page at a time, so a slow reader holds no snapshot
// open. An error is the last thing that it yields.
func (j *Journal) Each(ctx context.Context, f Filter) iter.Seq2[*Transaction, error] {
	return func(yield func(*Transaction, error) bool) {
		page := f
		for yielded := 0; f.Limit == 0 || yielded < f.Limit; yielded += page.Limit {
			page.Limit = pageSize
			if f.Limit > 0 {
				page.Limit = min(pageSize, f.Limit-yielded)
			}
			found, err := j.Transactions(ctx, page)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, t := range found {
				page.After = t.ID
				if !yield(t, nil) {
					return
				}
			}
			if len(found) < page.Limit {
				return
			}
		}
	}
}

// Backlog counts the transactions of one site, mode and rail that are open,
// unresolved, owed or watched.
type Backlog struct {
	Site  string
	Mode  Mode
	Rail  string
	Count int
}

// Backlogs returns every backlog that is not empty.
func (j *Journal) Backlogs(ctx context.Context) ([]Backlog, error) {
	return db.All(ctx, j.store, func(rows *sql.Rows) (b Backlog, err error) {
		err = rows.Scan(&b.Site, &b.Mode, &b.Rail, &b.Count)
		return b, err
	}, "SELECT site, mode, rail, count(*) FROM transactions WHERE unfinished = 1 GROUP BY site, mode, rail ORDER BY site, mode, rail")
}
