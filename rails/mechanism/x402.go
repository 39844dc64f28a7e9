package mechanism

import (
	"context"
	"errors"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
)

// X402 is a mechanism that the x402 rail can list.
type X402 interface {
	Mechanism
	// Offer is as pipeline.Rail.Offer. It leaves out the prices that the mechanism does not take.
	Offer(pipeline.Terms) (X402Offer, error)
	// Decode checks syntax only. It returns nil, nil for another mechanism's payment.
	Decode(*X402Payment) (X402Proof, error)
}

// X402Offer is a mechanism's part of an x402 offer.
type X402Offer interface {
	// Accepts lists the ways to pay, the preferred first. It is called for every challenge, so it
	// can name what is learned only after start-up, from facilitator.Client.Known. It never waits.
	Accepts() []X402Option
	// Way is as pipeline.MixedOffer.Way.
	Way(X402Proof) pipeline.Way
	// Verify is as pipeline.Offer.Verify. The details are for the facilitator.
	Verify(ctx context.Context, proof X402Proof, details facilitator.Details) (journal.Payment, error)
}

// NoX402Offer is the offer of a mechanism that does not suit the terms.
var NoX402Offer X402Offer = noX402Offer{}

type noX402Offer struct{}

func (noX402Offer) Accepts() []X402Option { return nil }

func (noX402Offer) Way(X402Proof) pipeline.Way { return pipeline.Way{} }

func (noX402Offer) Verify(context.Context, X402Proof, facilitator.Details) (journal.Payment, error) {
	return journal.Payment{}, ErrNotOffered
}

// Partial is a mechanism that can take less than the buyer has authorized.
type Partial interface {
	pipeline.HoldRounder
}

// Sponsored is an X402Proof that may bring its token's allowance with it.
type Sponsored interface {
	// PermitKey is as in pipeline.Identity.
	PermitKey() []byte
}

// X402LocalVerifier is an X402Offer that can check an ordinary wallet's proof without the facilitator.
type X402LocalVerifier interface {
	// VerifyLocally is as in pipeline.LocalVerifier.
	VerifyLocally(proof X402Proof, details facilitator.Details) (journal.Payment, bool)
}

// X402Option is one entry of a challenge's "accepts".
type X402Option struct {
	facilitator.Requirements
	// NetworkV1 is the network's name in version 1, or empty if those buyers cannot use the option.
	NetworkV1 string
	// Awaits is set while the option lacks something that this facilitator has yet to say in /supported.
	// Challenges leave the option out until then. Give it a placeholder of full length, since its size counts.
	Awaits *facilitator.Client
	// Extensions are what the challenge must declare for it, by name. The map is shared, and never changed.
	Extensions map[string]jsontext.Value
}

// X402Payment is a buyer's payment in either version.
type X402Payment struct {
	Version  int                      `json:"x402Version"`
	Payload  jsontext.Value           `json:"payload"`
	Accepted facilitator.Requirements `json:"accepted"`
	// Version 1 has these two instead of Accepted.
	SchemeV1  string `json:"scheme"`
	NetworkV1 string `json:"network"`
	// BuyerExtensions leave out the rail's own, which hold the buyer's secrets.
	BuyerExtensions map[string]jsontext.Value `json:"-"`
}

// X402Proof is a decoded X402Payment.
type X402Proof interface {
	Proof
	// Network returns the CAIP-2 id of the network that the buyer chose.
	Network() string
}

// ErrNotOffered is the answer to an x402 payment that is for none of the options.
var ErrNotOffered = errors.New("the payment's scheme, network, asset or terms match none of the offers")
