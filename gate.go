package agentcommerce

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/host/backend"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/discovery"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/telemetry"
)

// maxPath is the longest request path, in bytes, that the gate will judge.
const maxPath = 8 << 10

// exemption is one capability's exempt matchers.
type exemption struct {
	capability *pipeline.Capability
	matchers   caddyhttp.MatcherSets
}

// ServeHTTP decides who answers a request: an endpoint, the next handler or nobody.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	path := r.URL.EscapedPath()
	if len(path) > maxPath {
		problem := pipeline.NewProblem(pipeline.InputTooLarge, "The path is over %d bytes.", maxPath)
		problem.Status = http.StatusRequestURITooLong
		problem.Write(w)
		return nil
	}
	endpoint, parameters, found := h.pipeline.Endpoint(r.Method, path)

	if !found || endpoint.Exemptible || endpoint.Yields {
		plain, err := h.letThrough(r, path, !found || endpoint.Yields)
		if err != nil {
			return err
		}
		if plain && !h.pipeline.Secluded(path) {
			if stopProbe(w, r) {
				return nil
			}
			if problem := h.pipeline.Screen(r); problem != nil {
				problem.Write(w)
				return nil
			}
			r.Header = h.pipeline.Scrub(r.Header)
			return next.ServeHTTP(w, r)
		}
	}
	if !found {
		h.notFound(w, path)
		return nil
	}

	if endpoint.Capability != nil && endpoint.Capability.Free() && stopProbe(w, r) {
		return nil
	}
	if !h.site.Enter(r.Context()) {
		pipeline.NewProblem(pipeline.Unavailable, "The gateway is starting or stopping.").Write(w)
		return nil
	}
	defer h.site.Leave()
	if problem := h.pipeline.Refuses(endpoint); problem != nil {
		problem.Write(w)
		return nil
	}
	replacer := r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer)
	if endpoint.Capability != nil {
		replacer.Set(backend.CapabilityPlaceholder, endpoint.Capability.ID)
	}
	caller := &pipeline.Caller{HTTP: r, Parameters: parameters, BaseURL: h.baseURL(r), Next: next}
	caller.IP, _ = caddyhttp.GetVar(r.Context(), caddyhttp.ClientIPVarKey).(string)
	caller.User, _ = replacer.GetString("http.auth.user.id")
	replacer.Map(telemetry.Placeholders(caller))
	defer caller.EndTurn()
	endpoint.Serve(w, caller)
	return nil
}

// stopProbe answers a doctor's request that is about to reach the backend unpaid.
func stopProbe(w http.ResponseWriter, r *http.Request) bool {
	if r.Header[pipeline.ProbeHeader] == nil {
		return false
	}
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(pipeline.ProbeStopped)
	return true
}

// letThrough reports whether the request goes to the next handler as it is.
func (h *Handler) letThrough(r *http.Request, path string, mayPass bool) (bool, error) {
	own, hasOwn := h.exemptionFor(r.Method, path)
	if mayPass = mayPass && h.pass != nil; !mayPass && !hasOwn && h.exempt == nil {
		return false, nil
	}
	// Matchers judge the request without its payment, or a buyer who pays in
	// Authorization would be taken for an existing customer.
	sent := r.Header
	r.Header = h.pipeline.Scrub(sent)
	defer func() { r.Header = sent }()

	for _, matchers := range []caddyhttp.MatcherSets{h.exempt, own} {
		if matchers == nil {
			continue
		}
		if matched, err := matchers.AnyMatchWithError(r); matched || err != nil {
			return matched, err
		}
	}
	if !mayPass {
		return false, nil
	}
	matched, err := h.pass.AnyMatchWithError(r)
	if !matched || h.pipeline.Priced(path) != nil {
		return false, err
	}
	original := r.Context().Value(caddyhttp.OriginalRequestCtxKey).(http.Request).URL.EscapedPath()
	return original == path || len(original) <= maxPath && h.pipeline.Priced(original) == nil, nil
}

// exemptionFor returns the exempt matchers of the capability that the request
// names, unless a backend could take its path for another priced one's.
func (h *Handler) exemptionFor(method, path string) (caddyhttp.MatcherSets, bool) {
	if method == http.MethodHead {
		method = http.MethodGet
	}
	e, parameters, found := h.exemptions.Match(method, path)
	if !found {
		return nil, false
	}
	if _, err := e.capability.Route.Expand(func(name string) string { return parameters[name] }); err != nil {
		return nil, false
	}
	if priced := h.pipeline.Priced(path); priced != nil && priced.Route.Shape() != e.capability.Route.Shape() {
		return nil, false
	}
	return e.matchers, true
}

func (h *Handler) notFound(w http.ResponseWriter, path string) {
	hint := `If this is your site, "pass" lets other traffic through.`
	if c := h.pipeline.Priced(path); c != nil && c.Exposed("http") {
		hint = "Did you mean " + c.Route.String() + "?"
	} else if c != nil {
		hint = "This one is sold over " + strings.Join(c.Expose, " and ") + "."
	}
	listed := ""
	for _, documents := range pipeline.Guests[*discovery.Service](h.pipeline) {
		if catalog := documents.Path("catalog"); catalog != "" {
			listed = "; " + catalog + " lists them"
		}
	}
	pipeline.NewProblem(pipeline.NotFound, "No capability matches this request%s. %s", listed, hint).Write(w)
}

// baseURL is the site as the buyer sees it. Forwarding headers count only from a trusted proxy.
func (h *Handler) baseURL(r *http.Request) string {
	if public := h.pipeline.Config().PublicURL; public != "" {
		return public
	}
	scheme, host := "http", r.Host
	if r.TLS != nil {
		scheme = "https"
	}
	if trusted, _ := caddyhttp.GetVar(r.Context(), caddyhttp.TrustedProxyVarKey).(bool); trusted {
		first := func(name string) string {
			value, _, _ := strings.Cut(r.Header.Get(name), ",")
			return strings.TrimSpace(value)
		}
		if first("X-Forwarded-Proto") == "https" {
			scheme = "https"
		}
		host = cmp.Or(first("X-Forwarded-Host"), host)
	}
	return scheme + "://" + host
}
