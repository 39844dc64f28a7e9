package journal

import (
	"context"
	"database/sql"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/db"
)

// GroupSize is how many documents a group has, and the total length of their Data.
type GroupSize struct {
	Count int
	Bytes int64
}

// GroupSizes measures the documents of a kind that have not expired, by group. It goes by
// the index of grouped documents, so those that have no group cost nothing. It reads no Data.
func (j *Journal) GroupSizes(ctx context.Context, scope, kind string) (map[string]GroupSize, error) {
	type group struct {
		name string
		size GroupSize
	}
	scan := func(rows *sql.Rows) (g group, err error) {
		err = rows.Scan(&g.name, &g.size.Count, &g.size.Bytes)
		return g, err
	}
	groups, err := db.All(ctx, j.store, scan, `SELECT group_key, count(*), coalesce(sum(length(data)), 0) FROM documents
		WHERE scope = ? AND kind = ? AND group_key <> '' AND `+live+" GROUP BY group_key", scope, kind, millis(j.now()))
	if err != nil {
		return nil, err
	}
	sizes := make(map[string]GroupSize, len(groups))
	for _, g := range groups {
		sizes[g.name] = g.size
	}
	return sizes, nil
}
