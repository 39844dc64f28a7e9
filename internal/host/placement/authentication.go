package placement

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
)

// channelMethods are tried on an endpoint that takes any method.
var channelMethods = []string{http.MethodPost, http.MethodGet, http.MethodDelete}

// entrance is one way by which a call arrives at an endpoint of a channel.
type entrance struct {
	*simulation
	endpoint *pipeline.Endpoint
}

// authCheck compares the authentication of routes with that of channels.
type authCheck struct {
	*layout
	clues *clues
	hints []string
	// prefix is the path of public_url.
	prefix string
}

// checkAuthentication refuses a channel that lets a caller run a capability
// without the authentication that the same caller would meet on its route.
func (l *layout) checkAuthentication() error {
	if !slices.ContainsFunc(l.steps, authenticates) {
		return nil
	}
	p := l.site.Pipeline
	public, err := url.Parse(p.Config().PublicURL)
	if err != nil {
		return err
	}
	hints := l.hints(func(b *block) bool { return b.authenticates })
	check := authCheck{layout: l, clues: l.clues(), hints: hints, prefix: public.EscapedPath()}
	for _, channel := range slices.Sorted(maps.Keys(p.Adapters())) {
		// HTTP's endpoints are the routes themselves, and a dedicated channel runs no capability that has one.
		if channel == "http" || p.Adapters()[channel].Protocol().Dedicated {
			continue
		}
		if err := check.channel(channel); err != nil {
			return err
		}
	}
	return nil
}

func (a authCheck) channel(channel string) error {
	p := a.site.Pipeline
	endpoints := slices.DeleteFunc(p.ChannelEndpoints(p.Adapters()[channel]), isDocument)
	entrances, err := a.entrances(endpoints)
	if err != nil {
		return err
	}
	for _, c := range p.Capabilities() {
		if c.Route.IsZero() || !c.Exposed(channel) {
			continue
		}
		ways, err := a.guardedWays(c.Route)
		if err != nil {
			return c.Errorf("%w", err)
		}
		for _, way := range ways {
			for _, e := range entrances {
				if e.endpoint.Capability != nil && e.endpoint.Capability != c {
					continue
				}
				if skipped := way.skippedBy(e.simulation); skipped != "" {
					return c.Errorf("%s guards %s and not %s, where the %s channel serves it too: %s",
						skipped, way.call, e.call, channel, a.remedy(c, channel, endpoints))
				}
			}
		}
	}
	return nil
}

// isDocument reports whether an endpoint only describes its channel.
func isDocument(e *pipeline.Endpoint) bool {
	return e.Route.Method == http.MethodGet && strings.HasPrefix(e.Route.Path, "/.well-known/")
}

// entrances follows calls to the endpoints, under every name that a rewrite gives them.
func (a authCheck) entrances(endpoints []*pipeline.Endpoint) ([]entrance, error) {
	var entrances []entrance
	for _, endpoint := range endpoints {
		methods := []string{endpoint.Route.Method}
		if endpoint.Route.Method == route.AnyMethod {
			methods = channelMethods
		}
		paths := slices.Concat(a.spellings(samplePaths(endpoint.Route, a.hints)...), a.clues.aliases)
		for _, method := range methods {
			for _, path := range paths {
				ways, err := a.ways(call{method: method, path: path})
				if err != nil {
					return nil, err
				}
				for _, way := range ways {
					found, _, _ := a.site.Pipeline.Endpoint(way.request.Method, way.request.URL.EscapedPath())
					if way.atGateway && found == endpoint {
						entrances = append(entrances, entrance{way, endpoint})
					}
				}
			}
		}
	}
	return entrances, nil
}

// guardedWays returns the ways to a route on which a caller is authenticated or denied.
func (a authCheck) guardedWays(r route.Route) ([]*simulation, error) {
	method, _ := example(r)
	var guarded, denied []*simulation
	routeIsServed := false
	for _, path := range samplePaths(r, a.hints) {
		ways, err := a.waysToRoute(method, path)
		if err != nil {
			return nil, err
		}
		served := slices.ContainsFunc(ways, func(way *simulation) bool { return way.atGateway })
		routeIsServed = routeIsServed || served
		for _, way := range ways {
			switch {
			case way.denied:
				denied = append(denied, way)
			case served && !way.atGateway: // a block that takes some callers elsewhere is the merchant's own exception
			case way.guards != nil:
				guarded = append(guarded, way)
			}
		}
	}
	// To close a whole route to everyone is to sell it on the other channels alone.
	if !routeIsServed {
		return guarded, nil
	}
	return append(guarded, denied...), nil
}

// waysToRoute follows the first call that the gateway gets with the given path, or else the one that buyers are told of.
func (a authCheck) waysToRoute(method, path string) ([]*simulation, error) {
	arrives := func(way *simulation) bool { return way.atGateway && way.request.URL.EscapedPath() == path }
	for _, sent := range a.spellings(path) {
		ways, err := a.ways(call{method: method, path: sent})
		if err != nil || slices.ContainsFunc(ways, arrives) {
			return ways, err
		}
	}
	return a.ways(call{method: method, path: a.prefix + path})
}

// spellings returns what a caller might send for the gateway to get the paths, the public ones first.
func (a authCheck) spellings(paths ...string) []string {
	var sent []string
	for _, path := range paths {
		sent = append(sent, a.prefix+path)
	}
	others := slices.DeleteFunc(a.clues.paths(paths...), func(path string) bool { return slices.Contains(sent, path) })
	return append(sent, others...)
}

func (a authCheck) ways(c call) ([]*simulation, error) {
	return explore(func() *simulation { return a.simulate(c, nil) })
}

// skippedBy names what guards this way and not the other, if one caller could take both.
func (sim *simulation) skippedBy(other *simulation) string {
	if !sim.sameCaller(other) {
		return ""
	}
	if sim.denied {
		return "a handler that turns some callers away"
	}
	for _, g := range sim.guards {
		if !slices.Contains(other.guards, g) {
			return g.name
		}
	}
	return ""
}

func (a authCheck) remedy(c *pipeline.Capability, channel string, endpoints []*pipeline.Endpoint) string {
	var patterns []string
	for _, e := range endpoints {
		pattern := a.prefix + e.Route.Path
		if start, _, hasParameter := strings.Cut(pattern, "{"); hasParameter {
			pattern = start + "*"
		}
		patterns = append(patterns, pattern)
	}
	remedy := "have the same authentication match " + strings.Join(slices.Compact(patterns), " and ") + " under every method"
	if slices.Contains(c.Expose, pipeline.EveryChannel) {
		remedy += ", or have it leave out " + a.prefix + c.Route.Path + ", which is offered on every channel"
	} else {
		remedy += ", or take " + channel + " out of expose"
	}
	if a.unpredictable() {
		remedy += "; choose its paths with a path matcher, apart from any test of a query, a variable or the caller"
	}
	return remedy
}

// unpredictable reports whether authentication has a matcher whose answer on a channel cannot be foreseen.
func (a authCheck) unpredictable() bool {
	found := false
	for _, s := range a.steps {
		if b, ok := s.(*block); ok && b.authenticates {
			eachMatcher(b.matchers, func(matcher any) {
				reads := subjectsOf(identify(matcher))
				found = found || reads&^address != 0 && reads != caller
			})
		}
	}
	return found
}
