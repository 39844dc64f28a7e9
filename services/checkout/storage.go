package checkout

import (
	"context"
	"encoding/hex"
	"strings"
	"sync"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// This file bounds what callers can store without paying: sessions and idempotency records. Each
// such document is in its holder's group in the journal, so the sums survive a restart and cover
// every node. Half of the storage is for the merchant's platforms, and half for everyone else.

const (
	defaultMaxStored = 256 << 20
	leastMaxStored   = 1 << 20
	// maxSession bounds the part of a session that its client decides, in bytes. maxAnswer bounds the quote.
	maxSession = 32 << 10
	// smallHolding is what any holder may take, even if the largest holder must give way. It is enough for a purchase.
	smallHolding = 64 << 10
	// recountEvery is how soon expiry, and other nodes' writes, are noticed.
	recountEvery = 5 * time.Second
	// evictionBatch is how many documents of each kind are considered when a holder must give way.
	evictionBatch = 256

	platformPrefix = "platform:"
	strangerPrefix = "stranger:"
)

// storedKinds are in the order in which a holder loses them.
var storedKinds = []string{requestKind, sessionKind}

// holder names whose share of the storage a call uses: its platform's, its user's or its address's.
func (c *Call) holder() string {
	digest := func(parts ...string) string { return hex.EncodeToString(journal.Key(parts...)[:16]) }
	switch {
	case c.Platform:
		return platformPrefix + digest(c.Client.Adapter, c.Client.Owner)
	case c.Caller.User != "":
		return strangerPrefix + digest("user", c.Caller.User)
	}
	return strangerPrefix + digest("address", c.Caller.Client().String())
}

// checkSize refuses a session whose client has made it too large.
func (s *Session) checkSize() *pipeline.Problem {
	own := Session{Client: s.Client, BaseURL: s.BaseURL, Cart: s.Cart}
	if len(Encode(own)) > maxSession {
		return pipeline.NewProblem(pipeline.InputTooLarge, "The checkout session would be over %d KiB.", maxSession>>10)
	}
	return nil
}

// makeRoom takes room for the documents that an operation is about to write.
func (o *operation) makeRoom(docs []*journal.Document) error {
	var size int64
	for _, doc := range docs {
		size += int64(len(doc.Data))
	}
	taken, err := o.storage.take(o.context(), o.holder(), size)
	if taken || err != nil {
		return err
	}
	problem := pipeline.NewProblem(pipeline.RateLimited,
		"This client's unpaid checkout sessions fill its share of the storage. Those that are ready can still be completed.")
	problem.RetryAfter = time.Minute
	return problem
}

// pool is one half of the storage.
type pool struct {
	capacity int64
	// share is how many bytes must stay free for each that a holder has. The fuller the pool, the less each may take.
	share int64
	held  map[string]int64
	total int64
}

func (p *pool) add(holder string, size int64) {
	p.held[holder] += size
	p.total += size
}

func (p *pool) largest() (holder string) {
	for name, size := range p.held {
		if size > p.held[holder] {
			holder = name
		}
	}
	return holder
}

// storage keeps count of the bytes that each holder has in the journal. Between two
// recounts, a session that is rewritten counts twice, which errs on the safe side.
type storage struct {
	pipeline *pipeline.Pipeline

	mu                   sync.Mutex
	countedAt            time.Time
	platforms, strangers pool
}

func newStorage(p *pipeline.Pipeline, capacity int64) *storage {
	return &storage{
		pipeline:  p,
		platforms: pool{capacity: capacity / 2, share: 1},
		strangers: pool{capacity: capacity / 2, share: 16},
	}
}

func (s *storage) poolOf(holder string) *pool {
	if strings.HasPrefix(holder, platformPrefix) {
		return &s.platforms
	}
	return &s.strangers
}

// take counts size bytes as the holder's, if it may have them.
func (s *storage) take(ctx context.Context, holder string, size int64) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.recount(ctx); err != nil {
		return false, err
	}
	p := s.poolOf(holder)
	held := p.held[holder]
	free := p.capacity - p.total - size
	if held >= smallHolding && (held+size)*p.share > free {
		return false, nil
	}
	if free < 0 {
		// Without this, callers with many addresses could fill the pool and keep every newcomer out.
		largest := p.largest()
		if p.held[largest] <= held+size {
			return false, nil
		}
		freed, err := s.evict(ctx, largest, size)
		p.add(largest, -freed)
		if err != nil || freed < size {
			return false, err
		}
	}
	p.add(holder, size)
	return true, nil
}

// evict deletes a holder's oldest documents until it has freed enough, and returns how many bytes that was.
func (s *storage) evict(ctx context.Context, holder string, enough int64) (int64, error) {
	j := s.pipeline.Journal()
	var victims []*journal.Document
	var freed int64
	for _, kind := range storedKinds {
		docs, err := j.Grouped(ctx, s.pipeline.Scope(), kind, holder, evictionBatch)
		if err != nil {
			return 0, err
		}
		for _, doc := range docs {
			completing := doc.ExpiresAt.IsZero() // money may have moved
			if freed < enough && !completing {
				doc.Delete = true
				victims = append(victims, doc)
				freed += int64(len(doc.Data))
			}
		}
	}
	if victims == nil {
		return 0, nil
	}
	if err := j.Save(ctx, victims...); err != nil {
		return 0, err
	}
	return freed, nil
}

func (s *storage) recount(ctx context.Context) error {
	if time.Since(s.countedAt) < recountEvery {
		return nil
	}
	held := map[string]int64{}
	for _, kind := range storedKinds {
		sizes, err := s.pipeline.Journal().GroupSizes(ctx, s.pipeline.Scope(), kind)
		if err != nil {
			return err
		}
		for holder, size := range sizes {
			held[holder] += size.Bytes
		}
	}
	for _, p := range []*pool{&s.platforms, &s.strangers} {
		p.held = map[string]int64{}
		p.total = 0
	}
	for holder, size := range held {
		s.poolOf(holder).add(holder, size)
	}
	s.countedAt = time.Now()
	return nil
}
