package pipeline_test

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// wallet is a rail with one payer, whose proofs are each verified against its whole balance, as on a chain.
type wallet struct {
	partial bool
	// showsFunds lets the gateway read the balance, and lagging has Verify accept every proof.
	showsFunds, lagging bool
	// charge is what the backend asks for, if that is not the price.
	charge *money.Amount

	mu                     sync.Mutex
	balance                money.Amount
	runs, running, busiest int
}

func (w *wallet) Info() pipeline.RailInfo {
	return pipeline.RailInfo{Name: "wallet", Mode: journal.Test, Flow: pipeline.Authorization, SettleTimeout: time.Minute, PartialCapture: w.partial}
}
func (*wallet) CanCharge(money.Price) error                                     { return nil }
func (w *wallet) Offer(pipeline.Terms) (pipeline.Offer, error)                  { return w, nil }
func (*wallet) Challenge(*pipeline.Request, pipeline.Challenge, *pipeline.Wire) {}

func (w *wallet) Decode(req *pipeline.Request) (pipeline.Proof, error) {
	return cheque{w, req.Wire.Header.Get("Nonce")}, nil
}

func (w *wallet) Verify(_ context.Context, req *pipeline.Request, _ pipeline.Proof) (journal.Payment, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.balance < req.Prices[0].Amount && !w.lagging {
		return journal.Payment{}, fmt.Errorf("the wallet holds %s", w.balance)
	}
	return journal.Payment{Payer: "payer", Price: req.Prices[0]}, nil
}

func (w *wallet) Funds(context.Context, *journal.Payment) (money.Amount, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.showsFunds {
		return 0, pipeline.ErrNoEvidence
	}
	return w.balance, nil
}

// Execute is a backend that takes five seconds.
func (w *wallet) Execute(_ context.Context, run *pipeline.Run, out http.ResponseWriter) error {
	w.mu.Lock()
	w.runs++
	w.running++
	w.busiest = max(w.busiest, w.running)
	w.mu.Unlock()
	time.Sleep(5 * time.Second)
	w.mu.Lock()
	w.running--
	w.mu.Unlock()
	run.Charge = w.charge
	out.WriteHeader(http.StatusOK)
	return nil
}

type cheque struct {
	*wallet
	nonce string
}

func (c cheque) Identity() pipeline.Identity {
	return pipeline.Identity{ReplayKeys: [][]byte{journal.Key("cheque", c.nonce)}}
}
func (cheque) Receipt(*pipeline.Request, *journal.Transaction, *pipeline.Wire) {}

func (c cheque) Settle(_ context.Context, tx *journal.Transaction) pipeline.Settlement {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.balance < tx.Payment.Price.Amount {
		return pipeline.Settlement{Verdict: pipeline.Refused, Reason: "insufficient funds"}
	}
	c.balance -= tx.Payment.Price.Amount
	return pipeline.Settlement{Verdict: pipeline.Settled}
}

// spend sends so many proofs at once for a capability that costs one unit, and returns the transactions of those that were served.
func (w *wallet) spend(t *testing.T, proofs int) (served []*journal.Transaction) {
	m := newModel(t, 0, (*world).rail)
	m.calm = true
	p, err := pipeline.New(pipeline.Config{Site: "shop", Rails: []pipeline.Rail{w}})
	must(t, err)
	must(t, p.Register(&pipeline.Capability{ID: "work", Executor: w, Prices: []money.Price{{Amount: money.Unit, Currency: "USDC"}}}))
	must(t, p.Seal())
	p.Attach(m.pipeline.Journal())

	var calls sync.WaitGroup
	var ids sync.Map
	for n := range proofs {
		calls.Go(func() {
			out := p.Call(&pipeline.Request{
				Capability: p.Capability("work"), Input: pipeline.JSONInput(fmt.Appendf(nil, `{"n":%d}`, n)),
				Caller: &pipeline.Caller{HTTP: new(http.Request)}, Wire: pipeline.Wire{Header: http.Header{"Nonce": {strconv.Itoa(n)}}},
			})
			if out.Problem == nil {
				ids.Store(out.Transaction.ID, nil)
			}
			out.Finish(nil)
		})
	}
	calls.Wait()
	must(t, p.Journal().Close()) // waits for the deliveries' records; the disk stays open
	for id := range ids.Range {
		tx, err := p.Journal().Transaction(t.Context(), id.(string))
		must(t, err)
		served = append(served, tx)
	}
	return served
}

func TestOnlyARailWithPartialCaptureTakesLessThanWasAuthorized(t *testing.T) {
	for partial, want := range map[bool]money.Amount{true: money.Unit / 10, false: money.Unit} {
		synctest.Test(t, func(t *testing.T) {
			w := &wallet{partial: partial, balance: money.Unit, charge: new(money.Unit / 10)}
			payment := w.spend(t, 1)[0].Payment
			if payment.Authorized != money.Unit || payment.Captured() != want || w.balance != money.Unit-want {
				t.Errorf("partial %t: authorized %s, captured %s, and %s is left", partial, payment.Authorized, payment.Captured(), w.balance)
			}
		})
	}
}

func TestAWalletWithOnePriceGetsFewRuns(t *testing.T) {
	for _, w := range []*wallet{{}, {showsFunds: true}, {lagging: true}, {lagging: true, showsFunds: true}} {
		synctest.Test(t, func(t *testing.T) {
			w.balance = money.Unit
			if served := w.spend(t, 200); len(served) != 1 || w.runs > 8 {
				t.Errorf("funds shown %t, lagging %t: %d served, with %d runs", w.showsFunds, w.lagging, len(served), w.runs)
			}
		})
	}
}

func TestAFundedWalletHasAllItsCallsServed(t *testing.T) {
	for _, showsFunds := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			w := &wallet{showsFunds: showsFunds, balance: 200 * money.Unit}
			if served := w.spend(t, 200); len(served) != 200 || w.runs != 200 || showsFunds && w.busiest != 200 {
				t.Errorf("funds shown %t: %d served, with %d runs and %d at once", showsFunds, len(served), w.runs, w.busiest)
			}
		})
	}
}
