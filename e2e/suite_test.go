package e2e

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

// TestSuite runs every situation of a paid call over every channel, rail and flow.
func TestSuite(t *testing.T) {
	t.Parallel()
	for _, channel := range suiteChannels {
		for _, rail := range suiteRails {
			for _, flow := range []string{"authorization", "upfront"} {
				if flow == "authorization" && rail.longestRun != "" && channel.name != "http" {
					continue
				}
				if rail.skips != nil && rail.skips(channel.name, flow) {
					continue
				}
				t.Run(channel.name+"/"+rail.name+"/"+flow, func(t *testing.T) {
					t.Parallel()
					runSuite(t, channel, rail, flow)
				})
			}
		}
	}
}

// goods is in every successful answer of the backend's, and must reach only a buyer who has paid.
const goods = "the-goods"

const suiteTimeout = "1m"

func runSuite(t *testing.T, channel suiteChannel, rail suiteRail, flow string) {
	bed := testbed.New(t)
	bed.Backend.Handle(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"result":%q}`, goods)
	})
	prices := "price 0.08 USDC"
	if rail.name == "stripe" {
		prices = "price 0.50 USD"
	}
	shop := func(timeout string) string {
		if timeout == suiteTimeout && flow == "authorization" && rail.longestRun != "" {
			timeout = rail.longestRun
		}
		terms := fmt.Sprintf("%s\npayments %s\nflow %s\ntimeout %s", prices, cmp.Or(rail.module, rail.name), flow, timeout)
		terms += "\n" + rail.terms
		lookup := fmt.Sprintf(`capability lookup {
			route POST /lookup
			input {
				id string required
			}
			expose %s
			%s
		}`, channel.name, terms)
		if channel.declare != nil {
			lookup = channel.declare(terms)
		}
		return testbed.Shop(rail.config + "\n" + lookup)
	}
	bed.Start(shop(suiteTimeout))

	s := &suite{t: t, bed: bed, rail: rail, shop: shop, client: channel.connect(bed), upfront: flow == "upfront"}
	for _, row := range suiteRows {
		if row.needsProvider && rail.prepaid || row.name == "invalid input" && channel.declare != nil {
			continue
		}
		s.row, s.input = row.name, fmt.Sprintf(`{"id":%q}`, row.name)
		s.runs, s.charges = bed.Backend.Count(), rail.charges(bed)
		row.run(s)
	}
}

var suiteRows = []struct {
	name          string
	needsProvider bool
	run           func(*suite)
}{
	{"no proof", false, func(s *suite) {
		for _, input := range []string{s.input, `{}`} {
			if a := s.expect(s.send(input, nil), "payment_required"); !s.rail.prepaid && !a.challenged() || a.Receipt != "" {
				s.fail("want challenges and no receipt", a)
			}
		}
		s.expectMore(0, 0)
	}},
	{"invalid input", false, func(s *suite) {
		for _, proof := range []*buyer.Proof{nil, s.prove(s.rail.pay)} {
			if a := s.expect(s.send(`{"id":7}`, proof), "input_invalid"); !strings.Contains(a.Text, "expected string") {
				s.fail("want the field named", a)
			}
		}
		s.expectMore(0, 0)
	}},
	{"bad proof", false, func(s *suite) {
		if a := s.expect(s.send(s.input, s.prove(s.rail.payBadly)), "payment_invalid"); !s.rail.prepaid && !a.challenged() {
			s.fail("want challenges", a)
		}
		s.expectMore(0, 0)
	}},
	{"provider down", true, func(s *suite) {
		proof := s.prove(s.rail.pay)
		s.rail.verifier(s.bed).Set(fault.Status(500))
		s.expectNoChallenge(s.send(s.input, proof), "unavailable")
		s.rail.verifier(s.bed).Heal()
		s.expectMore(0, 0)
	}},
	{"paid", false, func(s *suite) {
		proof := s.prove(s.rail.pay)
		a := s.expectGoods(s.send(s.input, proof))
		s.expectReceipt(a, "settled succeeded delivered")
		s.expectMore(1, 1)
		if s.rail.prepaid {
			return
		}
		if again := s.expectGoods(s.send(s.input, proof)); !again.Replayed || again.Receipt != a.Receipt {
			s.fail("want the same purchase replayed", again)
		}
		if other := s.expectNoChallenge(s.send(`{"id":"other"}`, proof), "payment_replayed"); other.Receipt != "" {
			s.fail("want no receipt id", other)
		}
		s.expectMore(1, 1)
	}},
	{"in flight", true, func(s *suite) {
		proof := s.prove(s.rail.pay)
		hold, release := fault.Hold()
		defer release()
		settlements := s.rail.settler(s.bed).Count()
		s.rail.settler(s.bed).Once(hold)
		done := make(chan error, 1)
		go func() {
			_, err := s.client(s.input, proof)
			done <- err
		}()
		s.bed.Eventually("the settlement", func() bool { return s.rail.settler(s.bed).Count() > settlements })
		if a := s.expectNoChallenge(s.send(`{"id":"other"}`, proof), "payment_in_flight"); a.Receipt != "" {
			s.fail("want no receipt id", a)
		}
		release()
		if err := <-done; err != nil {
			s.t.Fatal(err)
		}
		s.expectMore(1, 1)
	}},
	{"backend declines", false, func(s *suite) {
		s.bed.Backend.Once(fault.Answer(404, `{"error":"no such company"}`))
		a := s.expect(s.send(s.input, s.prove(s.rail.pay)), "")
		if !a.Declined || !strings.Contains(a.Text, "no such company") {
			s.fail("want the backend's answer", a)
		}
		s.expectUnserved(a, "declined")
		if s.upfront && s.rail.wallet {
			s.input = `{"id":"one that exists"}`
			s.expectReceipt(s.expectGoods(s.send(s.input, s.prove(s.rail.pay))), "settled succeeded delivered")
			s.expectReceipt(a, "reused declined undelivered")
			s.expectMore(2, 1)
		}
	}},
	{"backend fails", false, func(s *suite) { s.backendFails(fault.Answer(500, goods), "backend_failed", "failed") }},
	{"backend redirects", false, func(s *suite) { s.backendFails(fault.Answer(302, goods), "backend_failed", "failed") }},
	{"backend breaks off", false, func(s *suite) { s.backendFails(fault.Cut, "backend_failed", "unknown") }},
	{"backend times out", false, func(s *suite) {
		s.bed.Reload(s.shop(testbed.ShortTimeout))
		proof := s.backendFails(fault.Hang, "backend_timeout", "unknown")
		key := s.bed.Backend.Last().Header.Get("Idempotency-Key")
		s.bed.Reload(s.shop(suiteTimeout))
		s.expectReceipt(s.expectGoods(s.send(s.input, proof)), "settled succeeded delivered")
		if again := s.bed.Backend.Last().Header.Get("Idempotency-Key"); key == "" || again != key {
			s.t.Errorf("the backend's key went from %q to %q", key, again)
		}
		s.expectMore(2, 1)
	}},
	{"settlement unknown", true, func(s *suite) {
		proof := s.prove(s.rail.pay)
		s.rail.settler(s.bed).Set(fault.WorkThen(fault.Drop))
		first := s.send(s.input, proof)
		s.rail.settler(s.bed).Heal()
		if first.Code != "" { // evidence may come before the answer is lost
			s.expectNoChallenge(first, "payment_unknown")
		}
		var retry suiteAnswer
		s.bed.Eventually("redelivery", func() bool {
			retry = s.send(s.input, proof)
			return retry.Code != "payment_unknown"
		})
		if s.expectGoods(retry); retry.Receipt != first.Receipt {
			s.fail("want the first call's receipt", retry)
		}
		s.expectMore(1, 1)
	}},
	{"settlement refused", true, func(s *suite) {
		s.rail.refuse(s.bed)
		a := s.expect(s.send(s.input, s.prove(s.rail.pay)), "payment_refused")
		if s.upfront {
			s.expectReceipt(a, "refused pending undelivered")
			s.expectMore(0, 0)
		} else {
			s.expectReceipt(a, "refused succeeded undelivered")
			s.expectMore(1, 0)
		}
	}},
}

type suite struct {
	t       *testing.T
	bed     *testbed.Bed
	rail    suiteRail
	shop    func(timeout string) string
	client  suiteClient
	upfront bool

	row, input    string
	runs, charges int // before the row
}

func (s *suite) fail(want string, a suiteAnswer) {
	s.t.Helper()
	s.t.Fatalf("%s: %s; got %s", s.row, want, a.Text)
}

func (s *suite) send(input string, proof *buyer.Proof) suiteAnswer {
	s.t.Helper()
	a, err := s.client(input, proof)
	if err != nil {
		s.t.Fatalf("%s: %v", s.row, err)
	}
	if a.Code != "" && strings.Contains(a.Text, goods) {
		s.fail("the result leaked", a)
	}
	return a
}

func (s *suite) prove(pay func(*testbed.Bed, suiteAnswer) (buyer.Proof, error)) *buyer.Proof {
	s.t.Helper()
	proof, err := pay(s.bed, s.expect(s.send(s.input, nil), "payment_required"))
	if err != nil {
		s.t.Fatalf("%s: %v", s.row, err)
	}
	return &proof
}

func (s *suite) expect(a suiteAnswer, code string) suiteAnswer {
	s.t.Helper()
	if a.Code != code {
		s.fail(fmt.Sprintf("want code %q", code), a)
	}
	return a
}

func (s *suite) expectNoChallenge(a suiteAnswer, code string) suiteAnswer {
	s.t.Helper()
	if s.expect(a, code).challenged() {
		s.fail("want no challenge", a)
	}
	return a
}

func (s *suite) expectGoods(a suiteAnswer) suiteAnswer {
	s.t.Helper()
	if s.expect(a, "").Declined || !strings.Contains(a.Text, goods) {
		s.fail("want the result", a)
	}
	return a
}

// expectReceipt checks the statuses of payment, execution and delivery.
func (s *suite) expectReceipt(a suiteAnswer, want string) {
	s.t.Helper()
	r := s.bed.Receipt(&buyer.Response{Header: http.Header{"Agent-Receipt": {a.Receipt}}})
	if got := r.Get("payment.status") + " " + r.Get("execution.status") + " " + r.Get("delivery.status"); got != want {
		s.t.Fatalf("%s: the receipt says %q, want %q: %s", s.row, got, want, r)
	}
}

// expectMore checks the backend runs and the charges since the row began.
func (s *suite) expectMore(runs, charges int) {
	s.t.Helper()
	if r, c := s.bed.Backend.Count()-s.runs, s.rail.charges(s.bed)-s.charges; r != runs || c != charges {
		s.t.Fatalf("%s: %d backend runs and %d charges, want %d and %d", s.row, r, c, runs, charges)
	}
}

// expectUnserved checks the money after one backend run that did not succeed.
func (s *suite) expectUnserved(a suiteAnswer, execution string) {
	s.t.Helper()
	payment, charges := "released", 0
	if s.upfront && !s.rail.prepaid {
		payment, charges = "settled", 1
	}
	s.expectReceipt(a, payment+" "+execution+" undelivered")
	s.expectMore(1, charges)
}

func (s *suite) backendFails(how fault.Fault, code, execution string) *buyer.Proof {
	s.t.Helper()
	proof := s.prove(s.rail.pay)
	s.bed.Backend.Once(how)
	s.expectUnserved(s.expectNoChallenge(s.send(s.input, proof), code), execution)
	return proof
}
