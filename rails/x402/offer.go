package x402

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
)

// The size of a challenge, in bytes of JSON. Base64 adds a third.
const (
	// maxChallenge keeps the header under 8 KB, however much room the site gives it.
	maxChallenge = 6000
	// listedChallenge is as far as a bazaar listing may fill one in metadata, which a model pays to read.
	listedChallenge = 4000
	maxURL          = 512
	maxError        = 160
	// maxTicket is room for a ticket that quotes three prices.
	maxTicket = 132
	// listingKey is what a listing takes beside its own length.
	listingKey = len(`,"":` + bazaarExtension)
)

type offer struct {
	// parts has one for each of the rail's mechanisms, in the same order.
	parts      []mechanism.X402Offer
	capability *pipeline.Capability
	// listings is nil unless the site is offered to public directories.
	listings *listings
	// size is the most that a challenge takes without a listing or guests' extensions.
	size int
}

// Offer implements pipeline.Rail.
func (r *Rail) Offer(terms pipeline.Terms) (pipeline.Offer, error) {
	o := &offer{capability: terms.Capability, listings: r.listings}
	for _, m := range r.Set {
		if terms.Capability.PartialOnly && !isPartial(m) {
			o.parts = append(o.parts, mechanism.NoX402Offer)
			continue
		}
		part, err := m.Offer(terms)
		if err != nil {
			return nil, err
		}
		o.parts = append(o.parts, part)
	}

	options := o.allOptions()
	if len(options) == 0 {
		return nil, pipeline.ErrNoOffer
	}
	blank := newChallenge(options, o.resource(""), "", "")
	o.size = len(encode(blank)) + maxURL + maxError + maxTicket + listingKey
	if excess := o.size - maxChallenge; excess > 0 {
		return nil, fmt.Errorf("the x402 challenge would be %d bytes too large for a header: "+
			"shorten the description, or accept fewer networks", excess)
	}
	return o, nil
}

func isPartial(m mechanism.X402) bool {
	_, partial := m.(mechanism.Partial)
	return partial
}

// RoundHold implements pipeline.HoldRounder.
func (r *Rail) RoundHold(price money.Price) money.Price {
	for _, m := range r.Set {
		if partial, ok := m.(mechanism.Partial); ok {
			price = partial.RoundHold(price)
		}
	}
	return price
}

// Ready implements pipeline.Readier. The offer is ready once it has any option to show.
func (o *offer) Ready(ctx context.Context) error {
	var failure error
	ready := false
	for _, option := range o.allOptions() {
		if option.Awaits == nil {
			ready = true
		} else if _, err := option.Awaits.Await(ctx); err != nil {
			failure = err
		}
	}
	if ready || len(o.options()) > 0 {
		return nil
	}
	if failure != nil {
		return failure
	}
	return errors.New("the facilitator settles none of this call's ways to pay; run doctor")
}

// options lists the ways in which a buyer can pay now.
func (o *offer) options() []mechanism.X402Option {
	return slices.DeleteFunc(o.allOptions(), func(option mechanism.X402Option) bool { return option.Awaits != nil })
}

// allOptions includes those that await a facilitator's word.
func (o *offer) allOptions() []mechanism.X402Option {
	var all []mechanism.X402Option
	for _, part := range o.parts {
		all = append(all, part.Accepts()...)
	}
	return all
}

func (o *offer) resource(url string) facilitator.Resource {
	return facilitator.Resource{Description: o.capability.Description, URL: url}
}

// listingsFor returns the capability's listings where the request's URL is its own route, or where
// it is a tool: bazaar can describe no other protocol's envelope.
func (o *offer) listingsFor(req *pipeline.Request) versions {
	switch {
	case o.listings == nil:
		return nil
	case req.Carrier == pipeline.Headers:
		return o.listings.of(subject{capability: o.capability})
	case req.Tool != nil:
		return o.listings.of(subject{capability: o.capability, tool: req.Tool})
	}
	return nil
}

// Way implements pipeline.MixedOffer.
func (o *offer) Way(decoded pipeline.Proof) pipeline.Way {
	p := decoded.(*proof)
	return o.parts[p.mechanism].Way(p.decoded)
}

// Verify implements pipeline.Offer.
func (o *offer) Verify(ctx context.Context, req *pipeline.Request, decoded pipeline.Proof) (journal.Payment, error) {
	p := decoded.(*proof)
	return o.parts[p.mechanism].Verify(ctx, p.decoded, o.details(req, p.sent.Extensions.Others))
}

// VerifyLocally implements pipeline.LocalVerifier.
func (o *offer) VerifyLocally(req *pipeline.Request, decoded pipeline.Proof) (journal.Payment, bool) {
	p := decoded.(*proof)
	verifier, ok := o.parts[p.mechanism].(mechanism.X402LocalVerifier)
	if !ok {
		return journal.Payment{}, false
	}
	return verifier.VerifyLocally(p.decoded, o.details(req, p.sent.Extensions.Others))
}

// TestPayments implements pipeline.TestPayer.
func (o *offer) TestPayments(ctx context.Context, req *pipeline.Request) iter.Seq[pipeline.TestPayment] {
	return mechanism.TestPayments(ctx, o.parts, o.details(req, nil))
}

// details are what the facilitator is told about a purchase, given the buyer's own extensions.
func (o *offer) details(req *pipeline.Request, extensions map[string]jsontext.Value) facilitator.Details {
	// The query stays behind: it is the buyer's input, and facilitators publish these URLs.
	url, _, _ := strings.Cut(resourceURL(req), "?")
	details := facilitator.Details{Resource: o.resource(url), Extensions: map[string]jsontext.Value{}}
	maps.Copy(details.Extensions, extensions)
	if listing := o.listingsFor(req).within(maxListing); listing != nil {
		details.Extensions[bazaarExtension] = listing
	}
	return details
}
