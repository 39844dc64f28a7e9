package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const (
	// evidencePatience is how long a test payment may take to be found, with its confirmations.
	evidencePatience = 3 * time.Minute
	// buyPatience bounds one rail's test purchases.
	buyPatience = 15 * time.Minute
)

// ErrLiveMoney is why Buy does nothing on a live site.
var ErrLiveMoney = errors.New("--buy spends test money only, and this site takes live money; " +
	"run it on a copy of the configuration with test networks and test keys")

// Buy pays each rail's lowest price in each of its ways, with test money and through the site's own providers. It runs no
// backend and writes nothing to the journal.
func Buy(ctx context.Context, p *pipeline.Pipeline) ([]pipeline.Check, error) {
	if p.Mode() != journal.Test {
		return nil, ErrLiveMoney
	}
	var checks []pipeline.Check
	for _, rail := range p.Config().Rails {
		checks = append(checks, buyOn(ctx, p, rail)...)
	}
	return checks, nil
}

func buyOn(ctx context.Context, p *pipeline.Pipeline, rail pipeline.Rail) []pipeline.Check {
	info := rail.Info()
	if info.Tender != nil { // it has no provider
		return nil
	}
	name := "buy " + info.Name
	offers := cheapestOffers(p, rail)
	if len(offers) == 0 {
		capability, offer := sampleOffer(rail)
		offers = []testOffer{{capability: capability, offer: offer}}
	}

	ctx, cancel := context.WithTimeout(ctx, buyPatience)
	defer cancel()
	var checks []pipeline.Check
	tried := map[string]bool{}
	for _, o := range offers {
		payer, ok := o.offer.(pipeline.TestPayer)
		if !ok {
			return []pipeline.Check{warning(name, "not tried: the rail has no test payment to make", "buy from the site with a client")}
		}
		var names []string
		for test := range payer.TestPayments(ctx, testRequest(p, o.capability)) {
			if tried[test.Name] {
				continue
			}
			names = append(names, test.Name)
			purchase := testPurchase{name: name + " " + test.Name, rail: rail, tx: testTransaction(p, info.Name, o.capability, test)}
			checks = append(checks, purchase.run(ctx, test)...)
		}
		for _, name := range names {
			tried[name] = true
		}
	}
	return checks
}

func testTransaction(p *pipeline.Pipeline, rail string, c *pipeline.Capability, test pipeline.TestPayment) *journal.Transaction {
	now := p.Now()
	tx := &journal.Transaction{ID: journal.NewID(now), Mode: journal.Test, Capability: c.ID, CreatedAt: now}
	tx.Payment = test.Payment
	tx.Payment.Rail = rail
	tx.Payment.Authorized = test.Payment.Price.Amount
	return tx
}

// testOffer is an offer to make test payments for.
type testOffer struct {
	capability *pipeline.Capability
	offer      pipeline.Offer
	amount     money.Amount
}

// cheapestOffers returns the rail's offers with the lowest prices, which are those that a provider's minimum would
// refuse. There is one for each currency, and for metered calls and others, since each may be paid in another way.
func cheapestOffers(p *pipeline.Pipeline, rail pipeline.Rail) []testOffer {
	type kind struct {
		currency string
		metered  bool
	}
	var all []testOffer
	var kinds []kind
	for _, capability := range p.Capabilities() {
		for seller, offer := range capability.Offers {
			if seller.Info().Name != rail.Info().Name {
				continue
			}
			for _, price := range capability.Prices {
				if rail.CanCharge(price) != nil {
					continue
				}
				candidate := testOffer{capability: capability, offer: offer, amount: price.Amount}
				at := slices.Index(kinds, kind{price.Currency, capability.Metered})
				if at < 0 {
					kinds = append(kinds, kind{price.Currency, capability.Metered})
					all = append(all, candidate)
				} else if candidate.amount < all[at].amount {
					all[at] = candidate
				}
			}
		}
	}
	slices.SortStableFunc(all, func(a, b testOffer) int { return cmp.Compare(a.amount, b.amount) })
	return all
}

// sampleOffer is for a rail that sells nothing at a fixed price, such as a checkout's. It may return no offer.
func sampleOffer(rail pipeline.Rail) (*pipeline.Capability, pipeline.Offer) {
	capability := &pipeline.Capability{ID: "doctor"}
	for _, price := range []money.Price{{Amount: money.Unit / 100, Currency: "USDC"}, {Amount: 5 * money.Unit, Currency: "USD"}} {
		if rail.CanCharge(price) != nil {
			continue
		}
		offer, err := rail.Offer(pipeline.Terms{
			Capability: capability, Prices: []money.Price{price}, Flow: rail.Info().Flow, Lifetime: buyPatience,
		})
		if err == nil {
			return capability, offer
		}
	}
	return capability, nil
}

// testRequest stands for a call of the capability's route, which a facilitator is told about.
func testRequest(p *pipeline.Pipeline, capability *pipeline.Capability) *pipeline.Request {
	base := p.Config().PublicURL
	if base == "" {
		base = "http://localhost"
	}
	return &pipeline.Request{
		Capability: capability, Channel: "http", URL: base + capability.Route.Path, Carrier: pipeline.Headers,
		Caller: &pipeline.Caller{HTTP: new(http.Request), BaseURL: base}, Input: pipeline.JSONInput(nil),
	}
}

// testPurchase takes one test payment through the provider's steps.
type testPurchase struct {
	name string
	rail pipeline.Rail
	tx   *journal.Transaction
}

// run gives a line to each step, and stops at a payment that was not made.
func (t testPurchase) run(ctx context.Context, test pipeline.TestPayment) []pipeline.Check {
	const providerRemedy = "the cause is in the provider's account or in the rail's settings; the provider's own log has its full message"
	remedy := test.Remedy
	if errors.Is(test.Err, pipeline.ErrUnavailable) {
		remedy = providerRemedy
	}
	accepted := fmt.Sprintf("the provider accepts %s for %s", t.tx.Payment.Price, t.tx.Capability)
	checks := []pipeline.Check{pipeline.Checked(t.name+" verify", accepted, test.Err, remedy)}
	if test.Err != nil {
		return checks
	}

	settleCtx, cancel := context.WithTimeout(ctx, t.rail.Info().SettleTimeout)
	defer cancel()
	settlement := test.Settle(settleCtx, t.tx)
	checks = append(checks, pipeline.Checked(t.name+" settle", "paid, as "+settlement.Reference, failureOf(settlement), providerRemedy))
	if settlement.Verdict != pipeline.Settled {
		return checks
	}

	if investigator, ok := t.rail.(pipeline.Investigator); ok {
		checks = append(checks, t.find(ctx, investigator))
	}
	if refunder, ok := t.rail.(pipeline.Refunder); ok {
		t.tx.Payment.Reference = settlement.Reference
		refund := refunder.Refund(ctx, t.tx)
		checks = append(checks, pipeline.Checked(t.name+" refund", "refunded, as "+refund.Reference, failureOf(refund),
			"see that the key may write refunds"))
	}
	return checks
}

// find looks for the payment without its reference, as the reconciler must when a settlement's answer is lost.
func (t testPurchase) find(ctx context.Context, investigator pipeline.Investigator) pipeline.Check {
	name := t.name + " evidence"
	deadline := time.Now().Add(evidencePatience)
	ctx, cancel := context.WithDeadline(ctx, deadline.Add(patience))
	defer cancel()
	for {
		found, err := investigator.Investigate(ctx, t.tx)
		if errors.Is(err, pipeline.ErrNoEvidence) {
			return warning(name, "not looked for: "+err.Error(), "add `rpc URL` to the rail, or an unknown payment waits for the operator")
		}
		if found.Verdict != pipeline.Unknown || ctx.Err() != nil || time.Now().After(deadline) {
			if err == nil {
				err = failureOf(found)
			}
			return pipeline.Checked(name, "found without its reference, as "+found.Reference, err,
				"the provider called it paid; check the provider, and that the rail's source of evidence is up to date")
		}
		time.Sleep(time.Second)
	}
}

// failureOf returns nil if the money moved.
func failureOf(settlement pipeline.Settlement) error {
	switch settlement.Verdict {
	case pipeline.Settled:
		return nil
	case pipeline.Refused:
		return errors.New("refused: " + settlement.Reason)
	case pipeline.NotSent:
		return errors.New("not attempted: " + settlement.Reason)
	}
	return errors.New("the outcome is unknown: " + settlement.Reason)
}
