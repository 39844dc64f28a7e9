package agentcommerce

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
)

// exemption is one capability's exempt matchers.
type exemption struct {
	capability *pipeline.Capability
	matchers   caddyhttp.MatcherSets
}

// forward hands a request that pass or exempt lets through to the next handler.
func (h *Handler) forward(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	if stopProbe(w, r) {
		return nil
	}
	caller := &pipeline.Caller{HTTP: r, IP: clientIP(r)}
	end := h.pipeline.Begin(w, caller)
	defer end()
	if problem := h.pipeline.Screen(caller); problem != nil {
		problem.Write(w)
		return nil
	}
	r.Header = h.pipeline.Scrub(r.Header)
	return next.ServeHTTP(w, r)
}

// letThrough reports whether the request goes to the next handler as it is. The
// endpoint is the one that would answer it otherwise, or nil. The error is a
// *pipeline.Problem if pass or exempt matches a path that is not safe to forward.
func (h *Handler) letThrough(r *http.Request, endpoint *pipeline.Endpoint) (bool, error) {
	path := r.URL.EscapedPath()
	exempt, err := h.matches(r, slices.Concat(h.exempt, h.exemptionFor(r.Method, path)))
	if err != nil {
		return false, err
	}
	if !exempt {
		if endpoint != nil && !endpoint.Yields {
			return false, nil
		}
		if passes, err := h.matches(r, h.pass); !passes || err != nil {
			return false, err
		}
	}

	paths := backendPaths(r)
	for _, path := range paths {
		if len(path) > maxPath {
			return false, pathTooLong()
		}
		if cause := route.Check(path); cause != nil {
			return false, unsafePath(cause)
		}
	}
	if h.pipeline.Secluded(path) {
		return false, nil
	}
	if exempt {
		err := h.checkAmbiguity(path)
		return err == nil, err
	}
	for _, path := range paths {
		if h.pipeline.Priced(path) == nil {
			continue
		}
		if endpoint != nil {
			return false, nil
		}
		return false, h.checkAmbiguity(path)
	}
	for _, path := range paths {
		if err := h.checkBeneath(r, path); err != nil {
			return false, err
		}
	}
	return true, nil
}

// checkBeneath refuses a path beneath a priced or secluded route, unless pass names it.
func (h *Handler) checkBeneath(r *http.Request, path string) error {
	if _, closed := h.pipeline.ClosedAbove(path); !closed {
		return nil
	}
	patterns, err := h.passPatterns(r)
	if err != nil {
		return err
	}
	above, closed := h.pipeline.ClosedAbove(path, patterns...)
	if !closed {
		return nil
	}
	subtree := strings.TrimSuffix(above.Pattern(), "/") + "/*"
	return pipeline.NewProblem(pipeline.NotFound, `Some backends answer this path as they do %s, which it lies beneath. `+
		`If this is your site and yours tells them apart, name the path in "pass", or add "pass %s".`, above.Path, subtree)
}

// passPatterns lists the patterns of pass's path matchers that let the request through.
func (h *Handler) passPatterns(r *http.Request) ([]string, error) {
	var patterns []string
	for _, set := range h.pass {
		for _, pattern := range pathPatterns(set) {
			narrowed := append(caddyhttp.MatcherSet{caddyhttp.MatchPath{pattern}}, set...)
			passes, err := h.matches(r, caddyhttp.MatcherSets{narrowed})
			if err != nil {
				return nil, err
			}
			if passes {
				patterns = append(patterns, pattern)
			}
		}
	}
	return patterns, nil
}

func pathPatterns(set caddyhttp.MatcherSet) []string {
	for _, matcher := range set {
		if patterns, ok := matcher.(*caddyhttp.MatchPath); ok {
			return *patterns
		}
	}
	return nil
}

// checkAmbiguity refuses a path that some backends split into the segments of a
// priced route, other than one that it matches as it is written.
func (h *Handler) checkAmbiguity(path string) error {
	cause := route.Ambiguity(path)
	if cause == nil {
		return nil
	}
	priced := h.pipeline.Priced(path)
	if priced != nil && (priced.Route.Matches(path) || priced.Backend.Matches(path)) {
		priced = h.pipeline.PricedBesides(priced, path)
	}
	if priced != nil {
		return unsafePath(cause)
	}
	return nil
}

// backendPaths lists the paths by which a backend may route the request. After
// a rewrite, a FastCGI backend is also given the path that the caller sent.
func backendPaths(r *http.Request) []string {
	original := r.Context().Value(caddyhttp.OriginalRequestCtxKey).(http.Request)
	var paths []string
	for _, address := range []url.URL{*r.URL, *original.URL} {
		// This is the path as a proxy writes it, also for a target such as "http:name" or one with no path.
		address.RawQuery = ""
		address.ForceQuery = false
		paths = append(paths, address.RequestURI())
	}
	return slices.Compact(paths)
}

func unsafePath(cause error) *pipeline.Problem {
	return pipeline.NewProblem(pipeline.InputInvalid, "Servers read this path in different ways, because %v.", cause)
}

// matches tries the matchers on the request without its payment, or a buyer who
// pays in Authorization would be taken for an existing customer.
func (h *Handler) matches(r *http.Request, matchers caddyhttp.MatcherSets) (bool, error) {
	if len(matchers) == 0 {
		return false, nil
	}
	sent := r.Header
	r.Header = h.pipeline.Scrub(sent)
	defer func() { r.Header = sent }()
	return matchers.AnyMatchWithError(r)
}

// exemptionFor returns the exempt matchers of the capability that the request
// names, unless a backend could take its path for another priced one's.
func (h *Handler) exemptionFor(method, path string) caddyhttp.MatcherSets {
	if method == http.MethodHead {
		method = http.MethodGet
	}
	e, parameters, found := h.exemptions.Match(method, path)
	if !found {
		return nil
	}
	if _, err := e.capability.Route.Expand(func(name string) string { return parameters[name] }); err != nil {
		return nil
	}
	if h.pipeline.PricedBesides(e.capability, path) != nil || h.pipeline.StraysBeneath(e.capability.Route, path) {
		return nil
	}
	return e.matchers
}

// exemptMatchers returns the site's exempt matchers and the capability's own.
func (h *Handler) exemptMatchers(c *pipeline.Capability) caddyhttp.MatcherSets {
	path, _ := c.Route.Expand(func(name string) string { return name }) // a parameter's name is a plain segment
	return slices.Concat(h.exempt, h.exemptionFor(c.Route.Method, path))
}
