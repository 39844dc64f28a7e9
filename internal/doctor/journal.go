package doctor

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

func checkJournal(ctx context.Context, p *pipeline.Pipeline, options Options) []pipeline.Check {
	if options.JournalErr != nil {
		return []pipeline.Check{pipeline.Checked("journal", "", options.JournalErr, "check the journal's place and permissions; if it is damaged, restore a backup")}
	}
	j := p.Journal()
	// A document that has expired already: nobody reads it, and pruning removes it.
	written := j.Save(ctx, &journal.Document{Kind: "doctor", ID: rand.Text(), ExpiresAt: p.Now().Add(-time.Second)})
	checks := []pipeline.Check{pipeline.Checked("journal writable", "a write reached the disk", written, "free some disk space, and check the journal's permissions")}
	checks = append(checks, checkUnfinished(ctx, p)...)
	checks = append(checks, checkStranded(ctx, j, append([]*pipeline.Pipeline{p}, options.Neighbours...))...)
	if verifier, ok := j.Store().(journal.Verifier); ok {
		checks = append(checks, checkSound(ctx, verifier))
	}
	return checks
}

func checkSound(ctx context.Context, store journal.Verifier) pipeline.Check {
	const name = "journal sound"
	err := store.Verify(ctx)
	if ctx.Err() != nil {
		return warning(name, "not checked: it is too large to read in "+patience.String(), "take a backup, which checks every page")
	}
	return pipeline.Checked(name, "no page is damaged", err, "stop the server, and restore a backup")
}

// checkUnfinished counts what a dead process has left as what recovery will make of it.
func checkUnfinished(ctx context.Context, p *pipeline.Pipeline) (checks []pipeline.Check) {
	j, site := p.Journal(), p.Config().Site
	orphans, orphansErr := j.Orphans(ctx)
	for _, tx := range orphans {
		tx.Conclude(p.Now())
	}
	for _, kind := range []struct {
		name   string
		filter journal.Filter
		is     func(*journal.Transaction) bool
		remedy string
	}{
		{"unresolved", journal.Filter{Unresolved: true}, (*journal.Transaction).Unresolved, "run reconcile; resolve what it cannot decide"},
		{"owed", journal.Filter{Owed: true}, (*journal.Transaction).Owed, "list them with transactions --owed; a buyer who retries is served, and the rest need refund or resolve"},
	} {
		kind.filter.Site, kind.filter.Mode = site, p.Mode()
		count, err := j.Count(ctx, kind.filter)
		for _, tx := range orphans {
			if tx.Site == site && tx.Mode == p.Mode() && kind.is(tx) {
				count++
			}
		}
		if err = cmp.Or(err, orphansErr); err == nil && count > 0 {
			err = errors.New(transactions(count))
		}
		checks = append(checks, pipeline.Checked(kind.name, "none", err, kind.remedy))
	}
	return checks
}

// checkStranded finds unfinished transactions that no reconciler of this configuration can decide.
func checkStranded(ctx context.Context, j *journal.Journal, sites []*pipeline.Pipeline) (checks []pipeline.Check) {
	const name = "stranded"
	backlogs, err := j.Backlogs(ctx)
	if err != nil {
		return []pipeline.Check{pipeline.Checked(name, "", err, "check the journal")}
	}
	for _, b := range backlogs {
		at := slices.IndexFunc(sites, func(p *pipeline.Pipeline) bool { return p.Config().Site == b.Site })
		var lacking string
		switch {
		case at < 0:
			lacking = "that site"
		case at > 0: // a neighbour's to report
			continue
		case sites[0].Mode() != b.Mode:
			lacking = string(b.Mode) + " money"
		case sites[0].Rail(b.Rail) == nil:
			lacking = "that rail"
		default:
			continue
		}
		checks = append(checks, warning(name,
			fmt.Sprintf("site %s, rail %s: %s unfinished, and the configuration no longer has %s", b.Site, b.Rail, transactions(b.Count), lacking),
			"run reconcile, refund or resolve with the earlier configuration; if the site was renamed, give it its old name with \"site\""))
	}
	return checks
}

func transactions(count int) string {
	if count == 1 {
		return "1 transaction"
	}
	return fmt.Sprintf("%d transactions", count)
}
