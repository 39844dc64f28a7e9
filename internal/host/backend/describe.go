package backend

import (
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// siteRoutes returns the server's routes from the one that holds the gateway to
// the one that ends its site.
func (b *Backend) siteRoutes() caddyhttp.RouteList {
	first := slices.IndexFunc(b.Server.Routes, b.holdsGateway)
	if first < 0 {
		return nil
	}
	routes := b.Server.Routes[first:]
	if last := slices.IndexFunc(routes, func(r caddyhttp.Route) bool { return r.Terminal }); last >= 0 {
		return routes[:last+1]
	}
	return routes
}

func (b *Backend) holdsGateway(route caddyhttp.Route) bool {
	found := false
	b.walk(caddyhttp.RouteList{route}, func(_ caddyhttp.Route, handler caddyhttp.MiddlewareHandler) {
		found = found || handler == b.Gateway
	})
	return found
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

// Handlers returns the handlers of the gateway's site, however deeply they are
// nested, from the outermost route that holds the gateway.
func (b *Backend) Handlers() []caddyhttp.MiddlewareHandler {
	var found []caddyhttp.MiddlewareHandler
	b.walk(b.siteRoutes(), func(_ caddyhttp.Route, handler caddyhttp.MiddlewareHandler) {
		found = append(found, handler)
	})
	return found
}

// EachHandler visits the handlers that a request for the gateway's site can
// meet, before the gateway or after it, each with the route that holds it.
func (b *Backend) EachHandler(visit func(caddyhttp.Route, caddyhttp.MiddlewareHandler)) {
	if b.siteRoutes() == nil { // the gateway is among error routes, or inside another module's
		return
	}
	for _, route := range b.Server.Routes {
		if !route.Terminal || b.holdsGateway(route) { // or else it is another site
			b.walk(caddyhttp.RouteList{route}, visit)
		}
	}
}

// walk visits the handlers of the routes, and goes into subroutes and named routes.
func (b *Backend) walk(routes caddyhttp.RouteList, visit func(caddyhttp.Route, caddyhttp.MiddlewareHandler)) {
	invoked := map[*caddyhttp.Invoke]bool{} // so that a route that invokes itself ends
	var descend func(caddyhttp.RouteList)
	descend = func(routes caddyhttp.RouteList) {
		for _, route := range routes {
			for _, handler := range route.Handlers {
				switch h := handler.(type) {
				case *caddyhttp.Subroute:
					descend(h.Routes)
				case *caddyhttp.Invoke:
					if named := b.Server.NamedRoutes[h.Name]; named != nil && !invoked[h] {
						invoked[h] = true
						descend(caddyhttp.RouteList{*named})
					}
				default:
					visit(route, handler)
				}
			}
		}
	}
	descend(routes)
}
