package pipeline

import "github.com/caddyagentcommerce/caddy-agent-commerce/route"

// Seclude keeps a backend route for the gateway's own calls, because the backend
// trusts whoever calls it. No buyer's request then reaches its path, in any
// spelling and under any method. A guest calls it in Bind.
func (p *Pipeline) Seclude(r route.Route) {
	p.secluded.Add(r, r)
	p.secludes = true
}

// Secluded reports whether some backend could take the path for a secluded route's.
func (p *Pipeline) Secluded(escapedPath string) bool {
	return p.secludes && p.secluded.Readings(escapedPath) != nil
}
