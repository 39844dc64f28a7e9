package journal

import (
	"cmp"
	"context"
	"strings"
	"time"
)

// Filter selects transactions. Its zero value selects all.
type Filter struct {
	Site, Capability, Payer string
	Mode                    Mode
	Status                  PaymentStatus
	// Since and Until bound the time of creation; Until is exclusive.
	Since, Until time.Time
	// Paid selects settled and refunded payments, and Cash those that are not prepaid.
	Paid, Cash bool
	// Open, Owed and Unresolved are as Transaction's methods. Watched ones ended
	// unpaid, with a proof that may yet be paid. Several select either.
	Open, Owed, Unresolved, Watched bool
	// DueBy selects those that the reconciler should have looked at by then.
	DueBy time.Time

	// NewestFirst reverses the order, which is by id.
	NewestFirst bool
	// After is the last id of the previous page.
	After string
	Limit int

	within stretch
}

// stretch is the ids between two bounds, which it excludes. An empty one bounds nothing.
type stretch struct{ above, below string }

func (s stretch) and(other stretch) stretch {
	return stretch{max(s.above, other.above), min(cmp.Or(s.below, other.below), cmp.Or(other.below, s.below))}
}

// ids returns the tightest bounds. SQLite seeks by only one on each side, and
// given a looser one too, every page would read all the pages before it.
func (f Filter) ids() stretch {
	var period stretch
	if !f.Since.IsZero() {
		period.above = FirstID(f.Since)
	}
	if !f.Until.IsZero() {
		period.below = FirstID(f.Until)
	}
	rest := stretch{above: storable(f.After)}
	if f.NewestFirst {
		rest = stretch{below: rest.above}
	}
	return f.within.and(period).and(rest)
}

// indexed reports whether the filter selects only among the few unfinished transactions.
func (f Filter) indexed() bool { return f.Open || f.Owed || f.Unresolved || f.Watched }

func (f Filter) where() (clause string, args []any) {
	conditions := []string{"1 = 1"}
	when := func(applies bool, condition string, arg any) {
		if applies {
			conditions, args = append(conditions, condition), append(args, arg)
		}
	}
	when(f.Site != "", "site = ?", storable(f.Site))
	when(f.Mode != "", "mode = ?", string(f.Mode))
	when(f.Capability != "", "capability = ?", storable(f.Capability))
	when(f.Payer != "", "lower(payer) = ?", strings.ToLower(storable(f.Payer)))
	when(f.Status != "", "payment = ?", storable(string(f.Status)))
	when(f.Paid, "payment IN ('refunded', ?)", string(Settled))
	when(f.Cash, "prepaid = ?", flag(false))
	ids := f.ids()
	when(ids.above != "", "id > ?", ids.above)
	when(ids.below != "", "id < ?", ids.below)
	// The reconciler asks for these and the open ones every second. Their subqueries read an index alone.
	when(!f.DueBy.IsZero(), "owner = '' AND id IN (SELECT id FROM transactions WHERE check_at > 0 AND check_at <= ?)", millis(f.DueBy))

	var either []string
	if f.Open {
		either = append(either, "id IN (SELECT id FROM transactions WHERE unfinished = 1 AND owner <> '')")
	}
	if f.Owed {
		either = append(either, "owner = '' AND payment = 'settled' AND delivery <> 'delivered'")
	}
	if f.Unresolved {
		either = append(either, "owner = '' AND (payment = 'unknown' OR refunding = 1)")
	}
	if f.Watched {
		either = append(either, "owner = '' AND payment IN ('released', 'refused') AND check_at > 0")
	}
	if either != nil {
		conditions = append(conditions, "unfinished = 1 AND ("+strings.Join(either, " OR ")+")")
	}
	return " WHERE " + strings.Join(conditions, " AND "), args
}

// Transactions returns those that the filter selects.
func (j *Journal) Transactions(ctx context.Context, f Filter) ([]*Transaction, error) {
	query, args := f.where()
	query += " ORDER BY id"
	if f.NewestFirst {
		query += " DESC"
	}
	if f.Limit > 0 {
		query, args = query+" LIMIT ?", append(args, int64(f.Limit))
	}
	return queryAll(ctx, j, scanTransaction, "SELECT "+allColumns+" FROM transactions"+query, args...)
}

// Count returns how many transactions the filter selects.
func (j *Journal) Count(ctx context.Context, f Filter) (int, error) {
	where, args := f.where()
	return queryOne(ctx, j, scanValue[int], "SELECT count(*) FROM transactions"+where, args...)
}
