package app

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// announceRetry is the pause after a journal could not be told.
const announceRetry = time.Second

// announceSites tells each journal which sites are served from it, until ctx ends.
func (a *App) announceSites(ctx context.Context) {
	sharing := map[*sharedJournal][]*Site{}
	for _, site := range a.Sites() {
		sharing[site.journal] = append(sharing[site.journal], site)
	}
	for j, sites := range sharing {
		j.hold()
		go func() {
			defer j.release()
			a.keepAnnouncing(ctx, j.Journal, sites)
		}()
	}
}

func (a *App) keepAnnouncing(ctx context.Context, j *journal.Journal, sites []*Site) {
	var names []string
	mode := journal.Live
	for _, site := range sites {
		names = append(names, site.Name())
		if site.Pipeline.Mode() == journal.Test {
			mode = journal.Test
		}
	}
	for {
		pause := journal.AnnounceEvery
		if err := a.announce(ctx, j, names, mode); err != nil {
			pause = announceRetry // the store logs an outage
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// announce also logs the credit that a change of name has left behind.
func (a *App) announce(ctx context.Context, j *journal.Journal, names []string, mode journal.Mode) error {
	if err := j.AnnounceSites(ctx, names); err != nil {
		return err
	}
	stranded, err := j.StrandedCredit(ctx, names, mode)
	for _, credit := range stranded {
		a.logger.Error(credit.Problem(), zap.String("remedy", credit.Remedy()))
	}
	return err
}
