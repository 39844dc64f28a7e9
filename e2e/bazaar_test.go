package e2e

import (
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

func TestBazaarLeavesOutATestSite(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop("{$RAIL_X402}\ncapability company.get {\nroute GET /companies/{id}\nprice 0.08 USDC\nexpose http mcp\n}"))
	call := bed.Get("/companies/1")
	proof := bed.Prove(call, bed.Wallet.X402).Set("extensions.bazaar.info.input.type", "http")
	bed.Expect(bed.Send(call.With(proof)), 200, "")

	for name, document := range map[string]buyer.JSON{
		"the route's challenge": bed.Send(call).Decoded("Payment-Required"),
		"the tool's challenge":  bed.Send(mcpCall(bed, "company_get", `{"id":"1"}`)).Unwrapped().Decoded("Payment-Required"),
		"the verify request":    buyer.JSON(bed.Facilitator.Verify.Last().Body).At("paymentPayload"),
		"the settle request":    buyer.JSON(bed.Facilitator.Settle.Last().Body).At("paymentPayload"),
	} {
		if document.Get("x402Version") != "2" || document.Get("extensions.bazaar") != "" {
			t.Errorf("%s is %s", name, document)
		}
	}
	bed.ExpectTotals(1, 1)
}
