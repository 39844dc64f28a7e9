package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/token"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

const (
	// lockoutFailures is the allowance of lockoutSite, which does not come back while a test runs.
	lockoutFailures = 3
	lockoutSite     = creditRails + `
		rail mpp
		rate_limit {
			failed_proofs 3 30d
		}
		capability a {
			route GET /a
			price 0.01 USDC
		}
		capability cards {
			route GET /cards
			price 0.50 USD
			payments stripe
		}`
	trustLoopback = "{\nservers {\ntrusted_proxies static 127.0.0.1\n}\n}\n"
)

func lockoutShop(t *testing.T) *testbed.Bed {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop(lockoutSite))
	return bed
}

// useUpFailures sends a bad request as often as an allowance permits, and once more.
func useUpFailures(bed *testbed.Bed, bad func() buyer.Request) {
	for range lockoutFailures {
		bed.Expect(bed.Send(bad()), 402, "payment_invalid")
	}
	bed.Expect(bed.Send(bad()), 429, "rate_limited")
}

func limitTheAddress(bed *testbed.Bed) {
	useUpFailures(bed, func() buyer.Request { return bed.Get("/a").WithHeader("Payment-Signature", "nonsense") })
}

func TestLockoutSparesKnownTokensAndPayers(t *testing.T) {
	bed := lockoutShop(t)
	account := buyCredit(bed, bed.Wallet.X402)
	wrong := creditAccount{token: account.token + "X"}
	useUpFailures(bed, func() buyer.Request { return wrong.pays(bed.Get("/a")) })

	for _, res := range bed.SendAll(slices.Repeat([]buyer.Request{account.pays(bed.Get("/a"))}, 30)...) {
		bed.Expect(res, 200, "")
	}
	paid := bed.Paid(bed.Get("/a"), bed.Wallet.X402)
	bed.Expect(bed.Send(paid), 200, "")
	bed.Expect(bed.Send(paid), 200, "") // a retry, with its ticket
	bed.Expect(bed.Buy(bed.Get("/a"), bed.Wallet.MPP), 200, "")
	bed.Expect(bed.Buy(bed.Get("/a"), bed.NewWallet().X402), 429, "rate_limited")
	bed.ExpectTotals(32, 3)

	bed.Eventually("the payer to be on record", func() bool { return bed.Documents("known-payer").Count == 1 })
	bed.Restart()
	limitTheAddress(bed)
	bed.Expect(bed.Buy(bed.Get("/a"), bed.Wallet.X402), 200, "")
	bed.Expect(bed.Send(account.pays(bed.Get("/a"))), 200, "")
	bed.ExpectTotals(34, 4)
}

func TestLockoutAKnownTokenDoesNotQueueBehindStrangers(t *testing.T) {
	bed := lockoutShop(t)
	account := buyCredit(bed, bed.Wallet.X402)
	hold, release := fault.Hold()
	defer release()
	bed.Facilitator.Verify.Set(hold)
	before := bed.Facilitator.Verify.Count()
	var strangers []func() *buyer.Response
	for range 2 * lockoutFailures {
		strangers = append(strangers, bed.Begin(bed.Paid(bed.Get("/a"), buyer.NewWallet().X402)))
	}
	bed.Eventually("the address to have no room", func() bool { return bed.Facilitator.Verify.Count() >= before+lockoutFailures })

	bed.Expect(bed.Send(account.pays(bed.Get("/a"))), 200, "")
	if verified := bed.Facilitator.Verify.Count() - before; verified != lockoutFailures {
		t.Errorf("the token was served only after the queue had moved: %d proofs had been verified", verified)
	}
	release()
	for _, answer := range strangers {
		answer()
	}
	bed.ExpectTotals(1, 1)
}

func TestLockoutAPayersNameIsNoWayRound(t *testing.T) {
	bed := lockoutShop(t)
	used := bed.Prove(bed.Get("/a"), bed.Wallet.X402)
	bed.Receipt(bed.Send(bed.Get("/a").With(used)))
	limitTheAddress(bed)
	verified := bed.Facilitator.Verify.Count()

	// A chain shows the signature of a used proof, and not its ticket.
	copied := bed.Prove(bed.Get("/a"), buyer.NewWallet().X402)
	copied.JSON = copied.JSON.Set("payload", used.JSON.At("payload"))
	impostor := buyer.NewWallet().Altering(func(a *token.Authorization) { a.From = bed.Wallet.Address })
	expired := bed.Wallet.Altering(func(a *token.Authorization) { a.ValidBefore = a.ValidAfter })
	for range 2 * lockoutFailures {
		bed.Expect(bed.Send(bed.Get("/a").With(copied)), 429, "rate_limited")
		bed.Expect(bed.Buy(bed.Get("/a"), impostor.X402), 429, "rate_limited")
		bed.Expect(bed.Buy(bed.Get("/a"), expired.X402), 429, "rate_limited")
	}
	if bed.Facilitator.Verify.Count() != verified {
		t.Error("a proof that only names the payer reached the facilitator")
	}

	// The payer's allowance is whole, and their own failures use it up.
	bed.Expect(bed.Buy(bed.Get("/a"), bed.Wallet.X402), 200, "")
	useUpFailures(bed, func() buyer.Request {
		return bed.Get("/cards").With(bed.Prove(bed.Get("/a"), bed.Wallet.X402))
	})
	bed.ExpectTotals(2, 2)
}

func TestLockoutAKnownPayersRefusedSettlementsCount(t *testing.T) {
	bed := lockoutShop(t)
	bed.Receipt(bed.Buy(bed.Get("/a"), bed.Wallet.X402))
	limitTheAddress(bed)
	bed.Facilitator.Settle.Set(fault.Answer(200, `{"success":false,"errorReason":"insufficient_funds"}`))
	for range lockoutFailures {
		bed.Expect(bed.Buy(bed.Get("/a"), bed.Wallet.X402), 402, "payment_refused")
	}
	bed.Eventually("the payer to be limited", func() bool {
		return bed.Buy(bed.Get("/a"), bed.Wallet.X402).Status == http.StatusTooManyRequests
	})
	if transfers := len(bed.Transfers()); transfers != 1 {
		t.Errorf("%d transfers", transfers)
	}
}

func TestLockoutAProofForAnotherRailCountsOnce(t *testing.T) {
	bed := lockoutShop(t)
	useUpFailures(bed, func() buyer.Request {
		return bed.Get("/cards").With(bed.Prove(bed.Get("/a"), bed.Wallet.X402))
	})
	bed.ExpectTotals(0, 0)
}

func TestLockoutAnUntrustedProxyIsNoticed(t *testing.T) {
	t.Parallel()
	const warning = "not in trusted_proxies"
	bed := testbed.New(t)
	shop := testbed.Shop("capability a {\nroute GET /a\nprice free\n}")
	bed.Start(shop)
	bed.Expect(bed.Send(bed.Get("/a")), 200, "")
	doctorExpect(t, bed.Caddy, nil)

	forwarded := bed.Get("/a").WithHeader("X-Forwarded-For", "192.0.2.1")
	for range 3 {
		bed.Expect(bed.Send(forwarded), 200, "")
	}
	bed.Eventually("doctor to name the proxy", func() bool {
		return strings.Contains(bed.Command("doctor").Stdout, "trusted_proxies static 127.0.0.1")
	})
	doctorExpect(t, bed.Caddy, nil, "warn trusted proxies")

	bed.Reload(trustLoopback + shop)
	bed.Expect(bed.Send(forwarded), 200, "")
	doctorExpect(t, bed.Caddy, nil)
	if logged := strings.Count(bed.Logs(), warning); logged != 1 {
		t.Errorf("the log has %d warnings", logged)
	}
}

func TestPostgresSeveralNodesHintAtAProxy(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	shop := testbed.Shop("capability a {\nroute GET /a\nprice free\n}")
	bed.Start(shop)
	doctorExpect(t, bed.Caddy, nil)
	bed.NewCaddy().Start(shop)
	doctorExpect(t, bed.Caddy, nil, "warn trusted proxies")
	bed.Reload(trustLoopback + shop)
	doctorExpect(t, bed.Caddy, nil)
}

func TestLockoutWrongConsoleTokensAreThrottled(t *testing.T) {
	t.Parallel()
	const right = "0123456789abcdef01234567"
	bed := testbed.New(t)
	site := func(token string) string {
		return testbed.Shop("console {\ntoken " + token + "\n}\ncapability a {\nroute GET /a\nprice free\n}")
	}
	bed.Start(site(right))
	sites := bed.Get("/agent-commerce/api/sites")
	expectThrottled(t, bed, sites.WithHeader("Agent-Console-Token", "a guess"))
	bed.Expect(bed.Send(sites.WithHeader("Agent-Console-Token", right)), 200, "")
	bed.Expect(bed.Send(bed.Get("/agent-commerce/")), 200, "")

	if err := bed.TryReload(site(right[1:])); err == nil || !strings.Contains(err.Error(), "openssl rand") {
		t.Errorf("a short token: %v", err)
	}
}

// expectThrottled sends a request with a wrong token until it gets 429 in place of 401.
func expectThrottled(t *testing.T, bed *testbed.Bed, guess buyer.Request) {
	t.Helper()
	for range 100 {
		res := bed.Send(guess)
		if res.Status == http.StatusTooManyRequests && res.Header.Get("Retry-After") != "" {
			return
		}
		if res.Status != http.StatusUnauthorized {
			t.Fatalf("a wrong token got %s", res)
		}
	}
	t.Fatal("wrong tokens are not throttled")
}

func TestAnswersVaryByOrigin(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop(`
		{$RAIL_X402}
		expose http mcp
		capability free {
			route GET /free
			price free
		}
		capability paid {
			route GET /paid
			price 0.01 USDC
		}`))
	for _, origin := range []string{"", "https://app.example.com"} {
		for name, call := range map[string]buyer.Request{
			"free":      bed.Get("/free"),
			"challenge": bed.Get("/paid"),
			"paid":      bed.Paid(bed.Get("/paid"), bed.Wallet.X402),
			"preflight": bed.Request(http.MethodOptions, "/paid", ""),
			"tool":      mcpCall(bed, "free", "{}"),
		} {
			if origin != "" {
				call = call.WithHeader("Origin", origin)
			}
			if res := bed.Send(call); !slices.Contains(res.Header.Values("Vary"), "Origin") {
				t.Errorf("%s, from %q: %v", name, origin, res.Header)
			}
		}
	}
}
