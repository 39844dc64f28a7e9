package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

const lookupCapability = `capability lookup {
	route POST /lookup
	price 0.01 USDC
	timeout 2m
	expose http mcp
}`

// railWithoutRPC cannot read a wallet's balance.
const railWithoutRPC = `rail x402 {
	network base-sepolia
	pay_to {$MERCHANT}
	facilitator {$FACILITATOR}
}`

func manyPaidLookups(bed *testbed.Bed, wallet buyer.Wallet, count int) []buyer.Request {
	calls := make([]buyer.Request, count)
	for i := range calls {
		calls[i] = bed.Paid(bed.Post("/lookup", fmt.Sprintf(`{"n":%d}`, i)), wallet.X402)
	}
	return calls
}

func countServed(answers []*buyer.Response) (served int) {
	for _, res := range answers {
		if res.Status == http.StatusOK {
			served++
		}
	}
	return served
}

func TestUnpaidRunsOfAWalletAreBounded(t *testing.T) {
	t.Parallel()
	for name, rail := range map[string]string{"with an rpc": "{$RAIL_X402}", "without": railWithoutRPC} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed := testbed.New(t)
			bed.Start(testbed.Shop(rail + "\n" + lookupCapability))
			const calls = 200
			if served := countServed(bed.SendAll(manyPaidLookups(bed, bed.Wallet, calls)...)); served != calls {
				t.Fatalf("a funded wallet had %d of %d calls served", served, calls)
			}
			bed.ExpectTotals(calls, calls)

			poor := buyer.NewWallet()
			if _, err := bed.Chain.Faucet(poor.Address, 10_000); err != nil {
				t.Fatal(err)
			}
			served := countServed(bed.SendAll(manyPaidLookups(bed, poor, calls)...))
			if runs := bed.Backend.Count() - calls; runs > 8 || served > 1 || len(bed.Transfers()) != calls+1 {
				t.Errorf("a wallet with one price got %d runs and %d results, for %d payments", runs, served, len(bed.Transfers())-calls)
			}
		})
	}
}

func TestAWalletWhoseFundsAreKnownWaitsForNothing(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop("{$RAIL_X402}\n" + lookupCapability))
	hold, release := fault.Hold()
	defer release()
	bed.Backend.Set(hold)
	const calls = 20
	var answers []func() *buyer.Response
	for _, call := range manyPaidLookups(bed, bed.Wallet, calls) {
		answers = append(answers, bed.Begin(call))
	}
	bed.Eventually("all the calls to run at once", func() bool { return bed.Backend.Count() == calls })
	release()
	for _, answer := range answers {
		bed.Expect(answer(), http.StatusOK, "")
	}
	bed.ExpectTotals(calls, calls)
}

func TestTheBackendIsToldOfTestMoney(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop(`{$RAIL_X402}
		capability report {
			route GET /report
			price 0.01 USDC
			grant 1h
		}
		capability status {
			route GET /status
			price free
		}`))
	expectMode := func(res *buyer.Response, want string) {
		t.Helper()
		bed.Expect(res, http.StatusOK, "")
		if got := bed.Backend.Last().Header.Get("Agent-Payment-Mode"); got != want {
			t.Errorf("the backend was told %q, want %q", got, want)
		}
	}
	bought := bed.Buy(bed.Get("/report").WithHeader("Agent-Payment-Mode", "live"), bed.Wallet.X402)
	expectMode(bought, "test")
	expectMode(bed.Send(bed.Get("/report").WithHeader("Agent-Grant", bought.Header.Get("Agent-Grant"))), "test")
	expectMode(bed.Send(bed.Get("/status").WithHeader("Agent-Payment-Mode", "live")), "")
}

func TestTheBackendsCookieStaysWithTheGateway(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	const cookie = "session=of-the-service-account"
	bed.Backend.Handle(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Set-Cookie", cookie)
		fmt.Fprint(w, goods)
	})
	bed.Start(testbed.Shop("{$RAIL_X402}\n" + lookupCapability + `
		capability keyed {
			route GET /keyed
			price free
			backend_header X-Key secret
		}
		capability plain {
			route GET /plain
			price free
		}`))

	paid := bed.Paid(bed.Post("/lookup", "{}"), bed.Wallet.X402)
	answers := []*buyer.Response{bed.Send(paid), bed.Send(paid), bed.Send(bed.Get("/keyed"))}
	for _, res := range answers {
		if bed.Expect(res, http.StatusOK, ""); res.Header["Set-Cookie"] != nil {
			t.Errorf("the cookie reached the caller: %s", res)
		}
	}
	if got := bed.Send(bed.Get("/plain")).Header.Get("Set-Cookie"); got != cookie {
		t.Errorf("a plain proxy request got the cookie %q", got)
	}

	j := bed.OpenJournal()
	defer j.Close()
	tx, err := j.Transaction(t.Context(), answers[0].Receipt())
	if err != nil {
		t.Fatal(err)
	}
	if stored, err := j.Result(t.Context(), tx); err != nil || strings.Contains(fmt.Sprint(stored.Header), cookie) {
		t.Errorf("the journal has %v, %v", stored, err)
	}
}
