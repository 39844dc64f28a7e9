package pipeline

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// Backend is whatever handler follows the gateway in Caddy.
type Backend interface {
	// Send makes one request and writes the answer to w. Its errors are as an Executor's.
	Send(ctx context.Context, req *BackendRequest, w http.ResponseWriter) error
}

// BackendRequest is a request that the gateway makes of the backend.
type BackendRequest struct {
	// Caller is the request on whose behalf it is made, or nil in the background.
	Caller *Caller
	// Capability is its id, for {http.agent_commerce.capability}.
	Capability string
	Method     string
	// Path and Query are escaped.
	Path, Query string
	Header      http.Header
	Body        []byte

	contentType string // of an encoded input, until the run's headers are known
}

// backendExecutor is the default Executor.
type backendExecutor struct{ backend Backend }

func (e backendExecutor) Execute(ctx context.Context, run *Run, w http.ResponseWriter) error {
	req := run.Request.backend
	if req.Header = run.Header; req.contentType != "" {
		req.Header["Content-Type"] = []string{req.contentType}
	}
	return e.backend.Send(ctx, &req, w)
}

// The caller's headers that a paid call forwards.
var (
	// identityHeaders can change the result, so they are part of the fingerprint.
	identityHeaders = []string{"Authorization", "Cookie", "X-Api-Key", "Api-Key", "Accept-Language"}
	// verbatimHeaders are too, but describe the call only on the HTTP channel.
	verbatimHeaders = []string{"Accept", "Accept-Charset", "Content-Language", "Content-Encoding"}
	transitHeaders  = []string{
		"User-Agent", "Via", "Forwarded", "X-Forwarded-For", "X-Forwarded-Proto", "X-Forwarded-Host", "X-Real-Ip",
		"Traceparent", "Tracestate", "Baggage", "X-Request-Id", "X-Correlation-Id", "B3", "X-B3-Traceid", "X-B3-Spanid",
		"X-B3-Parentspanid", "X-B3-Sampled", "X-Amzn-Trace-Id", "X-Cloud-Trace-Context",
	}
)

// resumingHeaders are forwarded too when an earlier purchase covers the call.
// Any others could get it bytes that the purchase could not.
var resumingHeaders = []string{"Range", "If-Range", "If-Match", "If-None-Match", "If-Modified-Since", "If-Unmodified-Since", "Last-Event-Id"}

// overrideHeaders make some frameworks serve another method or path than the
// one that the gateway judged.
var overrideHeaders = []string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override", "X-Original-Url", "X-Rewrite-Url"}

// neverForwarded reports whether a header could get a buyer something other
// than the whole result, or is the gateway's to set.
func neverForwarded(name string) bool {
	return strings.HasPrefix(name, "If-") || isGatewayHeader(name) || slices.Contains(overrideHeaders, name) ||
		slices.Contains([]string{"Range", "Idempotency-Key", "Accept-Encoding", "Connection", "Upgrade", "Content-Length", "Transfer-Encoding"}, name)
}

func isGatewayHeader(name string) bool {
	return len(name) > 5 && strings.EqualFold(name[:5], "agent") && strings.ContainsRune("-_.", rune(name[5]))
}

// Scrub returns the headers without payment credentials, the gateway's own
// headers and overrides. It returns h itself if there is nothing to remove.
func (p *Pipeline) Scrub(h http.Header) http.Header {
	unwanted := func(name string) bool {
		return isGatewayHeader(name) || slices.Contains(p.secretHeaders, name) || slices.Contains(overrideHeaders, name)
	}
	for name := range h {
		if name == "Authorization" || unwanted(name) {
			return p.without(h, unwanted)
		}
	}
	return h
}

func (p *Pipeline) without(h http.Header, unwanted func(string) bool) http.Header {
	clean := make(http.Header, len(h))
	for name, values := range h {
		if !unwanted(name) {
			clean[name] = values
		}
	}
	if values, ok := clean["Authorization"]; ok {
		clean["Authorization"] = slices.Clone(values)
		for _, guest := range p.scrubbers {
			guest.Scrub(clean)
		}
	}
	return clean
}

// forwarded picks the caller's headers for a call that is not a plain proxy
// request, and digests everything that decides its result into a fingerprint.
func (p *Pipeline) forwarded(req *Request) (header http.Header, fingerprint []byte) {
	header = http.Header{}
	if req.Caller == nil {
		return header, nil
	}
	from := p.Scrub(req.Caller.HTTP.Header)
	parts := append(make([]string, 0, 16), "purchase", p.scope, req.Capability.ID, string(req.Input.Digest()), req.Caller.User, req.Funds)
	lists := [][]string{identityHeaders, req.Capability.ForwardHeaders, nil}
	if req.Input.Verbatim != nil {
		lists[2] = verbatimHeaders
	}
	for _, names := range lists {
		for _, name := range names {
			if values, ok := from[name]; ok {
				header[name] = values
				parts = append(parts, name, strings.Join(values, "\n"))
			}
		}
	}
	for name, values := range from {
		if slices.Contains(transitHeaders, name) {
			header[name] = values
		}
	}
	return header, journal.Key(parts...)
}

// sellable strips a backend's headers of what a buyer's answer must not carry,
// and keeps every cache from serving it to someone who has not paid.
func (p *Pipeline) sellable(h http.Header) {
	for name := range h {
		if name == "Www-Authenticate" { // a backend's 401 needs its own schemes
			for _, guest := range p.scrubbers {
				guest.Scrub(h)
			}
			continue
		}
		if isGatewayHeader(name) || slices.Contains(p.secretHeaders, name) || strings.HasSuffix(name, "Cache-Control") ||
			slices.Contains([]string{"Surrogate-Control", "Edge-Control", "X-Accel-Expires", "Expires", "Trailer", "Idempotent-Replayed"}, name) {
			delete(h, name)
		}
	}
	h["Cache-Control"] = []string{"private, no-store"}
}
