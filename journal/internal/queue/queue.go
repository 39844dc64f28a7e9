// Package queue is the group commit that the journal's stores share.
package queue

import (
	"errors"
	"runtime"
	"sync"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

var errClosed = errors.New("the journal is closed")

// Queue is a store's group commit. One goroutine writes, and whatever queues up
// during one commit shares the next, so a slow disk or a distant database makes
// larger batches rather than fewer sales.
type Queue struct {
	writes  chan *Write
	stopped chan struct{}

	mu     sync.RWMutex
	closed bool
}

// Write is one call of Store.Write that waits in a Queue.
type Write struct {
	Statements []journal.Statement
	Queued     time.Time

	err  error
	done sync.WaitGroup
}

// Answer ends the wait. The write and its statements must not be used afterwards.
func (w *Write) Answer(err error) {
	w.err = err
	w.done.Done()
}

// Size is the length of the statements' binary arguments, which is nearly all that a large write holds.
func Size(statements []journal.Statement) (bytes int) {
	for _, s := range statements {
		for _, arg := range s.Args {
			data, _ := arg.([]byte)
			bytes += len(data)
		}
	}
	return bytes
}

// maxBatchBytes and a store's maxBatch bound how long a batch's first write waits for its last.
const maxBatchBytes = 4 << 20

// New starts the goroutine that calls commit, which must Answer every write of its batch.
func New(maxBatch int, commit func(batch []*Write)) *Queue {
	q := &Queue{writes: make(chan *Write, maxBatch), stopped: make(chan struct{})}
	go func() {
		defer close(q.stopped)
		batch := make([]*Write, 0, maxBatch)
		for first := range q.writes {
			q.gather(len(batch))
			batch = append(batch[:0], first)
			for bytes := Size(first.Statements); len(batch) < maxBatch && bytes < maxBatchBytes && len(q.writes) > 0; {
				next := <-q.writes
				batch = append(batch, next)
				bytes += Size(next.Statements)
			}
			commit(batch)
			clear(batch)
		}
	}()
	return q
}

// Much of a commit's cost is the same whatever it holds. So a busy gateway delays a small batch once,
// as PostgreSQL's commit_delay does. It has other calls to work on meanwhile, and a lone call never waits.
const (
	busyBatch   = 8
	smallBatch  = 32
	commitDelay = 100 * time.Microsecond
)

// gather lets more writes join the next batch, given the size of the last.
func (q *Queue) gather(lastBatch int) {
	q.yield()
	if lastBatch >= busyBatch && len(q.writes) < smallBatch {
		time.Sleep(commitDelay)
		q.yield()
	}
}

// yield lets the calls that are ready to run go first, for as long as some of them write.
func (q *Queue) yield() {
	for {
		queued := len(q.writes)
		runtime.Gosched()
		if len(q.writes) == queued {
			return
		}
	}
}

// Write is Store.Write.
func (q *Queue) Write(statements []journal.Statement) error {
	w := &Write{Statements: statements, Queued: time.Now()}
	w.done.Add(1)
	q.mu.RLock()
	if q.closed {
		q.mu.RUnlock()
		return errClosed
	}
	q.writes <- w
	q.mu.RUnlock()
	w.done.Wait()
	return w.err
}

// Close refuses further writes, and returns once those in the queue are answered.
func (q *Queue) Close() {
	q.mu.Lock()
	q.closed = true
	close(q.writes)
	q.mu.Unlock()
	<-q.stopped
}
