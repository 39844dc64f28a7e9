// Package credit is the prepaid rail. A buyer pays for a pack once, on any other
// rail, and gets a token whose calls are debited in the journal.
package credit

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/settings"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/web/bearer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

func init() { caddy.RegisterModule(Rail{}) }

// Name is the rail's name.
const Name = "credit"

// What the rail puts on the wire.
const (
	tokenHeader   = "Agent-Credit"
	balanceHeader = "Agent-Credit-Balance"

	tokenKey   = "agent-commerce/credit"
	balanceKey = "agent-commerce/credit-balance"
	offerKey   = "agent-commerce/credit-offer"
)

// account is what a token stands for. It never changes.
type account struct {
	Balance  string `json:"balance"`
	Currency string `json:"currency"`
}

var tokens = bearer.Kind[account]{Prefix: "agc_credit_", Header: tokenHeader, MetaKey: tokenKey}

// Rail takes payment from prepaid balances.
type Rail struct {
	// Packs are the amounts of credit on sale.
	Packs []Pack `json:"packs"`

	pipeline *pipeline.Pipeline
	known    *knownTokens
}

// Pack is credit on sale. It is worth what the buyer pays, in that currency.
type Pack struct {
	Name string `json:"name"`
	// Prices has one price per currency.
	Prices []money.Price `json:"prices"`
}

// CaddyModule implements caddy.Module.
func (Rail) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.agent_commerce.rails." + Name, New: func() caddy.Module { return new(Rail) }}
}

// UnmarshalCaddyfile reads:
//
//	rail credit {
//		pack <name> <amount> <currency>
//	}
func (r *Rail) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return settings.Block{"pack": settings.Repeated(r.parsePack)}.ParseModule(d)
}

func (r *Rail) parsePack(d *caddyfile.Dispenser) error {
	var name, amount, currency string
	if !d.AllArgs(&name, &amount, &currency) {
		return d.Err(`write: pack NAME AMOUNT CURRENCY, such as "pack starter 1.00 USDC"`)
	}
	price, err := money.ParsePrice(amount, currency)
	if err != nil {
		return d.Errf("pack %s: %v", name, err)
	}
	i := slices.IndexFunc(r.Packs, func(pack Pack) bool { return pack.Name == name })
	if i < 0 {
		i, r.Packs = len(r.Packs), append(r.Packs, Pack{Name: name})
	}
	r.Packs[i].Prices = append(r.Packs[i].Prices, price)
	return nil
}

// Bind implements pipeline.Binder.
func (r *Rail) Bind(p *pipeline.Pipeline) error {
	if len(r.Packs) == 0 {
		return errors.New(`it has nothing to sell: add a line such as "pack starter 1.00 USDC"`)
	}
	r.pipeline, r.known = p, new(knownTokens)
	p.KeepOutOfLogs(pipeline.APIKeyHeader)
	for _, pack := range r.Packs {
		if err := r.registerPack(pack); err != nil {
			return fmt.Errorf("pack %s: %w", pack.Name, err)
		}
	}
	return r.registerBalance()
}

// Info implements pipeline.Rail.
func (r *Rail) Info() pipeline.RailInfo {
	return pipeline.RailInfo{
		Name: Name, Protocol: pipeline.Protocol{Name: Name}, Flow: pipeline.Upfront,
		Tender: Tender{Pipeline: r.pipeline}, PartialCapture: true, PartialRefund: true, Standing: true,
		SecretHeaders: []string{tokenHeader, balanceHeader},
	}
}

// CanCharge implements pipeline.Rail.
func (r *Rail) CanCharge(price money.Price) error {
	for _, pack := range r.Packs {
		if _, sold := money.In(pack.Prices, price.Currency); sold {
			return nil
		}
	}
	return fmt.Errorf("no pack is sold in %s: add one", price.Currency)
}

// Scrub implements pipeline.Scrubber.
func (*Rail) Scrub(header http.Header) { tokens.Scrub(header) }

// Interface guards.
var (
	_ pipeline.Rail         = (*Rail)(nil)
	_ pipeline.Scrubber     = (*Rail)(nil)
	_ pipeline.Binder       = (*Rail)(nil)
	_ caddyfile.Unmarshaler = (*Rail)(nil)
)
