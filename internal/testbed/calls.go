package testbed

import (
	"errors"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// patience is how long anything may take on a busy machine, under the race detector. It outlasts
// the reconciler's lease on a transaction, which a killed server may have taken just before.
const patience = 3 * time.Minute

// ShortTimeout is for a test that waits for a time-out, and needs a request to arrive first.
// Nothing that must succeed may run under it.
const ShortTimeout = "5s"

// Request makes a request to this Caddy's first site. A body is labelled as JSON.
func (c *Caddy) Request(method, path, body string) buyer.Request {
	return buyer.NewRequest(method, c.URL+path, body)
}

// Get makes a GET request.
func (c *Caddy) Get(path string) buyer.Request { return c.Request(http.MethodGet, path, "") }

// Post makes a POST request.
func (c *Caddy) Post(path, body string) buyer.Request { return c.Request(http.MethodPost, path, body) }

// Send sends a request as it is.
func (b *Bed) Send(call buyer.Request) *buyer.Response {
	b.t.Helper()
	res, err := call.Send(b.t.Context())
	check(b.t, err)
	return res
}

// SendAll sends requests at the same time, and returns their answers in order.
func (b *Bed) SendAll(calls ...buyer.Request) []*buyer.Response {
	b.t.Helper()
	answers, errs := make([]*buyer.Response, len(calls)), make([]error, len(calls))
	var sending sync.WaitGroup
	for i, call := range calls {
		sending.Go(func() { answers[i], errs[i] = call.Send(b.t.Context()) })
	}
	sending.Wait()
	check(b.t, errors.Join(errs...))
	return answers
}

// Begin sends a request in the background, and returns a function that waits for its answer.
func (b *Bed) Begin(call buyer.Request) (answer func() *buyer.Response) {
	var res *buyer.Response
	done := make(chan error, 1)
	go func() {
		var err error
		res, err = call.Send(b.t.Context())
		done <- err
	}()
	return func() *buyer.Response {
		b.t.Helper()
		check(b.t, <-done)
		return res
	}
}

// Paid returns a request with a fresh proof, without sending that.
func (b *Bed) Paid(call buyer.Request, pay buyer.Method) buyer.Request {
	b.t.Helper()
	return call.With(b.Prove(call, pay))
}

// Prove fetches a request's challenge and makes a proof for it, without sending that.
func (b *Bed) Prove(call buyer.Request, pay buyer.Method) buyer.Proof {
	b.t.Helper()
	challenge := b.Send(call)
	b.Expect(challenge, http.StatusPaymentRequired, "payment_required")
	proof, err := pay(challenge)
	check(b.t, err)
	return proof
}

// Buy sends a request, which must be challenged, and then sends it again with a fresh proof.
func (b *Bed) Buy(call buyer.Request, pay buyer.Method) *buyer.Response {
	b.t.Helper()
	return b.Send(b.Paid(call, pay))
}

// Receipt fetches the receipt that an answer names: bed.Receipt(res).Get("payment.status").
// A delivery is recorded after its answer, so it waits for the call to end.
func (b *Bed) Receipt(res *buyer.Response) (receipt buyer.JSON) {
	b.t.Helper()
	if res.Receipt() == "" {
		b.t.Fatalf("no Agent-Receipt header in the answer: %s", res)
	}
	b.Eventually("the call's last record", func() bool {
		answer := b.Send(b.Get("/.well-known/agent-commerce/receipts/" + res.Receipt()))
		b.Expect(answer, http.StatusOK, "")
		receipt = answer.Body
		return receipt.Get("delivery.status") != string(journal.Pending)
	})
	return receipt
}

// Expect ends the test unless an answer has this status and problem code ("" for none).
func (b *Bed) Expect(res *buyer.Response, status int, code string) {
	b.t.Helper()
	if res.Status != status || res.Code() != code {
		b.t.Fatalf("want %d %s, got %s", status, code, res)
	}
}

// ExpectTotals ends the test unless the backend has run, and the merchant has
// been paid, so many times. Payments are transfers on chain and card charges.
func (b *Bed) ExpectTotals(runs, payments int) {
	b.t.Helper()
	transfers, charges := len(b.Transfers())+len(b.TempoPayments())+len(b.SolanaTransfers()), len(b.Stripe.Charges())
	if got := b.Backend.Count(); got != runs || transfers+charges != payments {
		b.t.Fatalf("want %d backend runs and %d payments, got %d runs, %d transfers and %d card charges", runs, payments, got, transfers, charges)
	}
}

// Eventually waits for something to become true, and ends the test if it does not.
func (b *Bed) Eventually(what string, happened func() bool) {
	b.t.Helper()
	eventually(b.t, what, happened)
}

func eventually(t testing.TB, what string, happened func() bool) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := 10 * time.Millisecond; !happened(); pause = min(pause*3/2, 500*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for %s", patience, what)
		}
		time.Sleep(pause)
	}
}
