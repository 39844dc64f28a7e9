package pipeline_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/credit"
)

const (
	balances = 4
	// granted runs out before the last purchases.
	granted = purchasesPerSeed / balances * 4 / 5 * money.Unit
)

// TestModelOfCredit is TestModel for payments from a balance, where the journal itself holds the money.
func TestModelOfCredit(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		m := newModel(t, seed, func(w *world) pipeline.Rail { return &prepaid{world: w} })
		m.calm = true
		for i := range balances {
			grant := journal.BalanceChange{ID: fmt.Sprint("balance", i), Site: "model", Mode: journal.Test, Currency: "USDC", Amount: granted, ByOperator: true}
			must(t, m.pipeline.Journal().Commit(t.Context(), journal.Change{Effects: journal.Effects{Balances: []journal.BalanceChange{grant}}}))
		}
		m.calm = false
		var orders []*order
		for n := range purchasesPerSeed {
			orders = append(orders, m.spend(n))
		}
		m.auditCredit(orders)
	})
}

// prepaid is the world as a credit rail. Each request gets a proof, which only names its order and its balance.
type prepaid struct {
	*world
	tender credit.Tender
}

func (r *prepaid) Bind(p *pipeline.Pipeline) error {
	r.tender.Pipeline = p
	return nil
}

func (r *prepaid) Info() pipeline.RailInfo {
	return pipeline.RailInfo{Name: "model", Mode: journal.Test, Flow: pipeline.Upfront, Tender: r.tender, Standing: true}
}

func (r *prepaid) Offer(pipeline.Terms) (pipeline.Offer, error) { return r, nil }

func (r *prepaid) Decode(req *pipeline.Request) (pipeline.Proof, error) {
	return token{presented{proof: r.proofs[req.Wire.Header.Get("Nonce")]}}, nil
}

func (*prepaid) Verify(_ context.Context, req *pipeline.Request, given pipeline.Proof) (journal.Payment, error) {
	p := given.(token)
	return journal.Payment{Payer: p.payer, Price: req.Prices[0], Evidence: []byte(p.nonce)}, nil
}

type token struct{ presented }

func (token) Identity() pipeline.Identity { return pipeline.Identity{} }

// spend is buy, on credit.
func (m *model) spend(n int) *order {
	o := &order{name: fmt.Sprint("order ", n), flow: pipeline.Upfront, keyed: m.random.IntN(2) == 0}
	o.input = o.name
	o.payer = fmt.Sprint("balance", m.random.IntN(balances))
	header := http.Header{}
	if o.keyed {
		header.Set("Idempotency-Key", o.name)
	}
	present := func() http.Header {
		p := m.sign(o)
		p.paid, p.settling = true, true
		header.Set("Nonce", p.nonce)
		return header.Clone()
	}
	for range 1 + m.random.IntN(8) {
		m.callAndRetry(o, present)
		m.pass(time.Duration(m.random.IntN(20)) * time.Second)
		if o.served && (!o.keyed || !m.chance("answer lost unnoticed", 10)) {
			break
		}
		o.lost, o.served = o.lost || o.served, false
	}
	return o
}

func (m *model) auditCredit(orders []*order) {
	m.calm = true
	m.pass(time.Hour)
	j := m.pipeline.Journal()
	all, err := j.Transactions(m.t.Context(), journal.Filter{})
	must(m.t, err)
	debits, spent := map[*order]int{}, map[string]money.Amount{}
	for _, tx := range all {
		o := m.proofs[string(tx.Payment.Evidence)].order
		switch {
		case tx.Open() || tx.Unresolved():
			m.violate("%s is still %s", o.input, tx.Payment.Status)
		case tx.Payment.Status == journal.Settled:
			debits[o]++
			if spent[tx.Payment.Payer] += tx.Payment.Price.Amount; !o.served && !o.lost && !tx.Owed() && !tx.Unconfirmed() {
				m.violate("%s is paid, and neither delivered nor owed", o.input)
			}
		}
	}
	for _, o := range orders {
		if debits[o] > 1 || o.served && debits[o] == 0 {
			m.violate("%s was debited %d times; served: %t", o.input, debits[o], o.served)
		}
	}
	sums := m.auditBooks()
	for id, amount := range spent {
		if sums.credit[id] != granted-amount || sums.received != 0 {
			m.violate("%s has spent %s, and the entries add up to %+v", id, amount, sums)
		}
		balance, err := j.Balance(m.t.Context(), id)
		if must(m.t, err); balance.Amount+amount != granted {
			m.violate("%s has %s left after spending %s", id, balance.Amount, amount)
		}
	}
	for _, violation := range m.violations {
		m.t.Error(violation)
	}
	if len(m.faults) < 10 || len(debits) < purchasesPerSeed/2 {
		m.t.Errorf("the run proves little: %d debits, with faults %v", len(debits), m.faults)
	}
}
