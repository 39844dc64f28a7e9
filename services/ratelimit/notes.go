package ratelimit

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const (
	// maxRecentNotes bounds the memory of what was noted lately, to about 15 MB.
	maxRecentNotes = 100_000
	// maxUnwrittenNotes is how many notes may wait for the journal.
	maxUnwrittenNotes = 1024
	// renewals is how often, at most, a note is written again within its lifetime.
	renewals = 24
)

// note is something that the limiter has learnt, and that should outlive this process: who has
// paid, or that a proxy is not trusted. Other nodes and the doctor read it from the journal.
type note struct {
	kind, id string
	text     string
	lifetime time.Duration
}

// notes writes notes in the background, so that no call waits for one.
type notes struct {
	pipeline  *pipeline.Pipeline
	unwritten chan note

	mu sync.Mutex
	// recent holds the time at which each note was last queued, by its id.
	recent map[string]time.Time
}

func newNotes(p *pipeline.Pipeline) *notes {
	return &notes{pipeline: p, unwritten: make(chan note, maxUnwrittenNotes), recent: map[string]time.Time{}}
}

// add queues a note unless that was done lately, and reports whether it did. A note that finds
// the queue full is dropped, and is taken up when it is added again.
func (ns *notes) add(n note) bool {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	now := ns.pipeline.Now()
	if now.Sub(ns.recent[n.id]) < n.lifetime/renewals {
		return false
	}
	select {
	case ns.unwritten <- n:
	default:
		return false
	}
	if len(ns.recent) >= maxRecentNotes {
		clear(ns.recent) // the journal still has them
	}
	ns.recent[n.id] = now
	return true
}

// has reports whether any node has made the note within its lifetime.
func (ns *notes) has(ctx context.Context, n note) bool {
	ns.mu.Lock()
	added := ns.recent[n.id]
	ns.mu.Unlock()
	if ns.pipeline.Now().Sub(added) < n.lifetime {
		return true
	}
	_, err := ns.read(ctx, n)
	return err == nil
}

func (ns *notes) read(ctx context.Context, n note) (*journal.Document, error) {
	return ns.pipeline.Journal().Document(ctx, ns.pipeline.Scope(), n.kind, n.id)
}

// run writes notes until ctx ends.
func (ns *notes) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case n := <-ns.unwritten:
			err := ns.write(context.WithoutCancel(ctx), n)
			// A stale document means that another node has just made the same note.
			if err != nil && !errors.Is(err, journal.ErrStaleDocument) {
				ns.pipeline.Logger().Warn("writing a note of the rate limiter's", zap.String("kind", n.kind), zap.Error(err))
			}
		}
	}
}

func (ns *notes) write(ctx context.Context, n note) error {
	doc, err := ns.read(ctx, n)
	if errors.Is(err, journal.ErrNotFound) {
		doc = &journal.Document{Scope: ns.pipeline.Scope(), Kind: n.kind, ID: n.id}
	} else if err != nil {
		return err
	}
	doc.Data = []byte(n.text)
	doc.ExpiresAt = ns.pipeline.Now().Add(n.lifetime)
	return ns.pipeline.Journal().Save(ctx, doc)
}
