package sqlite

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

const (
	// maxWALGrowth is how much may be written to the journal while Verify holds its snapshot.
	maxWALGrowth = 32 << 20
	walPoll      = 20 * time.Millisecond
)

// Verify implements journal.Verifier.
func (s *Store) Verify(ctx context.Context) error {
	if err := s.ready(ctx); err != nil {
		return err
	}
	return s.readAtLength(ctx, func(ctx context.Context) error { return verify(ctx, s.readers, "quick_check") })
}

// readAtLength runs a read that holds one snapshot for long. That keeps all later
// writes in the WAL, so it gives up with journal.ErrTooBusy if they are many.
func (s *Store) readAtLength(ctx context.Context, read func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	limit := s.walSize() + maxWALGrowth
	go func() {
		for ctx.Err() == nil {
			if s.walSize() > limit {
				cancel(journal.ErrTooBusy)
			}
			time.Sleep(walPoll)
		}
	}()
	err := read(ctx)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (s *Store) walSize() int64 {
	info, err := os.Stat(s.path + "-wal")
	if err != nil {
		return 0
	}
	return info.Size()
}

func verify(ctx context.Context, db querier, pragma string) error {
	var verdict string
	if err := db.QueryRowContext(ctx, "PRAGMA "+pragma+"(1)").Scan(&verdict); err != nil {
		return err
	}
	if verdict != "ok" {
		return fmt.Errorf("the file is damaged, and its database is malformed: %s", verdict)
	}
	return nil
}

var _ journal.Verifier = (*Store)(nil)
