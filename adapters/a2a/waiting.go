package a2a

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const (
	// share is how much room must stay free for each part that a client holds. The fuller the room,
	// the less any client may take, and one who holds nothing gets in while there is any left.
	share = 16
	// recountEvery is how soon the room notices expiry, and other nodes' tasks.
	recountEvery = time.Second
	// paidGroup has the tasks that no longer wait, and still keep a large input.
	paidGroup = "paid"
)

// waitingRoom bounds the unpaid tasks in number and in bytes. Each is in its client's group in the
// journal. Since an attempt to pay may cost nothing, it bounds the inputs of paid tasks too.
type waitingRoom struct {
	pipeline *pipeline.Pipeline
	capacity journal.GroupSize

	mu        sync.Mutex
	counted   time.Time
	held      map[string]journal.GroupSize
	total     journal.GroupSize
	paidBytes int64
}

// clientOf names a caller: its user, its IPv4 address or its IPv6 network.
func clientOf(caller *pipeline.Caller) string {
	if caller.User != "" {
		return "user " + strconv.QuoteToASCII(caller.User)
	}
	return "ip " + caller.Client().String()
}

// enter takes room for a client's task, and reports whether the client may have it.
func (r *waitingRoom) enter(ctx context.Context, doc *journal.Document) (bool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.recount(ctx); err != nil {
		return false, err
	}
	held := r.held[doc.Group]
	freePlaces := r.capacity.Count - r.total.Count
	freeBytes := r.capacity.Bytes - r.total.Bytes
	size := int64(len(doc.Data))
	if held.Count*share >= freePlaces || held.Bytes*share >= freeBytes || size > freeBytes {
		return false, nil
	}
	r.add(doc.Group, 1, size)
	return true, nil
}

// leave gives back the room of a task, as it was last written.
func (r *waitingRoom) leave(doc *journal.Document) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.held[doc.Group].Count > 0 {
		r.add(doc.Group, -1, -int64(len(doc.Data)))
	}
}

func (r *waitingRoom) add(client string, count int, bytes int64) {
	held := r.held[client]
	r.held[client] = journal.GroupSize{Count: held.Count + count, Bytes: held.Bytes + bytes}
	r.total.Count += count
	r.total.Bytes += bytes
}

// keepPaid takes room for a paid task's input, and reports whether there was any.
func (r *waitingRoom) keepPaid(ctx context.Context, input raw) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.recount(ctx); err != nil {
		return false
	}
	size := int64(len(input))
	if r.paidBytes+size > r.capacity.Bytes {
		return false
	}
	r.paidBytes += size
	return true
}

func (r *waitingRoom) size(ctx context.Context) (journal.GroupSize, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	err := r.recount(ctx)
	return r.total, err
}

func (r *waitingRoom) recount(ctx context.Context) error {
	if time.Since(r.counted) < recountEvery {
		return nil
	}
	sizes, err := r.pipeline.Journal().GroupSizes(ctx, r.pipeline.Scope(), taskKind)
	if err != nil {
		return err
	}
	r.counted = time.Now()
	r.paidBytes = sizes[paidGroup].Bytes
	r.held = map[string]journal.GroupSize{}
	r.total = journal.GroupSize{}
	for group, size := range sizes {
		if group != paidGroup {
			r.add(group, size.Count, size.Bytes)
		}
	}
	return nil
}
