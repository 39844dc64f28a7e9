package backend

import (
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// nothing ends a chain without answering.
var nothing = caddyhttp.HandlerFunc(func(http.ResponseWriter, *http.Request) error { return nil })

// chainAfter compiles what follows target among the routes, ending in last, or
// returns nil if target is not there. Caddy hands a handler its successor only
// with a request, and an order must be retried after a crash without one.
func chainAfter(target caddyhttp.MiddlewareHandler, routes caddyhttp.RouteList, last caddyhttp.Handler) caddyhttp.Handler {
	for i, route := range routes {
		// A request takes one handle block of a group.
		sibling := func(later caddyhttp.Route) bool { return route.Group != "" && later.Group == route.Group }
		next := slices.DeleteFunc(slices.Clone(routes[i+1:]), sibling).Compile(last)
		if route.Terminal {
			next = nothing
		}
		for _, handler := range slices.Backward(route.Handlers) {
			if handler == target {
				return next
			}
			if subroute, ok := handler.(*caddyhttp.Subroute); ok {
				if found := chainAfter(target, subroute.Routes, next); found != nil {
					return found
				}
			}
			after := next
			next = caddyhttp.HandlerFunc(func(w http.ResponseWriter, r *http.Request) error { return handler.ServeHTTP(w, r, after) })
		}
	}
	return nil
}
