package e2e

import (
	"context"
	"os"
	"os/exec"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
)

func TestInteropMCPCPays(t *testing.T) {
	const program = "node_modules/@apify/mcpc/bin/mcpc"
	nodeCommand(t, program) // skips early
	bed := mcpBed(t, "adapter mcp {\nunpaid http402\n}")
	// Without native addons it keeps the wallet in its folder, and leaves the user's own keychain alone.
	environment := append(os.Environ(), "MCPC_HOME_DIR="+bed.Dir, "NODE_OPTIONS=--no-addons")
	script := interopPath(t, program)
	mcpc := func(ctx context.Context, args ...string) buyer.JSON {
		t.Helper()
		cmd := exec.CommandContext(ctx, "node", append([]string{script, "--json"}, args...)...)
		cmd.Env = environment
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("mcpc %s: %v\n%s", args[0], err, output)
		}
		return output
	}
	mcpc(t.Context(), "x402", "import", bed.Wallet.PrivateKey())
	t.Cleanup(func() { mcpc(context.Background(), "@shop", "close") }) // a session is a process of its own
	mcpc(t.Context(), "connect", bed.URL+"/mcp", "@shop", "--x402")

	for _, company := range []string{"acme", "example"} {
		result := mcpc(t.Context(), "@shop", "tools-call", "company_verify", "company_id:="+company)
		mcpExpect(t, result, "structuredContent.body", `{"company_id":"`+company+`"}`, "isError", "")
	}
	bed.ExpectTotals(2, 2)
}
