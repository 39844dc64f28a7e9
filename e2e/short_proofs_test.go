package e2e

import (
	"net/http"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

// shortProofRails take the two chains whose proofs expire in half a minute.
const shortProofRails = "{$RAIL_SOLANA}\n" + tempoRailConfig + "\n"

func shortProofWays(bed *testbed.Bed) map[string]buyer.Method {
	return map[string]buyer.Method{"solana": bed.SolanaWallet.X402, "tempo": bed.Wallet.OnTempo().MPP}
}

func expectOnEachShortChain(t *testing.T, bed *testbed.Bed, payments int) {
	t.Helper()
	onSolana, onTempo := len(bed.SolanaTransfers()), len(bed.TempoPayments())
	if onSolana != payments || onTempo != payments {
		t.Errorf("%d payments on Solana and %d on Tempo, want %d on each", onSolana, onTempo, payments)
	}
}

func TestMCPGateFlowGivesWayToShortProofs(t *testing.T) {
	t.Parallel()
	g := &mcpGate{Bed: testbed.New(t), server: sdk.NewServer(&sdk.Implementation{Name: "merchant", Version: "1"}, nil)}
	g.addTool("search")
	g.addTool("broken")
	g.Backend.Handle(sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return g.server }, nil).ServeHTTP)
	shop := func(terms string) string {
		return testbed.Shop(shortProofRails + "adapter mcp {\ngate {\nprice 0.01 USDC\n" + terms + "\n}\n}")
	}
	call := func(tool string, pay buyer.Method) *buyer.Response {
		return g.Send(g.paid(t, g.tool(tool), pay)).Unwrapped()
	}

	// A call is paid first, and a tool's error leaves its payment for the next call.
	g.Start(shop(""))
	g.open()
	for _, pay := range shortProofWays(g.Bed) {
		failed := call("broken", pay)
		mcpExpect(t, g.Receipt(failed), "payment.status", "settled")
		mcpExpect(t, g.Receipt(call("search", pay)), "delivery.status", "delivered")
		mcpExpect(t, g.Receipt(failed), "payment.status", "reused")
	}
	expectOnEachShortChain(t, g.Bed, 1)

	// With time enough, the gate has the flow that it prefers.
	for _, terms := range []string{"timeout 15s", "timeout 15s\nflow deferred"} {
		g.Reload(shop(terms))
		for _, pay := range shortProofWays(g.Bed) {
			mcpExpect(t, g.Receipt(call("broken", pay)), "payment.status", "released")
		}
	}
	expectOnEachShortChain(t, g.Bed, 1)

	operatorExpect(t, g.Validate(shop("flow authorization")), 1, "too soon for `flow authorization`")
}

func TestDeclinedCallPaysForTheNextUnderAMechanismsOwnFlow(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop("{$RAIL_SOLANA}" + solanaGoods))

	bed.Backend.Once(fault.Answer(404, `{"error":"no such company"}`))
	declined := bed.Buy(solanaOrder(bed, "absent"), bed.SolanaWallet.X402)
	mcpExpect(t, bed.Receipt(declined), "payment.status", "settled")
	bed.Expect(bed.Buy(solanaOrder(bed, "present"), bed.SolanaWallet.X402), 200, "")
	mcpExpect(t, bed.Receipt(declined), "payment.status", "reused")
	if paid := bed.SolanaTransfers(); len(paid) != 1 {
		t.Errorf("want one transfer, got %v", paid)
	}
}
