package journal

import (
	"slices"
	"testing"
	"time"
)

func TestAPageHasOnlyTheTighterBoundOnEachSide(t *testing.T) {
	since := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	until := since.AddDate(0, 1, 0)
	from, to := FirstID(since), FirstID(until)
	early, within, late := NewID(since.Add(-time.Hour)), NewID(since.Add(time.Hour)), NewID(until.Add(time.Hour))
	for _, c := range []struct {
		after       string
		newestFirst bool
		want        []any
	}{
		{"", false, []any{from, to}},
		{early, false, []any{from, to}},
		{within, false, []any{within, to}},
		{within, true, []any{from, within}},
		{late, true, []any{from, to}},
	} {
		clause, args := Filter{Since: since, Until: until, After: c.after, NewestFirst: c.newestFirst}.where()
		if !slices.Equal(args, c.want) {
			t.Errorf("after %q, newest first %t: %s with %v, want %v", c.after, c.newestFirst, clause, args, c.want)
		}
	}
}
