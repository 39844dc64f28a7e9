package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// Backup implements journal.Backuper. The copy is one file, of one moment, and
// gets its name only once it is checked and on disk.
func (s *Store) Backup(ctx context.Context, path string) (transactions int, err error) {
	if path, err = filepath.Abs(path); err != nil {
		return 0, err
	}
	if _, err := os.Lstat(path); err == nil {
		return 0, fmt.Errorf("%s exists, and a backup replaces nothing: name a new file", path)
	}
	partial, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.partial")
	if err != nil {
		return 0, err
	}
	defer os.Remove(partial.Name())
	defer partial.Close()

	// The readers cannot do this, since SQLite counts it as a write.
	err = withDatabase(s.path, func(db *sql.DB) error {
		_, err := db.ExecContext(ctx, "VACUUM INTO ?", partial.Name())
		return err
	})
	if err != nil {
		return 0, fmt.Errorf("copying the journal: %w", err)
	}
	err = withDatabase(partial.Name(), func(db *sql.DB) error {
		if err := verify(ctx, db, "integrity_check"); err != nil {
			return err
		}
		return db.QueryRowContext(ctx, "SELECT count(*) FROM transactions").Scan(&transactions)
	})
	if err != nil {
		return 0, fmt.Errorf("checking the copy: %w", err)
	}
	if err := errors.Join(partial.Sync(), partial.Close()); err != nil {
		return 0, err
	}
	if err := os.Rename(partial.Name(), path); err != nil {
		return 0, err
	}
	return transactions, syncDirectory(filepath.Dir(path))
}

// Verify implements journal.Verifier.
func (s *Store) Verify(ctx context.Context) error { return verify(ctx, s.readers, "quick_check") }

func verify(ctx context.Context, db *sql.DB, pragma string) error {
	var verdict string
	if err := db.QueryRowContext(ctx, "PRAGMA "+pragma+"(1)").Scan(&verdict); err != nil || verdict == "ok" {
		return err
	}
	return fmt.Errorf("the file is damaged: %s", verdict)
}

func withDatabase(path string, use func(*sql.DB) error) error {
	db, err := sql.Open("sqlite", dsn(path))
	if err != nil {
		return err
	}
	return errors.Join(use(db), db.Close())
}

func syncDirectory(path string) error {
	if runtime.GOOS == "windows" { // which cannot
		return nil
	}
	directory, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(directory.Sync(), directory.Close())
}

var (
	_ journal.Backuper = (*Store)(nil)
	_ journal.Verifier = (*Store)(nil)
)
