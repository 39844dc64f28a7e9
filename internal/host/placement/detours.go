package placement

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp/rewrite"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/host/backend"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
)

// target is a backend call that only the gateway may make.
type target struct {
	// capability is nil for a secluded route.
	capability *pipeline.Capability
	sent       call
	*simulation
	// partial is set if the sample call lies outside the part that is sold.
	partial bool
	// keyed is set if the gateway adds a key of its own.
	keyed bool
	// rootAtGateway is the folder that files are served from, unless a later step sets another.
	rootAtGateway string
}

// opensTo reports whether the backend would serve a simulation that arrives as the target does.
func (target *target) opensTo(sim *simulation, a arrival, throughGateway bool) bool {
	switch {
	case target.partial && !throughGateway:
		return false
	case a.at == fileServer: // which checks no header
		return true
	case target.keyed && !throughGateway: // the gateway is one of its customers, beside those who call it directly
		return false
	}
	return !slices.ContainsFunc(target.credentials, func(header string) bool { return !slices.Contains(sim.credentials, header) })
}

// targets follows each such call from the gateway to its backend.
func (l *layout) targets() (targets []*target) {
	p := l.site.Pipeline
	add := func(c *pipeline.Capability, r route.Route, key http.Header) {
		var sent call
		sent.method, sent.path = example(r)
		sim := l.simulate(sent, nil)
		folder := l.rootAtGateway(c)
		sim.root = folder
		partial := false
		if c != nil {
			sim.replacer().Set(backend.CapabilityPlaceholder, c.ID)
			// A subtree that is wider than the gateway's own block means only the part within it.
			partial = strings.HasSuffix(c.Route.Path, "...}") && l.narrows(c.Route)
		}
		sim.run(l.gateway+1, asGateway)
		targets = append(targets, &target{c, sent, sim, partial, len(key) > 0, folder})
	}
	for _, c := range p.Capabilities() {
		if !c.Free() && !c.Backend.IsZero() {
			add(c, c.Backend, c.BackendHeader)
		}
	}
	for _, r := range p.Seclusions() {
		add(nil, r, p.Config().BackendHeader)
	}
	return targets
}

// rootAtGateway is the last root that is set on the way to the gateway for the capability's buyers, or else for every request.
func (l *layout) rootAtGateway(c *pipeline.Capability) (folder string) {
	if c != nil && !c.Route.IsZero() {
		var bought call
		bought.method, bought.path = example(c.Route)
		if sim := l.simulate(bought, nil); sim.run(0, toGateway) {
			return sim.root
		}
	}
	for s := range l.approach {
		if r, ok := s.(root); ok {
			folder = string(r)
		}
	}
	return folder
}

// narrows reports whether the gateway's block takes only a part of the route as it is written.
func (l *layout) narrows(r route.Route) bool {
	var c call
	c.method, c.path = example(r)
	for s := range l.approach {
		if is[*rewrite.Rewrite](s) { // so the route is written as the gateway sees it
			return false
		}
	}
	return !l.simulate(c, nil).run(0, toGateway)
}

// checkDetours refuses a call without payment that a backend would take for a target.
func (l *layout) checkDetours(targets []*target) error {
	clues := l.clues()
	byArrival, files := map[arrival]*target{}, map[string]bool{}
	var attempts []call
	var methods []string
	for _, target := range targets {
		ends := []string{target.sent.path, target.request.URL.EscapedPath()}
		for _, a := range target.arrivals {
			byArrival[a] = cmp.Or(byArrival[a], target)
			if a.at == fileServer {
				files[a.path], ends = true, append(ends, clues.names(a.path)...)
			}
		}
		if target.arrivals == nil {
			continue
		}
		for _, path := range clues.paths(ends...) {
			attempts = append(attempts, call{method: target.sent.method, path: path})
		}
		if !slices.Contains(methods, target.sent.method) {
			methods = append(methods, target.sent.method)
			for _, path := range clues.aliases {
				attempts = append(attempts, call{method: target.sent.method, path: path})
			}
		}
	}
	for _, header := range clues.headers {
		for _, c := range attempts {
			c.header = header
			if err := l.attempt(c, byArrival, files); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *layout) attempt(c call, targets map[arrival]*target, files map[string]bool) error {
	sim := l.simulate(c, files)
	var way, remedy string
	if sim.run(0, asStranger) {
		if way, remedy = sim.throughGateway(); way != "" {
			sim.run(l.gateway+1, asStranger)
		}
	}
	for _, a := range sim.arrivals {
		target := targets[a]
		if target == nil || !target.opensTo(sim, a, way != "") {
			continue
		}
		if a.at == fileServer {
			remedy = "keep the files that are sold outside that file_server's root, or hide them from it; or " + cmp.Or(remedy, moveUp)
		} else if way == "" {
			remedy = moveUp + ", or have the backend demand a key that backend_header adds"
		}
		err := fmt.Errorf("%s %s and reaches %s as %s, unpaid: %s", c, cmp.Or(way, "goes round agent_commerce"), a.at, a.path, remedy)
		if target.capability != nil {
			return target.capability.Errorf("%w", err)
		}
		return err
	}
	return nil
}

// throughGateway says how the gateway lets the request go on unpaid, if it does,
// and how to stop that. What the gate itself refuses, it does not.
func (sim *simulation) throughGateway() (way, remedy string) {
	const rewriteFirst = ", or rewrite before agent_commerce, with rewrite or uri at the top level of the site block"
	p, path := sim.site.Pipeline, sim.request.URL.EscapedPath()
	closed := func(path string) bool { return route.Check(path) != nil || p.Priced(path) != nil || p.Secluded(path) }
	endpoint, parameters, found := p.Endpoint(sim.request.Method, path)
	passes := (!found || endpoint.Yields) && sim.site.Pass != nil && sim.evaluate(sim.site.Pass, maybe) == yes
	if passes && !closed(path) && p.Priced(sim.call.path) == nil {
		return "is let through by pass", "narrow pass" + rewriteFirst
	}
	if !found {
		return "", ""
	}
	// A free capability with a schema of its own may be a free tier.
	if c := endpoint.Capability; c != nil && c.Free() && c.Input == nil && !c.Backend.IsZero() {
		if path, err := c.Backend.Expand(func(name string) string { return parameters[name] }); err == nil && !closed(path) {
			sim.begin(call{method: strings.Replace(c.Backend.Method, route.AnyMethod, sim.request.Method, 1), path: path, header: sim.call.header})
			sim.replacer().Set(backend.CapabilityPlaceholder, c.ID)
			return "is served by the free capability " + c.ID, "narrow that one's route or input" + rewriteFirst
		}
	}
	return "", ""
}
