package ratelimit

import (
	"container/list"
	"context"
	"net/netip"
	"sync"
	"time"
)

const (
	// maxBuckets bounds a site's memory, beside buckets with a proof in flight.
	maxBuckets = 100_000
	// evictionSample is how many buckets compete to be forgotten.
	evictionSample = 8
)

// key names one allowance under one limit: an address's, or else a known sender's.
type key struct {
	rate    *Rate
	address netip.Addr
	sender  string
}

// bucket is a client's allowance. A client that has all of it needs no bucket.
type bucket struct {
	// fullAt is when the allowance will be whole again, on the buckets' clock.
	fullAt time.Duration

	// open counts the proofs that are being verified. It may be as high as the number
	// of failures that are left, plus trust. Trust grows by one for each good proof
	// while others wait, so if all proofs are good, each round verifies twice as many.
	open, trust int
	waiting     *list.List // of *turn
}

// turn is a proof's place in the queue.
type turn struct {
	place *list.Element
	// called gets zero when the proof may go, or else how long the client is limited for.
	called chan time.Duration
}

type buckets struct {
	clock    func() time.Duration
	capacity int

	mu    sync.Mutex
	byKey map[key]bucket
}

func newBuckets(capacity int, now func() time.Time) *buckets {
	start := now()
	return &buckets{clock: func() time.Duration { return now().Sub(start) }, capacity: capacity, byKey: map[key]bucket{}}
}

// left returns how many events the bucket allows now, and if none, how soon it allows one.
func (b *bucket) left(rate *Rate, now time.Duration) (count int, wait time.Duration) {
	interval := rate.interval()
	allowance := interval*time.Duration(rate.Count) - max(b.fullAt-now, 0)
	return int(max(allowance, 0) / interval), max(interval-allowance, 0)
}

// hasRoom reports whether another proof may be verified without waiting.
func (b *bucket) hasRoom(rate *Rate, now time.Duration) bool {
	left, _ := b.left(rate, now)
	return !b.hasQueue() && left > 0 && b.open < left+b.trust
}

func (b *bucket) hasQueue() bool { return b.waiting != nil && b.waiting.Len() > 0 }

// spend never runs into debt, so that no client waits longer than one interval.
func (b *bucket) spend(rate *Rate, now, cost time.Duration) {
	b.fullAt = min(max(b.fullAt, now)+cost, now+rate.interval()*time.Duration(rate.Count))
}

// change applies a step to a bucket, then calls whoever it has let in or shut out.
func (bs *buckets) change(k key, step func(b *bucket, now time.Duration)) {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	now := bs.clock()
	b, known := bs.byKey[k]
	step(&b, now)

	for b.hasQueue() {
		left, wait := b.left(k.rate, now)
		if left > 0 && b.open >= left+b.trust {
			break
		}
		if left > 0 {
			b.open++
		}
		b.waiting.Remove(b.waiting.Front()).(*turn).called <- wait
	}
	if b.open == 0 {
		b.trust, b.waiting = 0, nil
	}

	if b.open == 0 && b.fullAt <= now {
		delete(bs.byKey, k)
		return
	}
	if !known && len(bs.byKey) >= bs.capacity {
		bs.evict()
	}
	bs.byKey[k] = b
}

// evict forgets, of a few buckets taken at random, the one that is nearest to
// full. A flood of addresses thus displaces itself before anyone who is limited.
func (bs *buckets) evict() {
	var victim key
	var soonest time.Duration
	seen := 0
	for k, b := range bs.byKey {
		if b.open == 0 && (victim.rate == nil || b.fullAt < soonest) {
			victim, soonest = k, b.fullAt
		}
		seen++
		if seen >= evictionSample && victim.rate != nil {
			break
		}
	}
	delete(bs.byKey, victim)
}

// wait returns how long the client is limited for, or zero.
func (bs *buckets) wait(k key) (wait time.Duration) {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	if b, known := bs.byKey[k]; known {
		_, wait = b.left(k.rate, bs.clock())
	}
	return wait
}

// take uses one event's allowance, or returns how long until there is one.
func (bs *buckets) take(k key) (wait time.Duration) {
	bs.change(k, func(b *bucket, now time.Duration) {
		_, wait = b.left(k.rate, now)
		if wait == 0 {
			b.spend(k.rate, now, k.rate.interval())
		}
	})
	return wait
}

// tryEnter opens a proof if that takes no waiting, and reports whether it did.
func (bs *buckets) tryEnter(k key) (entered bool) {
	bs.change(k, func(b *bucket, now time.Duration) {
		entered = b.hasRoom(k.rate, now)
		if entered {
			b.open++
		}
	})
	return entered
}

// enter opens a proof, or returns the turn that it must await.
func (bs *buckets) enter(k key) (t *turn) {
	bs.change(k, func(b *bucket, now time.Duration) {
		if b.hasRoom(k.rate, now) {
			b.open++
			return
		}
		if b.waiting == nil {
			b.waiting = list.New()
		}
		t = &turn{called: make(chan time.Duration, 1)}
		t.place = b.waiting.PushBack(t)
	})
	return t
}

// await returns zero once the proof is open, or how long the client is limited for.
func (bs *buckets) await(ctx context.Context, k key, t *turn) (time.Duration, error) {
	select {
	case wait := <-t.called:
		return wait, nil
	case <-ctx.Done():
	}
	bs.change(k, func(b *bucket, _ time.Duration) {
		if len(t.called) == 0 {
			b.waiting.Remove(t.place)
		} else if <-t.called == 0 {
			b.open--
		}
	})
	return 0, ctx.Err()
}

// leave closes a proof, at a cost to the allowance if it failed.
func (bs *buckets) leave(k key, good bool, cost time.Duration) {
	bs.change(k, func(b *bucket, now time.Duration) {
		b.open--
		if cost > 0 {
			b.spend(k.rate, now, cost)
			b.trust /= 2
		} else if good && b.hasQueue() {
			b.trust++
		}
	})
}
