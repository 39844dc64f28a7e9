// Package quantity prices a call by its input: the capability's price is for
// one unit, and a CEL expression counts the units.
package quantity

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/shorthand"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

func init() { caddy.RegisterModule(Modifier{}) }

// Modifier multiplies a capability's prices by a count taken from the input.
type Modifier struct {
	// Expression is CEL over `input`, and gives a whole number.
	Expression string `json:"expression"`
	// Max is the most units that one call may buy. It is required.
	Max int64 `json:"max"`

	counter *counter
	units   []money.Price
}

// CaddyModule implements caddy.Module.
func (Modifier) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.agent_commerce.modifiers.quantity", New: func() caddy.Module { return new(Modifier) }}
}

// UnmarshalCaddyfile reads:
//
//	quantity <expression> max <count>
func (m *Modifier) UnmarshalCaddyfile(d *caddyfile.Dispenser) (err error) {
	var keyword, most string
	if d.Next(); d.AllArgs(&m.Expression, &keyword, &most) && keyword == "max" && !d.NextBlock(0) {
		m.Expression = shorthand.Restore(m.Expression)
		if m.Max, err = strconv.ParseInt(most, 10, 64); err == nil {
			return nil
		}
	}
	return d.Err("write: quantity `EXPRESSION` max COUNT, such as quantity `size(input.texts)` max 100")
}

// Modify implements pipeline.Modifier.
func (m *Modifier) Modify(_ *pipeline.Pipeline, c *pipeline.Capability) (err error) {
	switch {
	case len(c.Prices) == 0:
		return errors.New(`it needs the price of one unit, such as "price 0.001 USDC"`)
	case c.Schema() == nil:
		return errors.New(`it needs an "input" schema that declares the fields it counts`)
	case c.Pricer != nil:
		return errors.New(`"meter llm" prices each call by its input already: remove one of the two`)
	case m.Max < 1:
		return errors.New("max must be at least 1")
	}
	if m.counter, err = compile(m.Expression, c.Schema()); err != nil {
		return err
	}
	m.units = c.Prices
	for _, unit := range m.units {
		if _, fits := unit.Amount.Times(m.Max); !fits {
			return fmt.Errorf("%d times %s is above the largest amount: lower max", m.Max, unit)
		}
	}
	c.Prices, c.Pricer, c.StrictPlaces = m.times(m.Max), m, true
	return nil
}

// Price implements pipeline.Pricer.
func (m *Modifier) Price(req *pipeline.Request) ([]money.Price, *pipeline.Problem) {
	count, err := m.counter.count(req.Context(), req.Input.Fields)
	if err == nil && (count < 1 || count > m.Max) {
		err = fmt.Errorf("it comes to %d units, and a call buys from 1 to %d", count, m.Max)
	}
	if err != nil {
		return nil, pipeline.InvalidInput(pipeline.FieldError{Message: err.Error()})
	}
	return m.times(count), nil
}

// times returns the prices of a count that is at most Max.
func (m *Modifier) times(count int64) []money.Price {
	prices := make([]money.Price, len(m.units))
	for i, unit := range m.units {
		prices[i] = money.Price{Amount: unit.Amount * money.Amount(count), Currency: unit.Currency}
	}
	return prices
}

// Interface guards.
var (
	_ pipeline.Modifier     = (*Modifier)(nil)
	_ caddyfile.Unmarshaler = (*Modifier)(nil)
)
