// Package mpp is the rail for the Machine Payments Protocol's "evm" charge. The buyer signs the
// same EIP-3009 authorization as in x402, so an x402 facilitator settles it, and one signature
// buys once whichever of the two rails it comes by.
package mpp

import (
	"context"
	"fmt"
	"net/http"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/paymentauth"
)

func init() { caddy.RegisterModule(Rail{}) }

const (
	name   = "mpp"
	method = "evm"
	// maxChallenges keeps an unpaid answer's headers small. Each network costs a whole challenge.
	maxChallenges = 3
)

// Rail takes stablecoin payments by MPP. Settings that it leaves out are the x402 rail's.
type Rail struct {
	evm.Config
	paymentauth.Signing

	*evm.Till `json:"-"`
	scheme    *paymentauth.Scheme
	pipeline  *pipeline.Pipeline
}

// CaddyModule implements caddy.Module.
func (Rail) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.agent_commerce.rails." + name, New: func() caddy.Module { return new(Rail) }}
}

// UnmarshalCaddyfile reads the settings of evm.Config, and:
//
//	challenge_secret <secret>
func (r *Rail) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return r.AddSettings(r.Settings()).ParseModule(d)
}

// Bind implements pipeline.Binder. The settings are complete only once the x402 rail is known.
func (r *Rail) Bind(p *pipeline.Pipeline) (err error) {
	r.pipeline = p
	var parent evm.Config
	if x402, ok := p.Rail("x402").(interface{ ChainConfig() evm.Config }); ok {
		parent = x402.ChainConfig()
	}
	if len(r.Config.Networks) > maxChallenges {
		return fmt.Errorf("%d networks do not fit in an answer's headers; list at most %d", len(r.Config.Networks), maxChallenges)
	}
	if r.Till, err = r.Inherit(parent).Open(name); err != nil {
		return err
	}
	r.scheme, err = r.NewScheme(name, method)
	return err
}

// Start implements pipeline.Starter.
func (r *Rail) Start(ctx context.Context) error { return r.scheme.Start(ctx, r.pipeline) }

// Info implements pipeline.Rail.
func (r *Rail) Info() pipeline.RailInfo {
	info := pipeline.RailInfo{Name: name}
	if r.Till != nil { // it is nil until Bind
		info = r.Till.Info()
	}
	info.Protocol, info.Flow, info.SecretHeaders = protocol, pipeline.Upfront, paymentauth.SecretHeaders
	return info
}

var protocol = pipeline.Protocol{Name: "mpp", Versions: []string{paymentauth.Draft}, Limits: []string{
	"The charge intent of the evm method, with authorization credentials; no sessions.",
}}

// Scrub implements pipeline.Rail.
func (*Rail) Scrub(header http.Header) { paymentauth.Scrub(header) }

// Interface guards.
var (
	_ pipeline.Rail         = (*Rail)(nil)
	_ pipeline.Binder       = (*Rail)(nil)
	_ pipeline.Starter      = (*Rail)(nil)
	_ caddyfile.Unmarshaler = (*Rail)(nil)
)
