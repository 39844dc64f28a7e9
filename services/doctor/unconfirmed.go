package doctor

import (
	"context"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// checkUnconfirmed passes whatever the count, since any buyer can make a delivery unconfirmed.
func checkUnconfirmed(ctx context.Context, p *pipeline.Pipeline) pipeline.Check {
	count, err := p.Journal().Count(ctx, journal.Filter{Site: p.Config().Site, Mode: p.Mode(), Unconfirmed: true})
	detail := "none"
	if count > 0 {
		detail = transactions(count) + " whose buyer may have missed the result: see transactions --unconfirmed"
	}
	return pipeline.Checked("unconfirmed", detail, err, "check the journal")
}
