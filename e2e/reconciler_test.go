package e2e

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/stripe"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/operator"
)

func TestReconcilerDecidesUnknownPayments(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop(operatorShop))
	_, late := operatorUnknown(bed, bed.Wallet, fault.WorkLate(2*time.Second, fault.Drop))
	_, never := operatorUnknown(bed, bed.NewWallet(), fault.Drop)
	card := bed.Buy(bed.Post("/v1/work", `{}`), bed.Card.Using(stripe.CardProcessing).MPP)
	bed.Expect(card, 503, "payment_unknown")

	bed.Expire(never)
	bed.Reload(testbed.Shop(operatorShop))
	bed.RPC.Heal()
	bed.Stripe.Finish()
	operatorAwait(bed, late, journal.Settled)
	operatorAwait(bed, card, journal.Settled)
	operatorAwait(bed, never, journal.Refused)
	if owed := operatorList(t, bed.Caddy, "--owed", "--unresolved"); !slices.Equal(owed, []string{card.Receipt(), late.Receipt()}) {
		t.Errorf("owed: %q", owed)
	}
	if bed.ExpectTotals(2, 2); bed.Facilitator.Settle.Count() != 2 || bed.Stripe.Charge.Count() != 1 {
		t.Error("the reconciler asked for money")
	}
}

func TestReconcilerWatchesProofsThatCanStillBePaid(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop(operatorShop))
	bed.Backend.Once(fault.Status(500))
	expiring := bed.Buy(bed.Post("/v1/work", `{"n":1}`), bed.NewWallet().X402)
	bed.Expect(expiring, 502, "backend_failed")

	bed.Backend.Once(fault.Status(500))
	call := bed.Post("/v1/work", `{"n":2}`)
	proof := bed.Prove(call, bed.Wallet.X402)
	released := bed.Send(call.With(proof))
	if _, err := bed.Chain.Execute(proof.Signed().Call()); err != nil {
		t.Fatal(err)
	}
	operatorAwait(bed, released, journal.Settled)
	bed.Expect(bed.Buy(call, bed.Wallet.X402), 200, "")
	bed.ExpectTotals(3, 1)

	bed.Expire(expiring)
	bed.Eventually("the watch to end", func() bool {
		bed.Command("reconcile")
		d := operatorJSON[operator.Detail](t, bed.Command("transactions", expiring.Receipt(), "--json"))
		return d.State == "released" && d.PayableUntil.IsZero()
	})
}

// The facilitator settles and never answers. Nobody but the buyer does anything.
func TestReconcilerSettleThenHang(t *testing.T) {
	start := func(t *testing.T) (*testbed.Bed, interopOrder) {
		t.Parallel()
		bed := testbed.New(t)
		bed.Facilitator.Settle.Set(fault.WorkThen(fault.Hang))
		order := interopShop(bed, "rail x402 {\n{$X402_KEYS}\nsettle_timeout 10m\n}\nrail mpp", "price 0.08 USDC")
		order.PrivateKey = bed.Wallet.PrivateKey()
		return bed, order
	}
	for _, client := range []string{"x402-fetch", "mppx"} {
		t.Run(client, func(t *testing.T) {
			bed, order := start(t)
			var answer interopAnswer
			runClient(t, client, order, &answer)
			answer.expectTransfer(t, bed, order)
		})
	}
	t.Run("a client that hangs up and pays afresh", func(t *testing.T) {
		bed, order := start(t)
		call := bed.Post("/v1/companies/verify", order.Body)
		bed.RPC.Set(fault.Status(502)) // so that it leaves before evidence is found
		ctx, hangUp := context.WithCancel(t.Context())
		go func() { _, _ = call.Buy(ctx, bed.Wallet.X402) }()
		bed.Eventually("the settlement", func() bool { return bed.Facilitator.Settle.Count() == 1 })
		hangUp()
		bed.AwaitDisconnect()
		bed.RPC.Heal()
		bed.Eventually("the result", func() bool { return bed.Buy(call, bed.Wallet.X402).Status == 200 })
		bed.ExpectTotals(1, 1)
	})
}
