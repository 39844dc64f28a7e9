package sandbox_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/stripe"
)

func TestStripe(t *testing.T) {
	s := newSeller(t)
	request := func(method, path, form string) buyer.Request {
		return buyer.NewRequest(method, s.Stripe.URL+path, form).
			WithHeader("Content-Type", "application/x-www-form-urlencoded").
			WithHeader("Authorization", "Bearer "+stripe.SecretKey)
	}
	charge := func(card string, limit, amount int64, key string) buyer.Request {
		spt := must(buyer.Card{API: s.Stripe.URL}.Using(card).Grant(limit, "usd", time.Now().Add(time.Minute)))
		form := fmt.Sprintf("amount=%d&currency=usd&confirm=true&metadata[key]=%s&payment_method_data[shared_payment_granted_token]=%s", amount, key, spt)
		return request(http.MethodPost, "/v1/payment_intents", form).WithHeader("Idempotency-Key", key)
	}
	expect := func(call buyer.Request, status int, path, want string) *buyer.Response {
		t.Helper()
		res := must(call.Send(t.Context()))
		if res.Status != status || res.Body.Get(path) != want {
			t.Fatalf("want %d with %s %q, got %s", status, path, want, res)
		}
		return res
	}

	lost := charge(stripe.CardVisa, 100, 100, "lost")
	s.Stripe.Charge.Once(fault.WorkThen(fault.Status(500)))
	expect(lost, 500, "id", "")
	replay := expect(lost, 200, "status", "succeeded")
	if replay.Header.Get("Idempotent-Replayed") != "true" || s.Stripe.Balance("usd") != 100 {
		t.Errorf("the repeat was not a replay: %v, balance %d", replay.Header, s.Stripe.Balance("usd"))
	}
	expect(lost.WithHeader("Idempotency-Key", "again"), 400, "error.message", "The shared payment token is consumed.")
	expect(lost.WithHeader("Authorization", "Bearer sk_test_other"), 401, "error.type", "invalid_request_error")
	expect(charge(stripe.CardVisa, 100, 100, "lost"), 400, "error.type", "idempotency_error")
	expect(charge(stripe.CardVisa, 100, 49, "small"), 400, "error.code", "amount_too_small")
	expect(charge(stripe.CardVisa, 99, 100, "over"), 400, "error.type", "invalid_request_error")
	impatient := charge(stripe.CardVisa, 100, 100, "impatient")
	impatient.URL += "?error_on_requires_action=true&automatic_payment_methods[enabled]=true"
	expect(impatient, 400, "error.param", "error_on_requires_action")
	declined := expect(charge(stripe.CardDeclined, 100, 100, "declined"), 402, "error.payment_intent.status", "requires_payment_method")

	expect(request(http.MethodGet, "/v1/payment_intents?limit=1", ""), 200, "has_more", "true")
	expect(request(http.MethodGet, "/v1/payment_intents?starting_after="+declined.Body.Get("error.payment_intent.id"), ""), 200, "data.0.metadata.key", "lost")
	expect(request(http.MethodGet, "/v1/payment_intents?created[lte]=1", ""), 200, "data", "[]")

	refund := request(http.MethodPost, "/v1/refunds", "payment_intent="+replay.Body.Get("id"))
	expect(refund, 200, "status", "succeeded")
	expect(refund, 400, "error.code", "charge_already_refunded")
	expect(request(http.MethodGet, "/v1/balance", ""), 200, "available.0.amount", "0")

	doomed := expect(charge(stripe.CardRefundFails, 100, 100, "doomed"), 200, "status", "succeeded").Body.Get("id")
	expect(request(http.MethodPost, "/v1/refunds", "amount=40&payment_intent="+doomed), 200, "status", "succeeded")
	s.Stripe.Finish()
	expect(request(http.MethodGet, "/v1/refunds?payment_intent="+doomed, ""), 200, "data.0.status", "failed")
	expect(request(http.MethodGet, "/v1/events?types[]=refund.created", ""), 200, "data.0.data.object.status", "succeeded")
	expect(request(http.MethodGet, "/v1/events", ""), 200, "data.0.type", "refund.failed")

	disputed := expect(charge(stripe.CardDisputed, 100, 100, "disputed"), 200, "status", "succeeded").Body.Get("id")
	expect(request(http.MethodPost, "/v1/refunds", "payment_intent="+disputed), 400, "error.code", "charge_disputed")
	expect(request(http.MethodGet, "/v1/balance", ""), 200, "available.0.amount", "100")
	disputes := expect(request(http.MethodGet, "/v1/disputes", ""), 200, "data.0.status", "needs_response")
	evidence := request(http.MethodPost, "/v1/disputes/"+disputes.Body.Get("data.0.id"), "evidence[uncategorized_text]=winning_evidence")
	expect(evidence, 200, "status", "won")
	expect(request(http.MethodGet, "/v1/balance", ""), 200, "available.0.amount", "200")

	s.Stripe.AgeEvents(31 * 24 * time.Hour)
	events := request(http.MethodGet, "/v1/events", "")
	expect(events, 200, "data", "[]")
	s.Stripe.Deny("events")
	expect(events.WithHeader("Authorization", "Bearer "+stripe.RestrictedKey), 403, "error.type", "invalid_request_error")
}
