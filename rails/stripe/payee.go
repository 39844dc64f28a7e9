package stripe

import "github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"

// Destinations implements pipeline.Payee.
func (r *Rail) Destinations(string) []pipeline.Destination {
	return []pipeline.Destination{{Account: r.profile}}
}
