package sqlite

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"runtime"
	"sync"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// maxBatch bounds how long the first write of a batch waits for the last.
const maxBatch = 1024

var errClosed = errors.New("the journal is closed")

// writer is the one goroutine that writes. Whatever queues up while it waits
// for one fsync shares the next, so a slower disk makes larger batches rather
// than fewer sales.
type writer struct {
	db      *sql.DB
	queue   chan *write
	stopped chan error

	mu     sync.RWMutex
	closed bool

	// The driver is used directly: database/sql's locking and argument
	// conversion would cost as much as these statements do.
	conn     driver.Conn
	prepared map[string]statement
	args     []driver.NamedValue
}

type statement interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

type write struct {
	statements []journal.Statement
	err        error
	done       sync.WaitGroup
}

func newWriter(ctx context.Context, dsn string) (*writer, error) {
	db, err := sql.Open("sqlite", dsn)
	if err != nil {
		return nil, err
	}
	var conn *sql.Conn
	if err = migrate(ctx, db); err == nil {
		conn, err = db.Conn(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	w := &writer{db: db, queue: make(chan *write, maxBatch), stopped: make(chan error, 1), prepared: map[string]statement{}}
	go func() {
		err := conn.Raw(func(raw any) error {
			w.conn = raw.(driver.Conn)
			return w.run()
		})
		w.stopped <- errors.Join(err, conn.Close())
	}()
	return w, nil
}

func (w *writer) write(statements []journal.Statement) error {
	request := &write{statements: statements}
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

func (w *writer) close() error {
	w.mu.Lock()
	w.closed = true
	close(w.queue)
	w.mu.Unlock()
	return errors.Join(<-w.stopped, w.db.Close())
}

func (w *writer) run() (err error) {
	batch := make([]*write, 0, maxBatch)
	for first := range w.queue {
		// Calls that are ready to run can join this batch, for as long as some do.
		for queued := -1; queued < len(w.queue); {
			queued = len(w.queue)
			runtime.Gosched()
		}
		batch = append(batch[:0], first)
		for len(batch) < maxBatch && len(w.queue) > 0 {
			batch = append(batch, <-w.queue)
		}
		w.commit(batch)
		for _, request := range batch {
			request.done.Done()
		}
		clear(batch)
	}
	for _, s := range w.prepared {
		err = errors.Join(err, s.Close())
	}
	return err
}

// commit writes a batch in one transaction. If a statement fails, rather than
// being refused, the others are tried without it.
func (w *writer) commit(batch []*write) {
	err := w.exec("BEGIN IMMEDIATE")
	for i := 0; err == nil && i < len(batch); i++ {
		if batch[i].err, err = w.apply(batch[i].statements); err != nil && len(batch) > 1 {
			_ = w.exec("ROLLBACK") // some failures have rolled back already
			w.commit(batch[:len(batch)/2])
			w.commit(batch[len(batch)/2:])
			return
		}
	}
	if err == nil {
		err = w.exec("COMMIT")
	}
	if err != nil {
		_ = w.exec("ROLLBACK")
		for _, request := range batch {
			request.err = err
		}
	}
}

// apply runs one write's statements, and undoes them if one is refused.
func (w *writer) apply(statements []journal.Statement) (refusal, err error) {
	undoable := needsSavepoint(statements)
	if undoable {
		if err := w.exec("SAVEPOINT write"); err != nil {
			return nil, err
		}
	}
	for _, s := range statements {
		met, err := w.meets(s)
		if err != nil {
			return nil, err
		}
		if !met {
			refusal = s.Refusal
			break
		}
	}
	if undoable && refusal != nil {
		err = w.exec("ROLLBACK TO write")
	}
	if undoable && err == nil {
		err = w.exec("RELEASE write")
	}
	return refusal, err
}

// needsSavepoint reports whether a refusal could come after something was
// written. A savepoint copies every page touched, so ordinary sales avoid one.
func needsSavepoint(statements []journal.Statement) bool {
	written := false
	for _, s := range statements {
		if written && s.Expect != journal.Anything {
			return true
		}
		written = written || s.Expect != journal.FindsNothing
	}
	return false
}

func (w *writer) exec(query string) error {
	_, err := w.meets(journal.Statement{SQL: query})
	return err
}

// meets runs a statement, and reports whether its expectation held.
func (w *writer) meets(s journal.Statement) (bool, error) {
	prepared, ok := w.prepared[s.SQL]
	if !ok {
		stmt, err := w.conn.Prepare(s.SQL)
		if err != nil {
			return false, err
		}
		prepared = stmt.(statement)
		w.prepared[s.SQL] = prepared
	}
	w.args = w.args[:0]
	for i, arg := range s.Args {
		w.args = append(w.args, driver.NamedValue{Ordinal: i + 1, Value: arg})
	}
	defer clear(w.args)

	if s.Expect == journal.FindsNothing || s.Into != nil {
		rows, err := prepared.QueryContext(context.Background(), w.args)
		if err != nil {
			return false, err
		}
		row := make([]driver.Value, len(rows.Columns()))
		if err = rows.Next(row); errors.Is(err, io.EOF) {
			return s.Into == nil, rows.Close()
		}
		if s.Into != nil {
			*s.Into, _ = row[0].(int64)
		}
		return s.Into != nil, errors.Join(err, rows.Close())
	}
	result, err := prepared.ExecContext(context.Background(), w.args)
	if err != nil || s.Expect == journal.Anything {
		return err == nil, err
	}
	changed, err := result.RowsAffected()
	return changed > 0, err
}
