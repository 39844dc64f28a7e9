package grant

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/web/owner"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
)

// grant is what a token stands for.
type grant struct {
	Transaction string   `json:"transaction"`
	Resource    resource `json:"resource"`
	// Owner is who made the purchase. An older journal's grants have neither it nor Routes.
	Owner *owner.Owner `json:"owner,omitzero"`
	// Routes has the capabilities that the grant opens, by id, each with the route that it had at
	// the purchase. Resource is in terms of those routes, so a route can be renamed.
	Routes map[string]route.Route `json:"routes,omitempty"`
}

// opened lists the capabilities that a purchase's grant opens: the one that was bought and, for
// a job, those that are for grants. Another capability that has a price is never among them.
func (m *Modifier) opened(bought *pipeline.Capability, r resource) map[string]route.Route {
	routes := map[string]route.Route{}
	if bought.Route.Method == http.MethodGet {
		routes[bought.ID] = bought.Route
	}
	if !r.isJob() {
		return routes
	}
	for _, c := range m.pipeline.Capabilities() {
		if c.Granted && !c.Route.IsZero() && mayLeadTo(c.Route, string(r.Path)) {
			routes[c.ID] = c.Route
		}
	}
	return routes
}

// mayLeadTo keeps a grant small, by ruling out routes that begin unlike its path.
func mayLeadTo(r route.Route, path string) bool {
	escaped, _, _ := strings.Cut(r.Path, "{")
	start, err := url.PathUnescape(escaped)
	return err != nil || strings.HasPrefix(path, start) || strings.HasPrefix(start, path)
}

// opens reports whether the grant, which came with the purchase tx, covers a request.
func (g *grant) opens(p *pipeline.Pipeline, req *pipeline.Request, tx *journal.Transaction) bool {
	c := req.Capability
	if g.Owner == nil {
		belongs := c.ID == tx.Capability || c.Granted && g.Resource.isJob()
		return belongs && g.covers(req, c.Route)
	}
	atPurchase, listed := g.Routes[c.ID]
	if !listed || !g.Owner.Is(p, req.Caller) {
		return false
	}
	if !c.Granted && c.ID != tx.Capability { // it has been given a price since
		return false
	}
	return g.covers(req, atPurchase) || g.covers(req, c.Route)
}

// covers reports whether the request, if it were sent by that route, names the grant's resource.
func (g *grant) covers(req *pipeline.Request, by route.Route) bool {
	asked, ok := requested(req, by)
	return ok && g.Resource.covers(asked, req.Capability.Granted)
}
