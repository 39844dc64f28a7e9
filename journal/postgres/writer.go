package postgres

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/history"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/queue"
)

const (
	// maxBatch is bounded by the server's table of locks.
	maxBatch = 256
	// writeTimeout bounds a write's wait to be sent, and then its wait for the answer.
	writeTimeout = 10 * time.Second
	// reconnectPause is how long a failure to connect stands as the answer to every write.
	reconnectPause = 100 * time.Millisecond
)

var errTooLate = errors.New("the write waited too long for its turn")

// writer commits a queue.Queue's batches, each in one round trip.
type writer struct {
	*queue.Queue
	config *pgx.ConnConfig
	logger *zap.Logger

	session   *session
	sessionID string // of the latest session, even once it is lost
	connected atomic.Bool
	failure   error // of the last attempt to connect
	failedAt  time.Time

	witness *history.Witness
	// primary is the latest session's server. Once it is replaced too, the session must end.
	primary, replaced atomic.Pointer[host]
	serving           atomic.Bool
	stopWatching      context.CancelFunc
}

func newWriter(config *pgx.ConnConfig, marks history.Files, logger *zap.Logger) *writer {
	w := &writer{config: config, logger: logger, stopWatching: func() {}}
	w.witness = history.NewWitness(marks, func(statements []journal.Statement) error { return w.Write(statements) })
	w.Queue = queue.New(maxBatch, func(batch []*queue.Write) { w.commit(batch) })
	return w
}

// serve says that the writer is a node's, and not a command's.
func (w *writer) serve() {
	if w.serving.Swap(true) {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	w.stopWatching = cancel
	go w.watchHosts(ctx)
}

func (w *writer) close() {
	w.stopWatching()
	w.Close()
	w.disconnect()
}

// commit answers every write of a batch, and reports whether all were written.
// They share one transaction, unless some write rolls that back.
func (w *writer) commit(batch []*queue.Write) (whole bool) {
	answer := func(err error, writes ...*queue.Write) {
		for _, write := range writes {
			write.Answer(err)
		}
		batch, whole = batch[len(writes):], whole && err == nil
	}
	// What follows a refused write is sent in vain. Sending less after each refusal but the first,
	// and more after each success, keeps a flood of replays from costing the square of its size.
	limit := 2 * len(batch)
	for whole = true; len(batch) > 0; {
		if time.Since(batch[0].Queued) > writeTimeout {
			answer(classify(w.config, errTooLate), batch[0])
			continue
		}
		if err := w.connect(); err != nil {
			answer(err, batch...)
			break
		}
		sent := batch[:min(limit, len(batch))]
		culprit, refusal, err := w.session.send(sent)
		state := sqlState(err)
		switch {
		case err == nil:
			for _, write := range sent {
				w.witness.Saw(write.Statements)
			}
			answer(nil, sent...)
			limit *= 2
		case w.session.conn.IsClosed() || state == "" && culprit < 0 || state == readOnly:
			// The commit may have happened, so it is never sent again.
			w.disconnect()
			answer(classify(w.config, err), batch...)
		case state == deadlock: // with a statement that names no row, as pruning's
		case state == lockTimeout:
			w.session.evictStalled()
		case culprit < 0 && state == refused:
			// The prologue has refused the session, and connecting again says why.
			w.disconnect()
		case culprit < 0:
			answer(classify(w.config, err), batch...)
		default:
			limit = max(limit/2, 1)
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
	if w.replaced.Load() == w.primary.Load() {
		w.disconnect()
	}
	if w.session != nil {
		return nil
	}
	if w.failure != nil && time.Since(w.failedAt) < reconnectPause {
		return w.failure
	}
	session, err := w.newSession()
	if err != nil {
		newlyOutdated := errors.Is(err, journal.ErrOutdated) && !errors.Is(w.failure, journal.ErrOutdated)
		if w.failure == nil || newlyOutdated {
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
