package journal

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"
)

// DefaultMaxResults is how many bytes of results a journal stores unless it is given a Budget.
const DefaultMaxResults = 1 << 30

const (
	// leastLimit keeps a full disk from costing a few small results, whose eviction would not help it.
	leastLimit = 1 << 20
	// measureEvery is how long a measure of the disk's free space stands.
	measureEvery = time.Second
	// fullFor is how long Health reports that a write was refused for lack of space.
	fullFor = 5 * time.Second
)

// Budget holds the settings that every kind of journal has. A Source embeds it.
type Budget struct {
	// MaxResults is how many bytes of results are stored for redelivery at most. The default is 1 GiB.
	MaxResults int64 `json:"max_results,omitempty"`
}

// ResultLimit returns MaxResults, or its default.
func (b Budget) ResultLimit() int64 {
	if b.MaxResults == 0 {
		return DefaultMaxResults
	}
	return b.MaxResults
}

// Validate implements caddy.Validator.
func (b Budget) Validate() error {
	if b.MaxResults < 0 {
		return errors.New("max_results must be a number of bytes above zero")
	}
	return nil
}

// ResultLimit returns how many bytes of results a source's journal may store.
func ResultLimit(source Source) int64 {
	if budgeted, ok := source.(interface{ ResultLimit() int64 }); ok {
		return budgeted.ResultLimit()
	}
	return DefaultMaxResults
}

// LimitResults sets how many bytes of results the journal may store.
func (j *Journal) LimitResults(bytes int64) {
	b := &j.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.configured = bytes
	b.measuredAt = time.Time{}
}

// Health returns nil if the journal answers a read and has space to record a sale. If it
// lacks the space, the error is ErrFull.
func (j *Journal) Health(ctx context.Context) error {
	if _, err := j.Transaction(ctx, ""); !errors.Is(err, ErrNotFound) {
		return err
	}
	space, err := j.space(ctx)
	if err != nil {
		return err
	}
	if space.Full || j.budget.refusedLately() {
		return ErrFull
	}
	return nil
}

func (j *Journal) space(ctx context.Context) (Space, error) {
	if disk, ok := j.store.(Disk); ok {
		return disk.Space(ctx)
	}
	return Space{Free: math.MaxInt64}, nil
}

func (j *Journal) reclaim(ctx context.Context) error {
	if disk, ok := j.store.(Disk); ok {
		return disk.Reclaim(ctx)
	}
	return nil
}

// resultBudget is this process's account of the stored results. A total kept in the store would
// make the sales of all nodes wait for one row, so each node counts its own and Sweep corrects it.
type resultBudget struct {
	// evicting is held while results are evicted, so that two callers do not pick the same ones.
	evicting sync.Mutex

	mu         sync.Mutex
	configured int64
	stored     int64
	// limit bounds all results together and largest any one, as of measuredAt.
	limit, largest int64
	measuredAt     time.Time
	// evicted counts the bytes evicted since the store last reclaimed its space.
	evicted int64
	// hitFull says that a write has failed for lack of space since the last TrimResults.
	hitFull bool
	// refusedAt is when that last happened to a write that had no result to leave out.
	refusedAt time.Time
}

// measure sets the limits from the disk's free space. Results get half of the space that they could
// have, so they give way as anything else fills the disk. A store may write a result twice, first to
// its log, so no one result gets more than a quarter of what is free.
func (b *resultBudget) measure(space Space) {
	b.mu.Lock()
	defer b.mu.Unlock()
	share := max(b.stored/2+space.Free/2, leastLimit)
	b.limit = min(b.configured, share)
	b.largest = min(b.limit, space.Free/4)
	b.measuredAt = time.Now()
}

// usage is a resultBudget's numbers at one moment.
type usage struct {
	stored, limit, largest int64
	outdated               bool
}

func (b *resultBudget) usage() usage {
	b.mu.Lock()
	defer b.mu.Unlock()
	return usage{stored: b.stored, limit: b.limit, largest: b.largest, outdated: time.Since(b.measuredAt) > measureEvery}
}

func (b *resultBudget) add(bytes int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stored += bytes
}

// correct adds what a count of the store has shown the account to lack.
func (b *resultBudget) correct(bytes int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stored += bytes
	b.measuredAt = time.Time{}
}

// exchange takes evicted bytes out of the account, and puts a new result in if it fits or
// takes no more than they did. It is one step, so that nobody else gets the room.
func (b *resultBudget) exchange(evicted, size int64) (admitted bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stored -= evicted
	b.evicted += evicted
	if b.stored+size > b.limit && size > evicted {
		return false
	}
	b.stored += size
	return true
}

// reclaimDue reports whether enough has been evicted to be worth reclaiming, and if so starts the count again.
func (b *resultBudget) reclaimDue() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.evicted <= b.limit/8 {
		return false
	}
	b.evicted = 0
	return true
}

// noteFull records a write that failed for lack of space.
func (b *resultBudget) noteFull(hadResult bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.hitFull = true
	if !hadResult {
		b.refusedAt = time.Now()
	}
}

// takeHitFull reports whether noteFull has been called since it last was.
func (b *resultBudget) takeHitFull() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	hit := b.hitFull
	b.hitFull = false
	return hit
}

func (b *resultBudget) refusedLately() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return time.Since(b.refusedAt) < fullFor
}
