package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Site is one agent_commerce handler's pipeline and where it keeps its records.
type Site struct {
	Pipeline *pipeline.Pipeline
	Source   journal.Source
	// Definition is equal for the copies of one named site, and empty for a site without a name.
	Definition string
	// MaxMemory is the limit that it asks of Memory, or zero.
	MaxMemory int64

	// replica is set on each further copy of a site that listens on several ports.
	replica bool
	started chan struct{}
	journal *sharedJournal
	ready   bool
	// unstarted are the guests that wait for a journal that is away.
	unstarted []pipeline.Starter
}

// DefaultJournal is the JSON of the journal of a site that names none.
const DefaultJournal = `{"store": "sqlite"}`

// DefaultSite names a site that has neither a name nor a host name.
const DefaultSite = "default"

// SiteName returns a site's name, given its "site" and its "public_url". Either may be empty.
func SiteName(configured string, public *url.URL) string {
	return cmp.Or(configured, public.Hostname(), DefaultSite)
}

// Name is what scopes the site's records.
func (s *Site) Name() string { return s.Pipeline.Config().Site }

// Inspect opens the site for an operator's command, beside a server or without
// one. It never creates a journal. The app's Cleanup closes it.
func (s *Site) Inspect(ctx context.Context) error {
	if finder, ok := s.Source.(journal.Finder); ok {
		if err := finder.Find(ctx); err != nil {
			return err
		}
	}
	return s.open(ctx, false)
}

// InspectWith opens the site on a stand-in, for a command that goes on after Inspect has failed.
func (s *Site) InspectWith(ctx context.Context, standIn journal.Source) error {
	if s.journal != nil {
		s.journal.release()
	}
	s.Source = standIn
	return s.open(ctx, false)
}

func (s *Site) open(ctx context.Context, serve bool) (err error) {
	if s.journal, err = share(ctx, s.Source, serve); err != nil {
		return err
	}
	s.journal.LimitResults(journal.ResultLimit(s.Source))
	s.Pipeline.Attach(s.journal.Journal)
	s.unstarted = pipeline.Guests[pipeline.Starter](s.Pipeline)
	// A database that is away must not keep other sites, or free calls, from being served.
	if err = s.startGuests(ctx); serve && errors.Is(err, journal.ErrAway) {
		s.Pipeline.SetWaiting(true)
		err = nil
	}
	s.ready = err == nil
	return err
}

// awaitJournal starts a waiting site's guests once it can, and reports whether it has.
func (s *Site) awaitJournal(ctx context.Context) bool {
	for logged := ""; ; {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(250 * time.Millisecond):
		}
		err := s.startGuests(ctx)
		if err == nil {
			s.Pipeline.SetWaiting(false)
			return true
		}
		storeLogsIt := errors.Is(err, journal.ErrAway) && !errors.Is(err, journal.ErrFull)
		if !storeLogsIt && ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			s.Pipeline.Logger().Error("paid calls get 503 until this is mended", zap.Error(err))
		}
	}
}

// startGuests starts all that it can, and keeps the rest for another try.
func (s *Site) startGuests(ctx context.Context) (err error) {
	s.unstarted = slices.DeleteFunc(s.unstarted, func(starter pipeline.Starter) bool {
		failure := starter.Start(ctx)
		if failure != nil && (err == nil || errors.Is(err, journal.ErrAway)) {
			err = fmt.Errorf("starting site %s: %w", s.Name(), failure)
		}
		return failure == nil
	})
	return err
}

// Enter waits for the site to start, and keeps its journal open until Leave.
// Requests can arrive before Start has ended, and after Cleanup.
func (s *Site) Enter(ctx context.Context) bool {
	select {
	case <-s.started:
	default:
		select {
		case <-s.started:
		case <-ctx.Done():
			return false
		}
	}
	return s.ready && s.journal.hold()
}

// Leave ends what a successful Enter began.
func (s *Site) Leave() { s.journal.release() }
