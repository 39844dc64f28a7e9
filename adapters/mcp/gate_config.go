package mcp

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/settings"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/schema"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
)

// otherTools is the id of the capability that stands for every tool without an entry.
const otherTools = "mcp.other"

// Gate puts prices on the tools of an MCP server that is the site's backend.
type Gate struct {
	// Backend is the server's path. The default is the adapter's own.
	Backend string `json:"backend,omitempty"`
	// Terms are the defaults of every tool, and fall back on the site's.
	Terms
	// Tools holds the terms of single tools, by name.
	Tools map[string]Terms `json:"tools,omitempty"`
	// ForwardMeta names more keys of _meta for the server to get.
	ForwardMeta []string `json:"forward_meta,omitempty"`
	// Open names the features that stay free although tools are priced: "resources", "prompts" or "completion".
	Open []string `json:"open,omitempty"`

	pipeline *pipeline.Pipeline
	path     string // Backend, escaped
	listed   map[string]*pipeline.Capability
	folded   map[string]bool // the listed names in one letter case
	other    *pipeline.Capability
	sells    bool // whether any of the server's tools has a price

	outputs  listedOutputs
	lastPage atomic.Pointer[pricedPage]
}

// Terms are how a gated tool is sold. Each has the meaning that it has in a capability.
type Terms struct {
	Prices   []money.Price  `json:"prices,omitempty"`
	Free     bool           `json:"free,omitempty"`
	Payments []string       `json:"payments,omitempty"`
	Flow     pipeline.Flow  `json:"flow,omitempty"`
	Timeout  caddy.Duration `json:"timeout,omitempty"`
}

// unmarshal reads:
//
//	gate [<backend path>] {
//		<term>       ...
//		forward_meta <key>...
//		open         resources | prompts | completion ...
//		tool         <name> [<amount> <currency> | free] { <term> ... }
//	}
func (g *Gate) unmarshal(d *caddyfile.Dispenser) error {
	if d.Args(&g.Backend); d.NextArg() {
		return d.Err("write: gate [/PATH] { … }")
	}
	block := g.settings()
	block["forward_meta"] = settings.List(&g.ForwardMeta)
	block["open"] = settings.List(&g.Open)
	block["tool"] = settings.Repeated(g.unmarshalTool)
	g.Tools = map[string]Terms{}
	return block.Parse(d)
}

func (g *Gate) unmarshalTool(d *caddyfile.Dispenser) error {
	var name string
	if !d.Args(&name) {
		return d.Err("write: tool NAME AMOUNT CURRENCY, tool NAME free, or tool NAME { … }")
	}
	if _, taken := g.Tools[name]; taken {
		return d.Errf("tool %s is given twice: merge the two in one block", name)
	}
	var terms Terms
	if d.CountRemainingArgs() > 0 {
		if err := terms.unmarshalPrice(d); err != nil {
			return err
		}
	}
	err := terms.settings().Parse(d)
	g.Tools[name] = terms
	return err
}

func (t *Terms) settings() settings.Block {
	return settings.Block{
		"price":    settings.Repeated(t.unmarshalPrice),
		"payments": settings.List(&t.Payments),
		"flow":     settings.Strings((*string)(&t.Flow)),
		"timeout":  settings.Duration(&t.Timeout),
	}
}

func (t *Terms) unmarshalPrice(d *caddyfile.Dispenser) error {
	words := d.RemainingArgs()
	if slices.Equal(words, []string{"free"}) {
		t.Free = true
		return nil
	}
	if len(words) != 2 {
		return d.Err("write a price as AMOUNT CURRENCY, such as 0.08 USDC, or free")
	}
	price, err := money.ParsePrice(words[0], words[1])
	if err != nil {
		return d.Errf("price: %v", err)
	}
	t.Prices = append(t.Prices, price)
	return nil
}

// apply lays the terms over a capability's.
func (t *Terms) apply(c *pipeline.Capability) error {
	if t.Free && len(t.Prices) > 0 {
		return errors.New("it is both free and priced: keep one")
	}
	if t.Free || len(t.Prices) > 0 {
		c.Prices = t.Prices
	}
	if len(t.Payments) > 0 {
		c.Payments = t.Payments
	}
	c.Flow, c.Timeout = cmp.Or(t.Flow, c.Flow), cmp.Or(time.Duration(t.Timeout), c.Timeout)
	return nil
}

// bind registers a capability for each listed tool, and one for all others.
func (g *Gate) bind(p *pipeline.Pipeline, publicPath string) error {
	if err := g.checkOpen(); err != nil {
		return err
	}
	server, err := fixedRoute(http.MethodPost, cmp.Or(g.Backend, publicPath))
	if err != nil {
		return err
	}
	g.pipeline, g.listed, g.folded = p, map[string]*pipeline.Capability{}, map[string]bool{}
	g.path, _ = server.Expand(nil) // it has no parameter to be wrong
	p.Seclude(server)

	defaults := p.Config().Defaults
	defaults.Expose, defaults.Source = []string{channel}, "adapter mcp's gate"
	// Only the server can tell a wrong name or argument, and its refusal must cost nothing.
	defaults.PreferredFlow = pipeline.Authorization
	if err := g.apply(&defaults); err != nil {
		return err
	}
	if defaults.Free() && !g.Free {
		return errors.New(`tools that are not listed have no price: add one such as "price 0.01 USDC", or "price free"`)
	}
	g.sells = !defaults.Free()
	for _, name := range slices.Sorted(maps.Keys(g.Tools)) {
		c, terms := defaults, g.Tools[name]
		c.ID, c.Name, c.Executor = capabilityID(name), name, gatedTool{g, name}
		if err := terms.apply(&c); err != nil {
			return fmt.Errorf("tool %s: %w", name, err)
		}
		if err := p.Register(&c); err != nil {
			return err
		}
		g.listed[name], g.folded[schema.Fold(name)] = &c, true
		g.sells = g.sells || !c.Free()
	}
	g.other = &defaults
	g.other.ID, g.other.Name, g.other.Executor = otherTools, "Any other MCP tool", gatedTool{gate: g}
	return p.Register(g.other)
}

// bookedAs is the id under which a tool without an entry appears in the books: the one that an entry
// would give it. It is empty for a tool that has an entry, or whose id would be another capability's.
func (g *Gate) bookedAs(tool string) string {
	id := capabilityID(tool)
	if g.pipeline.Capability(id) != nil {
		return ""
	}
	return id
}

var notInID = regexp.MustCompile(`^[^A-Za-z]|[^A-Za-z0-9_.-]`)

// capabilityID is the tool's name if that can be an id, and otherwise as near as stays unique.
func capabilityID(name string) string {
	if len(name) <= 64 && !notInID.MatchString(name) {
		return name
	}
	return fmt.Sprintf("mcp.%.48s.%.4x", notInID.ReplaceAllString(name, "_"), sha256.Sum256([]byte(name)))
}

func fixedRoute(method, path string) (route.Route, error) {
	r, err := route.Parse(method, path)
	if err == nil && r.Parameters() != nil {
		err = fmt.Errorf("path %s: an MCP endpoint has no parameters", path)
	}
	return r, err
}
