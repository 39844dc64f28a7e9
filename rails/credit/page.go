package credit

import (
	"fmt"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// DescribeOffer implements pipeline.PageDescriber with the packs whose credit can pay.
func (r *Rail) DescribeOffer(req *pipeline.Request) *pipeline.PageSection {
	packs := r.PacksFor(req.Prices)
	if len(packs) == 0 {
		return nil
	}
	section := &pipeline.PageSection{
		Title: "Prepaid credit",
		Text:  "An agent can pay once for a pack, and spend it over many calls.",
	}
	for _, pack := range packs {
		url := req.Caller.BaseURL + pack.Path
		section.Examples = append(section.Examples, fmt.Sprintf("%s: %s %s", pack.Price, pack.Method, url))
	}
	return section
}

var _ pipeline.PageDescriber = (*Rail)(nil)
