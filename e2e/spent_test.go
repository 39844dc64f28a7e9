package e2e

import (
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
)

// The answer must not depend on whether the purchase's last record has been written.
func TestSpentProofIsReplayedWhileItsCallIsOpen(t *testing.T) {
	bed := x402Shop(t, "capability a {\nroute POST /a\nflow upfront\n}")
	call := bed.Post("/a", `{"n":1}`)
	proof := bed.Prove(call, bed.Wallet.X402)
	hold, release := fault.Hold()
	defer release()
	bed.Backend.Once(hold)
	answer := bed.Begin(call.With(proof))
	bed.Eventually("the run", func() bool { return bed.Backend.Count() == 1 })
	bed.Expect(bed.Send(bed.Post("/a", `{"n":2}`).With(proof)), 409, "payment_replayed")
	release()
	bed.Expect(answer(), 200, "")
	bed.ExpectTotals(1, 1)
}
