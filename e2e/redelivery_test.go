package e2e

import (
	"context"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

const redeliveryShop = `capability order {
		route POST /order
	}
	capability prepaid {
		route POST /upfront
		flow upfront
	}
	capability unkept {
		route POST /unkept
		keep_results off
	}`

func expectReplay(t *testing.T, bed *testbed.Bed, res, first *buyer.Response) {
	t.Helper()
	bed.Expect(res, 200, "")
	if res.Header.Get("Idempotent-Replayed") != "true" || res.Receipt() != first.Receipt() || res.Body.String() != first.Body.String() {
		t.Fatalf("want a replay of %s, got %s", first, res)
	}
}

func TestRedeliveryNeedsTheTicket(t *testing.T) {
	bed := x402Shop(t, redeliveryShop)
	call := bed.Post("/order", `{"a":1,"b":2}`)
	proof := bed.Prove(call, bed.Wallet.X402)
	first := bed.Send(call.With(proof))
	bed.Restart()
	expectReplay(t, bed, bed.Send(bed.Post("/order", `{"b":2, "a":1}`).With(proof)), first)

	fresh := bed.Prove(call, bed.Wallet.X402)
	for name, stolen := range map[string]buyer.Request{
		"no ticket":      call.With(proof.Set("extensions", nil)),
		"another ticket": call.With(fresh.Set("payload", proof.JSON.At("payload"))),
		"another tenant": call.With(proof).WithHeader("X-Api-Key", "other"),
	} {
		if res := bed.Send(stolen); res.Code() != "payment_replayed" || res.Receipt() != "" || res.Challenged() {
			t.Errorf("%s got %s", name, res)
		}
	}
	bed.ExpectTotals(1, 1)
}

func TestRedeliveryByIdempotencyKey(t *testing.T) {
	bed := x402Shop(t, redeliveryShop)
	call := bed.Post("/order", `{"a":1}`).WithHeader("Idempotency-Key", "k")
	first := bed.Buy(call, bed.Wallet.X402)
	alias := bed.Prove(call, bed.Wallet.X402)
	expectReplay(t, bed, bed.Send(call.With(alias)), first)
	bed.Expect(bed.Send(bed.Post("/order", `{"a":2}`).With(alias)), 409, "payment_replayed")
	bed.Expect(bed.Buy(bed.Post("/order", `{"a":2}`).WithHeader("Idempotency-Key", "k"), bed.Wallet.X402), 409, "idempotency_conflict")
	bed.ExpectTotals(1, 1)

	if other := bed.Buy(call, bed.NewWallet().X402); other.Receipt() == first.Receipt() {
		t.Error("another payer's key found this purchase")
	}
	unkept := bed.Post("/unkept", `{}`).WithHeader("Idempotency-Key", "u")
	bed.Expect(bed.Buy(unkept, bed.Wallet.X402), 200, "")
	bed.Expect(bed.Buy(unkept, bed.Wallet.X402), 409, "payment_replayed")
	bed.ExpectTotals(3, 3)
}

func TestRedeliveryIdenticalCallsAreSeparatePurchases(t *testing.T) {
	bed := x402Shop(t, redeliveryShop)
	call := bed.Post("/order", `{}`)
	for _, res := range bed.SendAll(bed.Paid(call, bed.Wallet.X402), bed.Paid(call, bed.Wallet.X402)) {
		bed.Expect(res, 200, "")
	}
	bed.Expect(bed.Buy(call, bed.Wallet.X402), 200, "")
	bed.ExpectTotals(3, 3)
}

func TestRedeliveryAfterTheBuyerLeft(t *testing.T) {
	bed := x402Shop(t, redeliveryShop)
	call := bed.Post("/order", `{}`)
	hold, release := fault.Hold()
	defer release()
	bed.Facilitator.Settle.Once(hold)
	ctx, leave := context.WithCancel(t.Context())
	go func() { _, _ = call.Buy(ctx, bed.Wallet.X402) }()
	bed.Eventually("the settlement", func() bool { return bed.Facilitator.Settle.Count() == 1 })
	leave()
	bed.AwaitDisconnect()
	if res := bed.Buy(call, bed.Wallet.X402); res.Code() != "payment_in_flight" || res.Challenged() {
		t.Fatalf("while it still runs, a retry got %s", res)
	}
	release()
	var res *buyer.Response
	bed.Eventually("the result", func() bool {
		res = bed.Buy(call, bed.Wallet.X402)
		return res.Code() != "payment_in_flight"
	})
	if bed.Expect(res, 200, ""); res.Header.Get("Idempotent-Replayed") != "true" {
		t.Errorf("want the stored result: %s", res)
	}
	bed.ExpectTotals(1, 1)
}

func TestRedeliveryAfterACrash(t *testing.T) {
	bed := x402Shop(t, redeliveryShop)
	for round, path := range []string{"/order", "/upfront"} {
		call := bed.Post(path, `{}`)
		proof := bed.Prove(call, bed.Wallet.X402)
		bed.Backend.Once(fault.Hang)
		bed.Begin(call.With(proof))
		bed.Eventually("the run", func() bool { return bed.Backend.Count() == 2*round+1 })
		key := bed.Backend.Last().Header.Get("Idempotency-Key")
		bed.Kill()
		bed.Restart()

		bed.Expect(bed.Buy(call, bed.Wallet.X402), 200, "")
		if again := bed.Backend.Last().Header.Get("Idempotency-Key"); again != key {
			t.Errorf("%s: the backend's key went from %q to %q", path, key, again)
		}
		bed.Expect(bed.Send(call.With(proof)), 200, "")
		bed.ExpectTotals(2*round+2, round+1)
	}
}

func TestRedeliveryAllowsThreeRuns(t *testing.T) {
	bed := x402Shop(t, redeliveryShop)
	bed.Backend.Set(fault.Status(500))
	call := bed.Post("/order", `{}`)
	proof := bed.Prove(call, bed.Wallet.X402)
	for range 3 {
		bed.Expect(bed.Send(call.With(proof)), 502, "backend_failed")
	}
	bed.Expect(bed.Send(call.With(proof)), 402, "payment_invalid")
	bed.ExpectTotals(3, 0)

	for range 5 {
		bed.Expect(bed.Buy(bed.Post("/upfront", `{}`), bed.Wallet.X402), 502, "backend_failed")
	}
	bed.ExpectTotals(6, 1)
}

func TestRedeliveryTakesANewKeyOnlyAfterAClearDecline(t *testing.T) {
	bed := x402Shop(t, redeliveryShop)
	bed.Backend.Once(fault.Status(422), fault.Status(500), fault.Status(422))
	for range 4 {
		bed.Buy(bed.Post("/order", `{}`), bed.Wallet.X402)
	}
	var keys []string
	for _, r := range bed.Backend.Requests() {
		keys = append(keys, r.Header.Get("Idempotency-Key"))
	}
	if bed.ExpectTotals(4, 1); keys[0] == keys[1] || keys[1] != keys[2] || keys[2] != keys[3] {
		t.Errorf("the keys were %v", keys)
	}
}

func TestRedeliveryHoldsARefusedPayerToOneCall(t *testing.T) {
	bed := x402Shop(t, redeliveryShop)
	bed.Facilitator.Settle.Once(facilitator.Refuse("insufficient_funds"))
	bed.Expect(bed.Buy(bed.Post("/order", `{"n":1}`), bed.Wallet.X402), 402, "payment_refused")

	hold, release := fault.Hold()
	defer release()
	bed.Backend.Once(hold)
	open := bed.Begin(bed.Paid(bed.Post("/order", `{"n":2}`), bed.Wallet.X402))
	bed.Eventually("the second run", func() bool { return bed.Backend.Count() == 2 })
	bed.Expect(bed.Buy(bed.Post("/order", `{"n":3}`), bed.Wallet.X402), 409, "payment_in_flight")
	release()
	bed.Expect(open(), 200, "")

	// A call that is paid for holds up no other, though it is still open.
	hold, release = fault.Hold()
	defer release()
	bed.Backend.Once(hold)
	go func() { _, _ = bed.Post("/upfront", `{}`).Buy(t.Context(), bed.Wallet.X402) }()
	bed.Eventually("the third run", func() bool { return bed.Backend.Count() == 3 })
	bed.Expect(bed.Buy(bed.Post("/order", `{"n":3}`), bed.Wallet.X402), 200, "")
	bed.ExpectTotals(4, 3)
}
