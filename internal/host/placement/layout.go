package placement

import (
	"encoding/json"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/fileserver"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/rewrite"
)

// layout is a site's routes and handlers, in the order in which a request meets them.
type layout struct {
	steps []step
	// gateway is the index of the gateway being checked, or -1.
	gateway int
	// hosts are the names of its site, or nil if any will do.
	hosts []string
	// virtualFiles is set if a file's name may be one on another file system.
	virtualFiles bool
	// errorRoutes are those of each subroute that holds the gateway.
	errorRoutes []caddyhttp.RouteList

	ctx      caddy.Context
	site     *Site
	invoking []string
}

// step is a *block, *rewrite.Rewrite, root, credentials, *server, guard or stop.
type step = any

// block opens a route, whose last step comes before the index end.
type block struct {
	matchers caddyhttp.MatcherSets
	group    string
	end      int
	// What it holds, at any depth.
	gateway, rewrites, serves, refuses, authenticates bool
}

// detour reports whether a request for the gateway need not enter the block.
func (b *block) detour() bool { return !b.gateway && (len(b.matchers) > 0 || b.group != "") }

// guard is a handler that may refuse a request, or of which we know nothing.
type guard struct {
	// name is what an error calls it, and is empty for a handler that authenticates nobody.
	name string
	// policy is equal for two handlers that admit the same callers.
	policy string
}

// stop ends a request without a backend, as respond and a terminal route do, or is a gateway.
type stop struct {
	// denies is set if it tells the caller to keep out.
	denies bool
	// answers is set if it is respond, redir or error.
	answers bool
}

// transparent are the handlers that let every request go on, to the same path.
var transparent = []string{"encode", "intercept", "log_append", "map", "push", "request_body", "templates", "timeouts", "tracing"}

// newLayout reads the routes of the gateway's site. Caddy has provisioned those
// before the gateway's own, and the rest are still JSON.
func newLayout(ctx caddy.Context, site *Site) *layout {
	l := &layout{gateway: -1, ctx: ctx, site: site}
	for _, route := range site.Server.Routes {
		hosts := hostsOf(route)
		if hosts != nil && l.gateway >= 0 {
			continue
		}
		start := len(l.steps)
		l.addRoute(route)
		if l.gateway >= start {
			l.hosts = hosts
		} else if hosts != nil {
			l.steps = l.steps[:start]
		}
	}
	return l
}

// approach yields the steps that every request takes on its way to the gateway.
func (l *layout) approach(yield func(step) bool) {
	for i := 0; i < l.gateway; i++ {
		if b, ok := l.steps[i].(*block); ok && b.detour() {
			i = b.end - 1
		} else if !yield(l.steps[i]) {
			return
		}
	}
}

// enclosure returns the end of the innermost block that holds the gateway and the given step, and that not every request enters.
func (l *layout) enclosure(i int) int {
	for _, s := range slices.Backward(l.steps[:l.gateway]) {
		if b, ok := s.(*block); ok && b.end > i && (len(b.matchers) > 0 || b.group != "") {
			return b.end
		}
	}
	return len(l.steps)
}

func is[T any](value any) bool {
	_, ok := value.(T)
	return ok
}

func (l *layout) addRoute(route caddyhttp.Route) {
	b := &block{matchers: slices.Concat(route.MatcherSets, l.loadMatchers(route.MatcherSetsRaw)), group: route.Group}
	start := len(l.steps)
	l.steps = append(l.steps, b)
	for _, handler := range route.Handlers {
		l.addHandler(caddy.GetModuleName(handler), handler)
	}
	for _, raw := range route.HandlersRaw {
		l.loadHandler(raw)
	}
	if route.Terminal {
		l.steps = append(l.steps, stop{})
	}
	held := l.steps[start:]
	// A block that also serves is a site of its own for those callers.
	if testsIdentity(b.matchers) && l.gateway < start && !holds[*server](held) {
		markDenials(held)
	}
	b.end, b.gateway = len(l.steps), l.gateway > start
	b.rewrites = slices.ContainsFunc(held, func(s step) bool { return rewriteOf(s) != nil })
	b.serves = holds[*server](held)
	b.refuses = holds[guard](held) || holds[stop](held)
	b.authenticates = slices.ContainsFunc(held, authenticates)
}

func rewriteOf(s step) *rewrite.Rewrite {
	if server, ok := s.(*server); ok {
		return server.rewrite
	}
	r, _ := s.(*rewrite.Rewrite)
	return r
}

func holds[T any](steps []step) bool { return slices.ContainsFunc(steps, is[T]) }

// loadHandler reads a handler's JSON, and provisions nothing but its rewrite. Caddy will report its mistakes.
func (l *layout) loadHandler(raw json.RawMessage) {
	var head struct {
		Handler string `json:"handler"`
		Identity
	}
	_ = json.Unmarshal(raw, &head) // other modules may give these keys other types
	if head.Handler == gatewayName {
		if l.gateway < 0 && head.equal(l.site.Identity) {
			l.gateway = len(l.steps)
		}
		l.steps = append(l.steps, stop{})
		return
	}
	var handler any
	if module, err := caddy.GetModule("http.handlers." + head.Handler); err == nil {
		handler = module.New()
		_ = json.Unmarshal(raw, handler)
	}
	own, _ := handler.(*rewrite.Rewrite)
	if proxy, ok := handler.(*reverseproxy.Handler); ok {
		own = proxy.Rewrite
	}
	if own != nil && own.Provision(l.ctx) != nil {
		handler = nil
	}
	l.addHandler(head.Handler, handler)
}

func (l *layout) addHandler(name string, handler any) {
	switch h := handler.(type) {
	case *caddyhttp.Subroute:
		start := len(l.steps)
		for _, route := range h.Routes {
			l.addRoute(route)
		}
		if h.Errors != nil && l.gateway >= start {
			l.errorRoutes = append(l.errorRoutes, h.Errors.Routes)
		}
	case *caddyhttp.Invoke:
		if named := l.site.Server.NamedRoutes[h.Name]; named != nil && !slices.Contains(l.invoking, h.Name) {
			l.invoking = append(l.invoking, h.Name)
			l.addRoute(*named)
			l.invoking = l.invoking[:len(l.invoking)-1]
		}
	case *rewrite.Rewrite:
		l.steps = append(l.steps, h)
	case *caddyhttp.VarsMiddleware:
		if folder, ok := (*h)["root"].(string); ok {
			l.steps = append(l.steps, root(folder))
		}
		l.virtualFiles = l.virtualFiles || (*h)["fs"] != nil
	case *headers.Handler:
		l.steps = append(l.steps, fixedHeaders(h))
	case *fileserver.FileServer:
		l.steps = append(l.steps, &server{root: ownRoot(h.Root), hidden: h.Hide, passesOn: h.PassThru})
		l.virtualFiles = l.virtualFiles || h.FileSystem != "" && h.FileSystem != "{http.vars.fs}"
	case *reverseproxy.Handler:
		l.steps = append(l.steps, proxy(h))
	case *caddyhttp.StaticResponse:
		l.steps = append(l.steps, stop{answers: true, denies: h.Abort || isDenial(h.StatusCode)})
	case *caddyhttp.StaticError:
		l.steps = append(l.steps, stop{answers: true, denies: isDenial(h.StatusCode)})
	default:
		if name == gatewayName {
			l.steps = append(l.steps, stop{})
		} else if !slices.Contains(transparent, name) {
			l.steps = append(l.steps, newGuard(name, handler))
		}
	}
}
