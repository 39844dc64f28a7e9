package e2e

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/stripe"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/token"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

const railsAll = "{$RAIL_X402}\nrail mpp\n{$RAIL_STRIPE}"

// railsShop sells two capabilities at one price, and returns a call to the first.
func railsShop(t *testing.T, rails string) (*testbed.Bed, buyer.Request) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop(rails + `
		price 0.08 USDC
		price 0.50 USD
		capability verify {
			route POST /verify
			input ` + "`" + `{"type":"object","properties":{"id":{"type":"string"}},"required":["id"]}` + "`" + `
		}
		capability report {
			route POST /report
		}`))
	return bed, bed.Post("/verify", `{"id":"acme"}`)
}

func TestRailsAllInOne402(t *testing.T) {
	bed, call := railsShop(t, railsAll)
	res := bed.Send(call)
	v2, mpp := res.Decoded("Payment-Required"), res.MPPChallenges()
	if len(mpp) != 2 || mpp[0].Method != "evm" || mpp[1].Method != "stripe" {
		t.Fatalf("want an evm and a stripe challenge, a line each: %s", res)
	}
	got := fmt.Sprint([]string{
		v2.Get("accepts.0.amount"), res.Body.Get("accepts.0.maxAmountRequired"), mpp[0].Terms().Get("amount"), mpp[1].Terms().Get("amount"),
		v2.Get("accepts.0.payTo"), res.Body.Get("accepts.0.payTo"), mpp[0].Terms().Get("recipient"),
		v2.Get("resource.url"), res.Body.Get("accepts.0.resource"), res.Body.Get("type"),
	})
	merchant := bed.Merchant.Address.Hex()
	want := fmt.Sprint([]string{"80000", "80000", "80000", "50", merchant, merchant, merchant, call.URL, call.URL, "https://paymentauth.org/problems/payment-required"})
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}

	for _, c := range []struct {
		pay               buyer.Method
		header, reference string
	}{
		{bed.Wallet.X402, "Payment-Response", "transaction"},
		{bed.Wallet.X402V1, "X-Payment-Response", "transaction"},
		{bed.Wallet.MPP, "Payment-Receipt", "reference"},
		{bed.Card.MPP, "Payment-Receipt", "reference"},
	} {
		proof := bed.Prove(call, c.pay)
		res := bed.Send(call.With(proof))
		bed.Expect(res, 200, "")
		if reference := res.Decoded(c.header).Get(c.reference); reference == "" || reference != bed.Receipt(res).Get("payment.externalReference") {
			t.Errorf("%s disagrees with the receipt: %s", c.header, res)
		}
		if leaked := bed.Backend.Last().Header.Get(proof.Header); leaked != "" {
			t.Errorf("the backend got %s", proof.Header)
		}
	}
	bed.ExpectTotals(4, 4)
	if balance := bed.Balance(bed.Merchant.Address); balance != 240_000 || bed.Stripe.Balance("usd") != 50 {
		t.Errorf("the merchant has %d units and %d cents", balance, bed.Stripe.Balance("usd"))
	}
}

func TestRailsManyOffersAndALargeSchemaFitInTheHeaders(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	// The first schema is listed whole, and the last without its fields.
	sizes := []int{5, 20, 35, 50, 2000}
	var capabilities strings.Builder
	for _, size := range sizes {
		fmt.Fprintf(&capabilities, "capability c%d {\nroute POST /%[1]d\ninput {\n", size)
		for i := range size {
			fmt.Fprintf(&capabilities, "field_%d string\n", i)
		}
		capabilities.WriteString("}\n}\n")
	}
	bed.Start(testbed.Shop(`rail x402 {
		network base-sepolia sepolia polygon-amoy arbitrum-sepolia avalanche-fuji
		pay_to {$MERCHANT}
		facilitator {$FACILITATOR}
	}
	rail mpp
	{$RAIL_STRIPE}
	price 0.08 USDC
	price 0.50 USD
	` + capabilities.String()))
	for _, size := range sizes {
		res := bed.Send(bed.Post(fmt.Sprint("/", size), `{}`))
		var header bytes.Buffer
		if _ = res.Header.Write(&header); header.Len() > 8<<10 || res.Decoded("Payment-Required").Get("accepts.4.network") != "eip155:43113" {
			t.Errorf("%d fields: %d bytes of headers in %s", size, header.Len(), res)
		}
	}
	bed.Expect(bed.Buy(bed.Post("/2000", `{}`), bed.Wallet.X402), 200, "")
	bed.ExpectTotals(1, 1)
}

func TestRailsOneSignatureBuysOnceAcrossRails(t *testing.T) {
	for _, first := range []string{"mpp", "x402"} {
		t.Run(first+" first", func(t *testing.T) {
			bed, call := railsShop(t, railsAll)
			byMPP := bed.Prove(call, bed.Wallet.MPP)
			proofs := []buyer.Proof{
				byMPP,
				bed.Prove(call, bed.Wallet.X402V1).Set("payload", byMPP.Signed()),
				bed.Prove(call, bed.Wallet.X402).Set("payload", byMPP.Signed()),
			}
			if first == "x402" {
				proofs[0], proofs[2] = proofs[2], proofs[0]
			}
			bed.Expect(bed.Send(call.With(proofs[0])), 200, "")
			// Even a facilitator that has not seen the transfer must not let the signature buy again.
			bed.Facilitator.Verify.Set(facilitator.Lie)
			for _, proof := range proofs[1:] {
				for _, again := range []buyer.Request{call, bed.Post("/report", `{}`)} {
					res := bed.Send(again.With(proof))
					if bed.Expect(res, 409, "payment_replayed"); res.Challenged() || res.Receipt() != "" {
						t.Errorf("got %s", res)
					}
				}
			}
			bed.ExpectTotals(1, 1)
		})
	}
}

func TestRailsOnePayerAcrossRails(t *testing.T) {
	bed, call := railsShop(t, railsAll)
	call = call.WithHeader("Idempotency-Key", "order-1")
	first := bed.Buy(call, bed.Wallet.X402)
	if again := bed.Buy(call, bed.Wallet.MPP); again.Status != 200 || again.Receipt() != first.Receipt() {
		t.Errorf("the same wallet and key by MPP got %s", again)
	}
	bed.ExpectTotals(1, 1)
}

func TestRailsPaymentIdentifier(t *testing.T) {
	bed, call := railsShop(t, "rail x402 {\n{$X402_KEYS}\nbazaar on\n}\n{$RAIL_STRIPE}")
	const id = "pay_0123456789abcdef"
	buy := func(call buyer.Request) (*buyer.Response, buyer.Proof) {
		proof := bed.Prove(call, bed.Wallet.X402).Set("extensions.payment-identifier.info.id", id)
		return bed.Send(call.With(proof)), proof
	}
	first, proof := buy(call)
	bed.Expect(first, 200, "")
	settled := bed.Facilitator.Settle.Last().Body
	ticket := proof.JSON.Get("extensions.redelivery.info.ticket")
	if sent := buyer.JSON(settled).At("paymentPayload"); bytes.Contains(settled, []byte(ticket)) || bytes.Contains(settled, []byte(id)) ||
		sent.Get("resource.url") != call.URL || sent.Get("extensions.bazaar.info.input.method") != "POST" {
		t.Errorf("the facilitator must get the listing, and neither ticket nor identifier: %s", settled)
	}

	if again, _ := buy(call); again.Status != 200 || again.Receipt() != first.Receipt() {
		t.Errorf("a new signature with the same identifier got %s", again)
	}
	other, _ := buy(bed.Post("/verify", `{"id":"other"}`))
	bed.Expect(other, 409, "idempotency_conflict")
	bed.ExpectTotals(1, 1)
}

func TestRailsRespelledProofIsTheSamePurchase(t *testing.T) {
	bed, call := railsShop(t, railsAll)
	proof := bed.Prove(call, bed.Wallet.X402)
	first := bed.Send(call.With(proof))
	const a = "payload.authorization."
	for _, respelled := range []buyer.Proof{
		proof.Set(a+"nonce", strings.ToUpper(proof.JSON.Get(a+"nonce"))),
		proof.Set(a+"from", strings.ToLower(proof.JSON.Get(a + "from"))[2:]),
		proof.Set(a+"value", "0080000"),
		proof.Set("accepted.asset", strings.ToLower(token.Address.Hex())),
	} {
		if res := bed.Send(call.With(respelled)); res.Status != 200 || res.Receipt() != first.Receipt() {
			t.Errorf("got %s", res)
		}
	}
	// A client that echoes no extension can pay.
	bed.Expect(bed.Send(call.With(bed.Prove(call, bed.Wallet.X402).Set("extensions", nil).Set("resource", nil))), 200, "")
	bed.ExpectTotals(2, 2)
}

func TestRailsBadProofsCostNoFacilitatorCall(t *testing.T) {
	bed, call := railsShop(t, railsAll)
	var bad []buyer.Request
	for _, value := range []string{"!", "e30", base64.StdEncoding.EncodeToString([]byte(`[1]`)), strings.Repeat("A", 10_000)} {
		bad = append(bad, call.WithHeader("Payment-Signature", value), call.WithHeader("X-Payment", value), call.WithHeader("Authorization", "Payment "+value))
	}
	for _, alter := range []func(*token.Authorization){
		func(a *token.Authorization) { a.ValidBefore = time.Now().Unix() + 20 },
		func(a *token.Authorization) { a.Value-- },
		func(a *token.Authorization) { a.To = a.From },
	} {
		wallet := bed.Wallet.Altering(alter)
		bad = append(bad, bed.Paid(call, wallet.X402), bed.Paid(call, wallet.MPP))
	}
	bad = append(bad, call.With(bed.Prove(call, bed.Wallet.Altering(func(a *token.Authorization) { a.Nonce[0]++ }).MPP)))
	for _, pay := range []buyer.Method{bed.Wallet.MPP, bed.Card.MPP} {
		proof := bed.Prove(call, pay)
		bad = append(bad,
			bed.Post("/verify", `{"id":"other"}`).With(proof),
			bed.Post("/report", `{"id":"acme"}`).With(proof),
			call.With(proof.Set("challenge.expires", "2099-01-01T00:00:00Z")))
	}
	for _, request := range bad {
		res := bed.Send(request)
		if bed.Expect(res, 402, "payment_invalid"); !res.Challenged() {
			t.Errorf("no fresh challenge: %s", res)
		}
	}
	if calls := bed.Facilitator.Verify.Count() + bed.Stripe.Read.Count(); calls != 0 {
		t.Errorf("providers were called %d times", calls)
	}
	bed.ExpectTotals(0, 0)
}

func TestRailsChallengeIsAnsweredOnce(t *testing.T) {
	bed, call := railsShop(t, railsAll)
	challenge := bed.Send(call)
	roomy := bed.Card
	var err error
	if roomy.Token, err = roomy.Grant(10_000, "usd", time.Now().Add(time.Hour)); err != nil {
		t.Fatal(err)
	}
	for i, pay := range []buyer.Method{bed.Wallet.MPP, roomy.MPP, bed.NewWallet().MPP, bed.Card.MPP} {
		proof, err := pay(challenge)
		if err != nil {
			t.Fatal(err)
		}
		if res := bed.Send(call.With(proof)); i < 2 {
			bed.Expect(res, 200, "")
		} else {
			bed.Expect(res, 409, "payment_replayed")
		}
	}
	// Stripe would charge this token again.
	bed.Expect(bed.Buy(call, roomy.MPP), 409, "payment_replayed")
	bed.ExpectTotals(2, 2)
}

func TestRailsMPPBesideABearerTokenAndAcrossARestart(t *testing.T) {
	bed, call := railsShop(t, railsAll)
	call = call.WithHeader("Authorization", "Bearer tenant")
	proof := bed.Prove(call, bed.Wallet.MPP)
	bed.Kill()
	bed.Restart()
	bed.Expect(bed.Send(call.With(proof)), 200, "")
	if got := bed.Backend.Last().Header; proof.Header != "Payment-Authorization" || got.Get("Authorization") != "Bearer tenant" || got.Get(proof.Header) != "" {
		t.Errorf("paid in %s; the backend got %v", proof.Header, got)
	}
	bed.ExpectTotals(1, 1)
}

func TestRailsBackendKeepsItsOwnAuthenticationChallenge(t *testing.T) {
	bed, call := railsShop(t, railsAll)
	const bearer = `Bearer realm="api", error="invalid_token"`
	bed.Backend.Handle(func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Www-Authenticate"] = []string{bearer, `Payment id="1", realm="backend"`}
		w.WriteHeader(http.StatusUnauthorized)
	})
	res := bed.Buy(call, bed.Wallet.X402)
	if got := res.Header.Values("WWW-Authenticate"); res.Status != http.StatusUnauthorized || len(got) != 1 || got[0] != bearer {
		t.Errorf("got %q in %s", got, res)
	}
	bed.ExpectTotals(1, 0)
}

func TestRailsRefusalChallengesOnlyWhereTheProtocolDemands(t *testing.T) {
	bed, call := railsShop(t, railsAll)
	bed.Facilitator.Settle.Set(facilitator.Refuse("insufficient_funds"))
	res := bed.Buy(call, bed.Wallet.X402)
	if bed.Expect(res, 402, "payment_refused"); res.Challenged() || res.Decoded("Payment-Response").Get("errorReason") != "insufficient_funds" {
		t.Errorf("x402: %s", res)
	}
	for method, pay := range map[string]buyer.Method{"evm": bed.NewWallet().MPP, "stripe": bed.Card.Using(stripe.CardDeclined).MPP} {
		res := bed.Buy(call, pay)
		bed.Expect(res, 402, "payment_refused")
		if offered := res.MPPChallenges(); len(offered) != 1 || offered[0].Method != method || res.Header.Get("Payment-Required")+res.Header.Get("Payment-Receipt") != "" {
			t.Errorf("%s: %s", method, res)
		}
	}
	bed.ExpectTotals(1, 0)
}

func TestRailsUnclearSettlementIsNeverChallenged(t *testing.T) {
	bed, _ := railsShop(t, railsAll)
	unclear := []fault.Fault{
		facilitator.Pending,
		fault.WorkThen(fault.Drop),
		fault.WorkThen(fault.Status(http.StatusBadGateway)),
		fault.WorkThen(facilitator.Refuse("invalid_exact_evm_nonce_already_used")),
	}
	bed.RPC.Set(fault.Drop) // so that evidence cannot answer first
	var paid []buyer.Request
	for i, answer := range unclear {
		call := bed.Post("/verify", fmt.Sprintf(`{"id":"%d"}`, i))
		call = call.With(bed.Prove(call, []buyer.Method{bed.Wallet.X402, bed.Wallet.MPP}[i%2]))
		bed.Facilitator.Settle.Once(answer)
		res := bed.Send(call)
		if bed.Expect(res, 503, "payment_unknown"); res.Challenged() {
			t.Errorf("got %s", res)
		}
		paid = append(paid, call)
	}
	bed.RPC.Heal()
	for _, call := range paid {
		bed.Eventually("the result", func() bool { return bed.Send(call).Status == 200 })
	}
	if bed.ExpectTotals(len(paid), len(paid)); bed.Facilitator.Settle.Count() != len(paid) {
		t.Errorf("%d settle requests for %d payments", bed.Facilitator.Settle.Count(), len(paid))
	}
}

func TestRailsFacilitatorCredentials(t *testing.T) {
	bed, call := railsShop(t, `rail x402 {
		network base-sepolia
		pay_to {$MERCHANT}
		facilitator {$FACILITATOR} {
			bearer {env.STRIPE_SECRET_KEY}
		}
	}
	{$RAIL_STRIPE}`)
	bed.Facilitator.RequireBearer("another")
	proof := bed.Prove(call, bed.Wallet.X402)
	bed.Expect(bed.Send(call.With(proof)), 503, "unavailable")
	bed.ExpectTotals(0, 0)
	if logs := bed.Logs(); !strings.Contains(logs, "refused our credentials") || strings.Contains(logs, stripe.SecretKey) {
		t.Errorf("the log must give the cause and not the key:\n%s", logs)
	}
	bed.Facilitator.RequireBearer(stripe.SecretKey)
	bed.Expect(bed.Send(call.With(proof)), 200, "")
	bed.ExpectTotals(1, 1)
}

func TestRailsMistakesFailValidation(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	capability := func(price string) string { return "\ncapability verify {\nroute POST /verify\n" + price + "\n}" }
	for lines, want := range map[string]string{
		"rail x402 {\n{$X402_KEYS}\npayto 1\n}":                    "/Caddyfile",
		"rail x402 {\nnetwork base-sepolia\npay_to {$MERCHANT}\n}": "no facilitator",
		"rail mpp": "rail mpp: no network",
		"{$RAIL_X402}" + capability("price 0.0000001 USDC"): "finer than",
		"{$RAIL_STRIPE}" + capability("price 0.08 USD"):     "minimum of 0.50 USD",
	} {
		if out := bed.Validate(testbed.Shop(lines)); out.Exit == 0 || !strings.Contains(out.String(), want) {
			t.Errorf("%s\nwant %q, got %s", lines, want, out)
		}
	}
}

func TestRailsNameTheSiteAsConfigured(t *testing.T) {
	bed, call := railsShop(t, railsAll+"\npublic_url https://shop.example")
	call = call.WithHeader("X-Forwarded-Host", "other.example").WithHeader("X-Forwarded-Proto", "http")
	res := bed.Send(call)
	const want = "https://shop.example/verify"
	if res.Decoded("Payment-Required").Get("resource.url") != want || res.Body.Get("accepts.0.resource") != want || res.MPPChallenges()[0].Realm != "shop.example" {
		t.Errorf("got %s", res)
	}
	bed.Expect(bed.Buy(call, bed.Wallet.MPP), 200, "")
	bed.ExpectTotals(1, 1)
}
