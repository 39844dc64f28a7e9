package pipeline

import (
	"net/http"

	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
)

// Seclude keeps a backend route for the gateway's own calls, because the backend
// trusts whoever calls it. No buyer's request then reaches its path, in any
// spelling and under any method. A guest calls it in Bind.
func (p *Pipeline) Seclude(r route.Route) {
	p.secluded.Add(r, r)
	p.seclusions = append(p.seclusions, r)
}

// Seclusions lists the secluded routes.
func (p *Pipeline) Seclusions() []route.Route { return p.seclusions }

// Secluded reports whether some backend could take the path for a secluded route's.
func (p *Pipeline) Secluded(escapedPath string) bool {
	return p.seclusions != nil && p.secluded.Readings(escapedPath) != nil
}

// Screen is a guest that sells something which a path alone does not name.
type Screen interface {
	// Screen returns why a request that pass or exempt has matched may not go to
	// the backend, or nil. If it reads the body, it puts it back.
	Screen(*http.Request) *Problem
}

// Screen asks every guest that is one.
func (p *Pipeline) Screen(r *http.Request) *Problem {
	for _, guest := range p.guests {
		if screen, ok := guest.(Screen); ok {
			if problem := screen.Screen(r); problem != nil {
				return problem
			}
		}
	}
	return nil
}
