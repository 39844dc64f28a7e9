// Package siteheader keeps a caller from supplying a header that the site's own
// directives set, as request_header and forward_auth's copy_headers do.
//
// Such a directive overwrites the caller's value only on the requests that it
// matches. On any other path or channel the backend would get the caller's value,
// and would trust it as the site's.
package siteheader

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/host/backend"
)

// callersOwn matches the headers that HTTP and the channels define for a client
// to send. A site that overwrites one on some paths still needs it on the others.
var callersOwn = regexp.MustCompile(`^(accept(-.*)?|content-.*|if-.*|sec-.*|mcp-.*|a2a-.*|authorization|cookie|` +
	`cache-control|connection|host|idempotency-key|origin|range|referer|upgrade|user-agent)$`)

// Filter removes forged headers from the requests that reach one gateway.
type Filter struct {
	site *backend.Backend
	// names are found at the first request, since Caddy provisions the gateway before the rest of its site.
	names func() map[string]bool
}

// New makes the filter of a site, which leaves the payment headers alone.
func New(site *backend.Backend, paymentHeaders []string) *Filter {
	names := sync.OnceValue(func() map[string]bool {
		names := namesSetBy(site)
		for _, name := range paymentHeaders {
			delete(names, fold(name))
		}
		return names
	})
	return &Filter{site: site, names: names}
}

// WithoutForged returns the request's headers, less the caller's values for
// those that the site sets. It does not change the request.
func (f *Filter) WithoutForged(r *http.Request) http.Header {
	names := f.names()
	if len(names) == 0 {
		return r.Header
	}
	var present []string
	for name := range r.Header {
		if names[fold(name)] {
			present = append(present, name)
		}
	}
	if present == nil {
		return r.Header
	}

	applied := operationsBefore(f.site, r)
	header := r.Header.Clone()
	for _, name := range present {
		header[name] = sitesValues(name, header[name], applied)
		if len(header[name]) == 0 {
			delete(header, name)
		}
	}
	return header
}

// sitesValues returns those of a header's values that the operations put there.
func sitesValues(name string, values []string, applied []*headers.HeaderOps) []string {
	added := 0
	for _, operations := range applied {
		for written := range operations.Set {
			if strings.EqualFold(written, name) {
				return values
			}
		}
		for written, more := range operations.Add {
			if strings.EqualFold(written, name) {
				added += len(more)
			}
		}
	}
	return values[max(0, len(values)-added):]
}

// namesSetBy returns the folded names of the headers that the site's directives set.
func namesSetBy(site *backend.Backend) map[string]bool {
	names := map[string]bool{}
	site.EachHandler(func(route caddyhttp.Route, handler caddyhttp.MiddlewareHandler) {
		for _, operations := range operationsOf(handler) {
			for _, written := range []http.Header{operations.Set, operations.Add} {
				for name, values := range written {
					if !callersOwn.MatchString(fold(name)) && !consults(route, name, values) {
						names[fold(name)] = true
					}
				}
			}
		}
	})
	return names
}

// consults reports whether a directive reads the header that it sets, as one
// that supplies a default does. Then the merchant means to take the caller's value.
func consults(route caddyhttp.Route, name string, values []string) bool {
	name = strings.ToLower(name)
	text := strings.ToLower(strings.Join(values, " ") + describe(route.MatcherSets))
	return strings.Contains(text, "{http.request.header."+name+"}") || strings.Contains(text, `"`+name+`":`)
}

// describe writes out matchers as JSON, in which a header matcher has the header's name as a key.
func describe(sets caddyhttp.MatcherSets) string {
	var text strings.Builder
	for _, matcher := range slices.Concat(sets...) {
		if not, ok := matcher.(*caddyhttp.MatchNot); ok {
			text.WriteString(describe(not.MatcherSets))
		} else {
			text.Write(caddyconfig.JSON(matcher, nil))
		}
	}
	return text.String()
}

// operationsOf returns what a handler does to the headers of a request that goes on.
func operationsOf(handler caddyhttp.MiddlewareHandler) []*headers.HeaderOps {
	var routes caddyhttp.RouteList
	switch h := handler.(type) {
	case *headers.Handler:
		if h.Request != nil {
			return []*headers.HeaderOps{h.Request}
		}
	case *reverseproxy.Handler: // forward_auth copies headers when it handles the answer
		for _, response := range h.HandleResponse {
			routes = append(routes, response.Routes...)
		}
	case *caddyhttp.Subroute:
		routes = h.Routes
	}
	var operations []*headers.HeaderOps
	for _, route := range routes {
		for _, nested := range route.Handlers {
			operations = append(operations, operationsOf(nested)...)
		}
	}
	return operations
}

var separators = strings.NewReplacer("_", "-", ".", "-")

// fold gives one name to the spellings that a CGI backend cannot tell apart.
func fold(name string) string { return separators.Replace(strings.ToLower(name)) }
