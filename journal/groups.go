package journal

import (
	"context"
	"database/sql"
)

// GroupSizes counts the documents of a kind that have not expired, in each group.
func (j *Journal) GroupSizes(ctx context.Context, scope, kind string) (map[string]int, error) {
	sizes := map[string]int{}
	_, err := queryAll(ctx, j, func(rows *sql.Rows) (struct{}, error) {
		group, size := "", 0
		err := rows.Scan(&group, &size)
		sizes[group] = size
		return struct{}{}, err
	}, "SELECT group_key, count(*) FROM documents WHERE scope = ? AND kind = ? AND group_key <> '' AND "+live+" GROUP BY group_key",
		scope, kind, millis(j.now()))
	return sizes, err
}
