package postgres

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

const (
	// A batch is bounded by the server's table of locks, and by how long its first write waits for its last.
	maxBatch      = 256
	maxBatchBytes = 4 << 20
	// writeTimeout bounds a write's wait to be sent, and then its wait for the answer.
	writeTimeout = 10 * time.Second
	// reconnectPause is how long a failure to connect stands as the answer to every write.
	reconnectPause = 100 * time.Millisecond
)

var (
	errClosed  = errors.New("the journal is closed")
	errTooLate = errors.New("the write waited too long for its turn")
)

// writer is the node's one goroutine that writes. Whatever queues up during one
// round trip shares the next, and its commit, so a distant or slow database
// makes larger batches rather than fewer sales.
type writer struct {
	config  *pgx.ConnConfig
	logger  *zap.Logger
	queue   chan *write
	stopped chan struct{}

	mu     sync.RWMutex
	closed bool

	session   *session
	sessionID string // of the latest session, even once it is lost
	connected atomic.Bool
	failure   error // of the last attempt to connect
	failedAt  time.Time
}

type write struct {
	statements []journal.Statement
	deadline   time.Time
	err        error
	done       sync.WaitGroup
}

func (w *write) size() (bytes int) {
	for _, s := range w.statements {
		for _, arg := range s.Args {
			data, _ := arg.([]byte)
			bytes += len(data)
		}
	}
	return bytes
}

func newWriter(config *pgx.ConnConfig, logger *zap.Logger) *writer {
	w := &writer{config: config, logger: logger, queue: make(chan *write, maxBatch), stopped: make(chan struct{})}
	go w.run()
	return w
}

func (w *writer) write(statements []journal.Statement) error {
	request := &write{statements: statements, deadline: time.Now().Add(writeTimeout)}
	request.done.Add(1)
	w.mu.RLock()
	if w.closed {
		w.mu.RUnlock()
		return errClosed
	}
	w.queue <- request
	w.mu.RUnlock()
	request.done.Wait()
	return request.err
}

func (w *writer) close() {
	w.mu.Lock()
	w.closed = true
	close(w.queue)
	w.mu.Unlock()
	<-w.stopped
}

func (w *writer) run() {
	defer close(w.stopped)
	defer w.disconnect()
	for first := range w.queue {
		runtime.Gosched() // calls that are ready to run can join this batch
		batch := []*write{first}
		for bytes := first.size(); len(batch) < maxBatch && bytes < maxBatchBytes && len(w.queue) > 0; {
			next := <-w.queue
			batch, bytes = append(batch, next), bytes+next.size()
		}
		w.commit(batch)
	}
}

// commit answers every write of a batch, and reports whether all were written.
// They share one transaction, unless some write rolls that back.
func (w *writer) commit(batch []*write) (whole bool) {
	answer := func(err error, writes ...*write) {
		for _, request := range writes {
			request.err = err
			request.done.Done()
		}
		batch, whole = batch[len(writes):], whole && err == nil
	}
	for whole = true; len(batch) > 0; {
		if time.Now().After(batch[0].deadline) {
			answer(classify(w.config, errTooLate), batch[0])
			continue
		}
		if err := w.connect(); err != nil {
			answer(err, batch...)
			break
		}
		culprit, refusal, err := w.session.send(batch)
		state := sqlState(err)
		switch {
		case err == nil:
			answer(nil, batch...)
		case w.session.conn.IsClosed() || state == "" && culprit < 0 || state == readOnly:
			// The commit may have happened, so it is never sent again.
			w.disconnect()
			answer(classify(w.config, err), batch...)
		case state == deadlock: // with a statement that names no row, as pruning's
		case state == lockTimeout:
			w.session.evictStalled()
		case culprit < 0:
			answer(classify(w.config, err), batch...)
		default:
			// The verdict on the culprit assumed the writes before it, so it stands only if they do.
			before := slices.Clone(batch[:culprit])
			if batch = batch[culprit:]; !w.commit(before) {
				whole = false
			} else if refusal != nil {
				answer(refusal, batch[0])
			} else {
				answer(classify(w.config, unfit{err}), batch[0])
			}
		}
	}
	return whole
}

func (w *writer) connect() error {
	if w.session != nil {
		return nil
	}
	if w.failure != nil && time.Since(w.failedAt) < reconnectPause {
		return w.failure
	}
	session, err := newSession(w.config, w.sessionID)
	if err != nil {
		if w.failure == nil {
			w.logger.Error("the journal cannot be reached; paid calls get 503 until it can", zap.Error(err))
		}
		w.failure, w.failedAt = classify(w.config, err), time.Now()
		return w.failure
	}
	if w.failure != nil {
		w.logger.Info("the journal can be reached again")
	}
	w.session, w.sessionID, w.failure = session, session.id, nil
	w.connected.Store(true)
	return nil
}

func (w *writer) disconnect() {
	if w.session != nil {
		w.connected.Store(false)
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = w.session.conn.Close(ctx) // the socket closes whatever the server says
		w.session = nil
	}
}
