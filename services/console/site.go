package console

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/host/app"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/report"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const (
	// summaryTick is how often a summary that has caught up looks for more.
	summaryTick = 2 * time.Second
	// summaryRest is how many times as long as it has worked the summary then leaves to sales.
	summaryRest = 4
	// refreshBudget is how long a report spends on bringing the summary up to date.
	refreshBudget = 50 * time.Millisecond
)

// Site is a site as the console sees it.
type Site struct {
	name     string
	pipeline *pipeline.Pipeline
	// summary can be called once the site has opened its journal.
	summary func() *report.Summary
	// neighbours are the configuration's other sites on the same journal.
	neighbours []*pipeline.Pipeline
	// served is set where a reload could close the journal under a request.
	served *app.Site
}

// NewSite returns the console's view of one among a configuration's sites.
func NewSite(site *app.Site, among []*app.Site) *Site {
	s := &Site{name: site.Name(), pipeline: site.Pipeline}
	s.summary = sync.OnceValue(func() *report.Summary { return report.New(s.pipeline.Journal(), s.pipeline.Now) })
	for _, other := range among {
		if other.Name() != site.Name() && other.Source.Key() == site.Source.Key() {
			s.neighbours = append(s.neighbours, other.Pipeline)
		}
	}
	return s
}

// KeepSummary keeps the summary of the site's journal up to date until ctx ends.
func (s *Site) KeepSummary(ctx context.Context) {
	for logged := ""; ; {
		began := time.Now()
		more, err := s.summary().SummarizeOld(ctx)
		if err != nil && ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			s.pipeline.Logger().Warn("summarizing the journal for the console", zap.Error(err))
		}
		pause := summaryTick
		if more {
			// The other sites on the journal take turns at the same work.
			pause = min(pause, time.Since(began)*summaryRest*time.Duration(1+len(s.neighbours)))
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// refresh brings the summary up to date. If that takes too long, or the journal
// cannot be written, it returns how far the summary reaches.
func (s *Site) refresh(ctx context.Context) (until *time.Time, err error) {
	for deadline := time.Now().Add(refreshBudget); time.Now().Before(deadline); {
		if more, err := s.summary().Summarize(ctx); err != nil {
			break // KeepSummary logs what persists
		} else if !more {
			return nil, nil
		}
	}
	reached, err := s.summary().SummarizedUntil(ctx)
	return &reached, err
}
