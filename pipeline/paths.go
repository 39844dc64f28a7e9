package pipeline

import (
	"net/http"
	"slices"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
)

// ChannelEndpoints lists the endpoints that an adapter has mounted, apart from those that yield.
func (p *Pipeline) ChannelEndpoints(adapter Adapter) []*Endpoint {
	var endpoints []*Endpoint
	for _, e := range p.endpoints.Values() {
		if e.mounter == adapter {
			endpoints = append(endpoints, e)
		}
	}
	return endpoints
}

// Seclude keeps a backend route for the gateway's own calls, because the backend
// trusts whoever calls it. No buyer's request then reaches its path, in any
// spelling and under any method. A guest calls it in Bind.
func (p *Pipeline) Seclude(r route.Route) {
	p.secluded.Add(r, r)
	p.prefixes.Add(r)
	p.seclusions = append(p.seclusions, r)
}

// Seclusions lists the secluded routes.
func (p *Pipeline) Seclusions() []route.Route { return p.seclusions }

// Secluded reports whether some backend could take the path for a secluded route's.
func (p *Pipeline) Secluded(escapedPath string) bool {
	return p.seclusions != nil && p.secluded.Readings(escapedPath) != nil
}

// Priced returns a capability that is not free and whose public or backend path
// some backend could take this path for, or nil.
func (p *Pipeline) Priced(escapedPath string) *Capability {
	if readings := p.priced.Readings(escapedPath); readings != nil {
		return readings[0][0]
	}
	return nil
}

// PricedBesides is Priced for a path that is c's as it is written. It
// returns only a capability with a route of another shape.
func (p *Pipeline) PricedBesides(c *Capability, escapedPath string) *Capability {
	for _, matches := range p.priced.ReadingsOf(c.Route, escapedPath) {
		if matches[0].Route.Shape() != c.Route.Shape() {
			return matches[0]
		}
	}
	return nil
}

// ClosedAbove returns a priced or secluded route that the path lies beneath, and that some
// backends would therefore answer it with. Patterns are what the merchant wrote that matches
// the path. One that is itself beneath a route says that the backend tells the two apart.
func (p *Pipeline) ClosedAbove(escapedPath string, patterns ...string) (route.Route, bool) {
	for _, above := range p.prefixes.Above(escapedPath) {
		isBeneath := func(pattern string) bool { return p.prefixes.Encloses(above, pattern) }
		if !slices.ContainsFunc(patterns, isBeneath) {
			return above, true
		}
	}
	return route.Route{}, false
}

var withoutEscapedSlashes = strings.NewReplacer("%2F", "_", "%2f", "_")

// StraysBeneath reports whether the values of r's parameters have put the path beneath a
// priced or secluded route.
func (p *Pipeline) StraysBeneath(r route.Route, escapedPath string) bool {
	if !r.HasSubtree() {
		// Only {name%2F} can hold these, and it says that the backend does not split there.
		escapedPath = withoutEscapedSlashes.Replace(escapedPath)
	}
	_, strays := p.ClosedAbove(escapedPath, r.Pattern())
	return strays
}

// spellsAnother reports whether a backend could take the path, which is c's
// with its parameters filled in, for a priced capability's of another shape.
func (p *Pipeline) spellsAnother(c *Capability, escapedPath string) bool {
	if route.Check(escapedPath) != nil {
		return true
	}
	for _, matches := range p.backends.ReadingsOf(c.Backend, escapedPath) {
		for _, other := range matches { // most specific first, as a backend routes
			if other == c || other.Backend.Shape() == c.Backend.Shape() {
				break
			}
			sameMethod := other.Backend.Method == c.Backend.Method || c.Backend.Method == http.MethodHead
			// Many backends route by the path alone, so a literal is never spelled under any method.
			if !other.Free() && (sameMethod || other.Backend.Literals() > c.Backend.Literals()) {
				return true
			}
		}
	}
	return false
}
