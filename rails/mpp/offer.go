package mpp

import (
	"context"
	"iter"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/paymentauth"
)

// offer has a part for each of the rail's mechanisms, in the same order.
type offer []offerPart

type offerPart struct {
	mechanism  mechanism.MPPOffer
	challenges *paymentauth.Offer
}

// Offer implements pipeline.Rail.
func (r *Rail) Offer(terms pipeline.Terms) (pipeline.Offer, error) {
	var o offer
	room := maxChallenges
	for i, m := range r.Set {
		offered, err := m.Offer(terms)
		if err != nil {
			return nil, err
		}
		requests := offered.Requests()
		requests = requests[:min(len(requests), room)]
		room -= len(requests)
		challenges, err := r.schemes[i].Offer(terms, requests)
		if err != nil {
			return nil, err
		}
		o = append(o, offerPart{mechanism: offered, challenges: challenges})
	}
	return o, nil
}

// Challenge implements pipeline.Offer.
func (o offer) Challenge(req *pipeline.Request, c pipeline.Challenge, to *pipeline.Wire) {
	for _, part := range o {
		part.challenges.Challenge(req, c, to)
	}
}

// HeaderBytes implements pipeline.Sizer.
func (o offer) HeaderBytes(req *pipeline.Request, c pipeline.Challenge) (size int) {
	for _, part := range o {
		size += part.challenges.HeaderBytes(req, c)
	}
	return size
}

// Advertise implements pipeline.Advertiser.
func (o offer) Advertise() []pipeline.Advertisement {
	var all []pipeline.Advertisement
	for _, part := range o {
		all = append(all, part.challenges.Advertise()...)
	}
	return all
}

// Way implements pipeline.MixedOffer.
func (o offer) Way(decoded pipeline.Proof) pipeline.Way {
	return o[decoded.(*proof).mechanism].mechanism.Way()
}

// Verify implements pipeline.Offer.
func (o offer) Verify(ctx context.Context, req *pipeline.Request, decoded pipeline.Proof) (journal.Payment, error) {
	p := decoded.(*proof)
	part := o[p.mechanism]
	chosen, err := part.challenges.Check(req, p.credential)
	if err != nil {
		return journal.Payment{}, err
	}
	return part.mechanism.Verify(ctx, p.Proof, chosen)
}

// TestPayments implements pipeline.TestPayer.
func (o offer) TestPayments(ctx context.Context, _ *pipeline.Request) iter.Seq[pipeline.TestPayment] {
	var offers []mechanism.MPPOffer
	for _, part := range o {
		offers = append(offers, part.mechanism)
	}
	return mechanism.TestPayments(ctx, offers, facilitator.Details{})
}

// Interface guards.
var (
	_ pipeline.Advertiser = offer{}
	_ pipeline.TestPayer  = offer{}
)
