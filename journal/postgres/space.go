package postgres

import (
	"context"
	"errors"
	"math"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/queue"
)

// vacuumAfter is how many bytes a node writes between its VACUUMs. Autovacuum comes only once a
// minute, and until it does, the space of evicted results cannot be used for new ones.
const vacuumAfter = 8 << 20

// Space implements journal.Disk. A server does not tell its free space, so only a failed write shows that it is full.
func (s *Store) Space(context.Context) (journal.Space, error) {
	return journal.Space{Free: math.MaxInt64}, nil
}

// Reclaim implements journal.Disk.
func (s *Store) Reclaim(ctx context.Context) error {
	if s.unvacuumed.Load() < vacuumAfter {
		return nil
	}
	s.unvacuumed.Store(0)
	if _, err := s.readers.ExecContext(ctx, "VACUUM (SKIP_LOCKED) results, documents"); err != nil {
		return classify(s.config, err)
	}
	return nil
}

// noteWrite brings the next VACUUM nearer, and makes it due if the disk is full.
func (s *Store) noteWrite(statements []journal.Statement, err error) {
	if errors.Is(err, journal.ErrFull) {
		s.unvacuumed.Add(vacuumAfter)
	} else {
		s.unvacuumed.Add(int64(queue.Size(statements)))
	}
}

var _ journal.Disk = (*Store)(nil)
