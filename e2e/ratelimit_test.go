package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

// rateLimitCrowd sends calls at once, each with a proof of its own, and counts their statuses.
func rateLimitCrowd(bed *testbed.Bed, size int, pay buyer.Method) map[int]int {
	calls, statuses := make([]buyer.Request, size), map[int]int{}
	for i := range calls {
		calls[i] = bed.Get("/a").With(bed.Prove(bed.Get("/a"), pay))
	}
	for _, res := range bed.SendAll(calls...) {
		statuses[res.Status]++
	}
	return statuses
}

func TestRateLimitByDefaultStopsABurstOfBadProofs(t *testing.T) {
	bed := crowdShop(t, "capability a {\nroute GET /a\n}")
	began := time.Now()
	statuses := rateLimitCrowd(bed, 300, buyer.NewWallet().X402)
	regained := 1 + int(100*time.Since(began).Minutes()) // while the burst lasted
	if verified := bed.Facilitator.Verify.Count(); verified < 100 || verified > 100+regained || statuses[402] != verified || statuses[429] != 300-verified {
		t.Fatalf("the facilitator saw %d proofs; statuses: %v", verified, statuses)
	}
	bed.Expect(bed.Send(bed.Get("/a")), 402, "payment_required")
	bed.ExpectTotals(0, 0)
}

func TestRateLimitByDefaultLetsThousandsOfGoodCallsBy(t *testing.T) {
	const crowd = 2000
	bed := crowdShop(t, "rail credit {\npack starter 5 USDC\n}\ncapability a {\nroute GET /a\nprice 0.001 USDC\n}")
	account, calls := buyCredit(bed, bed.Wallet.X402), make([]buyer.Request, crowd)
	for i := range calls {
		calls[i] = account.pays(bed.Get("/a"))
	}
	for _, res := range bed.SendAll(calls...) {
		bed.Expect(res, 200, "")
	}
	bed.ExpectTotals(crowd, 1)
}

func TestRateLimitNeverStopsGoodProofs(t *testing.T) {
	const crowd = 40
	bed := x402Shop(t, "rate_limit {\nfailed_proofs 2 1h\n}\ncapability a {\nroute GET /a\n}")
	hold, release := fault.Hold()
	defer release()
	bed.Backend.Set(hold)
	statuses := make(chan map[int]int, 1)
	go func() { statuses <- rateLimitCrowd(bed, crowd, bed.Wallet.X402) }()
	bed.Eventually("every call to be in the backend at once", func() bool { return bed.Backend.Count() == crowd })
	release()
	if got := <-statuses; got[200] != crowd {
		t.Fatalf("statuses: %v", got)
	}

	// Neither redelivery nor the facilitator's outage is the buyer's failure.
	paid := bed.Get("/a").With(bed.Prove(bed.Get("/a"), bed.Wallet.X402))
	for range 5 {
		bed.Expect(bed.Send(paid), 200, "")
	}
	bed.Facilitator.Verify.Set(fault.Status(500))
	if got := rateLimitCrowd(bed, 5, bed.Wallet.X402); got[503] != 5 {
		t.Fatalf("statuses: %v", got)
	}
	bed.Facilitator.Verify.Heal()

	malformed := bed.Get("/a").WithHeader("Payment-Signature", "nonsense")
	bed.Expect(bed.Send(malformed), 402, "payment_invalid")
	bed.Expect(bed.Buy(bed.Get("/a"), buyer.NewWallet().X402), 402, "payment_invalid")
	bed.Expect(bed.Send(malformed), 429, "rate_limited")
	bed.ExpectTotals(crowd+1, crowd+1)
}

func TestRateLimitBySiteCapabilityAndAddress(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	shop := testbed.Shop(`
		price free
		expose http mcp
		rate_limit 2 1h
		capability a {
			route GET /a
		}
		capability b {
			route GET /b
		}
		capability own {
			route GET /own
			rate_limit {
				calls off
				unpaid 1 1h
			}
		}
		capability open {
			route GET /open
			rate_limit off
		}`)
	bed.Start(shop)
	from := func(address, path string) *buyer.Response {
		return bed.Send(bed.Get(path).WithHeader("X-Forwarded-For", address))
	}
	bed.Expect(from("192.0.2.1", "/a"), 200, "")
	bed.Expect(from("192.0.2.2", "/b"), 200, "")
	limited := from("192.0.2.3", "/a") // no proxy is trusted
	bed.Expect(limited, 429, "rate_limited")
	if wait := limited.Header.Get("Retry-After"); len(wait) != len("1800") || wait > "1800" {
		t.Errorf("Retry-After: %s", wait)
	}
	if tool := bed.Send(mcpCall(bed, "a", "{}")); !strings.Contains(tool.Body.String(), "rate_limited") {
		t.Errorf("over MCP: %s", tool)
	}
	bed.Expect(from("", "/own"), 200, "")
	bed.Expect(from("", "/own"), 429, "rate_limited")
	for range 3 {
		bed.Expect(from("", "/open"), 200, "")
	}
	bed.ExpectTotals(6, 0)

	bed.Reload("{\nservers {\ntrusted_proxies static 127.0.0.1\n}\n}\n" + shop)
	bed.Expect(from("2001:db8::1", "/own"), 200, "")
	bed.Expect(from("2001:db8::2", "/own"), 429, "rate_limited")
	bed.Expect(from("2001:db8:0:100::1", "/own"), 200, "")

	for _, line := range []string{"rate_limit 0 1m", "rate_limit 5", "rate_limit {\ncalls 5 soon\n}"} {
		if err := bed.TryReload(testbed.Shop(line)); err == nil || !strings.Contains(err.Error(), "COUNT DURATION") {
			t.Errorf("%s: %v", line, err)
		}
	}
}
