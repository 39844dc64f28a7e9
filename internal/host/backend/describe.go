package backend

import (
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// siteRoutes returns the server's routes from the one that holds the gateway to
// the one that ends its site. It is empty for a gateway inside a named route.
func (b *Backend) siteRoutes() caddyhttp.RouteList {
	routes := b.Server.Routes
	for len(routes) > 0 && chainAfter(b.Gateway, routes[:1], nothing) == nil {
		routes = routes[1:]
	}
	if last := slices.IndexFunc(routes, func(r caddyhttp.Route) bool { return r.Terminal }); last >= 0 {
		return routes[:last+1]
	}
	return routes
}

// Hosts returns the names by which requests reach the gateway, or nil if any will do.
func (b *Backend) Hosts() (hosts []string) {
	routes := b.siteRoutes()
	if len(routes) == 0 {
		return nil
	}
	for _, matcher := range slices.Concat(routes[0].MatcherSets...) {
		if names, ok := matcher.(*caddyhttp.MatchHost); ok {
			hosts = append(hosts, *names...)
		}
	}
	return hosts
}

// Handlers returns the handlers of the gateway's site, however deeply they are nested.
func (b *Backend) Handlers() []caddyhttp.MiddlewareHandler {
	var found []caddyhttp.MiddlewareHandler
	var walk func(caddyhttp.RouteList)
	walk = func(routes caddyhttp.RouteList) {
		for _, route := range routes {
			for _, handler := range route.Handlers {
				switch h := handler.(type) {
				case *caddyhttp.Subroute:
					walk(h.Routes)
				case *caddyhttp.Invoke:
					if named := b.Server.NamedRoutes[h.Name]; named != nil && !slices.Contains(found, handler) {
						found = append(found, handler) // so that a route that invokes itself ends
						walk(caddyhttp.RouteList{*named})
					}
				default:
					found = append(found, handler)
				}
			}
		}
	}
	walk(b.siteRoutes())
	return found
}
