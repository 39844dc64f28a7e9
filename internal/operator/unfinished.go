package operator

import (
	"cmp"
	"context"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Unfinished counts the transactions that may need an operator.
type Unfinished struct{ Unresolved, Owed int }

// CountUnfinished counts a site's, with what a dead process has left as what recovery will make of it.
func CountUnfinished(ctx context.Context, p *pipeline.Pipeline) (Unfinished, error) {
	j, site, mode := p.Journal(), p.Config().Site, p.Mode()
	orphans, err := j.Orphans(ctx)
	unresolved, unresolvedErr := j.Count(ctx, journal.Filter{Site: site, Mode: mode, Unresolved: true})
	owed, owedErr := j.Count(ctx, journal.Filter{Site: site, Mode: mode, Owed: true})
	for _, tx := range orphans {
		if tx.Conclude(p.Now()); tx.Site != site || tx.Mode != mode {
			continue
		}
		if tx.Unresolved() {
			unresolved++
		}
		if tx.Owed() {
			owed++
		}
	}
	return Unfinished{unresolved, owed}, cmp.Or(err, unresolvedErr, owedErr)
}
