package journal

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/db"
)

// This file holds what keeps a buyer's retry from being charged again when the
// purchase that it repeats is open on disk, but nobody is carrying it on. No
// Mark links the two until that purchase is recovered.

// Shared is a Store that several nodes serve from at once, each under a lease.
type Shared interface {
	Store
	// Renew extends the lease that Serve began, or begins it again. Calls do not overlap.
	Renew(ctx context.Context) error
	// Heartbeat is the pause between renewals.
	Heartbeat() time.Duration
	// Leased is a statement that is refused with ErrLapsed unless this node holds its lease.
	Leased() Statement
}

var (
	// ErrAway says that a store cannot be reached for now. A write may or may not have happened.
	ErrAway = errors.New("the journal cannot be reached")
	// ErrFull is the ErrAway of a store that has no space left.
	ErrFull error = fullError{}
	// ErrLapsed refuses new work under a lease that has run out.
	ErrLapsed = errors.New("this node's lease has lapsed")
	// ErrDuplicate refuses a Change that has NoDuplicate.
	ErrDuplicate = errors.New("the payer's identical purchase is open at another node")
)

type fullError struct{}

func (fullError) Error() string { return "the journal's disk is full" }
func (fullError) Unwrap() error { return ErrAway }

// keepLease renews the lease until the journal closes.
func (j *Journal) keepLease(store Shared) {
	stop := make(chan struct{})
	j.leased = store
	j.stopLease = sync.OnceFunc(func() { stop <- struct{}{} })
	go func() {
		for {
			select {
			case <-stop:
				return
			case <-time.After(store.Heartbeat()):
				_ = j.renew(context.Background()) // the store logs an outage, and new work is refused
			}
		}
	}()
}

// renew recovers abandoned work first, so a renewal vouches that the node is at work on all that it has open.
func (j *Journal) renew(ctx context.Context) error {
	_, err, _ := j.once.Do("renew", func() (any, error) {
		if err := j.recoverAbandoned(ctx); err != nil {
			return nil, err
		}
		return nil, j.leased.Renew(ctx)
	})
	return err
}

// recoverAbandoned recovers what calls on this node have abandoned, if anything.
func (j *Journal) recoverAbandoned(ctx context.Context) error {
	for abandoned := j.abandoned.Load(); j.recoveredUpTo.Load() < abandoned; {
		_, err, _ := j.once.Do("recoverAbandoned", func() (any, error) {
			upTo := j.abandoned.Load()
			_, err := j.Recover(context.WithoutCancel(ctx))
			if err == nil {
				j.recoveredUpTo.Store(upTo)
			}
			return nil, err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// write runs a change's statements, behind the guards that new work needs.
func (j *Journal) write(ctx context.Context, c *Change, statements []Statement) error {
	t := c.Transaction
	if t == nil || !t.taken {
		return j.store.Write(ctx, statements)
	}
	t.taken = false
	if err := j.recoverAbandoned(ctx); err != nil {
		return err
	}
	if j.leased == nil {
		return j.store.Write(ctx, statements)
	}
	guards := []Statement{j.leased.Leased()}
	if c.NoDuplicate {
		// This comes before the check for marks, because a duplicate that is recovered between
		// the two has left a mark. The lock on the row waits for one that is being committed.
		guards = append(guards, Statement{
			SQL: "SELECT 1 FROM transactions WHERE " + isDuplicate, Args: j.duplicateArgs(t),
			Row: t.RetryKey(), Expect: FindsNothing, Refusal: ErrDuplicate,
		})
	}
	statements = append(guards, statements...)
	if err := j.store.Write(ctx, statements); !errors.Is(err, ErrLapsed) {
		return err
	}
	if err := j.renew(ctx); err != nil {
		return err
	}
	return j.store.Write(ctx, statements)
}

// isDuplicate selects a payer's identical purchases that are open at other nodes, and have yet to be delivered.
const isDuplicate = "payer = ? AND fingerprint = ? AND owner <> '' AND owner <> ? AND delivery <> 'delivered'"

func (j *Journal) duplicateArgs(t *Transaction) []any {
	return []any{t.Payment.Payer, t.Fingerprint, j.node}
}

// AwaitDuplicates waits on the identical purchases that t's payer now has open at
// other nodes, until each has ended or its node has shown that it lives. Any
// whose buyer had left is then marked, and the rest are separate purchases.
func (j *Journal) AwaitDuplicates(ctx context.Context, t *Transaction) error {
	// The first renewal may be a paused node's waking, before it has noticed who left.
	const proof = 2
	leases, err := j.duplicateLeases(ctx, t)
	renewals := map[string]int{}
	for wait := 2 * time.Millisecond; err == nil && len(leases) > 0; wait = min(2*wait, 100*time.Millisecond) {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(wait):
		}
		var now map[string]int64
		now, err = j.duplicateLeases(ctx, t)
		maps.DeleteFunc(leases, func(id string, was int64) bool {
			lease, open := now[id]
			if lease > was {
				leases[id] = lease
				renewals[id]++
			}
			return !open || renewals[id] == proof
		})
	}
	return err
}

// duplicateLeases maps each duplicate to the end of its owner's lease.
func (j *Journal) duplicateLeases(ctx context.Context, t *Transaction) (map[string]int64, error) {
	leases := map[string]int64{}
	_, err := db.All(ctx, j.store, func(rows *sql.Rows) (id string, err error) {
		var lease int64
		err = rows.Scan(&id, &lease)
		leases[id] = lease
		return id, err
	}, "SELECT transactions.id, coalesce(lease_until, 0) FROM transactions LEFT JOIN nodes ON nodes.id = owner WHERE "+isDuplicate, j.duplicateArgs(t)...)
	return leases, err
}
