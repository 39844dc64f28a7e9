// Package voucher is a payment rail for caddy-agent-commerce, written outside it
// with only its exported packages. Buyers pay with single-use vouchers that an
// issuer has signed. Each redeemed voucher is filed in a directory, from which
// the merchant bills the issuer.
package voucher

import (
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const name = "voucher"

func init() { caddy.RegisterModule(Rail{}) }

// Rail takes one issuer's vouchers.
type Rail struct {
	// Issuer is the issuer's Ed25519 public key, in base64.
	Issuer string `json:"issuer"`
	// Merchant is the name that vouchers must be made out to.
	Merchant string `json:"merchant"`
	// Currency is the one that vouchers are issued in.
	Currency string `json:"currency"`
	// Ledger is an existing directory for redeemed vouchers.
	Ledger string `json:"ledger"`
	// Live says that the vouchers are worth real money.
	Live bool `json:"live,omitempty"`

	issuer ed25519.PublicKey
}

// CaddyModule implements caddy.Module. The id's namespace makes it a rail.
func (Rail) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.agent_commerce.rails." + name, New: func() caddy.Module { return new(Rail) }}
}

// UnmarshalCaddyfile reads:
//
//	rail voucher {
//		issuer   <public key>
//		merchant <name>
//		currency <code>
//		ledger   <directory>
//		live
//	}
func (r *Rail) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	values := map[string]*string{"issuer": &r.Issuer, "merchant": &r.Merchant, "currency": &r.Currency, "ledger": &r.Ledger}
	for d.Next(); d.NextBlock(0); {
		if key := d.Val(); key == "live" && d.AllArgs() {
			r.Live = true
		} else if values[key] == nil || !d.AllArgs(values[key]) {
			return d.Err("rail voucher takes issuer KEY, merchant NAME, currency CODE, ledger DIRECTORY and live")
		}
	}
	return nil
}

// Provision implements caddy.Provisioner. It runs in "caddy validate" too, so it only reads the settings.
func (r *Rail) Provision(caddy.Context) (err error) {
	if r.issuer, err = base64.StdEncoding.DecodeString(r.Issuer); err != nil || len(r.issuer) != ed25519.PublicKeySize {
		return errors.New("issuer: write the 32 bytes of an Ed25519 public key, in base64")
	}
	if r.Merchant == "" || r.Currency == "" || r.Ledger == "" {
		return errors.New("merchant, currency and ledger are required")
	}
	return nil
}

// Info implements pipeline.Rail.
func (r *Rail) Info() pipeline.RailInfo {
	info := pipeline.RailInfo{
		Name: name, Mode: journal.Test, Flow: pipeline.Authorization, SettleTimeout: 5 * time.Second,
		Protocol:      pipeline.Protocol{Name: name, Versions: []string{"1"}, Experimental: true, Limits: []string{"A voucher pays its exact value, once."}},
		SecretHeaders: []string{challengeHeader, proofHeader, receiptHeader},
	}
	if r.Live {
		info.Mode = journal.Live
	}
	return info
}

// CanCharge implements pipeline.Rail.
func (r *Rail) CanCharge(price money.Price) error {
	if price.Currency != r.Currency {
		return fmt.Errorf("vouchers are in %[1]s: add a price in %[1]s", r.Currency)
	}
	return nil
}

// Offer implements pipeline.Rail. The terms hold the one price that CanCharge allows.
func (r *Rail) Offer(terms pipeline.Terms) (pipeline.Offer, error) {
	return &offer{rail: r, price: terms.Prices[0], needed: terms.Needed}, nil
}

// Scrub implements pipeline.Rail. Vouchers have headers of their own, which the gateway removes.
func (*Rail) Scrub(http.Header) {}

var (
	_ pipeline.Rail         = (*Rail)(nil)
	_ pipeline.Investigator = (*Rail)(nil)
	_ pipeline.Checker      = (*Rail)(nil)
	_ caddy.Provisioner     = (*Rail)(nil)
	_ caddyfile.Unmarshaler = (*Rail)(nil)
)
