package operator

import (
	"cmp"
	"context"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Unfinished counts the transactions that may need an operator. Owed leaves out payments that are still reusable.
type Unfinished struct{ Unresolved, Owed int }

// CountUnfinished counts a site's, its Orphans included.
func CountUnfinished(ctx context.Context, p *pipeline.Pipeline) (Unfinished, error) {
	j, site, mode := p.Journal(), p.Config().Site, p.Mode()
	orphans, err := Orphans(ctx, p) // first, so that one that is recovered meanwhile is not missed
	unresolved, unresolvedErr := j.Count(ctx, journal.Filter{Site: site, Mode: mode, Unresolved: true})
	owed, owedErr := j.Count(ctx, journal.Filter{Site: site, Mode: mode, Owed: true, NotReusableAt: p.Now()})
	for _, tx := range orphans {
		if tx.Unresolved() {
			unresolved++
		}
		if tx.Owed() {
			owed++
		}
	}
	return Unfinished{unresolved, owed}, cmp.Or(err, unresolvedErr, owedErr)
}

// Orphans returns what dead processes have left open at a site, as recovery will conclude it. It changes nothing.
func Orphans(ctx context.Context, p *pipeline.Pipeline) (ours []*journal.Transaction, err error) {
	all, err := p.Journal().Orphans(ctx)
	for _, tx := range all {
		if tx.Site == p.Config().Site && tx.Mode == p.Mode() {
			tx.Conclude(p.Now())
			ours = append(ours, tx)
		}
	}
	return ours, err
}
