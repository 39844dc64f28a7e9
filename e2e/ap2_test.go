package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/caddyserver/certmagic"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/mandate"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

const (
	ap2Issuer      = "https://wallet.example"
	ap2Merchant    = "acme"
	ap2CheckoutKey = "ap2.mandates.CheckoutMandateSdJwt"
	ap2Site        = `
		{$RAIL_X402}
		authorizer ap2 {
			issuer https://wallet.example {$DIR}/issuer.key
			merchant_id acme
			autonomous
		}
		expose http mcp a2a
		capability order {
			route POST /order
			price 0.08 USDC
			authorize ap2
		}
		capability other {
			route POST /other
			price 0.08 USDC
			authorize ap2
		}`
)

// ap2Shop is a gateway that demands mandates, with a provider that it trusts and an agent.
type ap2Shop struct {
	*testbed.Bed
	t               *testing.T
	provider, agent mandate.Signer
	call            buyer.Request
}

func startAP2(t *testing.T) *ap2Shop {
	t.Parallel()
	s := &ap2Shop{Bed: testbed.New(t), t: t, provider: mandate.NewSigner(), agent: mandate.NewSigner()}
	s.WriteFile("issuer.key", "\uFEFF"+`{"keys":[`+string(s.provider.JWK())+"]}\r\n")
	s.Start(withAccessLog(testbed.Shop(ap2Site)))
	s.call = s.Post("/order", `{"item":"tea"}`)
	return s
}

// offer fetches a call's checkout.
func (s *ap2Shop) offer(call buyer.Request) buyer.JSON { return s.Send(call).Body.At("ap2.0") }

// direct returns the call with a mandate that the person approved.
func (s *ap2Shop) direct(call buyer.Request) buyer.Request {
	return s.with(s.provider.Issue(mandate.Checkout(s.offer(call).Get("checkout_jwt"))))
}

func (s *ap2Shop) with(checkoutMandate string) buyer.Request {
	return s.call.WithHeader("AP2-Checkout-Mandate", checkoutMandate)
}

func ap2Items(ids ...string) mandate.Claims {
	acceptable := []mandate.Claims{}
	for _, id := range ids {
		acceptable = append(acceptable, mandate.Claims{"id": id, "title": id})
	}
	return mandate.Claims{"type": "checkout.line_items", "items": []mandate.Claims{{"id": "1", "acceptable_items": acceptable, "quantity": 1}}}
}

var ap2Range = mandate.Claims{"type": "payment.amount_range", "currency": "USD", "max": 8}

func (s *ap2Shop) openCheckout(constraints ...mandate.Claims) string {
	return s.provider.Issue(s.agent.Open("checkout", constraints...))
}

func (s *ap2Shop) openPayment(openCheckout string, limits ...mandate.Claims) string {
	reference := mandate.Claims{"type": "payment.reference", "conditional_transaction_id": mandate.Hash(openCheckout)}
	return s.provider.Issue(s.agent.Open("payment", append(limits, reference)...))
}

// autonomous returns the call with both open mandates, closed by the agent for a fresh checkout.
func (s *ap2Shop) autonomous(openCheckout, openPayment string) buyer.Request {
	offer := s.offer(s.call)
	jwt := offer.Get("checkout_jwt")
	return s.with(s.agent.Close(openCheckout, offer.Get("aud"), offer.Get("nonce"), mandate.Checkout(jwt))).
		WithHeader("AP2-Payment-Mandate", s.agent.Close(openPayment, "credential-provider", "any", mandate.Payment(jwt, ap2Merchant, 8)))
}

func (s *ap2Shop) pay(call buyer.Request) *buyer.Response { return s.Buy(call, s.Wallet.X402) }

func (s *ap2Shop) expectRefused(res *buyer.Response, reason string) {
	s.t.Helper()
	if res.Status != 403 || res.Code() != "authorization_invalid" || !strings.Contains(res.Body.Get("detail"), reason) || res.Challenged() {
		s.t.Errorf("want 403 with %q and no payment challenge, got %s", reason, res)
	}
}

// receiptStatus is the status in an answer's AP2 checkout receipt, or "" if it has none.
func (s *ap2Shop) receiptStatus(res *buyer.Response) string {
	return verifiedClaims(s.Bed, res.Header.Get("AP2-Checkout-Receipt")).Get("status")
}

func TestAP2NeedsBothMandateAndPayment(t *testing.T) {
	s := startAP2(t)
	challenge := s.Send(s.call)
	jwt := challenge.Header.Get("AP2-Checkout")
	checkout := verifiedClaims(s.Bed, jwt)
	for path, want := range map[string]string{
		"id": challenge.Body.Get("ap2.0.nonce"), "merchant.id": ap2Merchant, "line_items.0.item.id": "order", "currency": "USD", "totals.1.amount": "8",
		"agent_commerce.price.amount": "0.08", "agent_commerce.input_hash": mandate.Hash(`{"item":"tea"}`),
		"agent_commerce.destinations.0.account": s.Merchant.Address.Hex(),
	} {
		if got := checkout.Get(path); got != want {
			t.Errorf("%s is %q, want %q", path, got, want)
		}
	}

	token := s.provider.Issue(mandate.Checkout(jwt))
	s.Expect(s.Send(s.with(token)), 402, "payment_required")
	proof := s.Prove(s.call, s.Wallet.X402)
	s.Expect(s.Send(s.call.With(proof)), 403, "authorization_required")
	s.ExpectTotals(0, 0)

	paid := s.Send(s.with(token).With(proof))
	s.Expect(paid, 200, "")
	receipt := verifiedClaims(s.Bed, paid.Header.Get("AP2-Checkout-Receipt"))
	if signed, _, _ := strings.Cut(token, "~"); receipt.Get("status") != "Success" || receipt.Get("reference") != mandate.Hash(signed) || receipt.Get("order_id") == "" {
		t.Errorf("the receipt is %s", receipt)
	}
	if again := s.Send(s.call.With(proof)); again.Status != 200 || s.receiptStatus(again) != "Success" {
		t.Errorf("want a retry served without a new mandate: %s", again)
	}
	if header := s.Backend.Last().Header; header.Get("AP2-Checkout-Mandate") != "" {
		t.Errorf("the backend saw the mandate: %v", header)
	}

	envelope := fmt.Sprintf(`{"method":"ap2","payload":%q}`, s.direct(s.call).Header.Get("AP2-Checkout-Mandate"))
	s.Expect(s.pay(s.call.WithHeader("Agent-Authorization", base64.RawURLEncoding.EncodeToString([]byte(envelope)))), 200, "")
	s.ExpectTotals(2, 2)
	s.Stop()
	expectTokenUnseen(t, s.Bed, token)
}

func TestAP2OverMCPAndA2A(t *testing.T) {
	s := startAP2(t)
	approve := func(offers buyer.JSON) string {
		return s.provider.Issue(mandate.Checkout(offers.Get("0.checkout_jwt")))
	}
	expectReceipt := func(token buyer.JSON) {
		t.Helper()
		if verifiedClaims(s.Bed, strings.Trim(token.String(), `"`)).Get("status") != "Success" {
			t.Errorf("the receipt is %s", token)
		}
	}

	tool := mcpCall(s.Bed, "order", `{"item":"tea"}`)
	challenge := s.Send(tool)
	proof, err := s.Wallet.X402(challenge.Unwrapped())
	if err != nil {
		t.Fatal(err)
	}
	tool = tool.WithMetaProof(proof)
	s.Expect(s.Send(tool).Unwrapped(), 403, "authorization_required")
	paid := s.Send(tool.WithMeta(ap2CheckoutKey, approve(challenge.Body.At("result._meta").Member("ap2.checkouts"))))
	expectReceipt(paid.Body.At("result._meta").Member("ap2.CheckoutReceipt"))

	a := a2aAgent{s.Bed, t, s.URL + "/a2a"}
	payment := a.payment(a.Send(buyer.NewSkillCall(a.url, "order", `{"item":"tea"}`)), s.Wallet.X402)
	token := approve(a.expect(payment, "AUTH_REQUIRED", "authorization_required").TaskMeta("ap2.checkouts"))
	payment.Body = buyer.JSON(payment.Body).Set("params.message.parts", []any{map[string]any{"data": map[string]string{ap2CheckoutKey: token}}})
	expectReceipt(a.expect(payment, "COMPLETED", "").TaskMeta("ap2.CheckoutReceipt"))

	s.expectRefused(s.pay(s.with(token)), "used for another purchase")
	s.ExpectTotals(2, 2)
}

func TestAP2HoldFollowsThePayment(t *testing.T) {
	s := startAP2(t)
	call := s.direct(s.call)
	s.Backend.Once(fault.Status(500))
	if failed := s.pay(call); failed.Status != 502 || s.receiptStatus(failed) != "Error" {
		t.Fatalf("want an error receipt for a released payment: %s", failed)
	}
	s.Expect(s.Buy(call, s.NewWallet().X402), 200, "")
	s.ExpectTotals(2, 1)

	// Nothing settles, and the authorization stays payable, so no evidence can decide.
	call = s.direct(s.call)
	s.Facilitator.Settle.Set(fault.Drop)
	unknown := s.Buy(call, s.NewWallet().X402)
	s.Expect(unknown, 503, "payment_unknown")
	s.Facilitator.Settle.Heal()
	s.Restart()
	wrongInput := call
	wrongInput.Body = []byte("{}")
	reused, misused := s.Buy(call, s.NewWallet().X402), s.pay(wrongInput)
	s.expectRefused(reused, "used for another purchase")
	s.expectRefused(misused, "another input")
	for _, res := range []*buyer.Response{unknown, reused, misused} {
		if s.receiptStatus(res) != "" {
			t.Errorf("want no receipt while the payment is unknown: %s", res)
		}
	}
	s.ExpectTotals(3, 1)
}

func TestAP2KeepsMandatesOnlyWhenAsked(t *testing.T) {
	s := startAP2(t)
	kept := func(res *buyer.Response) *buyer.Response {
		return s.Send(s.Get("/.well-known/agent-commerce/receipts/" + res.Receipt() + "/mandates"))
	}
	s.Expect(kept(s.pay(s.direct(s.call))), 404, "not_found")

	s.Reload(testbed.Shop(strings.Replace(ap2Site, "autonomous", "autonomous\nkeep_mandates 120d", 1)))
	open := s.openCheckout(ap2Items("order"))
	call := s.autonomous(open, s.openPayment(open, ap2Range))
	s.Backend.Once(fault.Status(500))
	s.Expect(kept(s.pay(call)), 404, "not_found") // they could still be used
	res := kept(s.pay(call))
	if res.Body.Get("checkoutMandate") != call.Header.Get("AP2-Checkout-Mandate") || res.Body.Get("paymentMandate") != call.Header.Get("AP2-Payment-Mandate") {
		t.Errorf("want both mandates as presented: %s", res)
	}
}

func TestAP2ChallengeFitsItsHeaders(t *testing.T) {
	s := startAP2(t)
	prices := "price 0.08 USDC\nprice 0.50 USD\nprice 0.50 EUR\nprice 0.50 GBP\ndescription " + strings.Repeat("x", 500)
	s.Reload(testbed.Shop("rail mpp\n{$RAIL_STRIPE}" + strings.Replace(ap2Site, "price 0.08 USDC", prices, 1)))
	res := s.Send(s.call)
	var head strings.Builder
	if err := res.Header.Write(&head); err != nil || head.Len() > 8<<10 || res.Body.Get("ap2.3.price.currency") != "GBP" {
		t.Errorf("want every checkout in the body, and headers under 8 KB, not %d bytes: %s", head.Len(), res.Body)
	}
	s.Expect(s.Buy(s.with(s.provider.Issue(mandate.Checkout(res.Body.Get("ap2.1.checkout_jwt")))), s.Card.MPP), 200, "")
}

func TestAP2AndA2AInTheDoctor(t *testing.T) {
	s := startAP2(t)
	s.Send(buyer.NewSkillCall(s.URL+"/a2a", "order", "{}"))
	report := s.Command("doctor").Stdout
	for _, want := range []string{"capabilities that need a mandate: 2", "2 at /a2a", "1 of at most 10000 wait"} {
		if !strings.Contains(report, want) {
			t.Errorf("want %q in:\n%s", want, report)
		}
	}
}

// race sends calls at once, each with its own payment.
func (s *ap2Shop) race(count int, call func() buyer.Request) {
	var calls []buyer.Request
	for range count {
		calls = append(calls, call().With(s.Prove(s.call, s.Wallet.X402)))
	}
	s.SendAll(calls...)
}

func TestAP2ReplayIsRefused(t *testing.T) {
	s := startAP2(t)
	jwt := s.offer(s.call).Get("checkout_jwt")
	s.race(8, func() buyer.Request { return s.with(s.provider.Issue(mandate.Checkout(jwt))) })
	s.ExpectTotals(1, 1)

	open := s.openCheckout(ap2Items("other", "order"))
	payment := s.openPayment(open, ap2Range)
	paid := s.pay(s.autonomous(open, payment))
	s.Expect(paid, 200, "")
	if receipt := verifiedClaims(s.Bed, paid.Header.Get("AP2-Payment-Receipt")); receipt.Get("network_confirmation_id") != s.Transfers()[1].Tx.Hex() {
		t.Errorf("the payment receipt is %s", receipt)
	}
	s.expectRefused(s.pay(s.autonomous(open, payment)), "used for another purchase")
	s.expectRefused(s.pay(s.autonomous(open, s.openPayment(open, ap2Range))), "used for another purchase")
	s.ExpectTotals(2, 2)
}

func TestAP2RecurringMandateStaysWithinItsLimits(t *testing.T) {
	s := startAP2(t)
	open := s.openCheckout(ap2Items("order"))
	recurring := mandate.Claims{"type": "payment.agent_recurrence", "frequency": "ON_DEMAND"}
	payment := s.openPayment(open, recurring, mandate.Claims{"type": "payment.budget", "currency": "USD", "max": 0.24})
	call := func() buyer.Request { return s.autonomous(open, payment) }
	s.Backend.Once(fault.Status(500))
	s.Expect(s.pay(call()), 502, "backend_failed") // which uses none of the budget
	s.Expect(s.pay(call()), 200, "")
	s.race(8, call)
	s.Restart()
	s.pay(call())
	s.expectRefused(s.pay(call()), "payment.budget")
	s.ExpectTotals(4, 3)

	for _, once := range []mandate.Claims{recurring.With("max_occurrences", 1), recurring.With("frequency", "DAILY")} {
		payment = s.openPayment(open, once, ap2Range)
		s.Expect(s.pay(call()), 200, "")
		s.expectRefused(s.pay(call()), "payment.agent_recurrence")
	}
	s.ExpectTotals(6, 5)
}

func TestInteropAP2MandatesFromSDJWT(t *testing.T) {
	t.Parallel()
	var key, minted buyer.JSON
	runClient(t, "sd-jwt", struct{}{}, &key)
	s := &ap2Shop{Bed: testbed.New(t), t: t}
	s.WriteFile("issuer.key", key.Get("publicKey"))
	s.Start(testbed.Shop(ap2Site))
	s.call = s.Post("/order", `{"item":"tea"}`)
	runClient(t, "sd-jwt", map[string]any{"privateKey": key.Get("privateKey"), "issuer": ap2Issuer, "offers": []buyer.JSON{s.offer(s.call), s.offer(s.call)}}, &minted)
	s.Expect(s.pay(s.with(minted.Get("direct"))), 200, "")
	s.Expect(s.pay(s.with(minted.Get("checkout")).WithHeader("AP2-Payment-Mandate", minted.Get("payment"))), 200, "")
	s.ExpectTotals(2, 2)
}

func TestAP2WithCredit(t *testing.T) {
	s := startAP2(t)
	s.Reload(testbed.Shop("rail credit {\npack starter 1.00 USDC\n}" + ap2Site))
	account := buyCredit(s.Bed, s.Wallet.X402)
	s.Expect(s.Send(account.pays(s.call)), 403, "authorization_required")

	open := s.openCheckout(ap2Items("order"))
	call := account.pays(s.autonomous(open, s.openPayment(open, ap2Range)))
	s.Backend.Once(fault.Status(500))
	if failed := s.Send(call); failed.Status != 502 || s.receiptStatus(failed) != "Error" {
		t.Errorf("want an error receipt, since the credit is back: %s", failed)
	}
	if paid := s.Send(call); paid.Status != 200 || s.receiptStatus(paid) != "Success" {
		t.Errorf("want the mandates free again: %s", paid)
	}
	s.expectRefused(s.Send(call), "used for another purchase")
	account.expectLeft(t, s.Bed, "0.92 USDC")
	s.ExpectTotals(2, 1)
}

func TestAP2PaymentTriedAgainCountsOnce(t *testing.T) {
	s := startAP2(t)
	open := s.openCheckout(ap2Items("order"))
	payment := s.openPayment(open, ap2Range, mandate.Claims{"type": "payment.agent_recurrence", "frequency": "ON_DEMAND", "max_occurrences": 2})
	proof := s.Prove(s.call, s.Wallet.X402)
	s.Backend.Once(fault.Status(500))
	s.Expect(s.Send(s.autonomous(open, payment).With(proof)), 502, "backend_failed")
	s.Expect(s.Send(s.autonomous(open, payment).With(proof)), 200, "")
	s.Expect(s.pay(s.autonomous(open, payment)), 200, "")
	s.expectRefused(s.pay(s.autonomous(open, payment)), "payment.agent_recurrence")
	s.ExpectTotals(3, 2)
}

func TestAP2ReceiptComesWithAPolledTask(t *testing.T) {
	s := startAP2(t)
	a := a2aAgent{s.Bed, t, s.URL + "/a2a"}
	challenge := a.Send(buyer.NewSkillCall(a.url, "order", `{"item":"tea"}`))
	token := s.provider.Issue(mandate.Checkout(challenge.TaskMeta("ap2.checkouts").Get("0.checkout_jwt")))
	a.expect(a.payment(challenge, s.Wallet.X402).WithMessageMeta(ap2CheckoutKey, token), "COMPLETED", "")
	polled := a.expect(a.about("GetTask", challenge.Task().Get("id")), "COMPLETED", "")
	if verifiedClaims(s.Bed, strings.Trim(string(polled.TaskMeta("ap2.CheckoutReceipt")), `"`)).Get("status") != "Success" {
		t.Errorf("want the receipt: %s", polled)
	}
}

func TestAP2CheckoutIsForOneSite(t *testing.T) {
	s := startAP2(t)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	text, err := certmagic.PEMEncodePrivateKey(key)
	if err != nil {
		t.Fatal(err)
	}
	site := testbed.Shop("signing {\nkey_file " + s.WriteFile("site.pem", string(text)) + "\n}" + ap2Site)
	s.Reload(site + "\n" + strings.Replace(site, "{$SITE}", "{$SITE2}", 1))
	call := s.direct(s.call)
	s.Expect(s.pay(call), 200, "")
	call.URL = s.URL2 + "/order"
	s.expectRefused(s.pay(call), "another site")
	s.ExpectTotals(1, 1)
}
