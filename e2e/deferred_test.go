package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// deferredPrice is a lookup's, in the token's units.
const deferredPrice = 10_000

func deferredShop(lines string) string {
	return testbed.Shop(lines + `
		public_url http://shop.localhost
		{$RAIL_X402}
		rail mpp
		capability lookup {
			route POST /lookup
			price 0.01 USDC
			flow deferred
			expose http mcp a2a
		}`)
}

// deferredBed is a gateway that defers, with the calls that its tests make.
type deferredBed struct {
	*testbed.Bed
	t     *testing.T
	calls int
}

func newDeferredBed(t *testing.T, lines string) *deferredBed {
	t.Parallel()
	b := &deferredBed{Bed: testbed.New(t), t: t}
	b.Start(deferredShop(lines))
	return b
}

// lookup returns a call that no earlier one is like.
func (b *deferredBed) lookup() buyer.Request {
	b.calls++
	return b.Post("/lookup", fmt.Sprintf(`{"n":%d}`, b.calls))
}

// buy makes a call that is served, and checks whether it was deferred.
func (b *deferredBed) buy(wallet buyer.Wallet, deferred bool) *buyer.Response {
	b.t.Helper()
	res := b.Buy(b.lookup(), wallet.X402)
	b.Expect(res, http.StatusOK, "")
	if isDeferred(res) != deferred {
		b.t.Fatalf("want deferred to be %t, got the receipt %s", deferred, res.Decoded("Payment-Response"))
	}
	return res
}

func isDeferred(res *buyer.Response) bool {
	return res.Decoded("Payment-Response").Get("extra.status") == string(journal.Collecting)
}

// earn has a wallet pay for some calls, and waits until the last is on record.
func (b *deferredBed) earn(wallet buyer.Wallet, calls int) {
	b.t.Helper()
	for range calls {
		res := b.Buy(b.lookup(), wallet.X402)
		b.Expect(res, http.StatusOK, "")
		operatorAwait(b.Bed, res, journal.Settled)
	}
}

// walletFor returns a wallet that can pay for so many calls.
func (b *deferredBed) walletFor(calls int64) buyer.Wallet {
	b.t.Helper()
	wallet := buyer.NewWallet()
	if _, err := b.Chain.Faucet(wallet.Address, calls*deferredPrice); err != nil {
		b.t.Fatal(err)
	}
	return wallet
}

// expectWaits checks that a wallet's next call is not deferred, while settlements are held. The function finishes it.
func (b *deferredBed) expectWaits(wallet buyer.Wallet) (finish func()) {
	b.t.Helper()
	verified := b.Facilitator.Verify.Count()
	answer := b.Begin(b.Paid(b.lookup(), wallet.X402))
	b.Eventually("the call to be verified", func() bool { return b.Facilitator.Verify.Count() == verified+1 })
	return func() {
		b.t.Helper()
		res := answer()
		b.Expect(res, http.StatusOK, "")
		if isDeferred(res) {
			b.t.Fatal("a call beyond the allowance was deferred")
		}
	}
}

func (b *deferredBed) holdSettlements() (release func()) {
	hold, release := fault.Hold()
	b.t.Cleanup(release)
	b.Facilitator.Settle.Set(hold)
	return release
}

func TestDeferralIsEarnedAndAsksNoProvider(t *testing.T) {
	b := newDeferredBed(t, "")
	b.Receipt(b.buy(b.Wallet, false))
	b.earn(b.Wallet, 2)

	release := b.holdSettlements()
	answers := []*buyer.Response{b.buy(b.Wallet, true), b.buy(b.Wallet, true), b.buy(b.Wallet, true)}
	if verified := b.Facilitator.Verify.Count(); verified != 1 {
		t.Errorf("the facilitator verified %d calls; want only the first", verified)
	}
	mcpExpect(t, answers[0].Decoded("Payment-Response"), "success", "true", "transaction", "")
	mcpExpect(t, b.Receipt(answers[0]), "payment.status", "collecting", "delivery.status", "delivered")
	b.Eventually("the settlements to run in parallel", func() bool { return b.Facilitator.Settle.Count() == 6 })

	finish := b.expectWaits(b.Wallet)
	release()
	finish()
	for _, res := range answers {
		operatorAwait(b.Bed, res, journal.Settled)
	}
	b.ExpectTotals(7, 7)

	// MPP's receipt must name the settlement, so it keeps its own flow.
	res := b.Buy(b.lookup(), b.Wallet.MPP)
	if res.Decoded("Payment-Receipt").Get("reference") == "" {
		t.Errorf("MPP was answered %s", res)
	}
}

func TestDeferralStopsAtItsLimits(t *testing.T) {
	for _, limit := range []string{"exposure", "loss_budget"} {
		t.Run(limit, func(t *testing.T) {
			b := newDeferredBed(t, limit+" 0.02 USDC")
			other := b.NewWallet()
			b.earn(b.Wallet, 3)
			b.earn(other, 1)

			release := b.holdSettlements()
			b.buy(b.Wallet, true)
			b.buy(b.Wallet, true)
			defer b.expectWaits(b.Wallet)()
			if limit == "exposure" {
				b.buy(other, true)
			} else {
				defer b.expectWaits(other)()
			}
			release()
		})
	}
}

func TestAnEmptiedWalletIsALossAndEndsOnlyItsOwnDeferral(t *testing.T) {
	b := newDeferredBed(t, "")
	cheat := b.walletFor(2)
	b.earn(cheat, 2)
	b.earn(b.Wallet, 1)

	call := b.Paid(b.lookup(), cheat.X402)
	res := b.Send(call)
	b.Expect(res, http.StatusOK, "")
	operatorAwait(b.Bed, res, journal.Lost)
	b.Expect(b.Buy(b.lookup(), cheat.X402), http.StatusPaymentRequired, "payment_invalid")
	b.ExpectTotals(4, 3)
	b.Eventually("the log to report the loss", func() bool { return strings.Contains(b.Logs(), `"attention":"lost"`) })
	if lost := operatorList(t, b.Caddy, "--status", "lost"); len(lost) != 1 || lost[0] != res.Receipt() {
		t.Errorf("the losses are %s", lost)
	}

	if _, err := b.Chain.Faucet(cheat.Address, 5*deferredPrice); err != nil {
		t.Fatal(err)
	}
	b.Expect(b.Send(call), http.StatusConflict, "payment_replayed")
	b.Receipt(b.buy(cheat, false))
	b.buy(cheat, false)
	b.buy(b.Wallet, true)
}

func TestADaysLossesCountAgainstTheLossBudget(t *testing.T) {
	b := newDeferredBed(t, "loss_budget 0.015 USDC")
	cheat := b.walletFor(1)
	b.earn(cheat, 1)
	b.earn(b.Wallet, 1)
	operatorAwait(b.Bed, b.buy(cheat, true), journal.Lost)
	b.Restart()
	b.buy(b.Wallet, false)
}

func TestDeferralTakesNoForgedOrRespelledProof(t *testing.T) {
	b := newDeferredBed(t, "")
	b.earn(b.Wallet, 1)
	call := b.lookup()

	forged := b.Prove(call, buyer.NewWallet().X402).Set("payload.authorization.from", b.Wallet.Address.Hex())
	b.Expect(b.Send(call.With(forged)), http.StatusPaymentRequired, "payment_invalid")

	// The signer is still recovered from this one, but the token refuses it.
	proof := b.Prove(call, b.Wallet.X402)
	signature := proof.Signed().Signature
	signature[64] -= 27
	b.Expect(b.Send(call.With(proof.Set("payload.signature", fmt.Sprintf("%#x", signature)))), http.StatusPaymentRequired, "payment_invalid")
	b.ExpectTotals(1, 1)
	b.buy(b.Wallet, true)
}

func TestADeferredCallThatFailsCostsNothingAndFreesItsAllowance(t *testing.T) {
	b := newDeferredBed(t, "")
	b.earn(b.Wallet, 1)
	b.Backend.Once(fault.Status(http.StatusInternalServerError))
	b.Expect(b.Buy(b.lookup(), b.Wallet.X402), http.StatusBadGateway, "backend_failed")
	operatorAwait(b.Bed, b.buy(b.Wallet, true), journal.Settled)
	b.ExpectTotals(3, 2)
}

func TestTheRetryOfADeferredCallIsChargedOnce(t *testing.T) {
	b := newDeferredBed(t, "")
	b.earn(b.Wallet, 2)
	call := b.lookup().WithHeader("Idempotency-Key", "one")
	first := b.Buy(call, b.Wallet.X402)
	again := buyUntilServed(b.Bed, call)
	if !isDeferred(first) || again.Body.String() != first.Body.String() {
		t.Errorf("the first call got %s, and its retry %s", first, again)
	}
	b.ExpectTotals(3, 3)
}

func TestAFailingProviderStopsDeferralAndIsSentThePaymentAgain(t *testing.T) {
	b := newDeferredBed(t, "")
	b.earn(b.Wallet, 3)
	b.Facilitator.Settle.Set(fault.Status(http.StatusServiceUnavailable))
	res := b.buy(b.Wallet, true)
	b.Eventually("the outage to be noticed", func() bool { return strings.Contains(b.Logs(), `"attention":"unknown"`) })
	b.Expect(b.Buy(b.lookup(), b.Wallet.X402), http.StatusServiceUnavailable, "payment_unknown")

	b.Facilitator.Settle.Heal()
	operatorAwait(b.Bed, res, journal.Settled)
	operatorAwait(b.Bed, b.buy(b.Wallet, true), journal.Settled)
	b.ExpectTotals(6, 5)
}

func TestADeferredPaymentOutlivesItsProcess(t *testing.T) {
	for name, interrupt := range map[string]func(b *deferredBed, release func()){
		"crash": func(b *deferredBed, _ func()) {
			b.Kill()
			b.Restart()
		},
		"reload": func(b *deferredBed, release func()) {
			b.Reload(deferredShop(""))
			release()
		},
		"exit": func(b *deferredBed, release func()) {
			b.Signal(syscall.SIGTERM)
			b.Eventually("the exit to begin", func() bool { return strings.Contains(b.Logs(), "exiting") })
			release()
			if err := b.Wait(); err != nil {
				b.t.Fatal(err)
			}
			if unresolved := operatorList(b.t, b.Caddy, "--status", "unknown"); len(unresolved) > 0 {
				b.t.Errorf("the exit left %s unknown", unresolved)
			}
			b.Restart()
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newDeferredBed(t, "")
			b.earn(b.Wallet, 1)
			hold, release := fault.Hold()
			defer release()
			b.Facilitator.Settle.Once(hold)
			res := b.buy(b.Wallet, true)
			b.Eventually("the settlement to be sent", func() bool { return b.Facilitator.Settle.Count() == 2 })

			interrupt(b, release)
			operatorAwait(b.Bed, res, journal.Settled)
			mcpExpect(t, b.Receipt(res), "delivery.status", "delivered")
			b.ExpectTotals(2, 2)
		})
	}
}

func TestADeferredStreamIsSettledWhileItFlows(t *testing.T) {
	b := newDeferredBed(t, "")
	cheat := b.walletFor(1)
	b.earn(cheat, 1)
	b.earn(b.Wallet, 1)
	b.Backend.Handle(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, "data: first\n\n")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	open := func(wallet buyer.Wallet) (*http.Response, *buyer.Response) {
		stream, err := b.lookup().OpenPaid(t.Context(), wallet.X402)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = stream.Body.Close() })
		return stream, &buyer.Response{Header: stream.Header}
	}

	release := b.holdSettlements()
	stream, head := open(b.Wallet)
	if _, err := stream.Body.Read(make([]byte, 1)); err != nil || !isDeferred(head) {
		t.Fatalf("the stream did not flow before its settlement: %v", err)
	}
	release()
	b.Eventually("the payment", func() bool { return len(b.Transfers()) == 3 })
	_ = stream.Body.Close()
	mcpExpect(t, b.Receipt(head), "payment.status", "settled", "delivery.status", "delivered")

	stream, head = open(cheat)
	if _, err := io.ReadAll(stream.Body); err == nil {
		t.Error("a stream whose payment was refused ended cleanly")
	}
	operatorAwait(b.Bed, head, journal.Lost)
}

func TestADeferredStreamEndsBeforeItsSettlement(t *testing.T) {
	b := newDeferredBed(t, "")
	b.earn(b.Wallet, 1)
	release := b.holdSettlements()
	finish := make(chan struct{})
	b.Backend.Handle(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, "data: first\n\n")
		_ = http.NewResponseController(w).Flush()
		select {
		case <-finish:
		case <-r.Context().Done():
		}
	})

	answer := b.Begin(b.Paid(b.lookup(), b.Wallet.X402))
	b.Eventually("the settlement to begin", func() bool { return b.Facilitator.Settle.Count() == 2 })
	close(finish)
	res := answer()
	b.Expect(res, http.StatusOK, "")

	release()
	operatorAwait(b.Bed, res, journal.Settled)
	b.ExpectTotals(2, 2)
	if sent := b.Facilitator.Settle.Count(); sent != 2 {
		t.Errorf("two payments were sent to settle %d times", sent)
	}
}

func TestATaskStaysCompleteWhenItsPaymentIsLost(t *testing.T) {
	b := newDeferredBed(t, "")
	cheat := b.walletFor(1)
	b.earn(cheat, 1)
	a := a2aAgent{b.Bed, t, b.URL + "/a2a"}
	challenge := a.expect(buyer.NewSkillCall(a.url, "lookup", `{"q":1}`), "INPUT_REQUIRED", "payment_required")
	task := challenge.Task().Get("id")
	sold := a.expect(a.payment(challenge, cheat.X402), "COMPLETED", "")
	operatorAwait(b.Bed, sold.UnwrappedTask(), journal.Lost)

	if res := a.expect(a.about("GetTask", task), "COMPLETED", ""); !strings.Contains(string(res.Body), `"success":false`) {
		t.Errorf("the task does not show that its payment failed: %s", res)
	}
	a.expectError(a.about("CancelTask", task), "-32002")
	a.expect(a.payment(challenge, b.Wallet.X402), "COMPLETED", "")
	b.ExpectTotals(2, 1)
}

func TestADeferredTaskIsComplete(t *testing.T) {
	b := newDeferredBed(t, "")
	b.earn(b.Wallet, 1)
	b.holdSettlements()
	call := connectA2A(b.Bed)
	challenge, err := call(`{"q":1}`, nil)
	if err != nil {
		t.Fatal(err)
	}
	proof, err := b.Wallet.SignX402(challenge.X402)
	if err != nil {
		t.Fatal(err)
	}
	answer, err := call(`{"q":1}`, &proof)
	for _, want := range []string{"TASK_STATE_COMPLETED", "payment-completed", "collecting"} {
		if err != nil || !strings.Contains(answer.Text, want) {
			t.Errorf("want %s, got %v, %s", want, err, answer.Text)
		}
	}
}

func TestInteropStockClientsTakeADeferredAnswer(t *testing.T) {
	overHTTP := map[string]*exec.Cmd{
		"x402-fetch":    nodeCommand(t, "clients/x402-fetch.mjs"),
		"x402-fetch-v1": nodeCommand(t, "clients/x402-fetch-v1.mjs"),
		"Go":            interopCommand(t, interopPath(t, "bin/buyer")),
	}
	overMCP := mcpGoClient(t)
	b := newDeferredBed(t, "")
	clients := len(overHTTP) + 1
	b.earn(b.Wallet, clients)

	release := b.holdSettlements()
	for name, client := range overHTTP {
		var answer interopAnswer
		exchangeJSON(t, client, interopOrder{URL: b.URL + "/lookup", Body: "{}", PrivateKey: b.Wallet.PrivateKey()}, &answer)
		if answer.Status != http.StatusOK {
			t.Errorf("%s got %+v", name, answer)
		}
	}
	if answer := newMCPOrder(b.Bed, "lookup", "").place(t, overMCP); answer.IsError {
		t.Errorf("the Go MCP client got %+v", answer)
	}
	release()
	b.Eventually("the payments", func() bool { return len(b.Transfers()) == 2*clients })
	b.ExpectTotals(2*clients, 2*clients)
}

func TestValidateRefusesADeferralThatCannotWork(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	for line, want := range map[string]string{
		"exposure 0.001 USDC":                    "a call of 0.01 USDC would never fit within the exposure of 0.001 USDC",
		"loss_budget 5":                          `write: loss_budget AMOUNT CURRENCY`,
		"loss_budget 1 USDC\nloss_budget 2 USDC": "two loss budgets in USDC",
	} {
		if out := bed.Validate(deferredShop(line)); out.Exit == 0 || !strings.Contains(out.Stderr, want) {
			t.Errorf("%s: want %q, got %s", line, want, out)
		}
	}
}
