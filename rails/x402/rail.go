// Package x402 is the rail for the x402 protocol: version 2, and version 1 buyers from the same
// challenge. Payments are verified and settled by a facilitator.
package x402

import (
	"context"
	"errors"
	"net/http"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/settings"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
)

func init() { caddy.RegisterModule(Rail{}) }

const name = "x402"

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
)

// Rail takes x402 payments.
type Rail struct {
	evm.Config
	// Bazaar adds the bazaar extension, by which facilitators list a capability, with its route and
	// schemas, in their public directories. Default: only if the rail is live.
	Bazaar bool `json:"bazaar,omitempty"`
	// NoBazaar leaves the extension out, even if the rail is live.
	NoBazaar bool `json:"no_bazaar,omitempty"`

	*evm.Till `json:"-"`
	schemes   []scheme
	listings  *listings
}

// scheme is one kind of x402 payment, such as "exact" by EIP-3009. Each lives in a file of its own.
type scheme interface {
	// options lists what the scheme adds to a challenge's "accepts".
	options(pipeline.Terms) ([]option, error)
	// decode returns nil, nil for a payment of another scheme.
	decode(*envelope) (payment, error)
}

// option is one way to pay for a capability.
type option struct {
	facilitator.Requirements
	// v1Network is the network's name in version 1; empty if those buyers cannot use the option.
	v1Network string
	// verify is as Offer.Verify. members are as in facilitator.Body.
	verify func(ctx context.Context, p payment, members []byte) (journal.Payment, error)
}

// payment is a scheme's decoded payload.
type payment interface {
	ReplayKey() []byte
	Settle(context.Context, *journal.Transaction) pipeline.Settlement
}

// CaddyModule implements caddy.Module.
func (Rail) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.agent_commerce.rails." + name, New: func() caddy.Module { return new(Rail) }}
}

// UnmarshalCaddyfile reads the settings of evm.Config, and:
//
//	bazaar on|off
func (r *Rail) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	block := r.Settings()
	block["bazaar"] = settings.Value("on or off", func(text string) bool {
		r.Bazaar = text == "on"
		r.NoBazaar = text == "off"
		return r.Bazaar || r.NoBazaar
	})
	return block.ParseModule(d)
}

// Provision implements caddy.Provisioner.
func (r *Rail) Provision(caddy.Context) (err error) {
	if r.Bazaar && r.NoBazaar {
		return errors.New("both bazaar and no_bazaar are set; keep one")
	}
	if r.Till, err = r.Open(name); err != nil {
		return err
	}
	r.schemes = []scheme{exactEIP3009{r.Till}}
	r.listings = new(listings)
	return nil
}

// listed reports whether the site is offered to public directories. A test site is not, unless the
// merchant asks: whoever found it there would be served for worthless money.
func (r *Rail) listed() bool { return r.Bazaar || r.Live && !r.NoBazaar }

// ChainConfig returns the settings that the mpp rail takes as its defaults.
func (r *Rail) ChainConfig() evm.Config { return r.Config }

var secretHeaders = []string{challengeHeader, proofHeader, receiptHeader, proofHeaderV1, receiptHeaderV1}

var protocol = pipeline.Protocol{Name: name, Versions: []string{"2", "1"}, Limits: []string{
	"The exact scheme on EVM chains, by EIP-3009 authorization; no Permit2.",
}}

// Info implements pipeline.Rail.
func (r *Rail) Info() pipeline.RailInfo {
	info := r.Till.Info()
	info.Protocol, info.Flow, info.SecretHeaders = protocol, pipeline.Authorization, secretHeaders
	return info
}

// Scrub implements pipeline.Rail. All of x402's credentials have headers of their own.
func (*Rail) Scrub(http.Header) {}

// Interface guards.
var (
	_ pipeline.Rail         = (*Rail)(nil)
	_ caddy.Provisioner     = (*Rail)(nil)
	_ caddyfile.Unmarshaler = (*Rail)(nil)
)
