package grant

import (
	"bytes"
	"encoding/hex"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
)

// resource is what a call names, the same on every channel.
type resource struct {
	// Path is the public path, decoded, so it need not be UTF-8.
	Path []byte `json:"path"`
	// Rest digests the input that is not in the path. It is empty if there is none.
	Rest string `json:"rest,omitzero"`
	// Headers digests the caller's headers that the capability forwards, which
	// may choose between goods. A job has none.
	Headers string `json:"headers,omitzero"`
	// Beneath includes longer paths, such as a job's result.
	Beneath bool `json:"beneath,omitzero"`
}

func (r resource) isJob() bool { return r.Headers == "" }

func newResource(path string, rest url.Values) resource {
	r := resource{Path: []byte(path)}
	if len(rest) > 0 {
		r.Rest = digest(rest)
	}
	return r
}

func digest(values url.Values) string {
	return hex.EncodeToString(journal.Key("grant", values.Encode()))
}

// requested returns the resource that a request names by a route. It refuses a
// path parameter that a backend could read as the way to another.
func requested(req *pipeline.Request, by route.Route) (resource, bool) {
	fields := req.Input.Fields
	path, err := by.Expand(func(name string) string { return pipeline.Text(fields[name]) })
	if err != nil || req.Input.Problem != nil {
		return resource{}, false
	}
	rest := url.Values{}
	for name, value := range fields {
		if slices.Contains(by.Parameters(), name) {
			continue
		}
		items, isArray := value.([]any)
		if !isArray || len(items) == 0 {
			items = []any{value}
		}
		for _, item := range items {
			rest.Add(name, pipeline.Text(item))
		}
	}
	path, err = url.PathUnescape(path)
	r := newResource(path, rest)
	chosen := url.Values{}
	for _, name := range req.Capability.ForwardHeaders {
		chosen[name] = req.Caller.HTTP.Header[name]
	}
	if req.Selector != "" {
		chosen.Set(":selector", req.Selector) // which no header is called
	}
	r.Headers = digest(chosen)
	return r, err == nil
}

// purchased returns what a purchase's grant is for: the job that it started, or
// else, for a GET, the same resource.
func (m *Modifier) purchased(req *pipeline.Request, result *pipeline.Result) (resource, bool) {
	own, ok := requested(req, req.Capability.Route)
	location := result.Header.Get("Location")
	if result.Status != http.StatusAccepted || location == "" {
		return own, ok && req.Capability.Route.Method == http.MethodGet
	}
	job, err := (&url.URL{Path: string(own.Path)}).Parse(location)
	if err != nil {
		return resource{}, false
	}
	query, err := url.ParseQuery(job.RawQuery)
	r := newResource(job.Path, query)
	// Only a path that ends in the job's id has nobody else's job beneath it.
	if endpoint, _, found := m.pipeline.Endpoint(http.MethodGet, job.EscapedPath()); found && endpoint.Capability != nil {
		r.Beneath = r.Rest == "" && strings.HasSuffix(endpoint.Route.Shape(), "/{}")
	}
	return r, err == nil
}

// covers reports whether a grant for r opens a call. What lies beneath is open
// only on routes that are for grants, never on one that has a price.
func (r resource) covers(asked resource, forGrants bool) bool {
	below, within := bytes.CutPrefix(asked.Path, r.Path)
	same := r.Rest == asked.Rest && (r.Headers == "" || r.Headers == asked.Headers)
	return within && same && (len(below) == 0 || r.Beneath && forGrants && below[0] == '/')
}
