package e2e

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/solana"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/token"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

func TestSolanaSellsInEveryTransactionVersion(t *testing.T) {
	bed := solanaBed(t)
	challenge := bed.Send(solanaOrder(bed, ""))
	mcpExpect(t, challenge.Decoded("Payment-Required").At("accepts.0"),
		"scheme", "exact", "network", solana.Network, "amount", "80000", "asset", solana.USDC.Address.String(),
		"payTo", bed.SolanaMerchant.Address.String(), "extra.transactionVersions", "[0,1]", "extra.paymentFlow", "upfront")
	mcpExpect(t, challenge.Body.At("accepts.0"), "network", solana.NetworkV1, "maxAmountRequired", "80000",
		"extra", challenge.Decoded("Payment-Required").Get("accepts.0.extra"))

	for i, version := range []int{solana.Legacy, 0, 1} {
		wallet := bed.SolanaWallet.Altering(func(d *buyer.SolanaDraft) {
			d.Version = version
			d.Extra = []solana.Instruction{{Program: solana.Lighthouse, Data: []byte{5}}} // as wallets add
		})
		res := bed.Buy(solanaOrder(bed, fmt.Sprint(version)), wallet.X402)
		bed.Expect(res, 200, "")
		bed.ExpectTotals(i+1, i+1)
		id := bed.SolanaTransfers()[i].ID
		mcpExpect(t, res.Decoded("Payment-Response"), "transaction", id, "network", solana.Network, "payer", wallet.Address.String())
		mcpExpect(t, bed.Receipt(res), "payment.status", "settled", "payment.externalReference", id)
		if i == 0 {
			operatorExpect(t, bed.Command("transactions", res.Receipt()), 0, "https://explorer.solana.com/tx/"+id+"?cluster=devnet")
		}
	}
	if calls := bed.Solana.Count(); calls != 0 {
		t.Errorf("ordinary sales made %d calls to the node", calls)
	}
	for path, want := range map[string]string{
		"/.well-known/x402": "/work", "/.well-known/agent-commerce": "On Solana", "/openapi.json": `"protocols":[{"x402":{}}]`,
	} {
		if listing := bed.Send(bed.Get(path)); !strings.Contains(listing.Body.String(), want) {
			t.Errorf("%s lacks %s: %s", path, want, listing)
		}
	}
}

func TestSolanaSellsForAToken2022Mint(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Solana.Fund(bed.SolanaMerchant.Address, solana.PYUSD, 0)
	bed.Solana.Fund(bed.SolanaWallet.Address, solana.PYUSD, solana.Allowance)
	bed.Start(testbed.Shop(solanaRailFor("PYUSD", solana.PYUSD.Address, 6) + "capability work {\nroute POST /work\nprice 0.08 PYUSD\n}"))
	bed.Expect(bed.Buy(solanaOrder(bed, ""), bed.SolanaWallet.X402), 200, "")
	if held, _ := bed.Solana.Balance(bed.SolanaMerchant.Address, solana.PYUSD); held != solanaPrice {
		t.Errorf("the merchant holds %d", held)
	}
	operatorExpect(t, bed.Command("reconcile", "--audit"), 0, "1 checked, 0 not confirmed.")
}

// The facilitator approves everything here, so each refusal is the gateway's own.
func TestSolanaRefusesBadTransactions(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop("{$RAIL_SOLANA}\nrate_limit off" + solanaGoods))
	bed.Facilitator.Verify.Set(fault.Answer(200, `{"isValid":true}`))
	call := solanaOrder(bed, "")
	stranger := bed.NewSolanaWallet()

	signing := func(alter func(*buyer.SolanaDraft)) buyer.Proof {
		return bed.Prove(call, bed.SolanaWallet.Altering(alter).X402)
	}
	adding := func(extra solana.Instruction) buyer.Proof {
		return signing(func(d *buyer.SolanaDraft) { d.Extra = []solana.Instruction{extra} })
	}
	good := bed.Prove(call, bed.SolanaWallet.X402)
	raw := good.SolanaTransaction()
	spelling := func(parts ...[]byte) buyer.Proof { return good.Set("payload.transaction", slices.Concat(parts...)) }
	const payerSignatureAt, keyCountAt = 1 + 64, 1 + 2*64 + 4

	for name, c := range map[string]struct {
		proof buyer.Proof
		want  string
	}{
		"less":             {signing(func(d *buyer.SolanaDraft) { d.Transfer.Amount-- }), "79999 units"},
		"more":             {signing(func(d *buyer.SolanaDraft) { d.Transfer.Amount++ }), "80001 units"},
		"other decimals":   {signing(func(d *buyer.SolanaDraft) { d.Transfer.Mint.Decimals = 9 }), "9 decimals"},
		"another token":    {signing(func(d *buyer.SolanaDraft) { d.Transfer.Mint = solana.PYUSD }), "token is not"},
		"another program":  {signing(func(d *buyer.SolanaDraft) { d.Transfer.Mint.Program = solana.Token2022Program }), "recipient"},
		"another account":  {signing(func(d *buyer.SolanaDraft) { d.Transfer.Destination = solana.USDC.AccountOf(stranger.Address) }), "recipient"},
		"the bare wallet":  {signing(func(d *buyer.SolanaDraft) { d.Transfer.Destination = bed.SolanaMerchant.Address }), "recipient"},
		"from the till":    {signing(func(d *buyer.SolanaDraft) { d.Transfer.Source = d.Transfer.Destination }), "own account"},
		"its own fee":      {signing(func(d *buyer.SolanaDraft) { d.Signers = d.Signers[1:] }), "two signers"},
		"a third signer":   {signing(func(d *buyer.SolanaDraft) { d.Signers = append(d.Signers, stranger.Address) }), "two signers"},
		"another's tokens": {signing(func(d *buyer.SolanaDraft) { d.Signers[1], d.Transfer.Owner = stranger.Address, stranger.Address }), "signature is not"},

		"a second transfer":    {adding(solana.USDC.Transfer(bed.SolanaWallet.Address, stranger.Address, 1).Instruction()), "one TransferChecked"},
		"an extra instruction": {adding(solana.Instruction{Program: stranger.Address}), "extra instruction"},
		"a durable nonce":      {adding(solana.Instruction{Program: solana.SystemProgram, Data: []byte{4, 0, 0, 0}}), "must expire"},

		"a trailing byte":       {spelling(raw, []byte{0}), "after its end"},
		"a padded length":       {spelling(raw[:keyCountAt], []byte{raw[keyCountAt] | 0x80, 0}, raw[keyCountAt+1:]), "shortest form"},
		"a filled fee slot":     {spelling(raw[:1], bytes.Repeat([]byte{7}, 64), raw[payerSignatureAt:]), "left empty"},
		"cut short":             {spelling(raw[:len(raw)/2]), "ends too soon"},
		"not base64":            {good.Set("payload.transaction", "%%%"), "malformed value at /transaction"},
		"no transaction":        {good.Set("payload.transaction", nil), "needs a transaction"},
		"the main network":      {good.Set("accepted.network", "solana:5eykt4UsFv8P8NJdTREpY1vzqKqZKvdp"), "none of the offers"},
		"pay_to in lower case":  {good.Set("accepted.payTo", strings.ToLower(bed.SolanaMerchant.Address.String())), "none of the offers"},
		"another price, echoed": {good.Set("accepted.amount", "1"), "none of the offers"},
	} {
		res := bed.Send(call.With(c.proof))
		if res.Code() != "payment_invalid" || !strings.Contains(res.Body.Get("detail"), c.want) || !res.Challenged() {
			t.Errorf("%s: want a challenge that says %q, got %s", name, c.want, res)
		}
	}
	if asked := bed.Facilitator.Verify.Count() + bed.Facilitator.Settle.Count(); asked != 0 {
		t.Errorf("the facilitator was asked %d times", asked)
	}

	// These take the facilitator's simulation to find.
	bed.Facilitator.Verify.Heal()
	bed.ExpireSolana()
	for name, proof := range map[string]buyer.Proof{
		"an expired blockhash": good,
		"an empty wallet":      bed.Prove(call, buyer.NewSolanaWallet(bed.Solana.Ledger).X402),
	} {
		res := bed.Send(call.With(proof))
		if res.Code() != "payment_invalid" || !strings.Contains(res.Body.Get("detail"), "too few tokens, an expired blockhash") {
			t.Errorf("%s: %s", name, res)
		}
	}
	bed.ExpectTotals(0, 0)
}

func TestSolanaTransactionBuysOnce(t *testing.T) {
	bed := solanaBed(t)
	call := solanaOrder(bed, "first")
	proof := bed.Prove(call, bed.SolanaWallet.X402)
	var first *buyer.Response
	for _, res := range bed.SendAll(slices.Repeat([]buyer.Request{call.With(proof)}, 8)...) {
		if res.Status == http.StatusOK {
			first = res
		} else {
			bed.Expect(res, 409, "payment_in_flight")
		}
	}
	bed.Receipt(first)
	bed.ExpectTotals(1, 1)

	// The chain shows the whole transaction to anyone, but not the ticket.
	var onChain struct{ Transaction [2]string }
	node := solana.Client{URL: bed.Solana.URL}
	options := buyer.JSON(`{"encoding":"base64","maxSupportedTransactionVersion":0}`)
	rollbackMust(t, node.Call(&onChain, "getTransaction", bed.SolanaTransfers()[0].ID, options))
	copied := proof.Set("payload.transaction", onChain.Transaction[0])
	asV1 := buyer.Proof{Header: "X-Payment", JSON: buyer.JSON(`{"x402Version":1,"scheme":"exact","network":"solana-devnet"}`)}
	for name, again := range map[string]buyer.Request{
		"for another call":         solanaOrder(bed, "second").With(proof),
		"respelled, for another":   solanaOrder(bed, "second").With(copied),
		"in version 1":             call.With(asV1.Set("payload", proof.JSON.At("payload"))),
		"copied, with no ticket":   call.With(copied.Set("extensions", nil)),
		"on another route as well": bed.Post("/quick", string(call.Body)).With(proof),
	} {
		if res := bed.Send(again); res.Code() != "payment_replayed" || res.Receipt() != "" {
			t.Errorf("%s: %s", name, res)
		}
	}

	// Its own buyer can have the result again, long after the transaction has expired.
	bed.ExpireSolana()
	if res := bed.Send(call.With(proof)); res.Status != http.StatusOK || res.Receipt() != first.Receipt() {
		t.Errorf("the buyer's own repeat: %s", res)
	}
	bed.ExpectTotals(1, 1)

	seen := bed.Logs() + fmt.Sprint(bed.Backend.Last().Header) + bed.Receipt(first).String()
	if strings.Contains(seen, proof.Value()[:80]) || strings.Contains(seen, base64.StdEncoding.EncodeToString(proof.SolanaTransaction())) {
		t.Error("the proof reached a log, the backend or a receipt")
	}
}

func TestSolanaRetriesAreChargedOnce(t *testing.T) {
	bed := solanaBed(t)

	// A stock client signs a new transaction for its retry, which its emptied wallet cannot pay.
	poor := buyer.NewSolanaWallet(bed.Solana.Ledger)
	bed.Solana.Fund(poor.Address, solana.USDC, solanaPrice)
	call := solanaOrder(bed, "owed")
	old := bed.Prove(call, poor.X402)
	bed.ExpireSolana()
	bed.Backend.Once(fault.Status(500))
	owed := bed.Buy(call, poor.X402)
	bed.Expect(owed, 502, "backend_failed")
	// Nobody else can collect it: neither by naming that payer, nor with an old transaction of theirs.
	impostor := bed.SolanaWallet.Altering(func(d *buyer.SolanaDraft) { d.Signers[1], d.Transfer.Owner = poor.Address, poor.Address })
	bed.Expect(bed.Buy(call, impostor.X402), 402, "payment_invalid")
	bed.Expect(bed.Send(call.With(old)), 402, "payment_invalid")
	if retry := bed.Buy(call, poor.X402); retry.Status != http.StatusOK || retry.Receipt() != owed.Receipt() {
		t.Fatalf("the payer's retry: %s", retry)
	}
	bed.ExpectTotals(2, 1)

	// A new transaction under the same identifier is the same purchase, and a conflict for another request.
	identified := func(call buyer.Request) buyer.Request {
		return call.With(bed.Prove(call, bed.SolanaWallet.X402).Set("extensions.payment-identifier.info.id", "order-0123456789abcdef"))
	}
	bought := bed.Send(identified(solanaOrder(bed, "named")))
	bed.Receipt(bought)
	if again := bed.Send(identified(solanaOrder(bed, "named"))); again.Status != http.StatusOK || again.Receipt() != bought.Receipt() {
		t.Errorf("the same identifier: %s", again)
	}
	bed.Expect(bed.Send(identified(solanaOrder(bed, "other"))), 409, "idempotency_conflict")
	bed.ExpectTotals(3, 2)

	// A transaction that was never sent can still pay, although its expiry is estimated anew.
	quick := bed.Paid(bed.Post("/quick", `{}`), bed.SolanaWallet.X402)
	bed.Backend.Once(func(w http.ResponseWriter, r *http.Request, _ http.HandlerFunc) {
		time.Sleep(time.Second) // the estimate is in whole seconds
		fault.Status(500)(w, r, nil)
	})
	bed.Expect(bed.Send(quick), 502, "backend_failed")
	bed.ExpectTotals(4, 2)
	bed.Expect(bed.Send(quick), 200, "")
	bed.ExpectTotals(5, 3)
}

func TestSolanaRunsBeforePaymentOnlyWithTimeAndFunds(t *testing.T) {
	bed := solanaBed(t)
	quick := func(n int) buyer.Request {
		return bed.Paid(bed.Post("/quick", fmt.Sprintf(`{"n":%d}`, n)), bed.SolanaWallet.X402)
	}
	late, upfront := quick(0), bed.Paid(solanaOrder(bed, ""), bed.SolanaWallet.X402)
	bed.Solana.Advance(solana.BlockhashLife / 2)
	res := bed.Send(late)
	if bed.Expect(res, 402, "payment_invalid"); !strings.Contains(res.Body.Get("detail"), "expires in about") {
		t.Errorf("got %s", res)
	}
	bed.Expect(bed.Send(upfront), 200, "")
	bed.ExpectTotals(1, 1)

	// More calls run at once than any payer is allowed, since the node shows that this one can pay for them.
	const calls = 8
	hold, release := fault.Hold()
	defer release()
	bed.Backend.Set(hold)
	var paid []buyer.Request
	for n := range calls {
		paid = append(paid, quick(n))
	}
	var answers []func() *buyer.Response
	for _, call := range paid {
		answers = append(answers, bed.Begin(call))
	}
	bed.Eventually("all the calls to run", func() bool { return bed.Backend.Count() == 1+calls })
	release()
	for _, answer := range answers {
		bed.Expect(answer(), 200, "")
	}
	bed.ExpectTotals(1+calls, 1+calls)
}

func TestSolanaWaitsForItsFeePayer(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Facilitator.Supported.Set(fault.Status(http.StatusTooManyRequests))
	bed.Start(testbed.Shop(`rail x402 {
		{$SOLANA}
		network base-sepolia {
			pay_to {$MERCHANT}
			facilitator http://` + bed.FreeAddr() + `
			asset EURC ` + token.Address.Hex() + ` {
				decimals 6
				eip712 USDC 2
			}
		}
	}
	capability either {
		route POST /either
		price 0.08 USDC
		price 0.07 EURC
	}` + solanaGoods))
	networks := func() string {
		offers := bed.Send(bed.Post("/either", `{}`)).Decoded("Payment-Required")
		return strings.TrimSpace(offers.Get("accepts.0.network") + " " + offers.Get("accepts.1.network"))
	}

	// A call that has another way to pay is offered that. One that has none gets no 402 that it could not pay.
	if got := networks(); got != token.Network {
		t.Errorf("before the facilitator has answered, the offers are on %q", got)
	}
	providersAwaitLog(bed, "HTTP 429")
	res := bed.Send(solanaOrder(bed, ""))
	if bed.Expect(res, 503, "unavailable"); res.Challenged() || res.Header.Get("Retry-After") == "" {
		t.Errorf("want Retry-After and no challenge, got %s", res)
	}

	bed.Facilitator.Supported.Heal()
	bed.Eventually("the offer on Solana", func() bool { return networks() == solana.Network+" "+token.Network })
	bed.Facilitator.Supported.Set(fault.Hang)
	asked := bed.Facilitator.Supported.Count()
	bed.Expect(bed.Buy(solanaOrder(bed, "first"), bed.SolanaWallet.X402), 200, "")
	if bed.Facilitator.Supported.Count() != asked {
		t.Error("a sale asked what the facilitator supports")
	}

	// The facilitator changes its key, and then has two, of which each gateway is told one.
	bed.Facilitator.Supported.Heal()
	bed.Facilitator.Solana.ReplaceFeePayers(2)
	feePayer := func() string { return bed.Send(solanaOrder(bed, "")).Body.Get("accepts.0.extra.feePayer") }
	was := feePayer()
	bed.Expect(bed.Buy(solanaOrder(bed, "second"), bed.SolanaWallet.X402), 402, "payment_invalid")
	bed.Eventually("the new offer", func() bool { return feePayer() != was })
	paid := bed.Paid(solanaOrder(bed, "second"), bed.SolanaWallet.X402)
	was = feePayer()
	bed.Stop()
	bed.Restart()
	if feePayer() == was {
		t.Fatal("the facilitator named the same key twice")
	}
	bed.Expect(bed.Send(paid), 200, "")
	bed.ExpectTotals(2, 2)
}

func TestSolanaValidateRefusesAFlowThatCannotFinish(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	out := bed.Validate(testbed.Shop("{$RAIL_SOLANA}" + strings.Replace(solanaGoods, "timeout 15s", "", 1)))
	if out.Exit == 0 || !strings.Contains(out.Stderr, "expires in about 30 seconds") || !strings.Contains(out.Stderr, "quick") {
		t.Errorf("got %s", out)
	}
	if calls := bed.Facilitator.Supported.Count() + bed.Solana.Count(); calls != 0 {
		t.Errorf("validation made %d network calls", calls)
	}
}

func TestSolanaMissingTokenAccountIsTheMerchantsFault(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Facilitator.PoseAs(facilitator.GoExample{})
	bed.Solana.Fund(bed.SolanaWallet.Address, solana.PYUSD, solana.Allowance)
	bed.Start(testbed.Shop(solanaRailFor("USDC", solana.PYUSD.Address, 6) + solanaGoods))
	bed.Expect(bed.Buy(solanaOrder(bed, ""), bed.SolanaWallet.X402), 503, "unavailable")
	providersAwaitLog(bed, "opens its token account")
	bed.ExpectTotals(0, 0)
}

func TestSolanaInitWritesAShopThatSells(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	out := bed.Run("agent-commerce", "init", "--network", "solana-devnet", "--pay-to", bed.SolanaMerchant.Address.String(),
		"--facilitator", bed.Facilitator.URL, "--rpc", bed.Solana.URL, "--site", bed.URL, "--backend", bed.API.Addr)
	operatorExpect(t, out, 0)
	bed.Start(out.Stdout)
	bed.Expect(bed.Buy(bed.Get("/anything"), bed.SolanaWallet.X402), 200, "")
	bed.ExpectTotals(1, 1)
}
