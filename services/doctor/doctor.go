// Package doctor checks a working site against its configuration. It charges
// nobody, and runs no capability unless the backend serves a made-up key.
package doctor

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// patience bounds each group of checks.
const patience = 30 * time.Second

// Options adjust an examination. The zero value examines a site that has its journal to itself.
type Options struct {
	// URL is where to reach the site. By default it is the site's own listener on this machine.
	URL string
	// Header is added to requests, for authentication in front of the gateway.
	Header http.Header
	// Neighbours are the configuration's other sites on the same journal.
	Neighbours []*pipeline.Pipeline
	// JournalErr is why the site's journal could not be opened, if it has a stand-in instead.
	JournalErr error
}

// Examine runs every check of a started site.
func Examine(ctx context.Context, p *pipeline.Pipeline, options Options) []pipeline.Check {
	groups := []func(context.Context) []pipeline.Check{
		func(ctx context.Context) []pipeline.Check { return checkGateway(ctx, p, options) },
		func(ctx context.Context) []pipeline.Check { return checkBackends(ctx, p) },
	}
	for _, checker := range pipeline.Guests[pipeline.Checker](p) {
		groups = append(groups, checker.Check)
	}
	groups = append(groups, func(ctx context.Context) []pipeline.Check { return checkJournal(ctx, p, options) })
	return slices.Concat(inParallel(groups, func(group func(context.Context) []pipeline.Check) (checks []pipeline.Check) {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		defer func() {
			if cause := recover(); cause != nil {
				checks = []pipeline.Check{pipeline.Checked("doctor", "", fmt.Errorf("a check panicked: %v", cause), "report this to the module's authors")}
			}
		}()
		return group(ctx)
	})...)
}

// Healthy reports whether no check failed.
func Healthy(checks []pipeline.Check) bool {
	return !slices.ContainsFunc(checks, func(c pipeline.Check) bool { return c.Result == pipeline.Fail })
}

// inParallel maps the items, eight at a time, and keeps their order.
func inParallel[T, R any](items []T, do func(T) R) []R {
	results, slots := make([]R, len(items)), make(chan struct{}, 8)
	var work sync.WaitGroup
	for i, item := range items {
		slots <- struct{}{}
		work.Go(func() {
			defer func() { <-slots }()
			results[i] = do(item)
		})
	}
	work.Wait()
	return results
}

func warning(name, detail, remedy string) pipeline.Check {
	return pipeline.Check{Name: name, Result: pipeline.Warn, Detail: detail, Remedy: remedy}
}
