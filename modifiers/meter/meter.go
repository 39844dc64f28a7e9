// Package meter charges a call for the usage that the backend reports.
// The capability's price is held while it runs, and is the most that it costs.
package meter

import (
	"errors"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/settings"
	"github.com/caddyagentcommerce/caddy-agent-commerce/modifiers/meter/llm"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

func init() { caddy.RegisterModule(Modifier{}) }

// Modifier meters a capability.
type Modifier struct {
	// Rates add up, within the payer's currency.
	Rates []Rate `json:"rates,omitempty"`
	// LLM sells a language model by the token. It takes the place of Rates.
	LLM *llm.Config `json:"llm,omitempty"`

	// One of these is set.
	tariff tariff
	models *llm.Meter

	next   pipeline.Executor
	logger *zap.Logger
}

// CaddyModule implements caddy.Module.
func (Modifier) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.agent_commerce.modifiers.meter", New: func() caddy.Module { return new(Modifier) }}
}

// UnmarshalCaddyfile reads:
//
//	meter {
//		rate <amount> <currency> header <name>
//		rate <amount> <currency> body   <json pointer>
//	}
//
// or "meter llm", with the block that llm.Config describes.
func (m *Modifier) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	switch args := d.RemainingArgs(); {
	case len(args) == 0:
		return settings.Block{"rate": settings.Repeated(m.parseRate)}.Parse(d)
	case slices.Equal(args, []string{"llm"}):
		m.LLM = new(llm.Config)
		return m.LLM.Parse(d)
	}
	return d.Err("write: meter { rate … }, or meter llm { model … }, with one setting a line")
}

// Modify implements pipeline.Modifier.
func (m *Modifier) Modify(p *pipeline.Pipeline, c *pipeline.Capability) error {
	if err := m.provision(p, c); err != nil {
		return err
	}
	if err := chooseRails(p, c); err != nil {
		return err
	}
	m.next = c.Executor
	m.logger = p.Logger()
	c.Executor = m
	c.Metered = true
	c.StrictPlaces = true // the schema is what keeps usage within the price
	return nil
}

func (m *Modifier) provision(p *pipeline.Pipeline, c *pipeline.Capability) (err error) {
	switch {
	case len(c.Prices) == 0:
		return errors.New(`it needs a "price", which is the most that a call can cost`)
	case m.LLM == nil:
		m.tariff, err = newTariff(m.Rates, c.Prices)
	case len(m.Rates) > 0:
		return errors.New("it has both rates and llm: keep one")
	default:
		m.models, err = llm.New(*m.LLM, p, c)
	}
	return err
}

// chooseRails leaves out the rails that can charge only the maximum, unless the merchant has named them.
func chooseRails(p *pipeline.Pipeline, c *pipeline.Capability) error {
	canMeter := false
	for _, rail := range p.Config().Rails {
		info := rail.Info()
		if !info.PartialCapture {
			c.ExceptPayments = append(c.ExceptPayments, info.Name)
		} else if c.Payments == nil || slices.Contains(c.Payments, info.Name) {
			canMeter = true
		}
	}
	if !canMeter {
		return errors.New(`only credit and x402 on an EVM network can be metered: ` +
			`add "rail credit { … }" or "rail x402 { … }", and name it in "payments" if that is set`)
	}
	return nil
}

// Interface guards.
var (
	_ pipeline.Modifier     = (*Modifier)(nil)
	_ pipeline.Executor     = (*Modifier)(nil)
	_ caddyfile.Unmarshaler = (*Modifier)(nil)
)
