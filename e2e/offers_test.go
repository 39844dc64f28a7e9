package e2e

import (
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

func TestOffersNameThePacksInEvery402(t *testing.T) {
	t.Parallel()
	http402 := suiteChannel{name: "mcp-http402", connect: connectMCP, declare: func(terms string) string {
		return "adapter mcp {\nunpaid http402\n}\ncapability lookup {\nroute POST /lookup\nexpose mcp\n" + terms + "\n}"
	}}
	for _, channel := range append([]suiteChannel{http402}, suiteChannels...) {
		t.Run(channel.name, func(t *testing.T) {
			t.Parallel()
			bed := testbed.New(t)
			lookup := "capability lookup {\nroute POST /lookup\nprice 0.08 USDC\nexpose " + channel.name + "\n}"
			if channel.declare != nil {
				lookup = channel.declare("price 0.08 USDC")
			}
			bed.Start(testbed.Shop(creditRails + lookup))
			client := channel.connect(bed)
			expect := func(code string, proof *buyer.Proof) suiteAnswer {
				t.Helper()
				answer, err := client(`{}`, proof)
				if err != nil || answer.Code != code || !strings.Contains(answer.Text, creditPath+"/starter") {
					t.Fatalf("want %s with the pack, got %+v, %v", code, answer, err)
				}
				return answer
			}
			proof, err := bed.Wallet.SignX402(expect("payment_required", nil).X402)
			if err != nil {
				t.Fatal(err)
			}
			expect("payment_invalid", new(buyer.Credit("agc_credit_unknown")))
			bed.Facilitator.Settle.Once(facilitator.Refuse("insufficient_funds"))
			expect("payment_refused", &proof)
		})
	}
}

func TestOffersSayWhatACallCostsOnEveryChannel(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop(creditRails + `
		expose http mcp a2a
		capability fixed {
			route GET /fixed
			price 0.08 USDC
			payments x402
		}
		capability metered {
			route GET /metered
			price 0.05 USDC
			meter {
				rate 0.001 USDC header Units
			}
		}
		capability granted {
			route GET /granted/{id}
			price granted
		}
		capability coins {
			route GET /coins
			price 0.07 USDC
		}`))
	card := bed.Send(bed.Get("/.well-known/agent-card.json")).Body
	tools := bed.Send(buyer.NewMCP(bed.URL+"/mcp", "tools/list", `{}`)).Body
	for name, listing := range map[string]buyer.JSON{"card": card, "tools": tools, "llms.txt": bed.Send(bed.Get("/llms.txt")).Body} {
		for _, cost := range []string{"0.08 USDC (test money) per call.", "up to 0.05 USDC (test money) per call, by its usage.", "included in an earlier purchase"} {
			if !strings.Contains(listing.String(), "Price: "+cost) {
				t.Errorf("no %q in the %s: %s", cost, name, listing)
			}
		}
	}
	if !strings.Contains(strings.Join(strings.Fields(card.String()), ""), `["paid","x402","credit"]`) { // a card cannot pay 0.07 USDC
		t.Errorf("the skills are %s", card.Get("skills"))
	}
	if !strings.Contains(tools.String(), `"maximum":true`) || !strings.Contains(bed.Send(bed.Get(pipeline.WellKnown)).Body.String(), `"pricing":"metered"`) {
		t.Errorf("the tools or the catalog call a metered price fixed: %s", tools)
	}
	mcpExpect(t, bed.Send(bed.Get("/openapi.json")).Body.At("paths").Member("/metered").At("get.x-payment-info.price"), "mode", "dynamic", "max", "0.05")

	page := func(path string) string {
		return bed.Send(bed.Get(path).WithHeader("Accept", "text/html").WithHeader("User-Agent", "Mozilla/5.0")).Body.String()
	}
	if metered := page("/metered"); !strings.Contains(metered, "up to <strong>") || !strings.Contains(metered, "1.00 USDC") || !strings.Contains(metered, bed.URL+creditPath+"/starter") {
		t.Errorf("the page lacks the maximum or the pack: %s", metered)
	}
	if fixed := page("/fixed"); strings.Contains(fixed, "starter") {
		t.Errorf("the page names a pack that cannot pay: %s", fixed)
	}
}

func TestOffersFollowAcceptPayment(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop("{$RAIL_X402}\nrail mpp\n{$RAIL_STRIPE}\ncapability lookup {\nroute POST /lookup\nprice 0.08 USDC\nprice 0.50 USD\npayments x402 mpp stripe\n}"))
	for accept, want := range map[string]string{"tempo/charge": "evm stripe ", "stripe/charge": "stripe ", "evm/*;q=0.5, stripe/*": "stripe evm "} {
		res, got := bed.Send(bed.Post("/lookup", `{}`).WithHeader("Accept-Payment", accept)), ""
		for _, challenge := range res.MPPChallenges() {
			got += challenge.Method + " "
		}
		if got != want || res.Decoded("Payment-Required") == nil {
			t.Errorf("%s got %q in %s", accept, got, res)
		}
	}
	bed.Expect(bed.Buy(bed.Post("/lookup", `{}`).WithHeader("Accept-Payment", "stripe/charge"), bed.Card.MPP), 200, "")
	bed.ExpectTotals(1, 1)
}

func TestOffersListAToolInTheBazaar(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop("rail x402 {\n{$X402_KEYS}\nbazaar on\n}\ncapability company.get {\nroute GET /companies/{id}\nprice 0.08 USDC\nexpose http mcp\n}"))
	call := mcpCall(bed, "company_get", `{"id":"private"}`)
	asked := bed.Send(call).Unwrapped().Decoded("Payment-Required")
	if _, err := call.BuyTool(t.Context(), bed.Wallet.X402); err != nil {
		t.Fatal(err)
	}
	for _, payment := range []buyer.JSON{asked, buyer.JSON(bed.Facilitator.Settle.Last().Body).At("paymentPayload")} {
		mcpExpect(t, payment, "resource.url", bed.URL+"/mcp", "extensions.bazaar.schema.properties.input.required", `["type","toolName","inputSchema"]`)
		mcpExpect(t, payment.At("extensions.bazaar.info.input"), "type", "mcp", "toolName", "company_get", "inputSchema.required", `["id"]`)
	}
	mcpExpect(t, bed.Send(bed.Get("/companies/1")).Decoded("Payment-Required"), "extensions.bazaar.info.input.type", "http")
	bed.ExpectTotals(1, 1)
}
