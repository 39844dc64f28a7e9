package e2e

import (
	"net/http"
	"slices"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// These tests are about verdicts that turn out wrong: a provider's, or the operator's.

func TestDoubtARefusalThatWasPaidIsNotPaidAgain(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		flow, confirmations string
		status              int
		code                string
		runs                int
	}{
		"confirmed":            {"authorization", "1", 200, "", 1},
		"unconfirmed":          {"authorization", "100000", 503, "payment_unknown", 1},
		"upfront, confirmed":   {"upfront", "1", 200, "", 1},
		"upfront, unconfirmed": {"upfront", "100000", 503, "payment_unknown", 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed := testbed.New(t)
			bed.Start(testbed.Shop("rail x402 {\n{$X402_KEYS}\nconfirmations " + c.confirmations + "\n}" + `
				capability work {
					route POST /v1/work
					price 0.08 USDC
					flow ` + c.flow + "\n}"))
			call := bed.Post("/v1/work", `{}`)
			proof, fresh := bed.Prove(call, bed.Wallet.X402), bed.Prove(call, bed.Wallet.X402)
			bed.RPC.Set(fault.Status(502))
			bed.Facilitator.Settle.Once(fault.WorkThen(facilitator.Refuse("insufficient_funds")))
			bed.Expect(bed.Send(call.With(proof)), 402, "payment_refused")

			if res := bed.Send(call.With(proof)); res.Code() != "payment_unknown" || res.Challenged() {
				t.Errorf("with the node down, the spent proof got %s", res)
			}
			bed.RPC.Heal()
			bed.Expect(bed.Send(call.With(fresh)), c.status, c.code)
			bed.Expect(bed.Send(call.With(proof)), c.status, c.code)
			bed.ExpectTotals(c.runs, 1)
		})
	}
}

func TestDoubtARefusalMadeWithoutEvidenceIsStillWatched(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop(operatorShop))
	_, res := operatorUnknown(bed, bed.NewWallet(), fault.WorkThen(fault.Drop))
	bed.Expire(res)
	operatorExpect(t, bed.Command("resolve", res.Receipt(), "--status", "refused", "--reason", "a guess"), 0, "refused: a guess")

	bed.RPC.Heal()
	bed.Command("reconcile")
	operatorAwait(bed, res, journal.Settled) // the server's reconciler may have taken it first
	if owed := operatorList(t, bed.Caddy, "--owed"); !slices.Equal(owed, []string{res.Receipt()}) {
		t.Errorf("owed: %q", owed)
	}
}

func TestDoubtAMistypedReferenceIsRefused(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop(operatorShop))
	other := bed.Receipt(bed.Buy(bed.Post("/v1/work", `{}`), bed.Card.MPP)).Get("payment.externalReference")
	bed.Stripe.Charge.Once(fault.WorkThen(fault.Drop))
	bed.Stripe.Read.Once(nil) // the token's verification
	bed.Stripe.Read.Set(fault.Status(500))
	res := bed.Buy(bed.Post("/v1/work", `{}`), bed.Card.MPP)
	bed.Expect(res, 503, "payment_unknown")
	bed.Stop()
	bed.Stripe.Read.Heal()
	operatorExpect(t, bed.Command("resolve", res.Receipt(), "--status", "settled", "--reason", "seen", "--reference", other), 1, "not "+other)
}

func TestDoubtARefundThatStripeWillNeverMakeEnds(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop(operatorShop))
	res := bed.Buy(bed.Post("/v1/work", `{}`), bed.Card.MPP)
	bed.Receipt(res)
	bed.Stripe.Refund.Once(fault.Drop)
	bed.Stripe.Refund.Set(fault.Answer(http.StatusBadRequest, `{"error":{"type":"invalid_request_error","code":"charge_disputed"}}`))
	if out := bed.Command("refund", res.Receipt()); out.Exit != 1 {
		t.Fatalf("got %s", out)
	}
	bed.Eventually("the refund to be given up", func() bool { return operatorList(t, bed.Caddy, "--unresolved") == nil })
	operatorAwait(bed, res, journal.Settled)
}

func TestDoubtAProxysOwnRetriesShareOneKey(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(`{$SITE} {
		agent_commerce {
			journal sqlite {$JOURNAL}
			{$RAIL_X402}
			capability report {
				route GET /report
				price 0.08 USDC
			}
		}
		reverse_proxy {$BACKEND} {
			lb_retries 1
		}
	}`)
	bed.Backend.Once(fault.Drop)
	bed.Expect(bed.Buy(bed.Get("/report"), bed.Wallet.X402), 200, "")
	bed.ExpectTotals(2, 1)
	runs := bed.Backend.Requests()
	if first, second := runs[0].Header.Get("Idempotency-Key"), runs[1].Header.Get("Idempotency-Key"); first == "" || first != second {
		t.Errorf("the keys were %q and %q", first, second)
	}
}
