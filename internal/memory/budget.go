// Package memory bounds what request bodies and held results take together. Whoever
// needs memory takes room for it first, and waits while there is none.
package memory

import (
	"context"
	"net/netip"
	"slices"
	"sync"
)

const (
	// DefaultLimit suits a machine with 1 GB.
	DefaultLimit = 384 << 20
	// MinLimit leaves results room for one of the largest that is held.
	MinLimit = 96 << 20
)

// Sizes that decide how something is treated.
const (
	// Negligible is less than a connection's own buffers take, and needs no room.
	Negligible = 32 << 10
	// Small things may use the part of every share that large ones must leave free.
	Small = 256 << 10
)

// Use is what room is for.
type Use int

// The uses of room.
const (
	Body Use = iota
	// Parsed is what a body becomes when it is checked, which can be many times its size.
	Parsed
	Result
)

// Need asks for room.
type Need struct {
	Use   Use
	Bytes int64
	// Large says that the body or result is over Small.
	Large bool
	// Paying puts it ahead of what is not, and keeps it out of the share of unpaid calls.
	Paying bool
	// Client is who is sending a Body.
	Client netip.Addr
}

// Budget divides a limit into shares. Bodies and results have three quarters of it, and parsed bodies
// the rest. These shares lie within one another, so that no one kind of caller can take all:
//
//	one client's unfinished uploads   1/4 of the limit
//	the bodies of unpaid calls        1/3
//	all bodies                        1/2
//	all results                       3/8
//	bodies and results                3/4
//
// A call takes room in the order body, parsed, result, and no earlier use can fill the share of a later
// one. So calls never wait for each other in a circle.
type Budget struct {
	mu                                    sync.Mutex
	limit                                 int64
	held, bodies, unpaid, results, parsed share
	uploads                               map[netip.Addr]*share
	// waiting is in order of arrival.
	waiting []*Room
}

// share counts the bytes that are taken from one part of the limit.
type share struct{ used int64 }

// fits reports whether the need fits a share of the given size. Large things leave its last eighth to small ones.
func (s *share) fits(need Need, size int64) bool {
	if need.Large {
		size -= size / 8
	}
	return s.used+need.Bytes <= size
}

// NewBudget returns a budget with a limit in bytes.
func NewBudget(limit int64) *Budget {
	return &Budget{limit: limit, uploads: map[netip.Addr]*share{}}
}

// SetLimit changes the limit. Room that is already taken stays taken.
func (b *Budget) SetLimit(limit int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.limit = limit
	b.admitWaiting()
}

// Take waits for room until ctx ends.
func (b *Budget) Take(ctx context.Context, need Need) (*Room, error) {
	b.mu.Lock()
	room := b.newRoom(need)
	if b.fits(room) {
		b.count(room, 1)
		b.mu.Unlock()
		return room, nil
	}
	admitted := make(chan struct{})
	room.admitted = admitted
	b.waiting = append(b.waiting, room)
	b.mu.Unlock()

	select {
	case <-admitted:
		return room, nil
	case <-ctx.Done():
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if room.admitted == nil { // it was admitted just in time
		return room, nil
	}
	b.waiting = slices.DeleteFunc(b.waiting, func(r *Room) bool { return r == room })
	return nil, context.Cause(ctx)
}

// TakeSpare takes room for a result that may need more later. It returns nil unless most
// of the results' own part of the limit stays free, for those who wait for all that they need.
func (b *Budget) TakeSpare(need Need) *Room {
	b.mu.Lock()
	defer b.mu.Unlock()
	room := b.newRoom(need)
	if b.results.used+room.need.Bytes > b.limit/16 || !b.fits(room) {
		return nil
	}
	b.count(room, 1)
	return room
}

// Crowded reports whether anyone is waiting for room.
func (b *Budget) Crowded() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.waiting) > 0
}

// newRoom counts a need that could never fit as the most that does, so that it runs alone instead of never.
func (b *Budget) newRoom(need Need) *Room {
	var most int64
	switch {
	case !need.Large:
		most = b.limit / 64
	case need.Use == Body, need.Use == Parsed:
		most = b.limit / 16 * 3
	default:
		most = b.limit / 12
	}
	need.Bytes = min(need.Bytes, most)
	return &Room{budget: b, need: need, uploading: need.Use == Body}
}

// eachShare visits the shares that a room counts against, with their sizes.
func (b *Budget) eachShare(room *Room, visit func(s *share, size int64)) {
	if room.need.Use == Parsed {
		visit(&b.parsed, b.limit/4)
		return
	}
	visit(&b.held, b.limit/4*3)
	if room.need.Use == Result {
		visit(&b.results, b.limit/8*3)
		return
	}
	visit(&b.bodies, b.limit/2)
	if !room.need.Paying {
		visit(&b.unpaid, b.limit/3)
	}
	if !room.uploading {
		return
	}
	client := room.need.Client
	if b.uploads[client] == nil {
		b.uploads[client] = new(share)
	}
	visit(b.uploads[client], b.limit/4)
	if b.uploads[client].used == 0 {
		delete(b.uploads, client)
	}
}

func (b *Budget) fits(room *Room) bool {
	fits := true
	b.eachShare(room, func(s *share, size int64) { fits = fits && s.fits(room.need, size) })
	return fits
}

func (b *Budget) count(room *Room, sign int64) {
	b.eachShare(room, func(s *share, _ int64) { s.used += sign * room.need.Bytes })
}

// admitWaiting lets in all who fit, paying calls first.
func (b *Budget) admitWaiting() {
	for _, paying := range []bool{true, false} {
		for _, room := range b.waiting {
			if room.admitted != nil && room.need.Paying == paying && b.fits(room) {
				b.count(room, 1)
				close(room.admitted)
				room.admitted = nil
			}
		}
	}
	b.waiting = slices.DeleteFunc(b.waiting, func(room *Room) bool { return room.admitted == nil })
}

// Room is memory that has been taken from a budget. The methods of a nil Room do nothing.
type Room struct {
	budget    *Budget
	need      Need
	uploading bool
	// admitted is set while the room is being waited for.
	admitted chan struct{}
}

// Shrink gives back all but so many bytes.
func (r *Room) Shrink(bytes int64) {
	r.change(func() { r.need.Bytes = min(r.need.Bytes, bytes) })
}

// Arrived says that a body is whole, so it no longer counts as its client's unfinished upload.
func (r *Room) Arrived() {
	r.change(func() { r.uploading = false })
}

// Paid says that a body's call has turned out to be paid for.
func (r *Room) Paid() {
	r.change(func() { r.need.Paying = true })
}

// Release gives all of the room back. It may be called again.
func (r *Room) Release() { r.Shrink(0) }

func (r *Room) change(step func()) {
	if r == nil {
		return
	}
	b := r.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.count(r, -1)
	step()
	b.count(r, 1)
	b.admitWaiting()
}
