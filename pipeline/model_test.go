package pipeline_test

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/sqlite"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/reconciler"
)

const purchasesPerSeed = 500

// TestModel drives purchases through the real pipeline and journal in a faulty
// world, and then compares the journal with the world's own ledger.
// AGENT_COMMERCE_MODEL_PURCHASES sets how many.
func TestModel(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		m := newModel(t, seed, (*world).rail)
		var last *order
		for n := range purchasesPerSeed {
			last = m.newOrder(n, last)
			m.buy(last)
		}
		m.audit("payment reused")
	})
}

func eachSeed(t *testing.T, run func(t *testing.T, seed uint64)) {
	purchases, err := strconv.Atoi(cmp.Or(os.Getenv("AGENT_COMMERCE_MODEL_PURCHASES"), "1000"))
	if err != nil {
		t.Fatal(err)
	}
	for seed := range uint64((purchases + purchasesPerSeed - 1) / purchasesPerSeed) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			// In a bubble, the model can wait for the gateway's other goroutines, so the seed decides everything.
			synctest.Test(t, func(t *testing.T) { run(t, seed) })
		})
	}
}

type model struct {
	*world
	t          *testing.T
	store      journal.Store
	pipeline   *pipeline.Pipeline
	reconciler reconciler.Service
	closed     []closedPeriod
}

func newModel(t *testing.T, seed uint64, rail func(*world) pipeline.Rail) *model {
	store, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "journal.db"))
	must(t, err)
	t.Cleanup(func() { must(t, store.Close()) })
	w := &world{
		random: rand.New(rand.NewPCG(seed, 1)), now: time.Unix(1_800_000_000, 0),
		proofs: map[string]*proof{}, backendKeys: map[string]*order{}, faults: map[string]int{},
		empty: map[string]bool{},
	}
	m := &model{world: w, t: t, store: store}

	m.pipeline, err = pipeline.New(pipeline.Config{
		Site: "model", Rails: []pipeline.Rail{rail(w)}, Now: w.clock, Patience: time.Minute, LossBudget: usdc(modelLossBudget),
	})
	must(t, err)
	for _, flow := range append(flows, pipeline.Deferred) {
		must(t, m.pipeline.Register(&pipeline.Capability{
			ID: string(flow), Flow: flow, Executor: w, Prices: usdc(1), Exposure: usdc(modelExposure),
		}))
	}
	must(t, m.pipeline.Bind(&m.reconciler))
	must(t, m.pipeline.Seal())
	m.restart()
	return m
}

var flows = []pipeline.Flow{pipeline.Authorization, pipeline.Upfront}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// restart starts new processes until one lives through recovery.
func (m *model) restart() {
	for {
		m.dead = false
		j := journal.New(&disk{Store: m.store, world: m.world}, m.pipeline.Now)
		if j.Serve(m.t.Context()) == nil {
			m.pipeline.Attach(j)
			return
		}
	}
}

// pass lets time go by, in which late payments land and the reconciler works.
func (m *model) pass(d time.Duration) {
	m.now = m.now.Add(d)
	m.closeIfDue()
	m.late = slices.DeleteFunc(m.late, func(p *proof) bool {
		lands := m.calm || m.random.IntN(3) == 0
		if lands {
			p.land()
		}
		return lands
	})
	ctx, j := m.t.Context(), m.pipeline.Journal()
	if _, err := j.Recover(ctx); err != nil || m.dead {
		m.restart()
	}
	if !m.calm && m.random.IntN(20) > 0 {
		return
	}
	for _, kind := range []journal.Filter{{Unresolved: true, Deferred: true}, {Unresolved: true, Watched: true}} {
		must(m.t, m.reconciler.Sweep(ctx, kind, func(look func()) { look() }))
	}
	if m.dead {
		m.restart()
	}
}

// newOrder is what a buyer wants next. It is sometimes the last order over again, which only a key tells apart.
func (m *model) newOrder(n int, last *order) *order {
	o := &order{name: fmt.Sprint("order ", n), keyed: m.random.IntN(3) == 0}
	o.input = o.name
	o.payer = fmt.Sprint("payer", m.random.IntN(20))
	o.flow = flows[m.random.IntN(2)]
	if last != nil && last.input == last.name && (o.keyed || last.keyed) && m.chance("same input again", 30) {
		o.input, o.payer, o.flow = last.input, last.payer, last.flow
	}
	return o
}

// The ways in which buyers retry.
const (
	sameProof = iota
	stockClient
	withoutTicket
	habits
)

// buy is one buyer wanting one result, and retrying until it comes or they give up.
func (m *model) buy(o *order) {
	habit := m.random.IntN(habits)
	header := http.Header{}
	if o.keyed {
		header.Set("Idempotency-Key", o.name)
	}
	var p *proof
	// present signs a proof if the buyer's habit calls for a new one, and returns the headers that carry it.
	present := func() http.Header {
		if p == nil || habit != sameProof {
			p = m.sign(o)
			if habit != withoutTicket {
				p.ticket = m.ticket(o)
			}
		}
		header.Set("Nonce", p.nonce)
		header.Set("Ticket", string(p.ticket))
		return header.Clone()
	}
	for range 1 + m.random.IntN(8) {
		// A buyer who can name the purchase may also lose an answer that the gateway believes delivered.
		lostUnnoticed := (o.keyed || habit == sameProof) && m.chance("answer lost unnoticed", 10)
		out := m.callAndRetry(o, present)
		if out.Problem != nil && out.Problem.Status == http.StatusPaymentRequired {
			p = nil
		}
		m.pass(time.Duration(m.random.IntN(20)) * time.Second)
		declined := slices.ContainsFunc(o.payments(), func(p *proof) bool { return p.declined })
		if o.served && !lostUnnoticed || declined && m.chance("buyer takes no for an answer", 50) {
			break
		}
	}

	for _, p := range o.proofs {
		if p.paid && m.chance("proof read from the chain", 20) {
			out := m.check(m.send(m.t.Context(), &buyer{order: o}, http.Header{"Nonce": {p.nonce}}), false)
			if (out.Result != nil || out.Transaction != nil) && p.ticket != "" {
				m.violate("a stranger learnt of %s", p.nonce)
			}
			m.pass(0)
		}
	}
}

// exchange is one request and what the gateway made of it.
type exchange struct {
	ctx       context.Context
	order     *order
	cancelKey []byte
	// cancelled says that the buyer no longer listens, and that the gateway has recorded so.
	cancelled bool
	stream    *httptest.ResponseRecorder
	out       *pipeline.Outcome
	// first is the transaction as it stood when the answer began.
	first *journal.Transaction
}

func (m *model) send(ctx context.Context, b *buyer, header http.Header) *exchange {
	m.now = m.now.Add(time.Millisecond) // ids of one millisecond sort at random, and the seed must decide everything
	o := b.order
	x := &exchange{ctx: ctx, order: o, cancelKey: journal.Key("call", m.now.String()), stream: httptest.NewRecorder()}
	b.cancel = func() { m.cancel(x) }
	x.out = m.pipeline.Call(&pipeline.Request{
		Capability: m.pipeline.Capability(string(o.flow)), Channel: "model", Input: pipeline.JSONInput(fmt.Appendf(nil, `{"order":%q}`, o.input)),
		Caller: &pipeline.Caller{HTTP: (&http.Request{}).WithContext(context.WithValue(ctx, buyerKey{}, b))}, Wire: pipeline.Wire{Header: header},
		IdempotencyKey: header.Get("Idempotency-Key"), CancelKey: x.cancelKey,
		Stream: func(head *pipeline.Outcome) http.ResponseWriter {
			x.first = head.Transaction
			return x.stream
		},
	})
	x.first = cmp.Or(x.first, x.out.Transaction)
	return x
}

// cancel is a buyer's notice that it has given up on a call. One that the gateway fails to record is as good as not sent.
func (m *model) cancel(x *exchange) {
	found, err := m.pipeline.Cancel(m.t.Context(), x.cancelKey)
	x.cancelled = x.cancelled || found && err == nil && !m.dead
}

// ticket fetches a challenge.
func (m *model) ticket(o *order) pipeline.Ticket {
	challenge := m.send(m.t.Context(), &buyer{order: o}, http.Header{}).out
	challenge.Finish(nil)
	return pipeline.Ticket(challenge.Wire.Header.Get("Ticket"))
}

// callAndRetry makes a buyer's request, and returns the last outcome. A buyer who hangs up
// may retry at once, while the gateway is still working on the first request.
func (m *model) callAndRetry(o *order, present func() http.Header) *pipeline.Outcome {
	ctx, cancel := context.WithCancel(m.t.Context())
	defer cancel()
	var retry chan *exchange
	hangUp := func() {
		faults := m.countFaults()
		cancel()
		synctest.Wait() // for the gateway to record that the buyer has left
		recorded := !m.dead && m.countFaults() == faults
		if recorded && retry == nil && m.chance("retry overlaps its purchase", 50) {
			retry = make(chan *exchange, 1)
			header := present()
			go func() { retry <- m.send(m.t.Context(), &buyer{order: o}, header) }()
			synctest.Wait() // for the retry to begin waiting, which it does until the clock moves
		}
	}
	out := m.check(m.send(ctx, &buyer{order: o, hangUp: hangUp}, present()), true)
	if retry != nil {
		m.clock() // it is the retry's turn
		out = m.check(<-retry, true)
	}
	return out
}

// check compares what a request was shown with the ledger, and finishes it.
func (m *model) check(x *exchange, byBuyer bool) *pipeline.Outcome {
	o, out := x.order, x.out
	body := x.stream.Body.String()
	if out.Problem == nil && !out.Streamed {
		body = string(out.Result.Body)
	}
	if body != "" && x.first.Collecting() {
		m.checkAdvance(x.first)
	} else if body != "" && !slices.ContainsFunc(o.payments(), func(p *proof) bool { return p.paid && p.paysFor == o }) {
		m.violate("%s was delivered unpaid", o.name)
	}
	if out.Problem == nil && body != "" && body != o.name+" done" {
		m.violate("%s got %q", o.name, body)
	}
	if out.Problem != nil && out.Problem.Code == pipeline.PaymentUnknown && out.Wire.Header != nil {
		m.violate("%s was challenged while unknown", o.name)
	}

	var err error
	if !out.Streamed && (!m.step("before answering") || m.chance("write fails", 3)) {
		err = errDisk
	}
	written := body != "" && out.Problem == nil && err == nil && x.ctx.Err() == nil
	out.Finish(err)
	must(m.t, m.pipeline.Journal().Close()) // waits for the delivery's record; the disk stays open
	if written && byBuyer && m.chance("buyer cancels as the answer comes", 4) {
		m.cancel(x)
	}
	if written && !x.cancelled && (byBuyer || o.proofs[0].ticket == "") {
		o.served = true
	}
	if m.dead {
		m.restart()
	}
	return out
}

// audit lets everything pending come to an end, then checks each payment. The run must have met the rare events.
func (m *model) audit(rare ...string) {
	m.calm = true
	m.pass(0)
	m.pass(2 * time.Hour) // longer than the reconciler ever pauses
	all, err := m.pipeline.Journal().Transactions(m.t.Context(), journal.Filter{})
	must(m.t, err)

	settled, delivered := map[string]int{}, map[*order]int{}
	for _, tx := range all {
		p := m.proofs[string(tx.Payment.Evidence)]
		switch {
		case tx.Open() || tx.Unresolved():
			m.violate("%s is still %s", p.nonce, tx.Payment.Status)
		case tx.Payment.Status != journal.Settled:
		case !tx.Owed() && !tx.Unconfirmed() && !p.paysFor.served:
			m.violate("%s is paid, and neither delivered nor listed", p.nonce)
		default:
			settled[p.nonce]++
		}
		if tx.Delivery.Status == journal.Delivered {
			delivered[p.paysFor]++
		}
	}
	for nonce, p := range m.proofs {
		if want := map[bool]int{true: 1}[p.paid]; settled[nonce] != want {
			m.violate("%s was paid %d times, and the journal has %d", nonce, want, settled[nonce])
		}
	}
	m.auditTakings()
	for _, violation := range m.violations {
		m.t.Error(violation)
	}
	rare = append(rare, "retry overlaps its purchase", "same input again", "buyer cancels during the run", "settlement repeated")
	missed := slices.ContainsFunc(rare, func(fault string) bool { return m.faults[fault] == 0 })
	if len(m.faults) < 25 || missed || len(delivered) < purchasesPerSeed/2 {
		m.t.Errorf("the run proves little: %d deliveries, with faults %v", len(delivered), m.faults)
	}
}
