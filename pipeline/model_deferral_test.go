package pipeline_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// The model's limits on the deferred flow, in calls.
const (
	modelExposure   = 3
	modelLossBudget = 15
)

// TestModelOfDeferral is TestModel with most sales deferred, to payers who sometimes empty their wallets.
func TestModelOfDeferral(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		m := newModel(t, seed, func(w *world) pipeline.Rail { return deferringWorld{w} })
		var last *order
		for n := range purchasesPerSeed {
			last = m.newOrder(n, last)
			if last.input == last.name {
				last.payer = fmt.Sprint("payer", n/15+m.random.IntN(2)) // a loss ends a payer's deferral, so new ones keep coming
				if m.random.IntN(5) > 0 {
					last.flow = pipeline.Deferred
				}
			}
			m.empty[last.payer] = m.chance("wallet is empty", 3)
			m.buy(last)
		}
		m.audit()
		m.auditLosses()
	})
}

// deferringWorld is the world as a rail that can defer.
type deferringWorld struct{ *world }

func (w deferringWorld) Offer(terms pipeline.Terms) (pipeline.Offer, error) {
	return deferringOffer{w.world, terms.DeferrableFlow()}, nil
}

type deferringOffer struct {
	*world
	flow pipeline.Flow
}

func (o deferringOffer) Way(pipeline.Proof) pipeline.Way { return pipeline.Way{Flow: o.flow} }

func (o deferringOffer) VerifyLocally(req *pipeline.Request, given pipeline.Proof) (journal.Payment, bool) {
	p := given.(presented)
	return p.payment(req), o.now.Before(p.expires) && !o.chance("smart wallet", 10)
}

// checkAdvance is called when a result leaves ahead of its payment, and holds that to the world's own ledger.
func (m *model) checkAdvance(tx *journal.Transaction) {
	advanced := m.proofs[string(tx.Payment.Evidence)]
	advanced.advanced = true
	m.faults["result left first"]++
	if m.metered { // the limits below count whole calls
		return
	}
	var paid, unpaid, unpaidAtSite int
	for _, p := range m.proofs {
		if p.advanced && !p.paid {
			unpaidAtSite++
		}
		switch {
		case p.payer != advanced.payer:
		case p.paid:
			paid++
		case p.advanced:
			unpaid++
		}
	}
	// A run of the model lasts less than a day, so all of its losses count.
	if unpaid > min(paid, modelExposure) || unpaidAtSite > modelLossBudget {
		m.violate("%s has %d results unpaid and %d paid, and all payers %d unpaid", advanced.payer, unpaid, paid, unpaidAtSite)
	}
}

// auditLosses checks that each result that left and was never paid for is listed as lost.
func (m *model) auditLosses() {
	all, err := m.pipeline.Journal().Transactions(m.t.Context(), journal.Filter{Deferred: true})
	must(m.t, err)
	lost := slices.DeleteFunc(all, func(tx *journal.Transaction) bool { return !tx.Lost() })
	for nonce, p := range m.proofs {
		listed := slices.ContainsFunc(lost, func(tx *journal.Transaction) bool { return string(tx.Payment.Evidence) == nonce })
		if p.advanced && !p.paid && !listed || p.paid && listed {
			m.t.Errorf("%s: paid is %t, and listed as lost is %t", nonce, p.paid, listed)
		}
	}
	if len(lost) == 0 || m.faults["result left first"] < purchasesPerSeed/20 {
		m.t.Errorf("the run proves little: %d losses, with faults %v", len(lost), m.faults)
	}
}

func usdc(units money.Amount) []money.Price {
	return []money.Price{{Amount: units * money.Unit, Currency: "USDC"}}
}
