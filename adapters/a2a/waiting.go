package a2a

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const (
	// share is how many places must stay free for each that a client holds. The fuller the room,
	// the less any client may take, and one who holds nothing gets in while a place is left.
	share = 16
	// recountEvery is how soon the room notices expiry, and other nodes' tasks.
	recountEvery = time.Second
)

// waitingRoom bounds the unpaid tasks. Each is in its client's group in the journal.
type waitingRoom struct {
	pipeline *pipeline.Pipeline
	capacity int

	mu      sync.Mutex
	counted time.Time
	held    map[string]int
	total   int
}

// clientOf names a caller: its user, its IPv4 address or its IPv6 network.
func clientOf(caller *pipeline.Caller) string {
	if caller.User != "" {
		return "user " + strconv.QuoteToASCII(caller.User)
	}
	return "ip " + caller.Client().String()
}

// enter takes a place for the client, and reports whether it may have one.
func (r *waitingRoom) enter(ctx context.Context, client string) (bool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.recount(ctx); err != nil || r.held[client]*share >= r.capacity-r.total {
		return false, err
	}
	r.held[client]++
	r.total++
	return true, nil
}

func (r *waitingRoom) leave(client string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.held[client] > 0 {
		r.held[client]--
		r.total--
	}
}

func (r *waitingRoom) size(ctx context.Context) (int, error) {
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
	delete(sizes, "") // tasks that no longer wait
	r.held, r.total, r.counted = map[string]int{}, 0, time.Now()
	for client, size := range sizes {
		r.held[client] = size.Count
		r.total += size.Count
	}
	return nil
}
