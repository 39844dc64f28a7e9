package e2e

import (
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
)

// A released purchase frees its mandate, and its own proof can take that back at any moment.
func TestAP2FreedMandateBuysOnce(t *testing.T) {
	s := startAP2(t)
	const rounds = 8
	for round := range rounds {
		call := s.direct(s.call)
		first, other := s.Paid(call, s.Wallet.X402), call.With(s.Prove(call, s.NewWallet().X402))
		s.Backend.Once(fault.Status(500))
		s.Expect(s.Send(first), 502, "backend_failed")
		if both := s.SendAll(first, other); (both[0].Status == 200) == (both[1].Status == 200) {
			t.Fatalf("round %d: want one sale, got %s and %s", round, both[0], both[1])
		}
	}
	s.ExpectTotals(2*rounds, rounds)
}
