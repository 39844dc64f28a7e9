package doctor

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/operator"
)

func checkJournal(ctx context.Context, p *pipeline.Pipeline, options Options) []pipeline.Check {
	if errors.Is(options.JournalErr, journal.ErrOutdated) {
		return []pipeline.Check{pipeline.Checked("journal", "", options.JournalErr, "find the newest copy before you accept this one")}
	}
	if options.JournalErr != nil {
		return []pipeline.Check{pipeline.Checked("journal", "", options.JournalErr, "check the journal's place and permissions; if it is damaged, restore a backup")}
	}
	j := p.Journal()
	// A document that has expired already: nobody reads it, and pruning removes it.
	written := j.Save(ctx, &journal.Document{Kind: "doctor", ID: rand.Text(), ExpiresAt: p.Now().Add(-time.Second)})
	if written == nil {
		written = j.Health(ctx) // a disk that is all but full still takes so small a write
	}
	checks := []pipeline.Check{pipeline.Checked("journal writable", "a write reached the disk", written, "free some disk space, and check the journal's permissions")}
	checks = append(checks, checkUnfinished(ctx, p)...)
	checks = append(checks, checkStranded(ctx, j, append([]*pipeline.Pipeline{p}, options.Neighbours...))...)
	checks = append(checks, checkStrandedCredit(ctx, p, options.Neighbours)...)
	checks = append(checks, checkRisks(ctx, j)...)
	if verifier, ok := j.Store().(journal.Verifier); ok {
		checks = append(checks, checkSound(ctx, verifier))
	}
	return checks
}

func checkSound(ctx context.Context, store journal.Verifier) pipeline.Check {
	const name = "journal sound"
	err := store.Verify(ctx)
	switch {
	case ctx.Err() != nil:
		return warning(name, "not checked: it is too large to read in "+patience.String(), "take a backup, which reads all of it")
	case errors.Is(err, journal.ErrTooBusy):
		return warning(name, "not checked: "+err.Error(), "take a backup, which checks its copy")
	case errors.Is(err, journal.ErrAway):
		return warning(name, "not checked: "+err.Error(), "run doctor again when it can be reached")
	}
	return pipeline.Checked(name, "no damage was found", err, "stop the server, and restore a backup")
}

func checkUnfinished(ctx context.Context, p *pipeline.Pipeline) []pipeline.Check {
	left, err := operator.CountUnfinished(ctx, p)
	none := func(name string, count int, remedy string) pipeline.Check {
		if err == nil && count > 0 {
			return pipeline.Checked(name, "", errors.New(transactions(count)), remedy)
		}
		return pipeline.Checked(name, "none", err, remedy)
	}
	return []pipeline.Check{
		none("unresolved", left.Unresolved, "run reconcile; resolve what it cannot decide"),
		none("owed", left.Owed, "list them with transactions --owed; a buyer who retries is served, and the rest need refund or resolve"),
		checkUnconfirmed(ctx, p),
	}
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
