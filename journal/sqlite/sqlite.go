// Package sqlite keeps the journal in one local file.
package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
	_ "modernc.org/sqlite" // registers the driver

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// applicationID marks the file as ours, so that a mistyped path cannot put
// tables into someone else's database.
const applicationID = 0x41434f4d

// lockWait outlasts a command that is probing the lock, or a process that is exiting.
const lockWait = 500 * time.Millisecond

const busyTimeout = "busy_timeout(10000)"

// durable are the pragmas of every connection that commits to the journal.
var durable = []string{"synchronous(FULL)", "fullfsync(ON)"}

var dialect = journal.Dialect{Bytes: "BLOB", ID: "TEXT", Clustered: "WITHOUT ROWID"}

// Store is a journal.Store on SQLite, in WAL mode with an fsync for every commit.
type Store struct {
	path    string
	readers *sql.DB
	writer  *writer
	serving *flock.Flock
}

// Open opens the journal at path, creating it if need be.
func Open(ctx context.Context, path string) (*Store, error) {
	s, err := open(ctx, path)
	if err != nil {
		return nil, fmt.Errorf("opening the journal %s: %w", path, err)
	}
	return s, nil
}

func open(ctx context.Context, path string) (*Store, error) {
	path, err := create(path)
	if err != nil {
		return nil, err
	}
	s := &Store{path: path, serving: flock.New(path + ".lock")}
	err = withDatabase(dsn(path, append([]string{"journal_mode(WAL)"}, durable...)...), func(db *sql.DB) error { return migrate(ctx, db) })
	if err != nil {
		return nil, err
	}
	if s.writer, err = newWriter(path); err != nil {
		return nil, err
	}
	if s.readers, err = sql.Open("sqlite", dsn(path, "query_only(ON)")); err != nil {
		return nil, errors.Join(err, s.writer.close())
	}
	s.readers.SetMaxOpenConns(8)
	s.readers.SetMaxIdleConns(8)
	return s, nil
}

// create makes the file private before SQLite sees it; its WAL then gets the
// same mode. It returns the real path, so that every link shares one lock.
func create(path string) (string, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", err
	}
	// Exclusive, because closing a descriptor drops this process's locks on a file in use.
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err == nil {
		err = file.Close()
	}
	if err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	if path, err = filepath.Abs(path); err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

func dsn(path string, pragmas ...string) string {
	query := url.Values{"_pragma": append([]string{busyTimeout}, pragmas...), "_txlock": {"immediate"}}
	return (&url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: query.Encode()}).String()
}

func migrate(ctx context.Context, db *sql.DB) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // does nothing after Commit
	var version, application, tables int
	err = tx.QueryRowContext(ctx, "SELECT user_version, application_id, (SELECT count(*) FROM sqlite_schema) FROM pragma_user_version, pragma_application_id").
		Scan(&version, &application, &tables)
	if err != nil {
		return err
	}
	if application != applicationID && tables > 0 {
		return errors.New("the file is another program's database: name a new file")
	}
	scripts, err := journal.Migrations(version, dialect)
	if err != nil || len(scripts) == 0 {
		return err
	}
	stamp := fmt.Sprintf("PRAGMA user_version = %d; PRAGMA application_id = %d", version+len(scripts), applicationID)
	for _, script := range append(scripts, stamp) {
		if _, err := tx.ExecContext(ctx, script); err != nil {
			return fmt.Errorf("migrating: %w", err)
		}
	}
	return tx.Commit()
}

// Write implements journal.Store.
func (s *Store) Write(_ context.Context, statements []journal.Statement) error {
	return s.writer.Write(statements)
}

// Query implements journal.Store.
func (s *Store) Query(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return s.readers.QueryContext(ctx, query, args...)
}

// Serve implements journal.Store. The role is a lock that ends with the
// process, however that ends.
func (s *Store) Serve(ctx context.Context, node string) error {
	wait, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	if _, err := s.serving.TryLockContext(wait, 20*time.Millisecond); errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("another process is serving from the journal %s: stop it, give this one a file of its own, or share a PostgreSQL journal", s.path)
	} else if err != nil {
		return fmt.Errorf("locking the journal: %w", err)
	}
	return s.Write(ctx, []journal.Statement{
		{SQL: "DELETE FROM nodes"},
		{SQL: "INSERT INTO nodes (id, lease_until) VALUES (?, 0)", Args: []any{node}},
	})
}

// Serving implements journal.Store.
func (s *Store) Serving(ctx context.Context) ([]string, error) {
	if !s.serving.Locked() {
		probe := flock.New(s.serving.Path())
		if free, err := probe.TryRLock(); free || err != nil {
			return nil, errors.Join(err, probe.Close())
		}
	}
	var node string
	err := s.readers.QueryRowContext(ctx, "SELECT coalesce(max(id), '') FROM nodes").Scan(&node)
	return []string{node}, err
}

// Close implements journal.Store.
func (s *Store) Close() error {
	return errors.Join(s.readers.Close(), s.writer.close(), s.serving.Close())
}
