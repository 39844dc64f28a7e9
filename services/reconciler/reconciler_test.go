package reconciler

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/sqlite"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// witness is a rail that only gives evidence, and counts how often it is asked.
type witness struct {
	pipeline.Rail
	answer func(context.Context, *journal.Transaction) (pipeline.Settlement, error)

	mu    sync.Mutex
	asked map[string]int
}

func (*witness) Info() pipeline.RailInfo {
	return pipeline.RailInfo{Name: "witness", Mode: journal.Test}
}

func (w *witness) Investigate(ctx context.Context, tx *journal.Transaction) (pipeline.Settlement, error) {
	w.mu.Lock()
	w.asked[tx.ID]++
	w.mu.Unlock()
	return w.answer(ctx, tx)
}

func (w *witness) looks(tx *journal.Transaction) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.asked[tx.ID]
}

// cluster is nodes that share a journal, under a clock that stands still.
type cluster struct {
	*witness
	t    *testing.T
	path string
	now  time.Time
}

func newCluster(t *testing.T, answer func(context.Context, *journal.Transaction) (pipeline.Settlement, error)) *cluster {
	t.Parallel()
	return &cluster{&witness{answer: answer, asked: map[string]int{}}, t, filepath.Join(t.TempDir(), "journal.db"), time.Now().Truncate(time.Second)}
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) node() *Service {
	now := func() time.Time { return c.now }
	store, err := sqlite.Open(c.t.Context(), c.path)
	c.must(err)
	c.t.Cleanup(func() { c.must(store.Close()) })
	p, err := pipeline.New(pipeline.Config{Site: "shop", Rails: []pipeline.Rail{c.witness}, Now: now})
	c.must(err)
	p.Attach(journal.New(store, now))
	return &Service{pipeline: p}
}

func (c *cluster) run(s *Service) (stop func()) {
	ctx, cancel := context.WithCancel(c.t.Context())
	var running sync.WaitGroup
	running.Go(func() { s.Run(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	c.t.Cleanup(stop)
	return stop
}

// leave records a call that ended with a payment in a status, and a proof that is payable for a while yet.
func (c *cluster) leave(s *Service, site string, status journal.PaymentStatus, payable time.Duration) *journal.Transaction {
	tx := &journal.Transaction{
		ID: journal.NewID(c.now), Site: site, Mode: journal.Test, CreatedAt: c.now,
		Payment: journal.Payment{Status: journal.Unknown, Rail: "witness", PayableUntil: c.now.Add(payable)},
	}
	j := s.pipeline.Journal()
	c.must(j.Commit(c.t.Context(), journal.Change{Transaction: tx}))
	tx.Payment.Status = status
	c.must(j.Commit(c.t.Context(), tx.Conclude(c.now)))
	return tx
}

func (c *cluster) await(s *Service, tx *journal.Transaction, what string, is func(*journal.Transaction) bool) {
	c.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		current, err := s.pipeline.Journal().Transaction(c.t.Context(), tx.ID)
		if c.must(err); is(current) {
			return
		}
		if time.Now().After(deadline) {
			c.t.Fatalf("waited for %s, and have %+v", what, current)
		}
	}
}

func (c *cluster) dueIn(pause time.Duration) func(*journal.Transaction) bool {
	return func(tx *journal.Transaction) bool { return tx.CheckAt.Equal(c.now.Add(pause)) }
}

func TestNodesShareTheWorkWithoutDoublingIt(t *testing.T) {
	c := newCluster(t, func(context.Context, *journal.Transaction) (pipeline.Settlement, error) {
		time.Sleep(5 * time.Millisecond)
		return pipeline.Settlement{Reference: "pending"}, nil
	})
	nodes := []*Service{c.node(), c.node(), c.node()}
	var all []*journal.Transaction
	for range 40 {
		all = append(all, c.leave(nodes[0], "shop", journal.Unknown, time.Hour), c.leave(nodes[0], "shop", journal.Released, time.Hour))
	}
	foreign := c.leave(nodes[0], "another shop", journal.Unknown, time.Hour)
	for _, node := range nodes {
		c.run(node)
	}
	for _, tx := range all {
		c.await(nodes[0], tx, "the next look to be set", c.dueIn(minPause))
	}
	c.await(nodes[0], all[0], "the hint to be kept", func(tx *journal.Transaction) bool { return tx.Payment.Reference == "pending" })
	for _, tx := range all {
		if c.looks(tx) != 1 || c.looks(foreign) != 0 {
			t.Fatalf("looked %d times at its own transaction, and %d at another site's", c.looks(tx), c.looks(foreign))
		}
	}
}

func TestHangingWatchesDelayNeitherUnknownPaymentsNorAReload(t *testing.T) {
	c := newCluster(t, func(ctx context.Context, tx *journal.Transaction) (pipeline.Settlement, error) {
		if tx.Unresolved() {
			return pipeline.Settlement{Verdict: pipeline.Settled}, nil
		}
		<-ctx.Done()
		return pipeline.Settlement{}, ctx.Err()
	})
	node := c.node()
	watched := c.leave(node, "shop", journal.Refused, time.Hour)
	stop := c.run(node)
	c.await(node, watched, "it to be taken", c.dueIn(lease))
	for range 2 * unresolvedLooks {
		c.leave(node, "shop", journal.Refused, time.Hour)
	}
	c.await(node, c.leave(node, "shop", journal.Unknown, time.Hour), "it to be owed", (*journal.Transaction).Owed)
	stop()
	c.await(node, watched, "it to be handed back", c.dueIn(0))
}

func TestOnlyAnExpiredWatchEndsWithoutEvidence(t *testing.T) {
	c := newCluster(t, func(_ context.Context, tx *journal.Transaction) (pipeline.Settlement, error) {
		if tx.Payment.Status == journal.Refused {
			return pipeline.Settlement{Verdict: pipeline.Refused}, errors.New("the node is down")
		}
		return pipeline.Settlement{}, pipeline.ErrNoEvidence
	})
	node := c.node()
	expired := c.leave(node, "shop", journal.Released, -time.Second)
	kept := []*journal.Transaction{
		c.leave(node, "shop", journal.Released, time.Hour), c.leave(node, "shop", journal.Unknown, -time.Second), c.leave(node, "shop", journal.Refused, -time.Second),
	}
	c.run(node)
	c.await(node, expired, "the watch to end", func(tx *journal.Transaction) bool { return tx.CheckAt.IsZero() })
	for _, tx := range kept {
		c.await(node, tx, "the next look to be set", c.dueIn(minPause))
	}
}

func TestLooksBackOff(t *testing.T) {
	for status, most := range map[journal.PaymentStatus]int{journal.Unknown: 40, journal.Released: 9} {
		tx := &journal.Transaction{CreatedAt: time.Now(), Payment: journal.Payment{Status: status}}
		looks := 0
		for at := tx.CreatedAt; at.Sub(tx.CreatedAt) < time.Hour; at = nextLook(tx, at) {
			looks++
		}
		first, late := nextLook(tx, tx.CreatedAt), tx.CreatedAt.AddDate(1, 0, 0)
		if looks > most || first.Sub(tx.CreatedAt) != minPause || nextLook(tx, late).Sub(late) > time.Hour {
			t.Errorf("%s: %d looks in the first hour, and then every %s", status, looks, nextLook(tx, late).Sub(late))
		}
	}
}

func TestOneNodePrunesEachHour(t *testing.T) {
	c := newCluster(t, nil)
	first, second := c.node(), c.node()
	j := first.pipeline.Journal()
	// prunes reports whether the node removes a document that has expired.
	prunes := func(node *Service) bool {
		c.must(j.Save(t.Context(), &journal.Document{ID: journal.NewID(c.now), ExpiresAt: c.now}))
		c.must(node.pruneIfDue(t.Context()))
		left, err := j.Prune(t.Context())
		c.must(err)
		return left == 0
	}
	if !prunes(first) || prunes(second) || prunes(first) {
		t.Error("want one pruning in the first hour")
	}
	if c.now = c.now.Add(pruneEvery); !prunes(second) {
		t.Error("want another in the second")
	}
}
