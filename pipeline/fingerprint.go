package pipeline

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// The journal holds fingerprints, so a change to what they digest would keep retries from finding their purchases.

// Fingerprint digests everything that decides a request's result, given the digest of its input.
func (p *Pipeline) Fingerprint(req *Request, inputDigest []byte) []byte {
	return p.digestRequest(req, req.Capability.ID, inputDigest, p.Scrub(req.Caller.HTTP.Header))
}

// looseFingerprint is Fingerprint less what may change between a purchase and its retry. The caller's
// credentials keep tenants apart, so they stay unless Caddy has authenticated the user.
func (p *Pipeline) looseFingerprint(req *Request, inputDigest []byte) []byte {
	sent := p.Scrub(req.Caller.HTTP.Header)
	switch ignored := req.Capability.IgnoreCookies; {
	case req.Caller.User != "":
		sent = maps.Clone(sent)
		for _, name := range credentialHeaders {
			delete(sent, name)
		}
	case len(ignored) > 0:
		sent = withoutCookies(sent, ignored)
	}
	return p.digestRequest(req, req.Capability.goods, inputDigest, sent)
}

func (p *Pipeline) digestRequest(req *Request, goods string, inputDigest []byte, sent http.Header) []byte {
	parts := []string{"purchase", p.scope, goods, string(inputDigest), req.Caller.User, req.Selector}
	for _, name := range decisiveHeaders(req) {
		if values, ok := sent[name]; ok {
			parts = append(parts, name, strings.Join(values, "\n"))
		}
	}
	return journal.Key(parts...)
}

// withoutCookies does not parse the other cookies, since one that a parser dropped could still tell callers apart.
func withoutCookies(sent http.Header, names []string) http.Header {
	var kept []string
	for cookie := range strings.SplitSeq(strings.Join(sent["Cookie"], ";"), ";") {
		cookie = strings.TrimSpace(cookie)
		name, _, _ := strings.Cut(cookie, "=")
		if cookie != "" && !slices.Contains(names, name) {
			kept = append(kept, cookie)
		}
	}
	sent = maps.Clone(sent)
	delete(sent, "Cookie")
	if kept != nil {
		sent["Cookie"] = kept
	}
	return sent
}
