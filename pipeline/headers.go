package pipeline

import (
	"net/http"
	"slices"
	"strings"
)

// The caller's headers that a paid call forwards.
var (
	credentialHeaders = []string{"Authorization", "Cookie", "X-Api-Key", "Api-Key"}
	// identityHeaders can change the result, so they are part of the fingerprint.
	identityHeaders = slices.Concat(credentialHeaders, []string{"Accept-Language"})
	// verbatimHeaders are too, but describe the call only on the HTTP channel.
	verbatimHeaders = []string{"Accept", "Accept-Charset", "Content-Language", "Content-Encoding", "Grpc-Encoding"}
	transitHeaders  = []string{
		"User-Agent", "Via", "Forwarded", "X-Forwarded-For", "X-Forwarded-Proto", "X-Forwarded-Host", "X-Real-Ip",
		"Traceparent", "Tracestate", "Baggage", "X-Request-Id", "X-Correlation-Id", "B3", "X-B3-Traceid", "X-B3-Spanid",
		"X-B3-Parentspanid", "X-B3-Sampled", "X-Amzn-Trace-Id", "X-Cloud-Trace-Context", "Te",
	}
)

// SharedHeaders are where clients put an API key, which may be the gateway's or the backend's.
var SharedHeaders = []string{"Authorization", APIKeyHeader}

// APIKeyHeader is the one of them that Caddy does not keep out of its logs by itself.
const APIKeyHeader = "X-Api-Key"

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
		if slices.Contains(SharedHeaders, name) || unwanted(name) {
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
	for _, name := range SharedHeaders {
		if values, ok := clean[name]; ok {
			clean[name] = slices.Clone(values)
		}
	}
	for _, guest := range p.scrubbers {
		guest.Scrub(clean)
	}
	return clean
}

// IdentityHeaders names the caller's headers that a paid call forwards on every channel. They can
// tell the backend whom the call is for, so they are part of a purchase's fingerprint.
func (c *Capability) IdentityHeaders() []string {
	return slices.Concat(identityHeaders, c.ForwardHeaders)
}

// decisiveHeaders names the caller's headers that can change the request's result.
func decisiveHeaders(req *Request) []string {
	if req.Input.Verbatim == nil {
		return req.Capability.IdentityHeaders()
	}
	return slices.Concat(identityHeaders, req.Capability.ForwardHeaders, verbatimHeaders)
}

// forwarded picks among the caller's scrubbed headers, for a call that is not a plain proxy request.
func forwarded(req *Request, sent http.Header) http.Header {
	header := http.Header{}
	decisive := decisiveHeaders(req)
	for name, values := range sent {
		if slices.Contains(decisive, name) || slices.Contains(transitHeaders, name) {
			header[name] = values
		}
	}
	return header
}

// cachingHeaders could let some cache serve a paid answer to someone who has not paid.
var cachingHeaders = []string{"Surrogate-Control", "Edge-Control", "X-Accel-Expires", "Expires"}

// sanitize strips a backend's headers of what the buyer's answer must not carry.
func (p *Pipeline) sanitize(c *Capability, h http.Header) {
	// The cookie may be the session of the account that the gateway calls the backend with.
	if !c.Free() || len(c.BackendHeader) > 0 {
		delete(h, "Set-Cookie")
		delete(h, http.TrailerPrefix+"Set-Cookie")
	}
	if c.Free() {
		return
	}
	if h["Www-Authenticate"] != nil { // a backend's 401 needs its own schemes, but not the gateway's
		for _, guest := range p.scrubbers {
			guest.Scrub(h)
		}
	}
	for key := range h {
		name := strings.TrimPrefix(key, http.TrailerPrefix)
		ours := isGatewayHeader(name) || name == ReplayedHeader || slices.Contains(p.secretHeaders, name) && name != "Www-Authenticate"
		caching := strings.HasSuffix(name, "Cache-Control") || slices.Contains(cachingHeaders, name)
		if ours || caching || name == "Trailer" {
			delete(h, key)
		}
	}
	h["Cache-Control"] = []string{"private, no-store"}
}
