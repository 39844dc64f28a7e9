// Package x402 is the rail for the x402 protocol: version 2, and version 1 buyers from the same
// challenge. Payments are verified and settled by a facilitator.
package x402

import (
	"errors"
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/settings"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm/eip3009"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm/permit2"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/solana"
)

func init() { caddy.RegisterModule(Rail{}) }

const name = "x402"

// families lists the mechanisms that the rail can be paid by.
var families = mechanism.Families[mechanism.X402]{
	evm.Family(permit2.Upto, eip3009.X402, permit2.Exact),
	solana.Family(),
}

// The protocol's headers.
const (
	challengeHeader = "Payment-Required"
	proofHeader     = "Payment-Signature"
	receiptHeader   = "Payment-Response"
	proofHeaderV1   = "X-Payment"
	receiptHeaderV1 = "X-Payment-Response"
)

// The metadata keys under which the rail reads and writes when the carrier is pipeline.Metadata.
const (
	ChallengeKey = "x402/error"
	ProofKey     = "x402/payment"
	ReceiptKey   = "x402/payment-response"
	// versionKey, with the value 1, asks for the terms in version 1.
	versionKey = "agent-commerce/x402-version"
)

// Rail takes x402 payments.
type Rail struct {
	mechanism.Config
	// Bazaar adds the bazaar extension, by which facilitators list a capability, with its route and
	// schemas, in their public directories. Default: only if the rail is live.
	Bazaar bool `json:"bazaar,omitempty"`
	// NoBazaar leaves the extension out, even if the rail is live.
	NoBazaar bool `json:"no_bazaar,omitempty"`

	mechanism.Set[mechanism.X402] `json:"-"`
	// listings is nil unless the site is offered to public directories.
	listings *listings
}

// CaddyModule implements caddy.Module.
func (Rail) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.agent_commerce.rails." + name, New: func() caddy.Module { return new(Rail) }}
}

// UnmarshalCaddyfile reads the settings of mechanism.Config, and:
//
//	bazaar on|off
func (r *Rail) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	block := families.Settings(&r.Config)
	block["bazaar"] = settings.Value("on or off", func(text string) bool {
		r.Bazaar = text == "on"
		r.NoBazaar = text == "off"
		return r.Bazaar || r.NoBazaar
	})
	return block.ParseModule(d)
}

// Provision implements caddy.Provisioner.
func (r *Rail) Provision(caddy.Context) error {
	if r.Bazaar && r.NoBazaar {
		return errors.New("both bazaar and no_bazaar are set; keep one")
	}
	set, err := families.Open(name, r.Config)
	if err != nil {
		return err
	}
	r.Set = set
	// A test site is listed only if the merchant asks: whoever found it would be served for worthless money.
	if r.Bazaar || r.Live && !r.NoBazaar {
		r.listings = new(listings)
	}
	return nil
}

var secretHeaders = []string{challengeHeader, proofHeader, receiptHeader, proofHeaderV1, receiptHeaderV1}

var protocol = pipeline.Protocol{Name: name, Versions: []string{"2", "1"}, Limits: []string{
	"On EVM chains: the exact scheme, by EIP-3009 or Permit2, and the upto scheme for metered calls.",
	"On Solana: the exact scheme, by a plain transfer; no smart wallets.",
}}

// Info implements pipeline.Rail.
func (r *Rail) Info() pipeline.RailInfo {
	info := r.RailInfo(name)
	info.Protocol = protocol
	info.Flow = pipeline.Authorization
	info.PartialCapture = slices.ContainsFunc(r.Set, isPartial)
	info.SecretHeaders = secretHeaders
	return info
}

// Scrub implements pipeline.Rail. All of x402's credentials have headers of their own.
func (*Rail) Scrub(http.Header) {}

// Interface guards.
var (
	_ pipeline.HoldRounder  = (*Rail)(nil)
	_ pipeline.Rail         = (*Rail)(nil)
	_ caddy.Provisioner     = (*Rail)(nil)
	_ caddyfile.Unmarshaler = (*Rail)(nil)
)
