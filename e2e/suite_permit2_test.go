package e2e

import (
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

// Between them, x402's two Permit2 schemes try both flows on every channel.
var (
	permit2Rail = func() suiteRail {
		rail := permit2SuiteRail("permit2", "exact")
		rail.config = permit2Both
		rail.skips = func(channel, flow string) bool { return flow == "authorization" && channel != "mcp-gate" }
		return rail
	}()
	uptoRail = func() suiteRail {
		rail := permit2SuiteRail("upto", "upto")
		rail.terms = "meter {\nrate 0.000001 USDC header Content-Length\n}"
		// A gated server's tools cannot be metered.
		rail.skips = func(channel, flow string) bool { return flow == "upfront" || channel == "mcp-gate" }
		return rail
	}()
)

func permit2SuiteRail(name, scheme string) suiteRail {
	rail := chainRail(name, "{$RAIL_X402}", func(w buyer.Wallet, a suiteAnswer) (buyer.Proof, error) {
		return w.SignPermit2(scheme, a.X402)
	})
	rail.module = "x402"
	rail.refuse = func(bed *testbed.Bed) { bed.Facilitator.Settle.Once(facilitator.Refuse("permit2_allowance_required")) }
	return rail
}
