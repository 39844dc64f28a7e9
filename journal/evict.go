package journal

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"strconv"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/db"
)

// Results are evicted oldest first, in this order:
//
//  1. Those that nobody is waiting for: delivered, or never paid for.
//  2. Those that are unconfirmed. A new result displaces one only after its RetryWindow.
//  3. Those that are owed, or may yet be. A new result displaces one only after it would have expired.
//
// When the results are over their limit, any of them can go. The result of an open transaction is never evicted.

const (
	// resultOverhead is counted for each result, beside its header and body.
	resultOverhead = 100
	// evictRows bounds the rows that one step of eviction reads.
	evictRows = 1000
	// evictAhead is how much more than it needs a sale evicts at most, so that the next ones need not.
	evictAhead = 1 << 20
)

// resultSize is what a row of results counts for in the budget.
var resultSize = "coalesce(length(header), 0) + coalesce(length(body), 0) + " + strconv.Itoa(resultOverhead)

// admitResult finds room in the budget for a result, and reports whether it has.
func (j *Journal) admitResult(ctx context.Context, size int64) bool {
	b := &j.budget
	if b.usage().outdated {
		space, err := j.space(ctx)
		if err != nil {
			return false
		}
		b.measure(space)
	}
	if size > b.usage().largest {
		return false
	}
	if b.exchange(0, size) {
		return true
	}

	b.evicting.Lock()
	defer b.evicting.Unlock()
	if b.exchange(0, size) { // whoever held the lock has made room
		return true
	}
	// A failure to evict only means less room. TrimResults reports one that lasts.
	u := b.usage()
	needed := min(size, u.stored+size-u.limit)
	evicted, _ := j.evictFinished(ctx, needed+min(evictAhead, u.limit/16))
	if evicted < needed {
		more, _ := j.evictUnconfirmed(ctx, needed-evicted, millis(j.now().Add(-RetryWindow)))
		evicted += more
	}
	if evicted < needed {
		more, _ := j.evictUnfinished(ctx, needed-evicted, millis(j.now()))
		evicted += more
	}
	return b.exchange(evicted, size)
}

// TrimResults evicts results until they are within their limit, which falls as the disk
// fills. It is how a full disk recovers, so a serving node calls it every second or so.
// It returns ErrFull if the disk is full all the same.
func (j *Journal) TrimResults(ctx context.Context) error {
	b := &j.budget
	space, err := j.space(ctx)
	if err != nil {
		return err
	}
	hitFull := b.takeHitFull()
	if space.Full {
		// Deleting takes space too. If none can be found, the evictions below say so.
		_ = j.reclaim(ctx)
		if space, err = j.space(ctx); err != nil {
			return err
		}
	}
	b.measure(space)

	u := b.usage()
	if err := j.evictDownTo(ctx, u.limit, j.evictAny); err != nil {
		return err
	}
	// A quota, or a database server's disk, gives no warning before it is full.
	if hitFull {
		if err := j.evictDownTo(ctx, u.stored/2, j.evictNotOwed); err != nil {
			return err
		}
	}
	if due := b.reclaimDue(); due || hitFull {
		if err := j.reclaim(ctx); err != nil {
			return err
		}
	}
	if space.Full {
		return ErrFull
	}
	return nil
}

// evictor deletes results until it has freed the wanted bytes or has no more to choose from.
type evictor func(ctx context.Context, wanted int64) (freed int64, err error)

// evictDownTo evicts in small steps, between which sales go on, until the results take no more than a target.
func (j *Journal) evictDownTo(ctx context.Context, target int64, evict evictor) error {
	b := &j.budget
	for excess := b.usage().stored - target; excess > 0; {
		began := time.Now()
		b.evicting.Lock()
		freed, err := evict(ctx, min(excess, pruneBytes))
		b.exchange(freed, 0)
		b.evicting.Unlock()
		if err != nil || freed == 0 {
			return err
		}
		// Sales may be storing results meanwhile, and those make their own room.
		excess = min(excess-freed, b.usage().stored-target)
		if err := db.Rest(ctx, began); err != nil {
			return err
		}
	}
	return nil
}

// evictAny evicts unfinished transactions' results only once no others are left.
func (j *Journal) evictAny(ctx context.Context, wanted int64) (freed int64, err error) {
	freed, err = j.evictNotOwed(ctx, wanted)
	if err != nil || freed > 0 {
		return freed, err
	}
	return j.evictUnfinished(ctx, wanted, math.MaxInt64)
}

// evictNotOwed evicts unconfirmed results only once none are left that nobody is waiting for.
func (j *Journal) evictNotOwed(ctx context.Context, wanted int64) (freed int64, err error) {
	freed, err = j.evictFinished(ctx, wanted)
	if err != nil || freed > 0 {
		return freed, err
	}
	return j.evictUnconfirmed(ctx, wanted, math.MaxInt64)
}

// storedResult is a result's transaction and its size.
type storedResult struct {
	id   string
	size int64
}

func (j *Journal) oldestResults(ctx context.Context, condition string, args ...any) ([]storedResult, error) {
	scan := func(rows *sql.Rows) (r storedResult, err error) {
		err = rows.Scan(&r.id, &r.size)
		return r, err
	}
	query := "SELECT transaction_id, " + resultSize + " FROM results WHERE " + condition +
		" ORDER BY transaction_id LIMIT " + strconv.Itoa(evictRows)
	return db.All(ctx, j.store, scan, query, args...)
}

// evictFinished is the evictor of the results that nobody is waiting for.
func (j *Journal) evictFinished(ctx context.Context, wanted int64) (freed int64, err error) {
	return j.evictOldest(ctx, wanted, "NOT "+unconfirmedResult("1 = 1"))
}

// evictUnconfirmed evicts unconfirmed results, among those that were delivered by a time.
func (j *Journal) evictUnconfirmed(ctx context.Context, wanted, deliveredBy int64) (freed int64, err error) {
	return j.evictOldest(ctx, wanted, unconfirmedResult("delivered_at <= "+strconv.FormatInt(deliveredBy, 10)))
}

// evictOldest evicts finished transactions' results that meet a condition.
func (j *Journal) evictOldest(ctx context.Context, wanted int64, condition string) (freed int64, err error) {
	andEvictable := andFinished("results") + " AND " + condition
	for after := ""; freed < wanted; {
		oldest, err := j.oldestResults(ctx, "transaction_id > ?"+andEvictable, after)
		if err != nil || len(oldest) == 0 {
			return freed, err
		}
		var last string
		var bytes int64
		for _, r := range oldest {
			last = r.id
			bytes += r.size
			if bytes >= min(wanted-freed, pruneBytes) {
				break
			}
		}
		err = j.store.Write(ctx, []Statement{{
			SQL:  "DELETE FROM results WHERE transaction_id > ? AND transaction_id <= ?" + andEvictable,
			Args: []any{after, last},
		}})
		if err != nil {
			return freed, err
		}
		freed += bytes
		after = last
	}
	return freed, nil
}

// evictUnfinished evicts results that a buyer may still come for, among those that expire by a time.
// Each such buyer stays owed, and is served by another run.
func (j *Journal) evictUnfinished(ctx context.Context, wanted, expiringBy int64) (freed int64, err error) {
	const waitedFor = "transaction_id IN (SELECT id FROM transactions WHERE unfinished = 1 AND owner = '')"
	oldest, err := j.oldestResults(ctx, waitedFor+" AND expires_at <= ?", expiringBy)
	if err != nil {
		return 0, err
	}
	for _, r := range oldest {
		if freed >= wanted {
			break
		}
		t, err := j.Transaction(ctx, r.id)
		if err != nil {
			return freed, err
		}
		if t.Open() {
			continue
		}
		err = j.dropResult(ctx, Change{Transaction: t}, "evicted to keep stored results within their limit", true)
		if errors.Is(err, ErrStale) { // its buyer has just come back
			continue
		}
		if err != nil {
			return freed, err
		}
		freed += r.size
	}
	return freed, nil
}

// countResults corrects the budget's account, which knows nothing of other nodes, of pruning, or of earlier runs.
func (j *Journal) countResults(ctx context.Context) error {
	accounted := j.budget.usage().stored
	// Results that are stored during the count are put in the account as they come, so it stops short of them.
	before := FirstID(j.now().Add(time.Millisecond))
	type page struct {
		last        string
		rows, bytes int64
	}
	scan := func(rows *sql.Rows) (p page, err error) {
		err = rows.Scan(&p.last, &p.rows, &p.bytes)
		return p, err
	}
	query := "SELECT coalesce(max(transaction_id), ''), count(*), coalesce(sum(size), 0) " +
		"FROM (SELECT transaction_id, " + resultSize + " AS size FROM results " +
		"WHERE transaction_id > ? AND transaction_id < ? ORDER BY transaction_id LIMIT ?) page"
	var counted int64
	for after := ""; ; {
		p, err := db.One(ctx, j.store, scan, query, after, before, int64(pruneSpan))
		if err != nil {
			return err
		}
		counted += p.bytes
		if p.rows < pruneSpan {
			j.budget.correct(counted - accounted)
			return nil
		}
		after = p.last
	}
}
