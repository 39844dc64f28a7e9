package e2e

import (
	"crypto/elliptic"
	"encoding/base64"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/mandate"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

// TestAP2Refusals gets one thing wrong at a time, beside a good payment.
func TestAP2Refusals(t *testing.T) {
	s := startAP2(t)
	type claims = mandate.Claims
	offer := s.offer(s.call)
	jwt, nonce, past := offer.Get("checkout_jwt"), offer.Get("nonce"), time.Now().Add(-time.Hour).Unix()
	closed, pays := mandate.Checkout(jwt), mandate.Payment(jwt, ap2Merchant, 8)
	good := s.provider.Issue(closed)
	signed, disclosure, _ := strings.Cut(good, "~")
	forged, hidden := mandate.Disclose(closed)

	open := s.openCheckout(ap2Items("order"))
	closedBy := func(agent mandate.Signer, audience, nonce string) buyer.Request {
		return s.with(agent.Close(open, audience, nonce, closed))
	}
	paidBy := func(openPayment string, closedPayment claims) buyer.Request {
		return closedBy(s.agent, ap2Merchant, nonce).WithHeader("AP2-Payment-Mandate", s.agent.Close(openPayment, "any", "any", closedPayment))
	}
	limited := func(limits ...claims) buyer.Request { return paidBy(s.openPayment(open, limits...), pays) }
	constrained := func(constraints ...claims) buyer.Request {
		open := s.openCheckout(constraints...)
		return s.autonomous(open, s.openPayment(open, ap2Range))
	}
	elsewhere := []claims{{"id": "elsewhere", "name": ap2Merchant}}
	unsigned := base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + strings.Split(signed, ".")[1] + ".~" + disclosure

	for _, c := range []struct {
		name, reason string
		call         buyer.Request
	}{
		{"issuer's key", "issuer", s.with(mandate.NewSigner().Issue(closed))},
		{"issuer's name", "issuer", s.with(s.provider.Sign("dc+sd-jwt", claims{"iss": "https://other.example"}, closed))},
		{"audience", "audience", s.with(s.provider.Sign("dc+sd-jwt", claims{"aud": "other"}, closed))},
		{"agent's audience", "audience", closedBy(s.agent, "other", nonce)},
		{"agent's nonce", "nonce", closedBy(s.agent, ap2Merchant, "other")},
		{"agent's key", "not signed by the agent", closedBy(mandate.NewSigner(), ap2Merchant, nonce)},
		{"agent's token for another mandate", "sd_hash", s.with(s.openCheckout(ap2Items("order")) + strings.TrimPrefix(s.agent.Close(open, ap2Merchant, nonce, closed), open))},
		{"algorithm ES384", "algorithm", s.with(mandate.NewSignerOn(elliptic.P384(), jose.ES384).Issue(closed))},
		{"algorithm none", "algorithm", s.with(unsigned)},
		{"input", "another input", s.direct(s.Post("/order", `{"item":"coffee"}`))},
		{"capability", "another capability", s.direct(s.Post("/other", `{"item":"tea"}`))},
		{"checkout's signer", "not signed by this site", s.with(s.provider.Issue(mandate.Checkout(s.agent.JWT("checkout+jwt", claims{}))))},
		{"checkout's hash", "checkout_hash", s.with(s.provider.Issue(closed.With("checkout_hash", mandate.Hash(""))))},
		{"expiry of the mandate", "expired", s.with(s.provider.Issue(closed.With("exp", past)))},
		{"expiry of the token", "expired", s.with(s.provider.Sign("dc+sd-jwt", claims{"exp": past}, closed))},
		{"expiry of the open mandate", "expired", s.autonomous(s.provider.Issue(s.agent.Open("checkout", ap2Items("order")).With("exp", past)), open)},
		{"disclosure added", "disclosure", s.with(good + forged + "~")},
		{"disclosure repeated", "disclosure", s.with(good + disclosure)},
		{"disclosure replaced", "disclosure", s.with(signed + "~" + forged + "~")},
		{"disclosure of a constraint withheld", "withholds", constrained(ap2Items("order"), hidden)},
		{"open mandate left open", "closed", s.with(open)},
		{"type", "closed", s.with(s.provider.Issue(pays))},
		{"constraint on items", "checkout.line_items", constrained(ap2Items("other"))},
		{"constraint with no items", "checkout.line_items", constrained(ap2Items())},
		{"constraint on items missing", "checkout.line_items", constrained()},
		{"constraint on merchants", "checkout.allowed_merchants", constrained(ap2Items("order"), claims{"type": "checkout.allowed_merchants", "allowed": elsewhere})},
		{"constraint unknown", "unresolved_constraint", constrained(ap2Items("order"), claims{"type": "checkout.weather"})},
		{"constraint on the amount", "payment.amount_range", limited(ap2Range.With("max", 7))},
		{"constraint on the currency", "payment.amount_range", limited(ap2Range.With("currency", "EUR"))},
		{"constraint on the budget", "payment.budget", limited(claims{"type": "payment.budget", "currency": "USD", "max": 0.079})},
		{"constraint on payees", "payment.allowed_payees", limited(ap2Range, claims{"type": "payment.allowed_payees", "allowed": elsewhere})},
		{"constraint on instruments", "payment_instruments", limited(ap2Range, claims{"type": "payment.allowed_payment_instruments", "allowed": elsewhere})},
		{"constraint on an initiator that is not named", "payment.allowed_pisps", limited(ap2Range, claims{"type": "payment.allowed_pisps", "allowed": []claims{{"legal_name": "Bank"}}})},
		{"constraint on the date", "payment.execution_date", limited(ap2Range, claims{"type": "payment.execution_date", "not_after": "2020-01-01"})},
		{"no limit on the amount", "limits no amount", limited()},
		{"no payment mandate", "payment mandate must come", closedBy(s.agent, ap2Merchant, nonce)},
		{"payment mandate of another open mandate", "payment.reference", paidBy(s.openPayment(good, ap2Range), pays)},
		{"payment mandate for another checkout", "another checkout", paidBy(s.openPayment(open, ap2Range), pays.With("transaction_id", "other"))},
		{"payment mandate's amount", "amount", paidBy(s.openPayment(open, ap2Range), mandate.Payment(jwt, ap2Merchant, 1))},
		{"fixed value changed", "fixed", paidBy(s.provider.Issue(s.agent.Open("payment", ap2Range).With("payee", elsewhere[0])), pays)},
		{"size", "limit", s.with(strings.Repeat("~~", 5))},
	} {
		t.Run(c.name, func(t *testing.T) {
			res, err := c.call.Buy(t.Context(), s.Wallet.X402)
			if err != nil {
				t.Fatal(err)
			}
			(&ap2Shop{t: t}).expectRefused(res, c.reason)
		})
	}
	if refused := s.pay(limited()); s.receiptStatus(refused) != "Error" || refused.Body.At("ap2.0") == nil {
		t.Errorf("want an error receipt and a fresh checkout: %s", refused)
	}
	s.ExpectTotals(0, 0)
	s.Expect(s.pay(limited(ap2Range)), 200, "") // none of them has used up the checkout
}

// TestAP2RefusesWhatTheSiteNoLongerOffers approves a checkout, and then changes the site.
func TestAP2RefusesWhatTheSiteNoLongerOffers(t *testing.T) {
	s := startAP2(t)
	open := s.openCheckout(ap2Items("order"))
	direct, autonomous := s.direct(s.call), s.autonomous(open, s.openPayment(open, ap2Range))
	change := func(from, to string) { s.Reload(testbed.Shop(strings.Replace(ap2Site, from, to, 1))) }

	change("0.08", "0.09")
	s.expectRefused(s.pay(direct), "price")
	change("{$RAIL_X402}", "rail x402 {\nnetwork base-sepolia\nfacilitator {$FACILITATOR}\npay_to "+buyer.NewWallet().Address.Hex()+"\n}")
	s.expectRefused(s.pay(direct), "destination")
	change("autonomous", "lifetime 1ms")
	s.expectRefused(s.pay(autonomous), "mandates_not_supported")
	brief := s.direct(s.call)
	time.Sleep(1100 * time.Millisecond) // a checkout's expiry is in whole seconds
	s.expectRefused(s.pay(brief), "checkout has expired")
	s.ExpectTotals(0, 0)

	change("expose", "signing {\ngeneration 2\n}\nexpose")
	s.Expect(s.pay(direct), 200, "")
}
