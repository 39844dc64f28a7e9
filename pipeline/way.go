package pipeline

import (
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// Way is how one kind of proof pays.
type Way struct {
	// Flow may be Deferred if the capability's is. The rail must then be a Resender, and keep the payment's Authorization.
	Flow Flow
	// PartialCapture is as in RailInfo.
	PartialCapture bool
	// Minimum is the least that can be captured, other than nothing. A smaller charge is rounded up to it.
	Minimum money.Amount
	// Unit is the smallest amount that the payment's token can express. A charge is rounded up to a multiple of it.
	Unit money.Amount
	// Undated says that the proof names no time, so its PayableUntil is an estimate that grows
	// each time it is verified. Its replay key must then cover everything that is signed.
	Undated bool
}

// MixedOffer is an Offer whose proofs do not all pay as its Terms and its RailInfo say.
type MixedOffer interface {
	// Way describes one of the rail's own proofs, which may be unverified.
	Way(Proof) Way
}

// HoldRounder is a rail with PartialCapture that cannot hold every amount.
type HoldRounder interface {
	// RoundHold returns the least that it can hold for a call that may cost the price.
	RoundHold(money.Price) money.Price
}

// holdOn returns what a rail is asked to hold for a price. A metered call's price can follow from
// its input, and so be too small or too fine for a chain. The capability's own price is never passed.
func (c *Capability) holdOn(r Rail, price money.Price) money.Price {
	rounder, ok := r.(HoldRounder)
	if !ok || !c.Metered {
		return price
	}
	rounded := rounder.RoundHold(price)
	if most, stated := money.In(c.Prices, price.Currency); stated && rounded.Amount > most.Amount {
		return price
	}
	return rounded
}

// FlowOr returns the flow that the capability names or prefers, or else own. It is for a way to pay that cannot defer.
func (t Terms) FlowOr(own Flow) Flow {
	switch c := t.Capability; {
	case c.namesFlow():
		return c.Flow
	case c.PreferredFlow != "":
		return c.PreferredFlow
	}
	return own
}

// FlowWithin returns the flow of a way to pay whose proofs outlast a run of at most longestRun.
// Its own flow is Upfront. fits is false if the merchant has named one that it cannot finish.
func (t Terms) FlowWithin(longestRun time.Duration) (flow Flow, fits bool) {
	flow = t.FlowOr(Upfront)
	switch {
	case flow == Upfront, t.Capability.Timeout <= longestRun:
		return flow, true
	case t.Capability.namesFlow():
		return flow, false
	}
	return Upfront, true
}

// namesFlow reports whether the merchant has written a flow that binds every way to pay.
func (c *Capability) namesFlow() bool { return c.Flow != "" && c.Flow != Deferred }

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
	return min(max(charge, w.Minimum).RoundUp(w.Unit), held)
}
