// Package placement refuses a site whose other routes lead round the gateway,
// or whose channels lead round its authentication.
//
// It follows made-up requests through the site's routes, with Caddy's own
// matchers and rewrites, and objects only when it has one that anyone could send
// and that a backend would take for a paid call.
package placement

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
)

const gatewayName = "agent_commerce"

// moveUp is the remedy for most ways round the gateway.
const moveUp = "put agent_commerce at the top level of the site block"

// anyValue fills path parameters. A route that singles out one value is the merchant's own exception.
const anyValue = "1234567"

// Site is a gateway that is being provisioned.
type Site struct {
	Identity
	Server   *caddyhttp.Server
	Pipeline *pipeline.Pipeline
	Pass     caddyhttp.MatcherSets
}

// Identity is the part of a gateway's JSON that tells it from the others.
type Identity struct {
	Name      string          `json:"site"`
	PublicURL string          `json:"public_url"`
	Journal   json.RawMessage `json:"journal"`
}

func (i Identity) equal(other Identity) bool {
	return i.Name == other.Name && i.PublicURL == other.PublicURL && bytes.Equal(i.Journal, other.Journal)
}

// Check returns the first way round the gateway that it finds.
func Check(ctx caddy.Context, site *Site) error {
	l := newLayout(ctx, site)
	if l.gateway < 0 { // it is among error routes, or inside another module's
		return nil
	}
	if err := l.checkReached(); err != nil {
		return err
	}
	if err := l.checkShadows(); err != nil {
		return err
	}
	targets := l.targets()
	if err := l.checkDetours(targets); err != nil {
		return err
	}
	if err := l.checkErrorRoutes(targets); err != nil {
		return err
	}
	return l.checkAuthentication()
}

// checkReached refuses a gateway that no request would reach.
func (l *layout) checkReached() error {
	for s := range l.approach {
		if s, ok := s.(*server); ok && !s.passesOn {
			return errors.New("a reverse_proxy or file_server comes first and answers every request, unpaid: put agent_commerce before it, or at the top level of the site block")
		}
	}
	return nil
}

// checkShadows refuses an earlier route that takes what buyers send to a priced route or a channel.
func (l *layout) checkShadows() error {
	p := l.site.Pipeline
	public, err := url.Parse(p.Config().PublicURL)
	if err != nil {
		return err
	}
	shadowed := func(method, path string) error {
		c := call{method: method, path: public.EscapedPath() + path}
		sim, direct := l.simulate(c, nil), l.simulate(c, nil)
		if sim.run(0, asStranger) || sim.arrivals == nil || !direct.run(0, toGateway) || direct.request.URL.EscapedPath() != path {
			return nil
		}
		return fmt.Errorf("%s goes to %s before agent_commerce sees it, unpaid: %s, or narrow the earlier matcher", c, sim.arrivals[0].at, moveUp)
	}
	for _, c := range p.Capabilities() {
		if !c.Free() && !c.Route.IsZero() && c.Exposed("http") {
			if err := shadowed(example(c.Route)); err != nil {
				return c.Errorf("%w", err)
			}
		}
	}
	for _, channel := range pipeline.Guests[pipeline.Prober](p) {
		// A channel's documents, which are read by GET, may be served from elsewhere.
		if probe := channel.Probe(); probe.Method != http.MethodGet {
			if err := shadowed(probe.Method, probe.Path); err != nil {
				return err
			}
		}
	}
	return nil
}

func example(r route.Route) (method, path string) {
	path, _ = r.Expand(func(string) string { return anyValue })
	return strings.Replace(r.Method, route.AnyMethod, http.MethodGet, 1), path
}
