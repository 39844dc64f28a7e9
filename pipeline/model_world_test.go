package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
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
	proofs map[string]*proof
	// late holds proofs that someone will submit later.
	late []*proof
	// calm turns every fault off.
	calm bool
	// dead says that the gateway has crashed, so nothing it still does has an effect.
	dead       bool
	faults     map[string]int
	violations []string
}

// order is one thing that a buyer wants, however many requests that takes.
type order struct {
	input  string
	proofs []*proof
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
	w.dead = w.dead || w.chance("crash "+name, 2)
	return !w.dead
}

// hangUpKey holds, in a request's context, the function that closes its connection.
type hangUpKey struct{}

// mayHangUp is a moment at which the buyer may leave.
func (w *world) mayHangUp(ctx context.Context, fault string) {
	if hangUp, ok := ctx.Value(hangUpKey{}).(func()); ok && w.chance(fault, 4) {
		hangUp()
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
	case p.paid && !w.chance("verifier lags", 20):
		return journal.Payment{}, errors.New("spent")
	}
	return journal.Payment{Payer: p.payer, Price: req.Prices[0], Evidence: []byte(p.nonce), PayableUntil: p.expires}, nil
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

func (p presented) Settle(ctx context.Context, _ *journal.Transaction) pipeline.Settlement {
	w := p.world
	w.mayHangUp(ctx, "buyer leaves during settlement")
	switch {
	case !w.step("before settling"), p.paid, w.chance("settlement lost on its way", 3):
		return pipeline.Settlement{}
	case w.chance("settlement not sent", 2):
		return pipeline.Settlement{Verdict: pipeline.NotSent}
	case w.chance("refusal", 4):
		if w.chance("refused proof lands", 30) {
			w.late = append(w.late, p.proof)
		}
		return pipeline.Settlement{Verdict: pipeline.Refused}
	}
	for _, other := range p.order.proofs {
		if other.settling && (other.paid || w.now.Before(other.expires)) {
			w.violate("double charge: %s is settled after %s", p.nonce, other.nonce)
		}
	}
	p.settling = true
	if w.chance("late settlement", 4) {
		w.late = append(w.late, p.proof)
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
	key := run.Header.Get("Idempotency-Key")
	if p.runs++; p.runs > pipeline.MaxRuns {
		w.violate("%s has paid for %d runs", p.nonce, p.runs)
	}
	if run.Request.Capability.Flow == pipeline.Upfront && !p.paid {
		w.violate("%s ran before it was paid", p.nonce)
	}
	if p.order.key != "" && p.order.key != key && !p.order.landedUnasked() {
		w.violate("%s ran under a new backend key", p.nonce)
	}
	first := p.order.key == ""
	p.order.key = key
	w.mayHangUp(ctx, "buyer leaves during the run")
	w.step("in the backend")

	switch {
	case w.chance("backend declines", 3):
		if first {
			p.order.key = ""
		}
		out.WriteHeader(http.StatusUnprocessableEntity)
		return nil
	case w.chance("backend fails", 5):
		out.WriteHeader(http.StatusInternalServerError)
		return nil
	case w.chance("stream", 15):
		out.Header().Set("Content-Type", "text/event-stream")
	}
	if _, err := out.Write([]byte(p.order.input)); err != nil {
		return err
	}
	if w.chance("backend breaks off", 4) {
		return errors.New("broken")
	}
	_, err := out.Write([]byte(" done"))
	return err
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
