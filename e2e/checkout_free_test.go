package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/stripe"
)

const checkoutFreeQuote = `{"currency":"USD","lines":[{"id":"mug","title":"Mug","unit_amount":1200,"quantity":2}],"discount":2400,"total":0}`

// freeShop gives the cart away, and places one order for each key.
type freeShop struct {
	*checkoutBed
	quotes fault.Point
	mu     sync.Mutex
	keys   []string
}

func newFreeShop(b *checkoutBed) *freeShop {
	s, backend := &freeShop{checkoutBed: b}, http.NewServeMux()
	backend.Handle("/agent/quote", s.quotes.Wrap(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, checkoutFreeQuote) }))
	backend.Handle("/agent/orders", b.orders.Wrap(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		key := r.Header.Get("Idempotency-Key")
		if !slices.Contains(s.keys, key) {
			s.keys = append(s.keys, key)
		}
		fmt.Fprintf(w, `{"id":%d}`, 1+slices.Index(s.keys, key))
	}))
	b.Backend.Handle(backend.ServeHTTP)
	return s
}

// take completes a session with no payment.
func (s *freeShop) take(session string) buyer.Request {
	return s.call(http.MethodPost, session+"/complete", "{}")
}

func (s *freeShop) expectOrders(want int) {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if charges := s.Stripe.Charge.Count(); len(s.keys) != want || slices.Contains(s.keys, "") || charges != 0 {
		s.t.Fatalf("want %d orders and no charge; got the keys %q and %d charges", want, s.keys, charges)
	}
}

func TestCheckoutFreeOrder(t *testing.T) {
	checkoutEach(t, func(t *testing.T, b *checkoutBed) {
		s := newFreeShop(b)
		complete := s.take(b.open())
		done := b.send(complete)
		b.expect(done, "completed", "")
		if again := b.send(complete); again.Body.String() != done.Body.String() || again.Header.Get("Idempotent-Replayed") != "true" {
			t.Errorf("a repeated completion got %s\nafter %s", again, done)
		}
		if order := buyer.JSON(b.orders.Last().Body); order.Get("expected_total") != "0" || order.At("payment") != nil || done.Body.Get("order.id") != "1" || done.Receipt() != "" {
			t.Errorf("the shop got %s, and the agent %s", order, done)
		}
		b.Eventually("the webhook", func() bool { return b.webhooks.Count() > 0 })
		s.expectOrders(1)

		b.expect(b.send(b.completion(b.open(), b.grant(stripe.CardVisa))), "completed", "") // a token is left unused
		s.expectOrders(2)

		session := b.open()
		var calls []buyer.Request
		for range 25 {
			calls = append(calls, s.take(session))
		}
		for _, res := range b.SendAll(append(calls, calls...)...) {
			b.valid(res)
		}
		b.await(session, "completed")
		s.expectOrders(3)

		session = b.open()
		b.orders.Once(fault.Answer(409, `{"problems":[{"code":"out_of_stock","message":"Sold out."}]}`))
		declined := s.take(session)
		b.expect(b.send(declined), b.notReady, "out_of_stock")
		b.expect(b.send(b.call(b.updateMethod, session, b.cart)), b.ready, "")
		b.expect(b.send(declined), b.notReady, "out_of_stock")
		s.expectOrders(3)
	})
}

func TestCheckoutIsFreeOnlyWhenTheQuoteSaysSo(t *testing.T) {
	checkoutEach(t, func(_ *testing.T, b *checkoutBed) {
		s := newFreeShop(b)
		session := b.open()
		s.quotes.Set(fault.Answer(200, strings.Replace(checkoutFreeQuote, `2400,"total":0`, `0,"total":2400`, 1)))
		b.expect(b.send(s.take(session)), b.notReady, b.priceChanged)
		b.expect(b.send(b.call(b.updateMethod, session, b.cart)), b.ready, "")
		b.expectError(b.send(s.take(session)), 400, "input_invalid")

		s.quotes.Set(fault.Answer(200, `{"currency":"USD","lines":[{"id":"mug","title":"Mug","price":1200,"quantity":2}],"sum":2400}`))
		b.expectError(b.send(b.call(http.MethodPost, "", b.cart)), 502, "backend_failed")
		s.expectOrders(0)
	})
}

func TestCheckoutFreeOrderOutlivesFailureAndCrash(t *testing.T) {
	t.Parallel()
	b := newCheckoutBed(t, checkoutUCP)
	b.Start(checkoutSite("timeout "+checkoutTimeout, "", ""))
	s := newFreeShop(b)
	session := b.open()
	b.orders.Once(fault.WorkThen(fault.Status(500)))
	b.orders.Set(fault.Hang)
	b.expect(b.send(s.take(session)), "complete_in_progress", "")
	b.Eventually("a retry", func() bool { return b.orders.Count() > 1 })
	b.Kill()
	if out := b.Command("doctor"); !strings.Contains(fmt.Sprint(out), "1 free order(s)") {
		t.Errorf("the doctor says %v", out)
	}
	b.orders.Heal()
	b.Restart()
	b.await(session, "completed")
	s.expectOrders(1)
}

func TestCheckoutFreeOrderIsGivenUpAfterADay(t *testing.T) {
	t.Parallel()
	b := newCheckoutBed(t, checkoutUCP)
	b.Start(checkoutSite("", "", ""))
	s := newFreeShop(b)
	session := b.open()
	b.orders.Set(fault.Status(500))
	b.expect(b.send(s.take(session)), "complete_in_progress", "")
	b.Stop()

	j := b.OpenJournal()
	doc, err := j.Document(t.Context(), "127.0.0.1/test", "checkout-session", session[1:])
	if err == nil {
		doc.Data = buyer.JSON(doc.Data).Set("free.since", time.Now().Add(-25*time.Hour))
		err = j.Save(t.Context(), doc)
	}
	if j.Close(); err != nil {
		t.Fatal(err)
	}
	b.Restart()
	b.await(session, "canceled")
	s.expectOrders(0)
}

func TestCheckoutFreeOrderByTool(t *testing.T) {
	t.Parallel()
	b := newCheckoutBed(t, checkoutUCP)
	b.Start(checkoutSite("tool_price 0.50 USD", "", ""))
	complete := func(session string) buyer.Request {
		arguments := buyer.JSON(`{"checkout":{"payment":{}}}`).Set("id", session[1:]).Set("meta.ucp-agent.profile", b.profileURL).Set("meta.idempotency-key", session)
		return mcpCall(b.Bed, "complete_checkout", arguments.String())
	}
	// Nobody is asked to pay for a call that lacks the token which its total needs.
	mcpExpect(t, b.Send(complete(b.open())).Body, "result.structuredContent.code", "input_invalid")

	b.reconfigure(checkoutSite("", "", ""))
	s := newFreeShop(b)
	mcpExpect(t, b.Send(complete(b.open())).Body, "result.structuredContent.status", "completed")
	s.expectOrders(1)
}
