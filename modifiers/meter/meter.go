// Package meter charges a call for the usage that the backend reports.
// The capability's price is held while it runs, and is the most that it costs.
package meter

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"net/http"
	"regexp"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/go-json-experiment/json/jsontext"
	"go.uber.org/zap"
	"golang.org/x/net/http/httpguts"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/settings"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

func init() { caddy.RegisterModule(Modifier{}) }

// Modifier meters a capability.
type Modifier struct {
	// Rates add up, within the payer's currency.
	Rates []Rate `json:"rates"`

	// rails are those that can charge less than they hold.
	rails  []string
	next   pipeline.Executor
	logger *zap.Logger
}

// Rate is the price of one unit of something that the backend counts. It has
// either Header or Pointer.
type Rate struct {
	money.Price
	// Header is the answer's header that holds the count.
	Header string `json:"header,omitempty"`
	// Pointer is the JSON pointer to the count, in the answer's body or in the
	// last event of its stream that has one.
	Pointer jsontext.Pointer `json:"pointer,omitempty"`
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
func (m *Modifier) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return settings.Block{"rate": settings.Repeated(m.parseRate)}.ParseModule(d)
}

func (m *Modifier) parseRate(d *caddyfile.Dispenser) error {
	var amount, currency, place, name string
	if !d.AllArgs(&amount, &currency, &place, &name) || place != "header" && place != "body" {
		return d.Err("write: rate AMOUNT CURRENCY header NAME, or rate AMOUNT CURRENCY body /json/pointer")
	}
	price, err := money.ParsePrice(amount, currency)
	if err != nil {
		return d.Errf("rate: %v", err)
	}
	rate := Rate{Price: price, Header: name}
	if place == "body" {
		rate = Rate{Price: price, Pointer: jsontext.Pointer(name)}
	}
	m.Rates = append(m.Rates, rate)
	return nil
}

// Modify implements pipeline.Modifier.
func (m *Modifier) Modify(p *pipeline.Pipeline, c *pipeline.Capability) error {
	if err := m.check(c.Prices); err != nil {
		return err
	}
	// Other rails can charge only the maximum, so they sell it only when named.
	var partial []string
	for _, rail := range p.Config().Rails {
		if info := rail.Info(); info.PartialCapture && (c.Payments == nil || slices.Contains(c.Payments, info.Name)) {
			partial = append(partial, info.Name)
		}
	}
	if partial == nil {
		return errors.New(`only credit can be metered: add "rail credit { … }", and name it in "payments" if that is set`)
	}
	if c.Payments == nil {
		c.Payments = partial
	}
	m.rails = partial
	m.next = c.Executor
	m.logger = p.Logger()
	c.Executor = m
	c.Metered = true
	c.StrictPlaces = true // the schema is what keeps usage within the price
	return nil
}

func (m *Modifier) check(prices []money.Price) error {
	if len(prices) == 0 {
		return errors.New(`it needs a "price", which is the most that a call can cost`)
	}
	for _, price := range prices {
		if !slices.ContainsFunc(m.Rates, func(r Rate) bool { return r.Currency == price.Currency }) {
			return fmt.Errorf("there is a price in %s and no rate: add one", price.Currency)
		}
	}
	for _, rate := range m.Rates {
		if err := rate.Validate(); err != nil {
			return err
		}
		if _, priced := money.In(prices, rate.Currency); !priced {
			return fmt.Errorf("there is a rate in %s and no price: add the most that a call can cost", rate.Currency)
		}
		inHeader := rate.Pointer == "" && httpguts.ValidHeaderFieldName(rate.Header)
		if inBody := rate.Header == "" && rate.Pointer != "" && rate.Pointer.IsValid(); !inHeader && !inBody {
			return fmt.Errorf("rate %s: name a header, or a JSON pointer such as /usage/total_tokens", rate.Price)
		}
	}
	return nil
}

// Execute implements pipeline.Executor. Unless the whole usage is known, the
// charge stays at what was held: leaving a stream early saves the buyer nothing.
func (m *Modifier) Execute(ctx context.Context, run *pipeline.Run, w http.ResponseWriter) error {
	if run.Transaction == nil || !slices.Contains(m.rails, run.Transaction.Payment.Rail) {
		return m.next.Execute(ctx, run, w)
	}
	held := run.Transaction.Payment.Price
	rates := slices.DeleteFunc(slices.Clone(m.Rates), func(r Rate) bool { return r.Currency != held.Currency })
	usage := &usage{ResponseWriter: w, rates: rates, counts: make([]string, len(rates))}
	err := m.next.Execute(ctx, run, usage)
	complete := err == nil && ctx.Err() == nil
	usage.end(complete)

	charge, unknown := total(rates, usage.counts, held.Amount)
	if unknown == nil {
		run.Charge = &charge
	} else if complete && usage.status/100 == 2 {
		m.logger.Warn("charging the maximum", zap.String("capability", run.Request.Capability.ID), zap.Error(unknown))
	}
	return err
}

// countSyntax is a decimal that is short enough to keep the arithmetic small.
var countSyntax = regexp.MustCompile(`^\d{1,30}(\.\d{1,30})?$`)

// total prices the counts exactly, rounding down to a billionth, and stops at the limit.
func total(rates []Rate, counts []string, limit money.Amount) (money.Amount, error) {
	sum := new(big.Rat)
	for i, rate := range rates {
		if !countSyntax.MatchString(counts[i]) {
			return 0, fmt.Errorf("the backend reported no usage in %s%s", rate.Header, rate.Pointer)
		}
		count, _ := new(big.Rat).SetString(counts[i])
		sum.Add(sum, count.Mul(count, big.NewRat(int64(rate.Amount), 1)))
	}
	if sum.Cmp(big.NewRat(int64(limit), 1)) >= 0 {
		return limit, nil
	}
	return money.Amount(new(big.Int).Quo(sum.Num(), sum.Denom()).Int64()), nil
}

// Interface guards.
var (
	_ pipeline.Modifier     = (*Modifier)(nil)
	_ caddyfile.Unmarshaler = (*Modifier)(nil)
)
