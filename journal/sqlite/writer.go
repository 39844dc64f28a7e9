package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/history"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/queue"
)

const maxBatch = 1024

// writerPragmas tune the one connection that records sales.
var writerPragmas = []string{
	// A page takes twice its size in the driver's allocator, and most commits walk the whole cache.
	"cache_size(-4096)",
	"temp_store(MEMORY)",
	"wal_autocheckpoint(2048)",     // pages, which is 8 MiB
	"journal_size_limit(16777216)", // what a WAL that has had to grow is cut back to
	"secure_delete(ON)",            // deleted rows hold buyers' data, so they are overwritten
}

// writer commits a queue.Queue's batches, each with one fsync.
type writer struct {
	*queue.Queue
	db      *sql.DB
	witness *history.Witness

	// mu is held for each batch, and for each step of upkeep between two.
	mu       sync.Mutex
	conn     *sql.Conn
	prepared map[string]*sql.Stmt
	// unerased says that rows were deleted without being overwritten, so that free pages may hold them.
	unerased bool
}

func newWriter(ctx context.Context, path string, marks history.Files) (*writer, error) {
	db, err := sql.Open("sqlite", dsn(path, slices.Concat(writerPragmas, durable)...))
	if err != nil {
		return nil, err
	}
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	w := &writer{db: db, conn: conn, prepared: map[string]*sql.Stmt{}}
	w.witness = history.NewWitness(marks, func(statements []journal.Statement) error { return w.Write(statements) })
	if err := w.witness.Begin(ctx, rowOn(conn)); err != nil {
		return nil, errors.Join(err, conn.Close(), db.Close())
	}
	w.Queue = queue.New(maxBatch, func(batch []*queue.Write) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.commit(batch)
	})
	return w, nil
}

func (w *writer) close() error {
	w.witness.Close()
	w.Close()
	w.mu.Lock()
	defer w.mu.Unlock()
	var errs []error
	for _, statement := range w.prepared {
		errs = append(errs, statement.Close())
	}
	return errors.Join(append(errs, w.conn.Close(), w.db.Close())...)
}

// statementError is the failure of one write's statement, for which the rest of its batch is not to blame.
type statementError struct{ error }

func (e statementError) Unwrap() error { return e.error }

// commit writes a batch in one transaction, and answers each of its writes. If
// one of them fails or is too large for the disk, the others are tried without it.
func (w *writer) commit(batch []*queue.Write) {
	refusals, err := w.transact(batch)
	_, oneFailed := errors.AsType[statementError](err)
	if len(batch) > 1 && (oneFailed || isFull(err)) {
		w.commit(batch[:len(batch)/2])
		w.commit(batch[len(batch)/2:])
		return
	}
	if isFull(err) {
		refusals, err = w.transactInLessSpace(batch)
	}
	for i, write := range batch {
		if err != nil {
			write.Answer(classify(err))
			continue
		}
		if refusals[i] == nil {
			w.witness.Saw(write.Statements)
		}
		write.Answer(refusals[i])
	}
}

// transact runs one transaction, and returns each write's refusal, or nil for those that it has committed.
func (w *writer) transact(batch []*queue.Write) (refusals []error, err error) {
	if err := w.exec("BEGIN IMMEDIATE"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = w.exec("ROLLBACK") // some failures have rolled back already
		}
	}()
	// A newer build's command may have migrated the file under this process.
	var version int
	if _, err := w.queryValue(&version, "PRAGMA user_version"); err != nil {
		return nil, err
	}
	if err := journal.CheckFormat(version); err != nil {
		return nil, err
	}
	refusals = make([]error, len(batch))
	for i, write := range batch {
		if refusals[i], err = w.apply(write.Statements); err != nil {
			return nil, statementError{err}
		}
	}
	return refusals, w.exec("COMMIT")
}

// transactInLessSpace is transact for a full disk. It empties the WAL first, and does not
// overwrite the pages that it frees, since that takes as much space as they hold.
func (w *writer) transactInLessSpace(batch []*queue.Write) (refusals []error, err error) {
	_ = w.emptyWAL() // the transaction may fit even if this fails
	if err := w.pragma("secure_delete = FAST"); err != nil {
		return nil, err
	}
	defer func() { _ = w.pragma("secure_delete = ON") }() // it only sets a flag
	w.unerased = true
	return w.transact(batch)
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
		met, err := w.run(s)
		if err != nil {
			return nil, err
		}
		if !met {
			refusal = s.Refusal
			break
		}
	}
	if !undoable {
		return refusal, nil
	}
	if refusal != nil {
		if err := w.exec("ROLLBACK TO write"); err != nil {
			return nil, err
		}
	}
	return refusal, w.exec("RELEASE write")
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

// run runs a statement, and reports whether its expectation was met.
func (w *writer) run(s journal.Statement) (met bool, err error) {
	switch {
	case s.Into != nil:
		_, err := w.queryValue(s.Into, s.SQL, s.Args...)
		return true, err
	case s.Expect == journal.FindsNothing:
		found, err := w.queryValue(new(any), s.SQL, s.Args...)
		return !found, err
	}
	statement, err := w.prepare(s.SQL)
	if err != nil {
		return false, err
	}
	result, err := statement.ExecContext(context.Background(), s.Args...)
	if err != nil {
		return false, err
	}
	changed, err := result.RowsAffected()
	return s.Expect != journal.ChangesARow || changed > 0, err
}

func (w *writer) exec(query string) error {
	_, err := w.run(journal.Statement{SQL: query})
	return err
}

// queryValue reads the one column of a query's first row, if it has a row.
func (w *writer) queryValue(into any, query string, args ...any) (found bool, err error) {
	statement, err := w.prepare(query)
	if err != nil {
		return false, err
	}
	err = statement.QueryRowContext(context.Background(), args...).Scan(into)
	if errors.Is(err, sql.ErrNoRows) {
		return false, nil
	}
	return err == nil, err
}

// prepare keeps every statement that it has seen. The journal has only a few dozen.
func (w *writer) prepare(query string) (*sql.Stmt, error) {
	if statement := w.prepared[query]; statement != nil {
		return statement, nil
	}
	statement, err := w.conn.PrepareContext(context.Background(), query)
	if err != nil {
		return nil, err
	}
	w.prepared[query] = statement
	return statement, nil
}

// pragma does not keep its statement, because many pragmas take effect when they are prepared.
func (w *writer) pragma(format string, args ...any) error {
	_, err := w.conn.ExecContext(context.Background(), "PRAGMA "+fmt.Sprintf(format, args...))
	return err
}
