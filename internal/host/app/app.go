// Package app ties sites to Caddy's lifecycle. Handlers have no Start, and
// `caddy validate` provisions them beside a live server, so everything that
// touches the journal or the network begins here instead.
package app

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Name is the app's module id.
const Name = "agent_commerce"

// exitWait bounds how long an exiting process waits for paid calls.
const exitWait = 2 * time.Minute

func init() { caddy.RegisterModule(new(App)) }

// App starts and stops the sites of one configuration. It has no settings, and
// is loaded by the first agent_commerce handler.
type App struct {
	sites  []*Site
	logger *zap.Logger
	stop   context.CancelFunc
}

// CaddyModule implements caddy.Module.
func (*App) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: Name, New: func() caddy.Module { return new(App) }}
}

// Provision implements caddy.Provisioner.
func (a *App) Provision(ctx caddy.Context) error {
	a.logger = ctx.Logger()
	return nil
}

// Add enters a site. Caddy provisions one site block once for each port that it
// listens on, so equal definitions may share a name.
func (a *App) Add(site *Site) error {
	for _, other := range a.sites {
		if other.Source.Key() != site.Source.Key() {
			continue
		}
		if journal.ResultLimit(other.Source) != journal.ResultLimit(site.Source) {
			return fmt.Errorf("sites %q and %q share a journal: give both the same max_results", other.Name(), site.Name())
		}
		if other.Name() != site.Name() {
			continue
		}
		if site.Definition == "" || other.Definition != site.Definition {
			return fmt.Errorf("two sites on one journal are named %q, and would share purchases: give each its own \"site\"", site.Name())
		}
		site.replica = true
	}
	site.started = make(chan struct{})
	a.sites = append(a.sites, site)
	return nil
}

// Sites lists the configuration's sites, each once.
func (a *App) Sites() []*Site {
	var sites []*Site
	for _, site := range a.sites {
		if !site.replica {
			sites = append(sites, site)
		}
	}
	return sites
}

// Start opens the journals for serving and starts the guests' background work.
func (a *App) Start() error {
	var ctx context.Context
	ctx, a.stop = context.WithCancel(context.Background())
	if err := a.open(ctx); err != nil {
		return err
	}
	limitMemory(a.sites)
	a.announceSites(ctx)
	for _, site := range a.sites {
		site.journal.hold()
		go func() {
			defer site.journal.release()
			if len(site.unstarted) > 0 && !site.awaitJournal(ctx) || site.replica {
				return
			}
			var runners sync.WaitGroup
			for _, runner := range pipeline.Guests[pipeline.Runner](site.Pipeline) {
				runners.Go(func() { runner.Run(ctx) })
			}
			runners.Wait()
		}()
	}
	return nil
}

func (a *App) open(ctx context.Context) (err error) {
	for _, site := range a.sites {
		if err == nil {
			err = site.open(ctx, true)
		}
		close(site.started)
	}
	return err
}

// Stop ends background work. Calls go on, since Caddy may not have drained them yet.
func (a *App) Stop() error {
	if a.stop != nil {
		a.stop()
	}
	return nil
}

// Cleanup lets go of the journals. Each closes with its last user, which after a
// reload is the new configuration.
func (a *App) Cleanup() error {
	err := a.Stop()
	var held []*sharedJournal
	for _, site := range a.sites {
		if site.journal != nil {
			held = append(held, site.journal)
			site.journal.release()
		}
	}
	a.sites = nil
	deadline := time.After(exitWait)
	for _, j := range held {
		if !caddy.Exiting() && j.serving {
			continue
		}
		select {
		case <-j.closed:
			err = errors.Join(err, j.closeErr)
		case <-deadline:
			a.logger.Warn("exiting with paid calls open; the next start recovers them")
			return err
		}
	}
	return err
}

var (
	_ caddy.App          = (*App)(nil)
	_ caddy.Provisioner  = (*App)(nil)
	_ caddy.CleanerUpper = (*App)(nil)
)
