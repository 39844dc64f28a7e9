package e2e

import (
	"net/http"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/stripe"
)

// A charge that never reached Stripe is made when its buyer repeats the completion, and by nobody else.
func TestCheckoutRepeatSendsALostChargeAgain(t *testing.T) {
	checkoutEach(t, func(t *testing.T, b *checkoutBed) {
		session := b.open()
		b.Stripe.Charge.Once(fault.Drop, fault.Status(429), fault.Answer(400, `{"error":{"param":"payment_method_data[shared_payment_granted_token]"}}`))
		complete := b.completion(session, b.grant(stripe.CardVisa))
		for range 3 { // neither refusal of a repeat says what became of the first
			b.send(complete)
			b.send(b.completion(session, b.grant(stripe.CardVisa)))
			b.expect(b.send(b.call(http.MethodGet, session, "")), "complete_in_progress", "")
		}
		b.expectBooks(0, 0, 0)
		b.Eventually("the order", func() bool { return b.send(complete).Body.Get("status") == "completed" })
		b.expectBooks(1, 1, checkoutTotal)
		sent := b.Stripe.Charge.Requests()
		for _, charge := range sent {
			if charge.Header.Get("Idempotency-Key") != sent[0].Header.Get("Idempotency-Key") || string(charge.Body) != string(sent[0].Body) {
				t.Errorf("a repeat sent %s after %s", charge.Body, sent[0].Body)
			}
		}

		session = b.open()
		b.Stripe.Charge.Once(fault.Drop)
		declined := b.completion(session, b.grant(stripe.CardDeclined))
		b.Eventually("the decline", func() bool { return b.send(declined).Body.Get("status") == b.ready })
		b.expect(b.send(declined), b.ready, b.declined)
		b.expectBooks(1, 1, checkoutTotal)
	})
}
