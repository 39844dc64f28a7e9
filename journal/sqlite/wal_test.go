package sqlite

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func emptyStore(t *testing.T) *Store {
	s, err := Open(t.Context(), filepath.Join(t.TempDir(), "journal.db"))
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

// put stores a document, in the place of any with its number.
func put(t *testing.T, s *Store, number int, data []byte) {
	t.Helper()
	check(t, s.Write(t.Context(), []journal.Statement{{
		SQL: "REPLACE INTO documents VALUES ('', '', ?, 1, '', 0, 0, ?)", Args: []any{strconv.Itoa(number), data},
	}}))
}

func TestACopyIsExactAndKeepsTheWALBounded(t *testing.T) {
	t.Parallel()
	const documents = 90
	s, random := emptyStore(t), rand.NewChaCha8([32]byte{})
	want := make([][]byte, documents)
	rewrite := func(number, size int) {
		want[number] = make([]byte, size)
		_, _ = random.Read(want[number]) // never fails
		put(t, s, number, want[number])
	}
	for number := range documents {
		rewrite(number, 1<<20)
	}
	check(t, s.Reclaim(t.Context()))

	target := filepath.Join(t.TempDir(), "copy.db")
	check(t, os.WriteFile(target, nil, 0o600))
	var written int
	var largestWAL int64
	check(t, withPageCopy(t.Context(), s.path, target, func(c *pageCopy) error {
		for choose := rand.New(random); ; {
			if done, err := c.round(t.Context()); done || err != nil {
				return err
			}
			for range 4 {
				size := 1 + choose.IntN(1<<20)
				rewrite(choose.IntN(documents), size)
				written += size
			}
			// The server's own upkeep moves pages, and tries to empty the WAL.
			check(t, s.writer.between(func() error { return s.writer.pragma("incremental_vacuum(100)") }))
			check(t, s.Reclaim(t.Context()))
			largestWAL = max(largestWAL, s.walSize())
		}
	}))
	if written < 12<<20 || largestWAL > 10<<20 {
		t.Errorf("while %d bytes were written, the WAL grew to %d", written, largestWAL)
	}
	check(t, withDatabase(dsn(target), func(db *sql.DB) error {
		for number := range documents {
			var got []byte
			check(t, db.QueryRowContext(t.Context(), "SELECT data FROM documents WHERE id = ?", strconv.Itoa(number)).Scan(&got))
			if !bytes.Equal(got, want[number]) {
				t.Errorf("document %d is not as it was last written", number)
			}
		}
		return verify(t.Context(), db, "integrity_check")
	}))
}

func TestALongReadGivesWayToWrites(t *testing.T) {
	t.Parallel()
	s := emptyStore(t)
	reading, ended := make(chan struct{}), make(chan error, 1)
	go func() {
		ended <- s.readAtLength(t.Context(), func(ctx context.Context) error {
			close(reading)
			const endless = "WITH RECURSIVE n AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT count(*) FROM n"
			return s.readers.QueryRowContext(ctx, endless+" WHERE NOT EXISTS (SELECT 1 FROM nodes)").Scan(new(int))
		})
	}()
	<-reading
	for number := 0; s.walSize() <= maxWALGrowth+1<<20 && len(ended) == 0; number++ {
		put(t, s, number, make([]byte, 1<<20))
	}
	if err := <-ended; !errors.Is(err, journal.ErrTooBusy) {
		t.Errorf("the read ended with %v", err)
	}
}
