package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// This file reads a backup without changing it. Opening one as a journal would migrate
// it, and the build that wrote it could then no longer be restored from it.

// OnlyRead implements journal.Readable.
func (s *Source) OnlyRead() { s.onlyRead = true }

// isBackup tells a backup from a journal in use by its header: only the latter is in WAL mode.
func isBackup(path string) bool {
	const writeVersion, rollbackMode = 18, 1
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	var header [writeVersion + 1]byte
	_, err = io.ReadFull(file, header[:])
	return err == nil && header[writeVersion] == rollbackMode
}

func openBackup(ctx context.Context, path string) (*Store, error) {
	s := &Store{path: path, readOnly: true}
	err := s.readAtCurrentFormat(ctx)
	if err == nil {
		s.readers, err = sql.Open("sqlite", readOnlyDSN(s.path))
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("opening the backup %s: %w", path, err), s.Close())
	}
	s.prepared.Store(true)
	return s, nil
}

// readAtCurrentFormat points the store at a migrated copy, if its file is of an earlier format.
func (s *Store) readAtCurrentFormat(ctx context.Context) error {
	var version, application int
	err := withDatabase(readOnlyDSN(s.path), func(db *sql.DB) error {
		return db.QueryRowContext(ctx, "SELECT user_version, application_id FROM pragma_user_version, pragma_application_id").
			Scan(&version, &application)
	})
	switch {
	case err != nil:
		return err
	case application != applicationID:
		return errors.New("the file is another program's database")
	case version >= journal.Format():
		return journal.CheckFormat(version)
	}

	if s.scratch, err = os.MkdirTemp("", "agent-commerce-"); err != nil {
		return err
	}
	copied := filepath.Join(s.scratch, "backup.db")
	err = withDatabase(readOnlyDSN(s.path), func(db *sql.DB) error {
		_, err := db.ExecContext(ctx, "VACUUM INTO ?", copied)
		return err
	})
	if err != nil {
		return fmt.Errorf("copying it to %s, to read its earlier format: %w", s.scratch, err)
	}
	s.path = copied
	return withDatabase(dsn(copied, unsynced...), func(db *sql.DB) error { return migrate(ctx, db) })
}

func readOnlyDSN(path string) string { return dsn(path) + "&mode=ro" }

func (s *Store) closeBackup() (err error) {
	if s.readers != nil {
		err = s.readers.Close()
	}
	return errors.Join(err, os.RemoveAll(s.scratch))
}

var _ journal.Readable = (*Source)(nil)
