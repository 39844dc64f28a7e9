package ratelimit

import (
	"github.com/caddyserver/caddy/v2"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

func init() { caddy.RegisterModule(Modifier{}) }

// Modifier gives one capability limits of its own.
type Modifier struct {
	Limits

	capability *pipeline.Capability
}

// CaddyModule implements caddy.Module.
func (Modifier) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{
		ID:  "http.agent_commerce.modifiers.rate_limit",
		New: func() caddy.Module { return new(Modifier) },
	}
}

// Modify implements pipeline.Modifier. The site's services are not loaded yet, so the rest waits for Mount.
func (m *Modifier) Modify(p *pipeline.Pipeline, c *pipeline.Capability) error {
	m.capability = c
	return p.Bind(m)
}

// Mount implements pipeline.Mounter.
func (m *Modifier) Mount(p *pipeline.Pipeline) error {
	Of(p).Override(m.capability, m.Limits)
	return nil
}

var (
	_ pipeline.Modifier = (*Modifier)(nil)
	_ pipeline.Mounter  = (*Modifier)(nil)
)
