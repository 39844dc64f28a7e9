package journal

import (
	"context"
	"database/sql"
	"iter"
)

const pageSize = 1000

// Each yields the transactions that the filter selects, however many, in
// bounded memory. It reads a page at a time, so a slow reader holds no snapshot
// open. An error is the last thing that it yields.
func (j *Journal) Each(ctx context.Context, f Filter) iter.Seq2[*Transaction, error] {
	return func(yield func(*Transaction, error) bool) {
		stretches, err := j.stretches(ctx, f)
		for page, yielded := f, 0; err == nil && len(stretches) > 0 && (f.Limit == 0 || yielded < f.Limit); {
			if page.within, page.Limit = stretches[0], pageSize; f.Limit > 0 {
				page.Limit = min(pageSize, f.Limit-yielded)
			}
			var found []*Transaction
			if found, err = j.Transactions(ctx, page); err != nil {
				break
			}
			for _, t := range found {
				if page.After = t.ID; !yield(t, nil) {
					return
				}
			}
			if yielded += len(found); len(found) < page.Limit {
				stretches = stretches[1:]
			}
		}
		if err != nil {
			yield(nil, err)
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
	return queryAll(ctx, j, func(rows *sql.Rows) (b Backlog, err error) {
		err = rows.Scan(&b.Site, &b.Mode, &b.Rail, &b.Count)
		return b, err
	}, "SELECT site, mode, rail, count(*) FROM transactions WHERE unfinished = 1 GROUP BY site, mode, rail ORDER BY site, mode, rail")
}
