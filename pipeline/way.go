package pipeline

import "github.com/caddyagentcommerce/caddy-agent-commerce/money"

// Way is how one kind of proof pays.
type Way struct {
	// Flow may be Deferred if the capability's is. The rail must then be a Resender, and keep the payment's Authorization.
	Flow Flow
	// PartialCapture is as in RailInfo.
	PartialCapture bool
	// Minimum is the least that can be captured, other than nothing. A smaller charge is rounded up to it.
	Minimum money.Amount
}

// MixedOffer is an Offer whose proofs do not all pay as its Terms and its RailInfo say.
type MixedOffer interface {
	// Way describes one of the rail's own proofs, which may be unverified.
	Way(Proof) Way
}

// FlowOr returns the flow that the capability names, or else own. It is for a way to pay that cannot defer.
func (t Terms) FlowOr(own Flow) Flow {
	if named := t.Capability.Flow; named != "" && named != Deferred {
		return named
	}
	return own
}

// DeferrableFlow is the flow of a way to pay that can defer.
func (t Terms) DeferrableFlow() Flow {
	if t.Capability.Flow == Deferred {
		return Deferred
	}
	return t.Flow
}

func (o *railOffer) way(proof Proof) Way {
	if mixed, ok := o.offer.(MixedOffer); ok {
		return mixed.Way(proof)
	}
	return Way{Flow: o.terms.Flow, PartialCapture: o.rail.PartialCapture}
}

// capturable returns what to capture for a charge, out of an amount that is held.
func (w Way) capturable(charge, held money.Amount) money.Amount {
	switch {
	case !w.PartialCapture || charge < 0:
		return held
	case charge == 0:
		return 0
	}
	return min(max(charge, w.Minimum), held)
}
