package eip3009

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/wire"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
)

// X402 returns the mechanism as x402's "exact" scheme.
func X402(acceptor *evm.Acceptor) mechanism.X402 { return x402Mechanism{base{acceptor}} }

type x402Mechanism struct{ base }

type x402Offer struct {
	charges []*charge
	flow    pipeline.Flow
}

// Offer implements mechanism.X402.
func (m x402Mechanism) Offer(terms pipeline.Terms) (mechanism.X402Offer, error) {
	var stated extra
	if terms.Flow != pipeline.Authorization { // the scheme's default goes unsaid
		stated.Flow = terms.Flow
	}
	charges, err := m.charges(terms, stated)
	return x402Offer{charges: charges, flow: terms.DeferrableFlow()}, err
}

// Way implements mechanism.X402Offer.
func (o x402Offer) Way(mechanism.X402Proof) pipeline.Way { return pipeline.Way{Flow: o.flow} }

// Accepts implements mechanism.X402Offer.
func (o x402Offer) Accepts() []mechanism.X402Option {
	options := make([]mechanism.X402Option, len(o.charges))
	for i, c := range o.charges {
		options[i].Requirements = c.requirements
		if c.Network.V1 {
			options[i].NetworkV1 = c.Network.Name
		}
	}
	return options
}

type x402Proof struct {
	*payment
	// echoed is the option that the buyer chose, or nil in version 1, which names only a network.
	echoed      *facilitator.Requirements
	echoedExtra extra
}

// Network implements mechanism.X402Proof.
func (p *x402Proof) Network() string { return p.network }

// Decode implements mechanism.X402.
func (m x402Mechanism) Decode(sent *mechanism.X402Payment) (mechanism.X402Proof, error) {
	proof := new(x402Proof)
	if sent.Version != 1 {
		proof.echoed = &sent.Accepted
	}
	chosen := m.chosenBy(sent)
	if chosen.Scheme != scheme || !strings.HasPrefix(chosen.Network, evm.IDPrefix) {
		return nil, nil
	}
	var signed struct {
		payload
		Permit2 jsontext.Value `json:"permit2Authorization"`
	}
	if err := wire.Unmarshal("the payment's payload", sent.Payload, &signed); err != nil {
		return nil, err
	}
	if signed.Permit2 != nil { // the same scheme, by another mechanism
		return nil, nil
	}

	var asset evm.Address
	if err := asset.UnmarshalText([]byte(chosen.Asset)); err != nil {
		return nil, errors.New("the payment's accepted.asset is not an address")
	}
	if chosen.Extra != nil {
		if err := wire.Unmarshal("the payment's accepted.extra", chosen.Extra, &proof.echoedExtra); err != nil {
			return nil, err
		}
	}
	var err error
	proof.payment, err = m.newPayment(chosen.Network, asset, signed.payload)
	if err != nil {
		return nil, err
	}
	return proof, nil
}

// chosenBy returns the option that a payment names, in version 2's terms.
func (m x402Mechanism) chosenBy(sent *mechanism.X402Payment) facilitator.Requirements {
	if sent.Version == 1 {
		for _, network := range m.Networks {
			if network.V1 && network.Name == sent.NetworkV1 {
				return facilitator.Requirements{Scheme: sent.SchemeV1, Network: network.ID, Asset: network.Token.Address.Hex()}
			}
		}
	}
	return sent.Accepted
}

// Verify implements mechanism.X402Offer.
func (o x402Offer) Verify(ctx context.Context, proof mechanism.X402Proof, details facilitator.Details) (journal.Payment, error) {
	p := proof.(*x402Proof)
	chosen := slices.IndexFunc(o.charges, p.chose)
	if chosen < 0 {
		return journal.Payment{}, mechanism.ErrNotOffered
	}
	return p.verify(ctx, o.charges[chosen], details)
}

// VerifyLocally implements mechanism.X402LocalVerifier.
func (o x402Offer) VerifyLocally(proof mechanism.X402Proof, details facilitator.Details) (journal.Payment, bool) {
	p := proof.(*x402Proof)
	chosen := slices.IndexFunc(o.charges, p.chose)
	if chosen < 0 {
		return journal.Payment{}, false
	}
	c := o.charges[chosen]
	payment, err := p.prepare(c, details)
	if err != nil || !p.Signature.IsCanonical() {
		return journal.Payment{}, false
	}
	return payment, p.Signature.IsBy(p.Authorization.payer(), c.Network.TokenDomain(), p.Authorization.hash())
}

// chose reports whether the proof is for the charge. It ignores maxTimeoutSeconds, so that a reload
// which changes a time-out spoils no challenge. The signed expiry is checked instead.
func (p *x402Proof) chose(c *charge) bool {
	if !p.isOn(c.Network) {
		return false
	}
	if p.echoed == nil {
		return true
	}
	sameTransfer := p.echoed.Amount == c.requirements.Amount && strings.EqualFold(p.echoed.PayTo, c.requirements.PayTo)
	sameDomain := p.echoedExtra.Name == c.extra.Name && p.echoedExtra.Version == c.extra.Version
	sameFlow := c.extra.Flow == "" || p.echoedExtra.Flow == c.extra.Flow
	return sameTransfer && sameDomain && sameFlow
}
