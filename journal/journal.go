package journal

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
)

// Journal records transactions in a Store. It is safe for concurrent use, and
// is shared by every site and configuration that names the same store.
type Journal struct {
	store Store
	now   func() time.Time
	node  string

	mu      sync.Mutex
	working map[string]int // transactions that a goroutine here is carrying on
	idle    *sync.Cond     // signalled when working empties
	// recovered holds the ids that Recover has concluded until each site takes them, since
	// recovery runs before any site has started, and for all of them at once.
	recovered map[string][]string

	budget  resultBudget
	closing atomic.Bool

	// closed is how far the books were closed when this node last looked, in Unix milliseconds.
	closed atomic.Int64
	// listeners holds the functions of OnEntries.
	listeners sync.Map

	// leased is the store, if this node serves from it under a lease.
	leased    Shared
	stopLease func()
	// abandoned counts the times that a call here may have left work open. Recovery has dealt with
	// as many of them as recoveredUpTo says.
	abandoned, recoveredUpTo atomic.Int64
	once                     singleflight.Group
}

// New returns a journal on an open store. It closes the store when it is closed.
func New(store Store, now func() time.Time) *Journal {
	j := &Journal{store: store, now: now, node: rand.Text()[:12], working: map[string]int{}, recovered: map[string][]string{}}
	j.idle = sync.NewCond(&j.mu)
	j.LimitResults(DefaultMaxResults)
	return j
}

// Store returns the store, for what is particular to one kind.
func (j *Journal) Store() Store { return j.store }

// Node is the name by which Store.Serving lists this process.
func (j *Journal) Node() string { return j.node }

// Serve takes the serving role, and concludes what a dead process left open.
// After ErrAway, it does both by itself once the store can be reached.
func (j *Journal) Serve(ctx context.Context) error {
	j.abandoned.Add(1)
	err := j.store.Serve(ctx, j.node)
	if shared, ok := j.store.(Shared); ok {
		j.keepLease(shared)
	}
	if err != nil {
		return err
	}
	return j.recoverAbandoned(ctx)
}

// Own makes this node the transaction's owner, from its next commit. The caller
// must call release when it stops working on it; if it is still open then, as
// after a failed commit, Recover concludes it.
func (j *Journal) Own(t *Transaction) (release func()) {
	t.Owner = j.node
	t.taken = true
	t.ending.reopened = t.ending.happened
	id := t.ID
	j.mu.Lock()
	defer j.mu.Unlock()
	j.working[id]++
	return func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.working[id]--
		if j.working[id] == 0 {
			delete(j.working, id)
		}
		if t.unsaved || t.Open() && t.Version > 0 {
			j.abandoned.Add(1)
		}
		if len(j.working) == 0 {
			j.idle.Broadcast()
		}
	}
}

// Closing reports whether Close has been called, and so waits for the work that is still owned.
func (j *Journal) Closing() bool { return j.closing.Load() }

// Close waits for owned transactions to be released, then closes the store.
func (j *Journal) Close() error {
	j.closing.Store(true)
	j.mu.Lock()
	for len(j.working) > 0 {
		j.idle.Wait()
	}
	j.mu.Unlock()
	if j.stopLease != nil {
		j.stopLease()
	}
	return j.store.Close()
}

// Secret returns the value kept under a name for all nodes, generating it the first time.
func (j *Journal) Secret(ctx context.Context, scope, name string, generate func() ([]byte, error)) ([]byte, error) {
	for {
		doc, err := j.Document(ctx, scope, "secret", name)
		if err == nil {
			return doc.Data, nil
		}
		if !errors.Is(err, ErrNotFound) {
			return nil, err
		}
		doc = &Document{Scope: scope, Kind: "secret", ID: name}
		if doc.Data, err = generate(); err != nil {
			return nil, err
		}
		if err := j.Save(ctx, doc); !errors.Is(err, ErrStaleDocument) {
			return doc.Data, err
		}
	}
}
