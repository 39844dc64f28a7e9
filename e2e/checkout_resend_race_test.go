package e2e

import (
	"net/http"
	"slices"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/stripe"
)

func TestCheckoutRepeatsAtOnceChargeOnce(t *testing.T) {
	checkoutEach(t, func(_ *testing.T, b *checkoutBed) {
		for i, loss := range []fault.Fault{fault.Drop, fault.WorkThen(fault.Drop)} {
			session := b.open()
			b.Stripe.Charge.Once(loss)
			complete := b.completion(session, b.grant(stripe.CardVisa))
			b.send(complete)
			for _, res := range b.SendAll(slices.Repeat([]buyer.Request{complete}, 20)...) {
				b.valid(res)
			}
			b.Eventually("the order", func() bool { return b.send(complete).Body.Get("status") == "completed" })
			b.expectBooks(i+1, i+1, int64(i+1)*checkoutTotal)
		}
	})
}

// An operator who cannot reach Stripe calls a charge refused just as its repeat is on its way.
func TestCheckoutRepeatThatOutrunsARefusalIsOwed(t *testing.T) {
	t.Parallel()
	b := newCheckoutBed(t, checkoutACP)
	b.Start(checkoutSite("", "", ""))
	session := b.open()
	hold, release := fault.Hold()
	defer release()
	b.Stripe.Charge.Once(fault.Drop, hold)
	complete := b.completion(session, b.grant(stripe.CardVisa))
	id := b.send(complete).Receipt()

	b.Stripe.Read.Set(fault.Status(500))
	answer := b.Begin(complete)
	b.Eventually("the repeat", func() bool { return b.Stripe.Charge.Count() == 2 })
	b.Eventually("the refusal", func() bool { return b.Command("resolve", id, "--status", "refused", "--reason", "a guess").Exit == 0 })
	b.expect(b.send(b.call(http.MethodGet, session, "")), b.ready, b.declined)
	release()
	b.valid(answer())

	b.Stripe.Read.Heal()
	b.Eventually("the debt", func() bool {
		b.Command("reconcile")
		return slices.Contains(operatorList(t, b.Caddy, "--owed"), id)
	})
	b.expectBooks(0, 1, checkoutTotal)
}
