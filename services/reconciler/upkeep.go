package reconciler

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/report"
)

const (
	pruneEvery = time.Hour
	// pruneTick is how often a node asks whether pruning is due.
	pruneTick = time.Minute

	// Sweeps are minSweepPause apart, or sweepRest times as long as one takes on a large journal.
	minSweepPause = 5 * time.Second
	maxSweepPause = 10 * time.Minute
	sweepRest     = 50
)

// keepers holds the journals that some site of this process is looking after.
var keepers sync.Map

// keepJournal does the work that belongs to the journal rather than to a site,
// as soon as no other site or configuration here is doing it.
func (s *Service) keepJournal(ctx context.Context) {
	j := s.pipeline.Journal()
	s.repeat(ctx, tick/4, "keeping the journal", func() error {
		if _, kept := keepers.LoadOrStore(j, nil); kept {
			return nil
		}
		defer keepers.Delete(j)
		var work sync.WaitGroup
		work.Go(func() {
			s.repeat(ctx, tick, "recovering open transactions", func() error { return s.recoverOrphans(ctx) })
		})
		work.Go(func() {
			s.repeat(ctx, tick, "keeping stored results within their limit", func() error { return j.TrimResults(ctx) })
		})
		work.Go(func() { s.keepErasing(ctx) })
		work.Go(func() {
			s.repeat(ctx, pruneTick, "pruning and summarizing the journal", func() error { return s.pruneIfDue(ctx) })
		})
		work.Wait()
		return nil
	})
}

// keepErasing erases buyers' data soon after it expires.
func (s *Service) keepErasing(ctx context.Context) {
	var next time.Time
	var lastErr error
	s.repeat(ctx, tick, "erasing expired results and documents", func() error {
		began := time.Now()
		if began.Before(next) {
			return lastErr
		}
		lastErr = s.pipeline.Journal().Sweep(ctx)
		pause := min(max(sweepRest*time.Since(began), minSweepPause), maxSweepPause)
		if lastErr != nil { // it may have spent its time waiting for the store
			pause = minSweepPause
		}
		next = time.Now().Add(pause)
		return lastErr
	})
}

func (s *Service) recoverOrphans(ctx context.Context) error {
	recovered, err := s.pipeline.Journal().Recover(ctx)
	if len(recovered) > 0 {
		s.pipeline.Logger().Warn("recovered transactions that were left open", zap.Int("count", len(recovered)))
	}
	return err
}

// pruneIfDue prunes, and brings the summary up to date, unless some node has begun to within the hour.
func (s *Service) pruneIfDue(ctx context.Context) error {
	p, j := s.pipeline, s.pipeline.Journal()
	// The turn is a document that lasts an hour, and only one node can create it.
	turn := &journal.Document{Kind: "upkeep", ID: "prune", ExpiresAt: p.Now().Add(pruneEvery)}
	if _, err := j.Document(ctx, turn.Scope, turn.Kind, turn.ID); !errors.Is(err, journal.ErrNotFound) {
		return err
	}
	if err := j.Save(ctx, turn); errors.Is(err, journal.ErrStaleDocument) {
		return nil
	} else if err != nil {
		return err
	}
	pruned, err := j.Prune(ctx)
	if err != nil {
		turn.Delete = true
		_ = j.Save(context.WithoutCancel(ctx), turn) // or else it expires
		return err
	}
	p.Logger().Debug("pruned the journal", zap.Int("rows", pruned))
	return report.New(j, p.Now).CatchUp(ctx)
}
