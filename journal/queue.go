package journal

import (
	"errors"
	"runtime"
	"sync"
	"time"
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
	Statements []Statement
	Queued     time.Time

	err  error
	done sync.WaitGroup
}

// Answer ends the wait. The write and its statements must not be used afterwards.
func (w *Write) Answer(err error) {
	w.err = err
	w.done.Done()
}

func (w *Write) size() (bytes int) {
	for _, s := range w.Statements {
		for _, arg := range s.Args {
			data, _ := arg.([]byte)
			bytes += len(data)
		}
	}
	return bytes
}

// maxBatchBytes and a store's maxBatch bound how long a batch's first write waits for its last.
const maxBatchBytes = 4 << 20

// NewQueue starts the goroutine that calls commit, which must Answer every write of its batch.
func NewQueue(maxBatch int, commit func(batch []*Write)) *Queue {
	q := &Queue{writes: make(chan *Write, maxBatch), stopped: make(chan struct{})}
	go func() {
		defer close(q.stopped)
		batch := make([]*Write, 0, maxBatch)
		for first := range q.writes {
			q.gather(len(batch))
			batch = append(batch[:0], first)
			for bytes := first.size(); len(batch) < maxBatch && bytes < maxBatchBytes && len(q.writes) > 0; {
				next := <-q.writes
				batch, bytes = append(batch, next), bytes+next.size()
			}
			commit(batch)
			clear(batch)
		}
	}()
	return q
}

// A busy gateway pauses once before a small batch. Much of a commit's cost is the same whatever it holds,
// and the pause costs no throughput, as there are calls to work on meanwhile.
const (
	busyBatch  = 8
	smallBatch = 32
	pause      = 100 * time.Microsecond
)

// gather lets more writes join the batch that follows one of the given size.
func (q *Queue) gather(last int) {
	if q.yield(); last >= busyBatch && len(q.writes) < smallBatch {
		time.Sleep(pause)
		q.yield()
	}
}

// yield lets the calls that are ready to run go first, for as long as some of them write.
func (q *Queue) yield() {
	for queued := -1; queued < len(q.writes); {
		queued = len(q.writes)
		runtime.Gosched()
	}
}

// Write is Store.Write.
func (q *Queue) Write(statements []Statement) error {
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
