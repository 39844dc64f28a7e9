package mcp

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/web/cors"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// origins decides which pages may call. MCP demands this against DNS rebinding,
// so an origin is not trusted merely for matching the request's Host.
type origins struct {
	listed []string
	any    bool
	public string
	cors   *cors.Policy
}

func newOrigins(listed []string, p *pipeline.Pipeline) (o origins, err error) {
	if o.any = slices.Equal(listed, []string{"*"}); !o.any {
		o.listed = listed
	}
	if public, err := url.Parse(p.Config().PublicURL); err == nil && public.Host != "" {
		o.public = public.Scheme + "://" + public.Host
	}
	if o.cors, err = cors.New(o.listed, append([]string{sessionHeader}, p.SecretHeaders()...)); err != nil {
		return o, fmt.Errorf("origins %w, or *", err)
	}
	return o, nil
}

// admit reports whether the request is still to be answered.
func (o *origins) admit(w http.ResponseWriter, caller *pipeline.Caller) bool {
	r := caller.HTTP
	origin := r.Header.Get("Origin")
	switch {
	case origin == "":
	case !o.allows(origin, caller.BaseURL):
		w.Header().Add("Vary", "Origin")
		refused := refuse(jsonrpc.CodeInvalidRequest, `Pages of this origin may not call. If this is your site, list it under "origins".`)
		refused.problem.Status = http.StatusForbidden
		refused.write(w, nil)
		return false
	case r.Method == http.MethodOptions:
		o.cors.Preflight(w, caller)
		return false
	}
	o.cors.Allow(w.Header(), r)
	return true
}

func (o *origins) allows(origin, site string) bool {
	// A rebound name cannot have the site's certificate.
	own := origin == o.public || origin == site && strings.HasPrefix(site, "https://")
	return o.any || own || slices.Contains(o.listed, origin) || isLoopback(origin) && isLoopback(site)
}

func isLoopback(address string) bool {
	u, err := url.Parse(address)
	if err != nil {
		return false
	}
	ip, _ := netip.ParseAddr(u.Hostname()) // a name is no loopback address
	return ip.IsLoopback() || u.Hostname() == "localhost"
}
