// Package cors lets a page on another origin read a price, pay it and read the receipt.
package cors

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Policy says which origins may. A nil Policy allows none.
type Policy struct {
	origins []string // empty for all
	exposed string
}

// New allows the listed origins, with cookies, or else all, without. Their pages
// may read the gateway's own headers and the exposed ones.
func New(origins, exposed []string) (*Policy, error) {
	for _, origin := range origins {
		if u, err := url.Parse(origin); err != nil || u.Host == "" || u.Scheme+"://"+u.Host != origin {
			return nil, fmt.Errorf("%s: write origins such as https://app.example.com", origin)
		}
	}
	own := []string{pipeline.ReceiptHeader, pipeline.ModeHeader, pipeline.ReplayedHeader, "WWW-Authenticate", "Retry-After"}
	return &Policy{origins: origins, exposed: strings.Join(append(own, exposed...), ", ")}, nil
}

// Allow adds the headers that let the request's origin read the answer, and reports whether it may.
func (c *Policy) Allow(h http.Header, r *http.Request) bool {
	if c == nil {
		return false
	}
	// An answer to a request without an origin varies too, or a cache would serve it to a page.
	h.Add("Vary", "Origin")
	origin := r.Header.Get("Origin")
	switch {
	case origin == "":
		return false
	case len(c.origins) == 0:
		h.Set("Access-Control-Allow-Origin", "*")
	case slices.Contains(c.origins, origin):
		h.Set("Access-Control-Allow-Origin", origin)
		h.Set("Access-Control-Allow-Credentials", "true")
	default:
		return false
	}
	h.Add("Access-Control-Expose-Headers", c.exposed)
	return true
}

// Preflight is free, and allows whatever is asked: the call itself is checked when it comes.
func (c *Policy) Preflight(w http.ResponseWriter, caller *pipeline.Caller) {
	h, asked := w.Header(), caller.HTTP.Header
	if c.Allow(h, caller.HTTP) {
		h["Access-Control-Allow-Methods"] = asked["Access-Control-Request-Method"]
		h["Access-Control-Allow-Headers"] = asked["Access-Control-Request-Headers"]
		h.Set("Access-Control-Max-Age", "7200")
	}
	w.WriteHeader(http.StatusNoContent)
}
