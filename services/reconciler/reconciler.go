// Package reconciler finishes what calls leave behind: it recovers the work of
// dead processes, decides unknown payments on evidence, watches proofs that can
// still be paid, completes refunds, and prunes and summarizes the journal. It
// moves no money, except for a refund or a deferred payment whose intent is on disk.
package reconciler

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const (
	tick = time.Second
	// lease is how long a node has a transaction to itself. It outlasts a look.
	lease = lookTimeout + 10*time.Second

	// Unresolved payments keep buyers waiting. Watched proofs are many and
	// seldom land, so they get a smaller share of a provider's rate limit.
	unresolvedLooks = 16
	watchingLooks   = 2
	// Deferred payments must all be sent again before their authorizations expire.
	collectingLooks = 256

	minPause           = 2 * time.Second
	maxCollectingPause = 10 * time.Second
	maxUnresolvedPause = 5 * time.Minute
	maxWatchingPause   = time.Hour
)

func init() { caddy.RegisterModule(Service{}) }

// Service is the background reconciler. Every site has it.
type Service struct {
	pipeline *pipeline.Pipeline
}

// CaddyModule implements caddy.Module.
func (Service) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.agent_commerce.services.reconciler", New: func() caddy.Module { return new(Service) }}
}

// Bind implements pipeline.Binder.
func (s *Service) Bind(p *pipeline.Pipeline) error {
	s.pipeline = p
	return nil
}

// Run implements pipeline.Runner.
func (s *Service) Run(ctx context.Context) {
	var work sync.WaitGroup
	work.Go(func() { s.keepJournal(ctx) })
	work.Go(func() { s.keepSweeping(ctx, journal.Filter{Unresolved: true}, unresolvedLooks) })
	work.Go(func() { s.keepSweeping(ctx, journal.Filter{Unresolved: true, Deferred: true}, collectingLooks) })
	work.Go(func() { s.keepSweeping(ctx, journal.Filter{Watched: true}, watchingLooks) })
	work.Go(func() {
		s.repeat(ctx, tick, "ending the reuse of payments", func() error { return s.expireReuse(ctx) })
	})
	work.Wait()
}

// repeat runs a step after every pause until ctx ends. An error that persists is logged once.
func (s *Service) repeat(ctx context.Context, pause time.Duration, name string, step func() error) {
	for logged := ""; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		if err := step(); err == nil {
			logged = ""
		} else if ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			s.pipeline.Logger().Error(name, zap.Error(err))
		}
	}
}

// keepSweeping looks at the transactions of one kind as they fall due, so many at a time.
func (s *Service) keepSweeping(ctx context.Context, kind journal.Filter, atOnce int) {
	var looks errgroup.Group
	looks.SetLimit(atOnce)
	s.repeat(ctx, tick, "reconciling", func() error {
		return s.Sweep(ctx, kind, func(look func()) {
			looks.Go(func() error {
				look()
				return nil
			})
		})
	})
	_ = looks.Wait() // a look logs its own failure
}

// Sweep finds the transactions of one kind that are due, and gives start a look at each to run.
func (s *Service) Sweep(ctx context.Context, kind journal.Filter, start func(look func())) error {
	due := ofSite(s.pipeline, kind)
	due.DueBy = s.pipeline.Now()
	for tx, err := range s.pipeline.Journal().Each(ctx, due) {
		if err != nil || ctx.Err() != nil {
			return err
		}
		if isUrgent(tx, due.DueBy) != kind.Deferred {
			continue
		}
		start(func() {
			if s.take(ctx, tx) {
				s.look(ctx, tx)
			}
		})
	}
	return nil
}

// isUrgent reports whether a deferred payment can still be collected. Such payments have a sweep of their own.
func isUrgent(tx *journal.Transaction, now time.Time) bool {
	return tx.Collecting() && now.Before(tx.Payment.PayableUntil)
}

// take reports whether this node gets to look at the transaction. Only one
// node can commit the later time, and the transaction is then its own.
func (s *Service) take(ctx context.Context, tx *journal.Transaction) bool {
	now := s.pipeline.Now()
	until := now.Add(lease)
	if isUrgent(tx, now) { // should this node die too, another still has time
		until = now.Add(min(lease, max(tx.Payment.PayableUntil.Sub(now)/4, minPause)))
	}
	err := s.schedule(ctx, tx, until)
	if err != nil && !errors.Is(err, journal.ErrStale) {
		s.pipeline.Logger().Error("reconciling", zap.String("request_id", tx.RequestID), zap.Error(err))
	}
	return err == nil
}

func (s *Service) schedule(ctx context.Context, tx *journal.Transaction, at time.Time) error {
	tx.CheckAt = at
	return s.pipeline.Journal().Commit(context.WithoutCancel(ctx), journal.Change{Transaction: tx})
}

// look examines a transaction that this node has taken, and sets the time of the next look.
func (s *Service) look(ctx context.Context, tx *journal.Transaction) {
	p := s.pipeline
	log := p.Logger().With(zap.String("request_id", tx.RequestID))
	defer func() {
		if cause := recover(); cause != nil {
			log.Error("reconciling stopped by a panic", zap.Any("cause", cause), zap.Stack("stack"))
		}
	}()

	finding := Look(ctx, p, tx, false)
	if finding.Decided {
		if finding.Now != finding.Was || finding.Attention {
			log.Info("reconciled", zap.String("was", string(finding.Was)), zap.String("payment", string(finding.Now)), zap.String("reason", finding.Reason))
		}
		return
	}
	next := p.Now() // if this configuration is ending, its successor looks
	if ctx.Err() == nil {
		next = nextLook(tx, next)
		if finding.Failed {
			log.Warn("looking for evidence of a payment", zap.String("reason", finding.Reason))
		}
	}
	if tx.Payment.Status == journal.Unknown && finding.Reference != "" {
		tx.Payment.Reference = finding.Reference // spares the next look its search
	}
	if finding.blind && !tx.Unresolved() && p.Rail(tx.Payment.Rail) != nil && p.Now().After(tx.Payment.PayableUntil) {
		next = time.Time{}
	}
	// If this fails, either someone else has scheduled it or the lease runs out.
	_ = s.schedule(ctx, tx, next)
}

// nextLook backs off in proportion to the transaction's age.
func nextLook(tx *journal.Transaction, now time.Time) time.Time {
	age := now.Sub(tx.CreatedAt)
	if isUrgent(tx, now) {
		return now.Add(min(max(age/4, minPause), maxCollectingPause))
	}
	if tx.Unresolved() {
		return now.Add(min(max(age/4, minPause), maxUnresolvedPause))
	}
	return now.Add(min(max(2*age, minPause), maxWatchingPause))
}

var (
	_ pipeline.Binder = (*Service)(nil)
	_ pipeline.Runner = (*Service)(nil)
)
