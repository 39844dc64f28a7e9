// Package ap2 demands an AP2 mandate beside the payment: proof that a person consented to this
// purchase. It is the merchant's side of AP2 v0.2, and moves no money.
package ap2

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/settings"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/signing"
)

const defaultLifetime = 10 * time.Minute

func init() { caddy.RegisterModule(Authorizer{}) }

// Authorizer verifies AP2 mandates.
type Authorizer struct {
	// Issuers are the providers whose word for a person's consent counts.
	Issuers []*Issuer `json:"issuers,omitempty"`
	// MerchantID names the merchant in checkouts and constraints. The default is the site's name.
	MerchantID string `json:"merchant_id,omitempty"`
	// Audience is the aud of a mandate that is meant for this site. The default is MerchantID.
	Audience string `json:"audience,omitempty"`
	// Autonomous accepts mandates that an agent closes by itself, within the person's constraints.
	Autonomous bool `json:"autonomous,omitempty"`
	// Lifetime is how long a checkout can be approved and paid. The default is 10m.
	Lifetime caddy.Duration `json:"lifetime,omitempty"`
	// KeepMandates is how long accepted mandates are kept whole, for disputes. By default only their hashes are.
	KeepMandates caddy.Duration `json:"keep_mandates,omitempty"`

	pipeline *pipeline.Pipeline
	keys     *signing.Keys
}

// CaddyModule implements caddy.Module.
func (Authorizer) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.agent_commerce.authorizers.ap2", New: func() caddy.Module { return new(Authorizer) }}
}

// UnmarshalCaddyfile reads:
//
//	authorizer ap2 {
//		issuer        <iss> <key file>
//		merchant_id   <id>
//		audience      <aud>
//		autonomous
//		lifetime      <duration>
//		keep_mandates <duration>
//	}
func (a *Authorizer) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return settings.Block{
		"issuer": settings.Repeated(func(d *caddyfile.Dispenser) error {
			issuer := new(Issuer)
			a.Issuers = append(a.Issuers, issuer)
			return settings.Args(d, &issuer.Name, &issuer.KeyFile)
		}),
		"merchant_id":   settings.Strings(&a.MerchantID),
		"audience":      settings.Strings(&a.Audience),
		"autonomous":    settings.Flag(&a.Autonomous),
		"lifetime":      settings.Duration(&a.Lifetime),
		"keep_mandates": settings.Duration(&a.KeepMandates),
	}.ParseModule(d)
}

// Provision implements caddy.Provisioner.
func (a *Authorizer) Provision(caddy.Context) error {
	if a.Lifetime = cmp.Or(a.Lifetime, caddy.Duration(defaultLifetime)); a.Lifetime < 0 || a.KeepMandates < 0 {
		return errors.New("lifetime and keep_mandates must be above zero")
	}
	if len(a.Issuers) == 0 {
		return errors.New(`it trusts nobody: add "issuer NAME KEY_FILE" for each provider of mandates`)
	}
	for _, issuer := range a.Issuers {
		if err := issuer.load(); err != nil {
			return err
		}
	}
	return nil
}

// Mount implements pipeline.Mounter.
func (a *Authorizer) Mount(p *pipeline.Pipeline) error {
	a.pipeline, a.keys = p, signing.Of(p)
	a.MerchantID = cmp.Or(a.MerchantID, p.Config().Site)
	a.Audience = cmp.Or(a.Audience, a.MerchantID)
	return p.Handle(pipeline.Endpoint{Route: route.MustParse(http.MethodGet, pipeline.WellKnown+"/receipts/{id}/mandates"), Serve: a.serveEvidence})
}

// Check implements pipeline.Checker.
func (a *Authorizer) Check(context.Context) []pipeline.Check {
	guarded := 0
	for _, c := range a.pipeline.Capabilities() {
		if c.Authorizer == pipeline.Authorizer(a) {
			guarded++
		}
	}
	check := pipeline.Check{
		Name: "ap2", Result: pipeline.Pass,
		Detail: fmt.Sprintf("capabilities that need a mandate: %d; issuers: %d; audience: %s", guarded, len(a.Issuers), a.Audience),
	}
	if guarded == 0 {
		check.Result, check.Remedy = pipeline.Warn, `add "authorize ap2" to a capability`
	}
	return []pipeline.Check{check}
}

var (
	_ pipeline.Authorizer   = (*Authorizer)(nil)
	_ pipeline.Mounter      = (*Authorizer)(nil)
	_ pipeline.Checker      = (*Authorizer)(nil)
	_ caddy.Provisioner     = (*Authorizer)(nil)
	_ caddyfile.Unmarshaler = (*Authorizer)(nil)
)
