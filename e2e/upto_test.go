package e2e

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/chain"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/permit2"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/token"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// uptoCapability sells POST /NAME for a millionth of a token for each unit that the backend reports, and at most 0.05.
func uptoCapability(name, currency, settings string) string {
	return fmt.Sprintf(`
		capability %[1]s {
			route POST /%[1]s
			price 0.05 %[2]s
			meter {
				rate 0.000001 %[2]s header Units
			}
			%[3]s
		}`, name, currency, settings)
}

// uptoBackend reports as used whatever the query asks it to.
func uptoBackend(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Units", r.URL.Query().Get("units"))
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"result":%q}`, goods)
}

// uptoShop starts a gateway that sells /work by usage.
func uptoShop(t *testing.T, rails, more string) *testbed.Bed {
	t.Helper()
	bed := testbed.New(t)
	bed.Backend.Handle(uptoBackend)
	bed.Start(testbed.Shop(rails + uptoCapability("work", "USDC", "") + more))
	return bed
}

func uptoCall(bed *testbed.Bed, units any) buyer.Request {
	return bed.Post(fmt.Sprint("/work?units=", units), `{}`)
}

// permit2Stranger returns a wallet with money and no gas, which has never let Permit2 spend.
func permit2Stranger(t *testing.T, bed *testbed.Bed) buyer.Wallet {
	t.Helper()
	wallet := buyer.NewWallet()
	if _, err := bed.Chain.FaucetBoth(wallet.Address); err != nil {
		t.Fatal(err)
	}
	return wallet
}

// permit2Expect is bed.Expect for an answer that is read further.
func permit2Expect(bed *testbed.Bed, res *buyer.Response, status int, code string) *buyer.Response {
	bed.Expect(res, status, code)
	return res
}

func permit2ExpectSpent(t *testing.T, bed *testbed.Bed, wallet buyer.Wallet, want int64) {
	t.Helper()
	if spent := chain.Allowance - bed.Balance(wallet.Address); spent != want {
		t.Errorf("the wallet's balance fell by %d units, want %d", spent, want)
	}
}

// permit2Offers lists a 402's x402 options, each as its scheme and transfer method.
func permit2Offers(challenge *buyer.Response) string {
	var offers []string
	required := challenge.Decoded("Payment-Required")
	for i := 0; required.At(fmt.Sprint("accepts.", i)) != nil; i++ {
		option := required.At(fmt.Sprint("accepts.", i))
		offers = append(offers, strings.TrimSpace(option.Get("scheme")+" "+option.Get("extra.assetTransferMethod")))
	}
	return strings.Join(offers, ", ")
}

func TestUptoTakesTheUsage(t *testing.T) {
	t.Parallel()
	bed := uptoShop(t, "{$RAIL_X402}", "")
	for _, row := range []struct {
		used      string
		want      int64
		inReceipt string
	}{
		{"300", 300, "0.0003"},
		{"0.2", 1, "0.000001"}, // the token has no smaller unit
		{"50001", 50_000, "0.05"},
		{"0", 0, "0.00"},
	} {
		wallet := bed.NewWallet()
		settlements := bed.Facilitator.Settle.Count()
		call := uptoCall(bed, row.used)
		proof := bed.Prove(call, wallet.Upto)
		res := permit2Expect(bed, bed.Send(call.With(proof)), 200, "")

		permit2ExpectSpent(t, bed, wallet, row.want)
		if told := res.Decoded("Payment-Response"); told.Get("success") != "true" || told.Get("amount") != fmt.Sprint(row.want) {
			t.Errorf("using %s: the buyer was told %s", row.used, told)
		}
		if receipt := bed.Receipt(res); receipt.Get("payment.status") != "settled" || receipt.Get("payment.amount") != row.inReceipt {
			t.Errorf("using %s: the receipt is %s", row.used, receipt)
		}
		if asked := bed.Facilitator.Settle.Count() > settlements; asked != (row.want > 0) {
			t.Errorf("using %s: whether the facilitator was asked to settle is %t", row.used, asked)
		}
		// After zero usage the nonce is unspent, so only the journal stands in the way.
		bed.Expect(bed.Send(uptoCall(bed, 7).With(proof)), 409, "payment_replayed")
	}
	bed.ExpectTotals(4, 3)
}

func TestUptoIsOfferedWhereItFits(t *testing.T) {
	t.Parallel()
	const credit = "\nrail credit {\npack small 1.00 USDC\n}"
	bed := uptoShop(t, "{$RAIL_X402}"+credit,
		uptoCapability("named", "USDC", "payments x402 credit")+
			uptoCapability("upfront", "USDC", "flow upfront")+
			"\ncapability fixed {\nroute POST /fixed\nprice 0.05 USDC\n}")
	expect := func(want map[string]string) {
		t.Helper()
		for path, offers := range want {
			if got := permit2Offers(permit2Expect(bed, bed.Send(bed.Post(path, `{}`)), 402, "payment_required")); got != offers {
				t.Errorf("%s offers %q, want %q", path, got, offers)
			}
		}
	}
	expect(map[string]string{"/work": "upto permit2", "/named": "upto permit2, exact", "/upfront": "", "/fixed": "exact"})

	// A proof for an option that is on offer elsewhere buys nothing.
	exact := bed.Prove(bed.Post("/named", `{}`), bed.Wallet.X402)
	bed.Expect(bed.Send(uptoCall(bed, 1).With(exact)), 402, "payment_invalid")
	upto := bed.Prove(uptoCall(bed, 1), bed.Wallet.Upto)
	bed.Expect(bed.Send(bed.Post("/fixed", `{}`).With(upto)), 402, "payment_invalid")
	bed.ExpectTotals(0, 0)

	bed.Expect(bed.Buy(bed.Post("/named?units=5", `{}`), bed.Wallet.X402), 200, "")
	permit2ExpectSpent(t, bed, bed.Wallet, 50_000)

	bed.Facilitator.WithoutUpto()
	bed.Reload(testbed.Shop("{$RAIL_X402}" + credit + uptoCapability("work", "USDC", "") + uptoCapability("named", "USDC", "payments x402")))
	expect(map[string]string{"/work": "", "/named": "exact"})
	bed.Expect(bed.Send(uptoCall(bed, 1).With(upto)), 402, "payment_invalid")
	providersExpectLine(t, bed.Command("doctor", "--json"), "x402 base-sepolia upto", "warn", "does not list upto")

	// Without credit, nothing could pay.
	bed.Reload(testbed.Shop("{$RAIL_X402}" + uptoCapability("work", "USDC", "")))
	bed.Expect(bed.Send(uptoCall(bed, 1)), 503, "unavailable")
	out := bed.Validate(testbed.Shop("{$RAIL_X402}" + uptoCapability("work", "USDC", "flow upfront")))
	if out.Exit == 0 || !strings.Contains(out.String(), "no rail can charge it by its usage") {
		t.Errorf("validating a metered call that is paid up front: %s", out)
	}
}

func TestUptoRefusesOtherTerms(t *testing.T) {
	t.Parallel()
	bed := uptoShop(t, "{$RAIL_X402}", "")
	other := common.HexToAddress("0x4444444444444444444444444444444444444444")
	// The gateway must refuse these by itself.
	bed.Facilitator.Verify.Set(facilitator.Lie)
	for want, alter := range map[string]func(*permit2.Authorization){
		"spender":        func(a *permit2.Authorization) { a.Spender = permit2.ExactProxy },
		"recipient":      func(a *permit2.Authorization) { a.Witness.To = other },
		"token":          func(a *permit2.Authorization) { a.Permitted.Token = token.PlainAddress },
		"amount":         func(a *permit2.Authorization) { a.Permitted.Amount-- },
		"no facilitator": func(a *permit2.Authorization) { a.Witness.Facilitator = common.Address{} },
		"not valid yet":  func(a *permit2.Authorization) { a.Witness.ValidAfter = a.Deadline - 1 },
		"expires in":     func(a *permit2.Authorization) { a.Deadline -= 200 },
		"too long":       func(a *permit2.Authorization) { a.Deadline += 7200 },
	} {
		res := permit2Expect(bed, bed.Buy(uptoCall(bed, 1), bed.Wallet.AlteringPermit2(alter).Upto), 402, "payment_invalid")
		if !strings.Contains(res.Body.Get("detail"), want) {
			t.Errorf("want %q named: %s", want, res)
		}
	}

	stranger := permit2Stranger(t, bed)
	sponsored := bed.Prove(uptoCall(bed, 1), stranger.Reading(bed.Chain.Client).Upto)
	for member, value := range map[string]string{"spender": other.Hex(), "from": other.Hex(), "amount": "1", "deadline": "1"} {
		altered := sponsored.Set("extensions.eip2612GasSponsoring.info."+member, value)
		bed.Expect(bed.Send(uptoCall(bed, 1).With(altered)), 402, "payment_invalid")
	}

	bed.Facilitator.Verify.Heal()
	elsewhere := bed.Wallet.AlteringPermit2(func(a *permit2.Authorization) { a.Witness.Facilitator = other })
	bed.Expect(bed.Buy(uptoCall(bed, 1), elsewhere.Upto), 402, "payment_invalid")
	res := permit2Expect(bed, bed.Buy(uptoCall(bed, 1), stranger.Upto), 402, "payment_invalid")
	if !strings.Contains(res.Body.Get("detail"), "approve Permit2") {
		t.Errorf("want a wallet without an allowance told what to do: %s", res)
	}
	bed.ExpectTotals(0, 0)
}

func TestUptoAdmitsOneCallForEachPermit(t *testing.T) {
	t.Parallel()
	bed := uptoShop(t, "{$RAIL_X402}", "")
	wallet := permit2Stranger(t, bed).Reading(bed.Chain.Client)

	// Neither zero usage nor a failure uses the permit up.
	bed.Expect(bed.Buy(uptoCall(bed, 0), wallet.Upto), 200, "")
	bed.Backend.Once(fault.Status(500))
	bed.Expect(bed.Buy(uptoCall(bed, 1), wallet.Upto), 502, "backend_failed")

	first := bed.Paid(uptoCall(bed, 300), wallet.Upto)
	second := bed.Paid(uptoCall(bed, 20), wallet.Upto)
	hold, release := fault.Hold()
	defer release()
	bed.Backend.Once(hold)
	answer := bed.Begin(first)
	bed.Eventually("the first call's run", func() bool { return bed.Backend.Count() == 3 })
	if res := permit2Expect(bed, bed.Send(second), 409, "payment_in_flight"); res.Challenged() {
		t.Errorf("want no challenge, whose payment would have the same permit: %s", res)
	}
	release()
	bed.Expect(answer(), 200, "")

	// Its verification may also have come just before the first call's settlement.
	bed.Facilitator.Verify.Once(facilitator.Lie)
	if res := permit2Expect(bed, bed.Send(second), 402, "payment_invalid"); !res.Challenged() {
		t.Errorf("want a new challenge: %s", res)
	}
	bed.Expect(bed.Buy(uptoCall(bed, 20), wallet.Upto), 200, "")
	permit2ExpectSpent(t, bed, wallet, 320)
	bed.ExpectTotals(4, 2)
}

func TestUptoByPermitCanCallInTurnWhenDeferred(t *testing.T) {
	t.Parallel()
	bed := uptoShop(t, "{$RAIL_X402}", "\nflow deferred")
	bed.Facilitator.Settle.Set(fault.Delay(200 * time.Millisecond))
	wallet := permit2Stranger(t, bed).Reading(bed.Chain.Client)
	bed.Expect(bed.Buy(uptoCall(bed, 300), wallet.Upto), 200, "")

	bed.Backend.Handle(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Units", "20")
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "data: one\n\n")
		_ = http.NewResponseController(w).Flush()
	})
	for range 2 {
		if res := permit2Expect(bed, bed.Buy(uptoCall(bed, 20), wallet.Upto), 200, ""); !isDeferred(res) {
			t.Errorf("the stream was withheld: %s", res)
		}
	}
	permit2ExpectSpent(t, bed, wallet, 340)
}

func TestUptoDefersNoMoreThanTheWalletCanPay(t *testing.T) {
	t.Parallel()
	small := strings.Replace(uptoCapability("small", "USDC", ""), "price 0.05", "price 0.02", 1)
	bed := uptoShop(t, "{$RAIL_X402}", small+"\nflow deferred")
	wallet := permit2Stranger(t, bed).Reading(bed.Chain.Client)
	// What is left of this call's permit covers two small calls, and the wallet signs no other while it covers one.
	bed.Expect(bed.Buy(uptoCall(bed, 1), wallet.Upto), 200, "")
	call := bed.Post("/small?units=20000", `{}`)

	hold, release := fault.Hold()
	defer release()
	bed.Facilitator.Settle.Set(hold)
	for range 2 {
		if res := permit2Expect(bed, bed.Buy(call, wallet.Upto), 200, ""); !isDeferred(res) {
			t.Errorf("want it deferred: %s", res)
		}
	}
	bed.Expect(bed.Buy(call, wallet.Upto), 409, "payment_in_flight")
	release()
	bed.Eventually("both to be settled", func() bool {
		return len(operatorJSON[[]journal.Receipt](t, bed.Command("transactions", "--json", "--status", "settled"))) == 3
	})
	bed.Expect(bed.Buy(call, wallet.Upto), 200, "")
	permit2ExpectSpent(t, bed, wallet, 1+3*20_000)
	bed.ExpectTotals(4, 4)
}

func TestUptoAnswerTooLargeToWithholdIsNotToBeRetried(t *testing.T) {
	t.Parallel()
	bed := uptoShop(t, "{$RAIL_X402}", "")
	bed.Backend.Handle(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(25<<20))
		fmt.Fprint(w, goods)
	})
	res := permit2Expect(bed, bed.Buy(uptoCall(bed, 1), bed.Wallet.Upto), 502, "backend_failed")
	if res.Header.Get("X-Should-Retry") != "false" {
		t.Errorf("clients are not told to give up: %s", res)
	}
	bed.ExpectTotals(1, 0)
}

func TestUptoRoundsUpToTheFacilitatorsMinimum(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Backend.Handle(uptoBackend)
	bed.Facilitator.PoseAs(&facilitator.Coinbase{FreeSettlements: 100})
	shop := func(facilitatorSettings string) string {
		return testbed.Shop(`rail x402 {
			network base-sepolia
			pay_to {$MERCHANT}
			facilitator {$FACILITATOR} {
				` + facilitatorSettings + `
			}
		}` + uptoCapability("work", "USDC", ""))
	}
	expect := func(minimum string, used int, want int64) {
		t.Helper()
		wallet := bed.NewWallet()
		challenge := bed.Send(uptoCall(bed, used)).Decoded("Payment-Required")
		if got := challenge.Get("accepts.0.extra.minimumAmount"); got != minimum {
			t.Errorf("the 402 states a minimum of %q, want %s", got, minimum)
		}
		bed.Expect(bed.Buy(uptoCall(bed, used), wallet.Upto), 200, "")
		permit2ExpectSpent(t, bed, wallet, want)
	}
	bed.Start(shop(providersCoinbaseKey))
	expect("1000", 300, 1000)
	expect("1000", 0, 0)
	bed.Reload(shop(providersCoinbaseKey + "\nminimum 0.002 USDC"))
	expect("2000", 1500, 2000)
}

// A model's hold follows the request, and can be under what the facilitator takes.
func TestUptoRaisesASmallHoldToTheMinimum(t *testing.T) {
	t.Parallel()
	withKey := strings.Replace(llmExample(t), "8404}", "8404} {\n"+providersCoinbaseKey+"\n}", 1)
	b := newLLMBed(t, withKey)
	b.Facilitator.PoseAs(&facilitator.Coinbase{FreeSettlements: 100})
	wallet := b.NewWallet()
	call := b.Post("/v1/chat/completions", string(ask("chat", "hello", `"max_tokens":50`).Body))
	if offer := b.Send(call).Decoded("Payment-Required").At("accepts.0"); offer.Get("amount") != "1000" {
		t.Errorf("the offer is %s", offer)
	}
	b.Expect(b.Buy(call, wallet.Upto), 200, "")
	permit2ExpectSpent(t, b.Bed, wallet, 1000)
}

func TestUptoOnFiveNetworksFitsTheHeaderBudget(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Facilitator.Supported.Set(fault.Answer(200,
		`{"kinds":[{"x402Version":2,"scheme":"upto","network":"eip155:*","extra":{"facilitatorAddress":"`+token.Address.Hex()+`"}}]}`))
	bed.Start(testbed.Shop(`rail x402 {
		network base-sepolia sepolia polygon-amoy arbitrum-sepolia avalanche-fuji
		pay_to {$MERCHANT}
		facilitator {$FACILITATOR}
		bazaar on
	}` + uptoCapability("work", "USDC", "description "+strings.Repeat("d", 500))))

	res := bed.Send(uptoCall(bed, 1))
	var headers strings.Builder
	rollbackMust(t, res.Header.Write(&headers))
	extensions := res.Decoded("Payment-Required").At("extensions")
	sponsors := extensions.At("eip2612GasSponsoring") != nil && extensions.At("erc20ApprovalGasSponsoring") != nil
	if strings.Count(permit2Offers(res), "upto") != 5 || !sponsors || headers.Len() > pipeline.DefaultMaxChallenge {
		t.Errorf("got %d bytes of headers, with %s", headers.Len(), res.Decoded("Payment-Required"))
	}
}
