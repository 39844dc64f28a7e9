package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// These tests are about buyers who have paid, or may have, and must not be kept from their result.

const upfrontShop = `capability item {
		route GET /items/{id}
		flow upfront
	}`

func TestKeptOutByOneFailedSettlement(t *testing.T) {
	t.Parallel()
	for name, failure := range map[string]fault.Fault{
		"429":                        fault.Status(http.StatusTooManyRequests),
		"500":                        fault.Status(http.StatusInternalServerError),
		"400 that names no transfer": fault.Answer(http.StatusBadRequest, `{"errorType":"invalid_request","errorMessage":"unable to estimate gas"}`),
		"no answer":                  fault.Drop,
	} {
		t.Run(name, func(t *testing.T) {
			bed := x402Shop(t, purchasesShop)
			call := bed.Post("/order", `{}`)
			bed.Facilitator.Settle.Once(failure)
			if first := bed.Buy(call, bed.Wallet.X402); first.Status == http.StatusOK {
				t.Fatalf("served unpaid: %s", first)
			}
			bed.Expect(bed.Buy(call, bed.Wallet.X402), 200, "")
			bed.ExpectTotals(1, 1)
		})
	}
}

func TestKeptOutARefusedRepeatDecidesNothing(t *testing.T) {
	bed := x402Shop(t, purchasesShop)
	call := bed.Post("/order", `{}`)
	bed.RPC.Set(fault.Status(502))
	lost := loseAnswer(bed, call)

	// The facilitator refuses the repeat, since the nonce is spent.
	if res := bed.Buy(call, bed.Wallet.X402); res.Code() != "payment_unknown" || res.Challenged() || bed.Facilitator.Settle.Count() != 2 {
		t.Fatalf("after %d settlements, the retry got %s", bed.Facilitator.Settle.Count(), res)
	}
	bed.RPC.Heal()
	expectPurchase(t, bed, call, lost)
	bed.ExpectTotals(1, 1)
}

func TestKeptOutABuyerWhoGaveUpIsNotCharged(t *testing.T) {
	bed := x402Shop(t, purchasesShop)
	bed.Facilitator.Settle.Once(fault.Drop)
	res := bed.Buy(bed.Post("/order", `{}`), bed.Wallet.X402)
	bed.Command("reconcile")
	bed.Expire(res)
	bed.Command("reconcile")
	operatorAwait(bed, res, journal.Refused)
	bed.ExpectTotals(1, 0)

	j := bed.OpenJournal()
	defer j.Close()
	tx, err := j.Transaction(t.Context(), res.Receipt())
	if err != nil || len(tx.Payment.Authorization) > 0 {
		t.Errorf("the signed authorization has outlived its decision: %v", err)
	}
}

func TestKeptOutByABackendThatRefusedConnections(t *testing.T) {
	bed := x402Shop(t, upfrontShop)
	call := bed.Get("/items/1")
	bed.Backend.Down()
	for range 5 {
		bed.Expect(bed.Buy(call, bed.Wallet.X402), 502, "backend_failed")
	}
	if err := bed.Backend.Up(); err != nil {
		t.Fatal(err)
	}
	bed.Expect(bed.Buy(call, bed.Wallet.X402), 200, "")
	bed.ExpectTotals(1, 1)
}

func TestKeptOutADeclinedPaymentPaysForTheNextCall(t *testing.T) {
	bed := x402Shop(t, upfrontShop)
	bed.Backend.Once(slices.Repeat([]fault.Fault{fault.Status(http.StatusNotFound)}, 5)...)
	receipts := map[string]bool{}
	for id := range 5 {
		res := bed.Buy(bed.Get(fmt.Sprint("/items/", id)), bed.Wallet.X402)
		if res.Status != http.StatusNotFound {
			t.Fatalf("got %s", res)
		}
		receipts[res.Receipt()] = true
	}
	bed.ExpectTotals(5, 2) // a payment allows three runs

	bed.Expect(bed.Buy(bed.Get("/items/other"), bed.NewWallet().X402), 200, "")
	bed.Expect(bed.Buy(bed.Get("/items/tenant").WithHeader("X-Api-Key", "other"), bed.Wallet.X402), 200, "")
	bed.ExpectTotals(7, 4)

	found := bed.Buy(bed.Get("/items/real"), bed.Wallet.X402)
	if bed.Expect(found, 200, ""); len(receipts) != 5 || receipts[found.Receipt()] || found.Body.Get("path") != "/items/real" {
		t.Errorf("want a purchase of its own, got %s", found)
	}
	bed.ExpectTotals(8, 4)
	keys := map[string]bool{}
	for _, run := range bed.Backend.Requests() {
		keys[run.Header.Get("Idempotency-Key")] = true
	}
	if len(keys) != 8 {
		t.Errorf("8 purchases had %d backend keys", len(keys))
	}

	bed.Expect(bed.Buy(bed.Get("/items/next"), bed.Wallet.X402), 200, "")
	bed.ExpectTotals(9, 5)
}

func TestKeptOutADeclinedPaymentPaysOnce(t *testing.T) {
	bed := x402Shop(t, upfrontShop)
	bed.Backend.Once(fault.Status(http.StatusNotFound))
	bed.Receipt(bed.Buy(bed.Get("/items/none"), bed.Wallet.X402))
	var calls []buyer.Request
	for id := range 8 {
		calls = append(calls, bed.Paid(bed.Get(fmt.Sprint("/items/", id)), bed.Wallet.X402))
	}
	for _, res := range bed.SendAll(calls...) {
		bed.Expect(res, 200, "")
	}
	bed.ExpectTotals(9, 8)
}

func TestKeptOutByAWalletThatTheLostPurchaseEmptied(t *testing.T) {
	bed := x402Shop(t, purchasesShop)
	bed.Wallet = buyer.NewWallet()
	if _, err := bed.Chain.Faucet(bed.Wallet.Address, 80_000); err != nil {
		t.Fatal(err)
	}
	call := bed.Post("/order", `{}`)
	lost := loseAnswer(bed, call)
	expectPurchase(t, bed, call, lost)
	if res := bed.Buy(call, bed.Wallet.X402); res.Status != http.StatusPaymentRequired {
		t.Errorf("an empty wallet's next call got %s", res)
	}
	bed.ExpectTotals(1, 1)
}

func TestKeptOutByARailThatWasRemoved(t *testing.T) {
	bed := x402Shop(t, purchasesShop)
	call := bed.Post("/order", `{}`)
	bed.RPC.Set(fault.Status(502))
	lost := loseAnswer(bed, call)
	bed.Reload(testbed.Shop("rail mpp {\n{$X402_KEYS}\n}\nprice 0.08 USDC\n" + purchasesShop))
	bed.RPC.Heal()
	res := bed.Buy(call, bed.Wallet.MPP)
	if bed.Expect(res, 200, ""); res.Receipt() != lost.Receipt() {
		t.Errorf("want purchase %s, got %s", lost.Receipt(), res)
	}
	bed.ExpectTotals(1, 1)
}

func TestKeptOutByAPriceThatChangedAfterTheChallenge(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	at := func(price string) string {
		return testbed.Shop("{$RAIL_X402}\nrail mpp\nprice " + price + " USDC\n" + purchasesShop)
	}
	bed.Start(at("0.08"))
	call := bed.Post("/order", `{}`)
	quoted := []buyer.Request{bed.Paid(call, bed.Wallet.X402), bed.Paid(call, bed.Wallet.MPP)}
	forOther := bed.Prove(bed.Get("/report"), bed.Wallet.X402)
	bed.Reload(at("0.10"))
	for _, paid := range quoted {
		res := bed.Send(paid)
		if bed.Expect(res, 200, ""); bed.Receipt(res).Get("payment.amount") != "0.08" {
			t.Errorf("want the quoted price: %s", bed.Receipt(res))
		}
	}
	if res := bed.Send(call.With(forOther)); res.Status != http.StatusPaymentRequired {
		t.Errorf("another capability's quote got %s", res)
	}
	bed.ExpectTotals(2, 2)
}

func TestKeptOutBehindABacklogOfUnknownPayments(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	// At this rate the backlog takes half an hour, so a buyer who waited for it would fail the test.
	bed.Start(testbed.Shop(`rail x402 {
			network base-sepolia
			pay_to {$MERCHANT}
			facilitator {$FACILITATOR}
			rpc {$RPC}
			rpc_rate 5
		}
		price 0.08 USDC
	` + purchasesShop))
	bed.Facilitator.Settle.Once(fault.Drop)
	neverPaid := bed.Buy(bed.Post("/order", `{}`), bed.NewWallet().X402)
	bed.Copy(neverPaid, 5000)
	asked := bed.RPC.Count()
	bed.Eventually("the reconciler to be busy", func() bool { return bed.RPC.Count() > asked+10 })

	call := bed.Post("/order", `{}`)
	lost := loseAnswer(bed, call)
	began := time.Now()
	var res *buyer.Response
	bed.Eventually("the result", func() bool {
		res = bed.Buy(call, bed.Wallet.X402)
		return res.Status == http.StatusOK
	})
	t.Logf("served after %s", time.Since(began))
	if res.Receipt() != lost.Receipt() {
		t.Errorf("want purchase %s, got %s", lost.Receipt(), res)
	}
	bed.ExpectTotals(2, 1)
}
