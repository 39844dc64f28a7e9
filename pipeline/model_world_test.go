package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// world is everything outside the gateway: a chain, a backend and a disk, each
// unreliable by one seed. It keeps its own ledger and never reads the journal.
type world struct {
	random *rand.Rand
	now    time.Time
	turn   sync.Mutex
	proofs map[string]*proof
	// backendKeys has the order that each backend key was used for.
	backendKeys map[string]*order
	// late holds proofs that someone will submit later.
	late []*proof
	// empty has the payers whose wallets are empty for now.
	empty map[string]bool
	// metered says that the backend reports each order's usage.
	metered bool
	// calm turns every fault off.
	calm bool
	// dead says that the gateway has crashed, so nothing it still does has an effect.
	dead       bool
	faults     map[string]int
	violations []string
}

// order is one thing that a buyer wants, however many requests that takes.
type order struct {
	// name is its own, and the backend's answer holds it. Two orders can have one input.
	name, input string
	payer       string
	flow        pipeline.Flow
	keyed       bool
	proofs      []*proof
	// usage is what its call costs, in a metered world.
	usage money.Amount
	// reused is a declined order's payment, which has paid for this one.
	reused *proof
	// key is the backend key of its last run, unless the backend declined that.
	key string
	// served says that the result reached the buyer, or at least left the gateway unnoticed.
	served bool
	// lost takes the place of served, on credit, for a result that left and never arrived. If a crash
	// kept that from being recorded and the retry's run fails, the debit is rightly returned.
	lost bool
}

type proof struct {
	world   *world
	order   *order
	nonce   string
	payer   string
	expires time.Time
	ticket  pipeline.Ticket
	runs    int
	paid    bool
	// settling says that the gateway's settlement moved the money, or will.
	settling bool
	// advanced says that a result has left before it was paid.
	advanced bool
	// amount is what its settlement moves, in a metered world. streamedAhead says that a stream flowed before that was known.
	amount        money.Amount
	streamedAhead bool
	// declined says that the backend declined the last run that it paid for.
	declined bool
	// paysFor is the order of that run: its own, unless it has been reused.
	paysFor *order
}

// payments are the proofs that may pay for an order.
func (o *order) payments() []*proof {
	if o.reused != nil {
		return append(slices.Clone(o.proofs), o.reused)
	}
	return o.proofs
}

// sign makes a new proof for an order.
func (w *world) sign(o *order) *proof {
	p := &proof{world: w, order: o, paysFor: o, nonce: fmt.Sprintf("%s.%d", o.name, len(o.proofs)), payer: o.payer, expires: w.now.Add(time.Minute)}
	o.proofs = append(o.proofs, p)
	w.proofs[p.nonce] = p
	return p
}

func (w *world) chance(fault string, percent int) bool {
	if w.calm || w.random.IntN(100) >= percent {
		return false
	}
	w.faults[fault]++
	return true
}

// step is a moment at which the gateway may crash. It reports whether the gateway lives.
func (w *world) step(name string) bool {
	if !w.dead && w.chance("crash "+name, 2) {
		w.dead = true
	}
	return !w.dead
}

// clock is the gateway's. A retry that has waited reads it first, so its
// lock shows the race detector that the model's goroutines take turns.
func (w *world) clock() time.Time {
	w.turn.Lock()
	defer w.turn.Unlock()
	return w.now
}

// buyerKey holds a *buyer in a request's context.
type buyerKey struct{}

// buyer is who sent a request, and the ways in which they can give up on it.
type buyer struct {
	order          *order
	hangUp, cancel func()
}

// mayGiveUp is a moment at which the buyer may close the connection, or cancel the call and leave it open.
func (w *world) mayGiveUp(ctx context.Context, during string) {
	switch b, ok := ctx.Value(buyerKey{}).(*buyer); {
	case !ok || b.hangUp == nil:
	case w.chance("buyer leaves during "+during, 4):
		b.hangUp()
	case w.chance("buyer cancels during "+during, 4):
		b.cancel()
	}
}

func (w *world) countFaults() (total int) {
	for _, count := range w.faults {
		total += count
	}
	return total
}

func (w *world) violate(format string, args ...any) {
	w.violations = append(w.violations, fmt.Sprintf(format, args...))
}

func (p *proof) land() {
	if p.world.now.Before(p.expires) {
		p.paid = true
	}
}

// The world as a rail.

func (w *world) rail() pipeline.Rail { return w }

func (*world) Info() pipeline.RailInfo {
	return pipeline.RailInfo{Name: "model", Mode: journal.Test, Flow: pipeline.Authorization, SettleTimeout: time.Minute}
}
func (*world) CanCharge(money.Price) error                    { return nil }
func (*world) Scrub(http.Header)                              {}
func (w *world) Offer(pipeline.Terms) (pipeline.Offer, error) { return w, nil }

func (w *world) Decode(req *pipeline.Request) (pipeline.Proof, error) {
	p := w.proofs[req.Wire.Header.Get("Nonce")]
	if p == nil {
		return nil, nil
	}
	return presented{p, pipeline.Ticket(req.Wire.Header.Get("Ticket"))}, nil
}

func (*world) Challenge(_ *pipeline.Request, c pipeline.Challenge, to *pipeline.Wire) {
	to.AddHeader("Ticket", string(c.Ticket))
}

func (w *world) Verify(_ context.Context, req *pipeline.Request, given pipeline.Proof) (journal.Payment, error) {
	p := given.(presented)
	switch {
	case !w.step("verifying") || w.chance("verifier down", 3):
		return journal.Payment{}, pipeline.ErrUnavailable
	case !w.now.Before(p.expires):
		return journal.Payment{}, errors.New("expired")
	case w.empty[p.payer]:
		return journal.Payment{}, errors.New("no funds")
	case p.paid && !w.chance("verifier lags", 20):
		return journal.Payment{}, errors.New("spent")
	}
	return p.payment(req), nil
}

func (p *proof) payment(req *pipeline.Request) journal.Payment {
	return journal.Payment{Payer: p.payer, Price: req.Prices[0], Evidence: []byte(p.nonce), Authorization: []byte(p.nonce), PayableUntil: p.expires}
}

func (w *world) Resend(_ context.Context, tx *journal.Transaction, _ string) pipeline.Settlement {
	w.faults["settlement repeated"]++
	if repeat := w.proofs[string(tx.Payment.Authorization)].settle(); repeat.Verdict == pipeline.Settled {
		return repeat
	}
	return pipeline.Settlement{}
}

func (w *world) Investigate(_ context.Context, tx *journal.Transaction) (pipeline.Settlement, error) {
	switch p := w.proofs[string(tx.Payment.Evidence)]; {
	case w.chance("node down", 30):
		return pipeline.Settlement{}, errors.New("node down")
	case p.paid:
		return pipeline.Settlement{Verdict: pipeline.Settled, Reference: p.nonce}, nil
	case !w.now.Before(p.expires):
		return pipeline.Settlement{Verdict: pipeline.Refused}, nil
	}
	return pipeline.Settlement{}, nil
}

type presented struct {
	*proof
	echoed pipeline.Ticket
}

func (p presented) Identity() pipeline.Identity {
	return pipeline.Identity{ReplayKeys: [][]byte{journal.Key("model", p.nonce)}, Ticket: p.echoed}
}

func (presented) Receipt(*pipeline.Request, *journal.Transaction, *pipeline.Wire) {}

func (p presented) Settle(ctx context.Context, tx *journal.Transaction) pipeline.Settlement {
	if !tx.Collecting() {
		p.world.mayGiveUp(ctx, "settlement")
	} else if b := ctx.Value(buyerKey{}).(*buyer); p.world.chance("buyer cancels during collection", 4) {
		b.cancel()
	}
	return p.settle()
}

func (p *proof) settle() pipeline.Settlement {
	w := p.world
	switch {
	case !w.step("before settling"), p.paid, w.chance("settlement lost on its way", 3):
		return pipeline.Settlement{}
	case w.chance("settlement not sent", 2):
		return pipeline.Settlement{Verdict: pipeline.NotSent}
	case w.empty[p.payer], !w.now.Before(p.expires):
		return pipeline.Settlement{Verdict: pipeline.Refused}
	case w.chance("refusal", 4):
		if w.chance("refused proof lands", 30) {
			w.late = append(w.late, p)
		}
		return pipeline.Settlement{Verdict: pipeline.Refused}
	}
	for _, other := range p.order.payments() {
		if other != p && other.settling && (other.paid || w.now.Before(other.expires)) {
			w.violate("double charge: %s is settled after %s", p.nonce, other.nonce)
		}
	}
	p.settling = true
	if w.chance("late settlement", 4) {
		w.late = append(w.late, p)
		return pipeline.Settlement{}
	}
	p.land()
	if !w.step("after settling") || w.chance("settlement's answer lost", 4) {
		return pipeline.Settlement{}
	}
	return pipeline.Settlement{Verdict: pipeline.Settled, Reference: p.nonce}
}

// Execute is the world as a backend.
func (w *world) Execute(ctx context.Context, run *pipeline.Run, out http.ResponseWriter) error {
	if !w.step("before the backend") {
		return pipeline.ErrNotSent
	}
	p := w.proofs[string(run.Transaction.Payment.Evidence)]
	o := ctx.Value(buyerKey{}).(*buyer).order
	key := run.Header.Get("Idempotency-Key")
	if p.paysFor != o {
		w.reuse(p, o)
	}
	if p.runs++; p.runs > pipeline.MaxRuns {
		w.violate("%s has paid for %d runs", p.nonce, p.runs)
	}
	if run.Request.Capability.Flow == pipeline.Upfront && !p.paid {
		w.violate("%s ran before it was paid", p.nonce)
	}
	if o.key != "" && o.key != key && !o.landedUnasked() {
		w.violate("%s ran under a new backend key", p.nonce)
	}
	if other := w.backendKeys[key]; other != nil && other != o {
		w.violate("%s ran under the backend key of %s", o.name, other.name)
	}
	w.backendKeys[key] = o
	first := o.key == ""
	o.key = key
	w.mayGiveUp(ctx, "the run")
	w.step("in the backend")

	p.declined = w.chance("backend declines", 6)
	switch {
	case p.declined:
		if first {
			o.key = ""
		}
		out.WriteHeader(http.StatusUnprocessableEntity)
		return nil
	case w.chance("backend fails", 5):
		out.WriteHeader(http.StatusInternalServerError)
		return nil
	case w.chance("stream", 15):
		out.Header().Set("Content-Type", "text/event-stream")
		p.streamedAhead = p.streamedAhead || run.Transaction.Payment.Deferred
	}
	if w.metered {
		run.Progress(o.usage / 2)
		run.Charge = new(o.usage)
	}
	if _, err := out.Write([]byte(o.name)); err != nil {
		return err
	}
	if w.chance("backend breaks off", 4) {
		return errors.New("broken")
	}
	_, err := out.Write([]byte(" done"))
	return err
}

// reuse is a payment running an order that it was not made for.
func (w *world) reuse(p *proof, o *order) {
	w.faults["payment reused"]++
	if !p.paid || !p.declined || p.payer != o.payer {
		w.violate("%s has paid for %s, and may not", p.nonce, o.name)
	}
	p.paysFor = o
	o.reused = p
}

// landedUnasked reports whether someone else has submitted one of its proofs, which makes a purchase of its own.
func (o *order) landedUnasked() bool {
	for _, p := range o.proofs {
		if p.paid && !p.settling {
			return true
		}
	}
	return false
}

// disk is the world as a store, around a real one that outlives each crash.
type disk struct {
	journal.Store
	world *world
	node  string
}

var errDisk = errors.New("disk error")

func (d *disk) Write(ctx context.Context, statements []journal.Statement) error {
	w := d.world
	if !w.step("before a commit") || w.chance("commit fails", 1) {
		return errDisk
	}
	if err := d.Store.Write(ctx, statements); err != nil {
		return err
	}
	if !w.step("after a commit") || w.chance("commit's answer lost", 1) {
		return errDisk
	}
	return nil
}

func (d *disk) Serve(_ context.Context, node string) error {
	d.node = node
	return nil
}
func (d *disk) Serving(context.Context) ([]string, error) { return []string{d.node}, nil }
func (*disk) Close() error                                { return nil }
