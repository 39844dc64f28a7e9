package siteheader

import (
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/rewrite"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/host/backend"
)

// replay takes a copy of a request through the site's matchers and rewrites
// again, since Caddy keeps no record of the handlers that a request has met.
type replay struct {
	site    *backend.Backend
	request *http.Request
	groups  []string
	applied []*headers.HeaderOps
	arrived bool
}

// operationsBefore returns the header operations that were applied to a request
// on its way to the gateway. It returns none if it cannot retrace that way.
func operationsBefore(site *backend.Backend, r *http.Request) []*headers.HeaderOps {
	original := r.Context().Value(caddyhttp.OriginalRequestCtxKey).(http.Request)
	address := *original.URL
	sent := &http.Request{
		Method: original.Method, URL: &address, RequestURI: original.RequestURI,
		Proto: r.Proto, ProtoMajor: r.ProtoMajor, ProtoMinor: r.ProtoMinor, Header: r.Header, Body: http.NoBody,
	}
	p := replay{site: site, request: backend.PrepareFrom(r.Context(), r, sent, caddy.NewReplacer(), nil)}
	p.follow(site.Server.Routes)
	if !p.arrived {
		return nil
	}
	return p.applied
}

// follow reports whether the request's way ends among the routes.
func (p *replay) follow(routes caddyhttp.RouteList) (ended bool) {
	for _, route := range routes {
		if slices.Contains(p.groups, route.Group) {
			continue
		}
		matched, err := route.MatcherSets.AnyMatchWithError(p.request)
		if err != nil {
			return true
		}
		if !matched {
			continue
		}
		if route.Group != "" {
			p.groups = append(p.groups, route.Group)
		}
		for _, handler := range route.Handlers {
			ended = p.meet(handler)
			if ended {
				return true
			}
		}
		if route.Terminal {
			return true
		}
	}
	return false
}

// meet notes what a handler does to the request, and reports whether its way ends there.
func (p *replay) meet(handler caddyhttp.MiddlewareHandler) (ended bool) {
	if handler == p.site.Gateway {
		p.arrived = true
		return true
	}
	switch h := handler.(type) {
	case *caddyhttp.Subroute:
		return p.follow(h.Routes)
	case *caddyhttp.Invoke:
		named := p.site.Server.NamedRoutes[h.Name]
		return named == nil || p.follow(caddyhttp.RouteList{*named})
	case *rewrite.Rewrite:
		h.Rewrite(p.request, p.request.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer))
	default:
		p.applied = append(p.applied, operationsOf(handler)...)
	}
	return false
}
