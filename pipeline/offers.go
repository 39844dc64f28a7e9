package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// chooseRails settles which rails sell c. Every price needs a rail, and every
// rail that is named needs a price.
func (p *Pipeline) chooseRails(c *Capability) (err error) {
	if c.Free() || c.Granted {
		return nil
	}
	named := c.Payments != nil
	if !named {
		for _, r := range p.rails {
			if !slices.Contains(c.ExceptPayments, r.Name) {
				c.Payments = append(c.Payments, r.Name)
			}
		}
	}
	if len(c.Payments) == 0 {
		return errors.New(`it has a price and the site has no rail to take it: add "rail x402 { … }"`)
	}
	refusals := map[money.Price][]string{}
	for i, name := range c.Payments {
		r := p.rail(name)
		if r == nil || slices.Contains(c.Payments[:i], name) {
			return fmt.Errorf("payments names %s twice, or there is no such rail: declare it with \"rail %s\"", name, name)
		}
		var reasons []string
		for _, price := range c.Prices {
			if err := r.CanCharge(price); err != nil {
				reasons = append(reasons, fmt.Sprintf("rail %s cannot charge %s: %v", name, price, err))
				refusals[price] = append(refusals[price], reasons[len(reasons)-1])
			}
		}
		if named && len(reasons) > 0 && len(reasons) == len(c.Prices) {
			return errors.New(strings.Join(reasons, "; "))
		}
	}
	for _, price := range c.Prices {
		if len(refusals[price]) == len(c.Payments) {
			return errors.New(strings.Join(refusals[price], "; "))
		}
	}
	c.offers, err = p.offer(c, c.Prices)
	if err == nil && c.PartialOnly && len(c.offers) == 0 {
		return errors.New(`no rail can charge it by its usage: add "rail credit { … }", ` +
			`or x402 on an EVM network without "flow upfront"`)
	}
	return err
}

// railOffer is one rail's offer, with the terms that the pipeline enforces.
type railOffer struct {
	rail  *rail
	offer Offer
	terms Terms
}

// challengeGrace is the time that a buyer has to answer a challenge.
const challengeGrace = 3 * time.Minute

// offer asks each of c's rails for its offer at the prices that it can charge.
func (p *Pipeline) offer(c *Capability, prices []money.Price) ([]railOffer, error) {
	var offers []railOffer
	for _, name := range c.Payments {
		r := p.rail(name)
		terms := Terms{Capability: c, Needed: c.Timeout + r.SettleTimeout}
		terms.Flow = terms.FlowOr(r.Flow)
		terms.Lifetime = terms.Needed + challengeGrace
		for _, price := range prices {
			if held := c.holdOn(r.Rail, price); r.CanCharge(held) == nil {
				terms.Prices = append(terms.Prices, held)
			}
		}
		if terms.Prices == nil {
			continue
		}
		offer, err := r.Offer(terms)
		if errors.Is(err, ErrNoOffer) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("rail %s: %w", name, err)
		}
		offers = append(offers, railOffer{r, offer, terms})
	}
	return offers, nil
}

// awaitOffers lets each offer get ready for a challenge. It fails if none is.
func awaitOffers(ctx context.Context, offers []railOffer) error {
	var failures []error
	for _, o := range offers {
		if readier, ok := o.offer.(Readier); ok {
			if err := readier.Ready(ctx); err != nil {
				failures = append(failures, err)
			}
		}
	}
	if len(failures) < len(offers) {
		return nil
	}
	return errors.Join(failures...)
}

// offerOf returns a rail's offer, or nil.
func offerOf(offers []railOffer, rail string) *railOffer {
	for i := range offers {
		if offers[i].rail.Name == rail {
			return &offers[i]
		}
	}
	return nil
}
