package pipeline_test

import (
	"context"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// What the model's chain can settle. Every call's ceiling is one whole unit of money.
const (
	modelMinimum   = money.Unit / 10
	modelTokenUnit = money.Unit / 1000
)

// TestModelOfUsage is TestModel with proofs that authorize a ceiling, of which the call's usage is captured.
func TestModelOfUsage(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		m := newModel(t, seed, func(w *world) pipeline.Rail { return meteringWorld{w} })
		m.metered = true
		var last *order
		for n := range purchasesPerSeed {
			last = m.newOrder(n, last)
			if last.flow == pipeline.Upfront { // usage is not known up front
				last.flow = pipeline.Deferred
			}
			if !m.chance("call uses nothing", 10) {
				last.usage = 1 + money.Amount(m.random.Int64N(int64(money.Unit*11/10)))
			}
			m.buy(last)
		}
		m.audit("call uses nothing")
		m.auditAmounts()
	})
}

// due is what the world expects to be charged for a usage.
func due(usage money.Amount) money.Amount {
	if usage == 0 {
		return 0
	}
	units := (usage + modelTokenUnit - 1) / modelTokenUnit
	return min(max(units*modelTokenUnit, modelMinimum), money.Unit)
}

// meteringWorld is the world as a rail that can take a part of what a proof authorizes.
type meteringWorld struct{ *world }

func (w meteringWorld) Info() pipeline.RailInfo {
	info := w.world.Info()
	info.PartialCapture = true
	info.SettleTimeout = time.Second // a run must end this long before its proof expires
	return info
}

func (w meteringWorld) Offer(terms pipeline.Terms) (pipeline.Offer, error) {
	return meteringOffer{w.world, terms.DeferrableFlow()}, nil
}

func (w meteringWorld) Decode(req *pipeline.Request) (pipeline.Proof, error) {
	proof, err := w.world.Decode(req)
	if proof == nil {
		return nil, err
	}
	return ceilingProof{proof.(presented)}, err
}

func (w meteringWorld) Resend(ctx context.Context, tx *journal.Transaction, token string) pipeline.Settlement {
	if tx.Payment.Price.Amount == 0 {
		return w.proofs[string(tx.Payment.Authorization)].waive()
	}
	w.proofs[string(tx.Payment.Authorization)].ask(tx.Payment.Price.Amount)
	return w.world.Resend(ctx, tx, token)
}

func (w meteringWorld) Investigate(ctx context.Context, tx *journal.Transaction) (pipeline.Settlement, error) {
	if tx.Payment.Price.Amount == 0 && !tx.Unpaid() {
		return w.proofs[string(tx.Payment.Evidence)].waive(), nil
	}
	return w.world.Investigate(ctx, tx)
}

type meteringOffer struct {
	*world
	flow pipeline.Flow
}

func (o meteringOffer) Way(pipeline.Proof) pipeline.Way {
	return pipeline.Way{Flow: o.flow, PartialCapture: true, Minimum: modelMinimum, Unit: modelTokenUnit}
}

func (o meteringOffer) Verify(ctx context.Context, req *pipeline.Request, given pipeline.Proof) (journal.Payment, error) {
	return o.world.Verify(ctx, req, given.(ceilingProof).presented)
}

type ceilingProof struct{ presented }

func (p ceilingProof) Settle(ctx context.Context, tx *journal.Transaction) pipeline.Settlement {
	if tx.Payment.Price.Amount == 0 {
		return p.waive()
	}
	p.ask(tx.Payment.Price.Amount)
	return p.presented.Settle(ctx, tx)
}

// ask notes the amount of a settlement. If the proof lands, it moves that much.
func (p *proof) ask(amount money.Amount) {
	w := p.world
	switch {
	case w.dead:
		return
	case amount > due(p.order.usage):
		w.violate("%s is settled for %s, and its call used %s", p.nonce, amount, p.order.usage)
	case amount != due(amount):
		w.violate("%s is settled for %s, which the chain cannot move", p.nonce, amount)
	case p.settling && amount != p.amount:
		w.violate("%s is settled for %s after %s", p.nonce, amount, p.amount)
	}
	if !p.paid {
		p.amount = amount
	}
}

// waive settles a proof for nothing, which asks nobody.
func (p *proof) waive() pipeline.Settlement {
	if !p.world.step("before waiving") {
		return pipeline.Settlement{}
	}
	if p.amount != 0 && (p.settling || p.paid) {
		p.world.violate("%s is settled for nothing after %s", p.nonce, p.amount)
	}
	p.amount = 0
	p.paid = true
	p.settling = true
	return pipeline.Settlement{Verdict: pipeline.Settled}
}

// auditAmounts checks that the journal has what each proof moved. That is the call's whole usage, unless its
// result flowed ahead of the payment and a crash lost a part of the count.
func (m *model) auditAmounts() {
	all, err := m.pipeline.Journal().Transactions(m.t.Context(), journal.Filter{})
	must(m.t, err)
	for _, tx := range all {
		p := m.proofs[string(tx.Payment.Evidence)]
		if tx.Payment.Status != journal.Settled {
			continue
		}
		if tx.Payment.Price.Amount != p.amount || tx.Payment.Authorized != money.Unit {
			m.t.Errorf("%s moved %s, and the journal has %s of %s", p.nonce, p.amount, tx.Payment.Price, tx.Payment.Authorized)
		}
		if p.amount != due(p.order.usage) && !p.streamedAhead {
			m.t.Errorf("%s moved %s, and its call used %s", p.nonce, p.amount, p.order.usage)
		}
	}
}
