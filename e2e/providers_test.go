package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

var (
	providersCoinbaseKey = "cdp " + facilitator.KeyID + " " + facilitator.CoinbaseSecret()
	providersPayAIKey    = "payai " + facilitator.KeyID + " " + facilitator.PayAISecret()
)

// providersShop sells POST /work by x402, with a line for the facilitator's block.
func providersShop(credentials, price string) string {
	return testbed.Shop(`rail x402 {
		network base-sepolia
		pay_to {$MERCHANT}
		facilitator {$FACILITATOR} {
			` + credentials + `
		}
		rpc {$RPC}
	}
	capability work {
		route POST /work
		price ` + price + `
	}`)
}

// providersCall is the nth of several different purchases.
func providersCall(bed *testbed.Bed, n int) buyer.Request {
	return bed.Post("/work", fmt.Sprintf(`{"n":%d}`, n))
}

// providersExpectLine fails unless doctor gave a check this result, with these words in its detail or remedy.
func providersExpectLine(t *testing.T, report testbed.Output, name, result, words string) {
	t.Helper()
	for i := 0; ; i++ {
		line := buyer.JSON(report.Stdout).At(fmt.Sprint(i))
		if line == nil {
			t.Errorf("want %s: %s, saying %q, in %s", name, result, words, report)
			return
		}
		if line.Get("name") == name && line.Get("result") == result && strings.Contains(line.Get("detail")+line.Get("remedy"), words) {
			return
		}
	}
}

func providersAwaitLog(bed *testbed.Bed, words string) {
	bed.Eventually("the log to say "+words, func() bool { return strings.Contains(bed.Logs(), words) })
}

func TestProvidersMovedFacilitatorSellsAndGetsNoCredentials(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	old := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer for-the-old-host" {
			t.Errorf("the configured host got no credentials at %s", r.URL.Path)
		}
		http.Redirect(w, r, bed.Facilitator.URL+r.URL.Path, http.StatusPermanentRedirect)
	}))
	defer old.Close()
	bed.Setenv("FACILITATOR", old.URL)
	bed.Start(providersShop("bearer for-the-old-host", "0.08 USDC"))

	bed.Expect(bed.Buy(providersCall(bed, 0), bed.Wallet.X402), 200, "")
	bed.ExpectTotals(1, 1)
	for _, request := range append(bed.Facilitator.Verify.Requests(), bed.Facilitator.Settle.Requests()...) {
		if sent := request.Header.Get("Authorization"); sent != "" {
			t.Errorf("the other host got %q", sent)
		}
	}
}

func TestProvidersPayAI(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Facilitator.PoseAs(&facilitator.PayAI{FreeSettlements: 0})
	bed.Start(providersShop("", "0.08 USDC"))
	providersExpectLine(t, bed.Command("doctor", "--json"), "x402 base-sepolia facilitator credentials", "fail", "payai")

	bed.Reload(providersShop(providersPayAIKey, "0.0005 USDC"))
	bed.Expect(bed.Buy(providersCall(bed, 0), bed.Wallet.X402), 503, "unavailable")
	providersAwaitLog(bed, "raise the price")

	bed.Reload(providersShop(providersPayAIKey, "0.08 USDC"))
	bed.Expect(bed.Buy(providersCall(bed, 1), bed.Wallet.X402), 200, "")
	bed.ExpectTotals(1, 1)
}

func TestProvidersPriceUnderCoinbasesMinimumIsRefusedAtOnce(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	out := bed.Validate(providersShop(providersCoinbaseKey, "0.0005 USDC"))
	if out.Exit == 0 || !strings.Contains(out.String(), "minimum of 0.001 USDC") {
		t.Errorf("got %s", out)
	}
	bed.Facilitator.PoseAs(&facilitator.Coinbase{FreeSettlements: 1})
	bed.Start(providersShop(providersCoinbaseKey, "0.001 USDC"))
	bed.Expect(bed.Buy(providersCall(bed, 0), buyer.NewWallet().X402), 402, "payment_invalid")
	bed.Expect(bed.Buy(providersCall(bed, 1), bed.Wallet.X402), 200, "")
	bed.ExpectTotals(1, 1)
}

func TestProvidersMerchantsFaultIsNotTheBuyers(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Facilitator.PoseAs(&facilitator.Coinbase{FreeSettlements: 10, Screened: bed.Merchant.Address})
	const strict = "rate_limit {\nfailed_proofs 2 1h\n}\nrail x402"
	bed.Start(strings.Replace(providersShop(providersCoinbaseKey, "0.08 USDC"), "rail x402", strict, 1))
	paid := bed.Paid(providersCall(bed, 0), bed.Wallet.X402)
	for range 4 {
		bed.Expect(bed.Send(paid), 503, "unavailable")
	}
	providersAwaitLog(bed, "screening refuses pay_to")

	bed.Facilitator.PoseAs(&facilitator.Coinbase{FreeSettlements: 10})
	for _, reason := range []string{"request_blocked_by_location", "invalid_bazaar_extension", "invalid_network", "unknown_error"} {
		bed.Facilitator.Verify.Once(facilitator.Refuse(reason))
		res := bed.Send(paid)
		bed.Expect(res, 503, "unavailable")
		if res.Challenged() {
			t.Errorf("%s: the buyer was asked to pay again", reason)
		}
		providersAwaitLog(bed, reason)
	}
	bed.ExpectTotals(0, 0)
	bed.Expect(bed.Send(paid), 200, "")
	bed.ExpectTotals(1, 1)
}

func TestProvidersUnpaidBillStopsTheBackendUntilItIsPaid(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Facilitator.PoseAs(&facilitator.Coinbase{FreeSettlements: 1})
	bed.Start(providersShop(providersCoinbaseKey, "0.08 USDC"))
	earlier := bed.Paid(providersCall(bed, 0), bed.Wallet.X402)
	bed.Expect(bed.Send(earlier), 200, "")

	const purchases = 20
	for n := 1; n <= purchases; n++ {
		bed.Expect(bed.Buy(providersCall(bed, n), bed.Wallet.X402), 503, "unavailable")
	}
	// Five open the breaker. On a slow machine it lets a few more through as trials.
	unpaid := bed.Backend.Count() - 1
	if unpaid < 5 || unpaid > purchases/2 {
		t.Errorf("%d purchases made %d unpaid runs", purchases, unpaid)
	}
	bed.Expect(bed.Send(earlier), 200, "")
	providersAwaitLog(bed, "payment_method_required, correlation id")
	providersExpectLine(t, bed.Command("doctor", "--json"), "x402 base-sepolia facilitator credentials", "fail", "add a payment method")

	bed.Facilitator.PoseAs(&facilitator.Coinbase{FreeSettlements: 1000})
	waiting := bed.Paid(providersCall(bed, purchases+1), bed.Wallet.X402)
	bed.Eventually("sales to resume", func() bool { return bed.Send(waiting).Status == 200 })
	bed.Expect(bed.Buy(providersCall(bed, purchases+2), bed.Wallet.X402), 200, "")
	bed.ExpectTotals(unpaid+3, 3)
}

func TestProvidersARetryCanEndAPauseAndCannotBeginOne(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(providersShop("", "0.08 USDC"))
	bed.Facilitator.Settle.Set(fault.Status(http.StatusBadGateway))
	for range 6 {
		bed.Expect(bed.Buy(providersCall(bed, 0), bed.Wallet.X402), 503, "payment_unknown")
	}
	for n := 1; n < 5; n++ {
		bed.Expect(bed.Buy(providersCall(bed, n), bed.Wallet.X402), 503, "payment_unknown")
	}
	bed.ExpectTotals(5, 0)

	// Five purchases have failed, so sales are paused until one of them settles.
	bed.Facilitator.Settle.Heal()
	bed.Expect(bed.Buy(providersCall(bed, 0), bed.Wallet.X402), 200, "")
	bed.Expect(bed.Buy(providersCall(bed, 5), bed.Wallet.X402), 200, "")
	bed.ExpectTotals(6, 2)
}

func TestProvidersUnfundedWalletIsNoOutage(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Facilitator.PoseAs(facilitator.GoExample{})
	bed.Start(providersShop("", "0.08 USDC"))
	res := bed.Buy(providersCall(bed, 0), buyer.NewWallet().X402)
	bed.Expect(res, 402, "payment_invalid")
	if !strings.Contains(res.String(), "insufficient_balance") {
		t.Errorf("got %s", res)
	}
	bed.Expect(bed.Buy(providersCall(bed, 1), bed.Wallet.X402), 200, "")
	bed.ExpectTotals(1, 1)
}

func TestProvidersSettledAndThenUnauthorizedChargesOnce(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(providersShop("", "0.08 USDC"))
	call := providersCall(bed, 0)
	bed.RPC.Set(fault.Drop) // so that evidence cannot answer first
	bed.Facilitator.Settle.Once(fault.WorkThen(fault.Status(http.StatusUnauthorized)))
	bed.Expect(bed.Buy(call, bed.Wallet.X402), 503, "payment_unknown")
	bed.Expect(bed.Buy(call, bed.Wallet.X402), 503, "payment_unknown")

	bed.RPC.Heal()
	retry := bed.Paid(call, bed.Wallet.X402)
	bed.Eventually("the result", func() bool { return bed.Send(retry).Status == 200 })
	bed.ExpectTotals(1, 1)
}

func TestProvidersCardMinimumIsInThePayoutCurrency(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Stripe.PayOutIn("eur")
	bed.Start(testbed.Shop(`{$RAIL_STRIPE}
		capability work {
			route POST /work
			price 0.50 USD
			flow authorization
		}
		capability report {
			route POST /report
			price 2.50 USD
		}`))
	for n := range 6 {
		bed.Expect(bed.Buy(providersCall(bed, n), bed.Card.MPP), 503, "unavailable")
	}
	providersAwaitLog(bed, "payout currency")
	bed.ExpectTotals(1, 0)
	bed.Expect(bed.Buy(bed.Post("/report", `{}`), bed.Card.MPP), 200, "")

	report := bed.Command("doctor", "--buy", "--json")
	providersExpectLine(t, report, "stripe minimum", "warn", "paid out in EUR")
	providersExpectLine(t, report, "buy stripe card settle", "fail", "raise the price")
	bed.ExpectTotals(2, 1)
}
