package http

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// cors lets a page on another origin read a price, pay it and read the receipt.
type cors struct {
	off     bool
	origins []string // empty for all
	exposed string
}

func newCORS(origins, paymentHeaders []string) (cors, error) {
	if slices.Equal(origins, []string{"off"}) {
		return cors{off: true}, nil
	}
	for _, origin := range origins {
		if u, err := url.Parse(origin); err != nil || u.Host == "" || u.Scheme+"://"+u.Host != origin {
			return cors{}, fmt.Errorf("adapter http: cors %s: write origins such as https://app.example.com, or off", origin)
		}
	}
	own := []string{pipeline.ReceiptHeader, pipeline.ModeHeader, pipeline.ReplayedHeader, "WWW-Authenticate", "Retry-After"}
	return cors{origins: origins, exposed: strings.Join(append(own, paymentHeaders...), ", ")}, nil
}

// allow adds the headers that let the request's origin read the answer, and reports whether it may.
func (c *cors) allow(h http.Header, r *http.Request) bool {
	origin := r.Header.Get("Origin")
	if origin == "" || c.off {
		return false
	}
	h.Add("Vary", "Origin")
	switch {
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

// preflight is free, and allows whatever is asked: the call itself is judged when it comes.
func (c *cors) preflight(w http.ResponseWriter, caller *pipeline.Caller) {
	h, asked := w.Header(), caller.HTTP.Header
	if c.allow(h, caller.HTTP) {
		h["Access-Control-Allow-Methods"] = asked["Access-Control-Request-Method"]
		h["Access-Control-Allow-Headers"] = asked["Access-Control-Request-Headers"]
		h.Set("Access-Control-Max-Age", "7200")
	}
	w.WriteHeader(http.StatusNoContent)
}
