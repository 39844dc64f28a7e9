package sqlite

import (
	"cmp"
	"errors"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

const maxBatch = 1024

// writer commits a journal.Queue's batches, each with one fsync.
type writer struct {
	*journal.Queue
	conn *conn
}

func newWriter(path string) (*writer, error) {
	conn, err := connect(path)
	if err != nil {
		return nil, err
	}
	w := &writer{conn: conn}
	tuning := []string{busyTimeout, "cache_size(-16384)", "wal_autocheckpoint(4096)", "journal_size_limit(67108864)", "temp_store(MEMORY)"}
	for _, pragma := range append(tuning, durable...) {
		if err := w.exec("PRAGMA " + pragma); err != nil {
			return nil, errors.Join(err, conn.close())
		}
	}
	w.Queue = journal.NewQueue(maxBatch, w.commit)
	return w, nil
}

func (w *writer) close() error {
	w.Close()
	return w.conn.close()
}

// commit writes a batch in one transaction. If a statement fails, rather than
// being refused, the others are tried without it.
func (w *writer) commit(batch []*journal.Write) {
	refusals := make([]error, len(batch))
	err := w.exec("BEGIN IMMEDIATE")
	for i := 0; err == nil && i < len(batch); i++ {
		if refusals[i], err = w.apply(batch[i].Statements); err != nil && len(batch) > 1 {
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
	}
	for i, write := range batch {
		write.Answer(cmp.Or(err, refusals[i]))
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
		result, err := w.conn.run(s.SQL, s.Args...)
		if err != nil {
			return nil, err
		}
		if s.Expect == journal.ChangesARow && !result.changed || s.Expect == journal.FindsNothing && result.found {
			refusal = s.Refusal
			break
		}
		if s.Into != nil {
			*s.Into = result.value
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

func (w *writer) exec(sql string) error {
	_, err := w.conn.run(sql)
	return err
}
