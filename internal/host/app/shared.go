package app

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// sharedJournal is a journal that outlives reloads. caddy.UsagePool would do,
// but it takes a global lock for every request's reference, and lets a reopening
// overlap the close before it.
type sharedJournal struct {
	*journal.Journal
	serving  bool
	users    atomic.Int64
	closed   chan struct{}
	closeErr error
}

var (
	journalsMu sync.Mutex
	journals   = map[string]*sharedJournal{}
)

// share returns the source's journal, held once for the caller.
func share(ctx context.Context, source journal.Source, serve bool) (*sharedJournal, error) {
	journalsMu.Lock()
	defer journalsMu.Unlock()
	if j := journals[source.Key()]; j != nil {
		if j.hold() {
			return j, nil
		}
		<-j.closed
	}
	if witnessed, ok := source.(journal.Witnessed); ok {
		witnessed.Remember(filepath.Join(caddy.AppDataDir(), "agent_commerce", "marks"))
	}
	store, err := source.Open(ctx)
	if err != nil {
		return nil, err
	}
	j := &sharedJournal{Journal: journal.New(store, time.Now), serving: serve, closed: make(chan struct{})}
	if serve {
		if err := j.Serve(ctx); err != nil && !errors.Is(err, journal.ErrAway) {
			return nil, errors.Join(err, j.Close())
		}
	}
	j.users.Store(1)
	journals[source.Key()] = j
	return j, nil
}

// hold keeps the journal open, unless it is already closing.
func (j *sharedJournal) hold() bool {
	for users := j.users.Load(); users > 0; users = j.users.Load() {
		if j.users.CompareAndSwap(users, users+1) {
			return true
		}
	}
	return false
}

func (j *sharedJournal) release() {
	if j.users.Add(-1) == 0 {
		go func() {
			j.closeErr = j.Close()
			close(j.closed)
		}()
	}
}

// AwaitJournals returns once every journal has closed. A program that stops Caddy without
// exiting calls it before it touches their files, since calls may still be ending.
func AwaitJournals() {
	journalsMu.Lock()
	defer journalsMu.Unlock()
	for _, j := range journals {
		<-j.closed
	}
}
