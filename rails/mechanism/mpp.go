package mechanism

import (
	"context"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/paymentauth"
)

// MPP is a mechanism that the mpp rail can list.
type MPP interface {
	Mechanism
	// Method is the protocol's name for the mechanism, such as "evm". No two in a rail share one.
	Method() string
	// Offer is as pipeline.Rail.Offer. It leaves out the prices that the mechanism does not take.
	Offer(pipeline.Terms) (MPPOffer, error)
	// Decode checks the syntax of a credential of that method.
	Decode(*paymentauth.Credential) (Proof, error)
}

// MPPOffer is a mechanism's part of an MPP offer.
type MPPOffer interface {
	// Requests returns the method's own description of each way to pay, the preferred first.
	// Each becomes a challenge.
	Requests() []any
	// Way is as pipeline.MixedOffer.Way.
	Way() pipeline.Way
	// Verify is as pipeline.Offer.Verify. The rail has checked that the proof came with a genuine
	// challenge for this call, and chosen is the index of that challenge's request. The mechanism
	// must check that the buyer's signature covers the challenge.
	Verify(ctx context.Context, proof Proof, chosen int) (journal.Payment, error)
}
