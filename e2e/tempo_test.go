package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common/hexutil"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/tempo"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

func TestTempoTakesEachKindOfKey(t *testing.T) {
	t.Parallel()
	bed := tempoBed(t)
	owner := bed.Wallet.OnTempo()
	webCrypto := tempo.NewP256()
	webCrypto.Prehash = true
	registered := tempo.AccessKey{Owner: bed.Wallet.Address, Key: buyer.NewWallet().OnTempo().Key}
	bed.Tempo.Authorize(registered, time.Now().Add(time.Hour))
	fresh := tempo.AccessKey{Owner: bed.Wallet.Address, Key: tempo.NewP256()}

	wallets := []buyer.TempoWallet{
		owner,
		bed.NewTempoWallet(tempo.NewP256()),
		bed.NewTempoWallet(webCrypto),
		{Key: registered},
		buyer.TempoWallet{Key: fresh}.Altering(func(tx *tempo.Transaction) { tx.KeyAuthorization = fresh.AuthorizedBy(owner.Key) }),
		// Stock clients draw a nonce at random, and may tag the memo.
		owner.Altering(func(tx *tempo.Transaction) {
			tx.Nonce = 1 << 47
			copy(tx.Calls[0].Data[83:], "my client")
		}),
	}
	for i, wallet := range wallets {
		res := bed.Buy(bed.Post("/work", `{}`), wallet.MPP)
		bed.Expect(res, 200, "")
		account := wallet.Key.Account().Hex()
		paid := bed.TempoPayments()[i]
		mcpExpect(t, res.Decoded("Payment-Receipt"), "method", "tempo", "reference", paid.Tx.Hex())
		mcpExpect(t, bed.Receipt(res), "payment.payer", account, "payment.network", "eip155:42431")
		if told := bed.Backend.Last().Header.Get("Agent-Payer"); told != account || paid.Amount != tempoPrice {
			t.Errorf("wallet %d: the backend was told of %s, and the chain has %+v", i, told, paid)
		}
	}
	bed.ExpectTotals(len(wallets), len(wallets))
}

func TestTempoMatchesARetryOnAccountAndKey(t *testing.T) {
	t.Parallel()
	bed := tempoBed(t)
	owner := bed.Wallet.OnTempo()
	key := tempo.AccessKey{Owner: bed.Wallet.Address, Key: tempo.NewP256()}
	bed.Tempo.Authorize(key, time.Now().Add(time.Hour))
	agent := buyer.TempoWallet{Key: key}

	// Both strangers claim the account. One brings a leave that it has signed itself, which only the chain judges.
	stranger := buyer.TempoWallet{Key: tempo.AccessKey{Owner: bed.Wallet.Address, Key: tempo.NewP256()}}
	expectNothing := func(call buyer.Request) {
		t.Helper()
		forged := tempo.AccessKey{Owner: bed.Wallet.Address, Key: tempo.NewP256()}
		forger := buyer.TempoWallet{Key: forged}.Altering(func(tx *tempo.Transaction) {
			tx.KeyAuthorization = forged.AuthorizedBy(forged.Key)
		})
		bed.Expect(bed.Buy(call, stranger.MPP), 402, "payment_invalid")
		bed.Expect(bed.Buy(call, forger.MPP), 503, "payment_unknown")
	}

	for i, wallet := range []buyer.TempoWallet{owner, agent} {
		runs, payments := bed.Backend.Count(), len(bed.TempoPayments())
		body := fmt.Sprintf(`{"n":%d}`, i)

		keyed := bed.Post("/work", body).WithHeader("Idempotency-Key", body)
		first := bed.Buy(keyed, wallet.MPP)
		bed.Receipt(first)
		expectNothing(keyed)
		if again := bed.Buy(keyed, wallet.MPP); again.Status != 200 || again.Receipt() != first.Receipt() {
			t.Errorf("the same key got %s", again)
		}
		bed.Expect(bed.Buy(bed.Post("/other", body).WithHeader("Idempotency-Key", body), wallet.MPP), 409, "idempotency_conflict")
		bed.ExpectTotals(runs+1, payments+1)

		owed := bed.Post("/other", body)
		bed.Backend.Once(fault.Status(500))
		bed.Expect(bed.Buy(owed, wallet.MPP), 502, "backend_failed")
		expectNothing(owed)
		bed.Expect(bed.Buy(owed, wallet.MPP), 200, "")
		bed.ExpectTotals(runs+3, payments+2)

		bed.Backend.Once(fault.Answer(404, `{}`))
		bed.Receipt(bed.Buy(bed.Post("/work", `{"id":"absent"}`), wallet.MPP))
		expectNothing(bed.Post("/work", `{"id":"present"}`))
		bed.Expect(bed.Buy(bed.Post("/work", `{"id":"present"}`), wallet.MPP), 200, "")
		bed.ExpectTotals(runs+5, payments+3)
	}

	// A purchase that took the account's last funds is still found by the signature.
	call := bed.Post("/work", `{"last":true}`)
	bed.Backend.Once(fault.Status(500))
	bed.Expect(bed.Buy(call, agent.MPP), 502, "backend_failed")
	bed.Tempo.SetBalance(bed.Wallet.Address, 0)
	// A transaction that was made for another challenge, as one copied from the chain is, shows nothing.
	copied := bed.Prove(call, agent.MPP).JSON.At("payload")
	bed.Expect(bed.Send(call.With(bed.Prove(call, stranger.MPP).Set("payload", copied))), 402, "payment_invalid")
	bed.Expect(bed.Buy(call, agent.MPP), 200, "")
	bed.ExpectTotals(12, 7)
}

func TestTempoTransferBuysOnce(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	shop := testbed.Shop("rail mpp {\n{$TEMPO}\nchallenge_secret " + strings.Repeat("s", 32) + "\n}" + tempoShop)
	bed.Start(shop)
	wallet := bed.Wallet.OnTempo()
	call := bed.Post("/work", `{"id":"acme"}`)
	challenge := bed.Send(call)
	prove := func(wallet buyer.TempoWallet) buyer.Proof {
		proof, err := wallet.MPP(challenge)
		rollbackMust(t, err)
		return proof
	}
	proof := prove(wallet)

	bed.Expect(bed.Send(bed.Post("/other", `{"id":"acme"}`).With(proof)), 402, "payment_invalid")
	bed.Expect(bed.Send(bed.Post("/work", `{"id":"other"}`).With(proof)), 402, "payment_invalid")
	for _, res := range bed.SendAll(slices.Repeat([]buyer.Request{call.With(proof)}, 8)...) {
		if res.Status != 200 && res.Code() != "payment_in_flight" {
			t.Errorf("one of many at once got %s", res)
		}
	}
	bed.ExpectTotals(1, 1)

	upper := "0x" + strings.ToUpper(hexutil.Encode(proof.TempoTransaction())[2:])
	for name, same := range map[string]buyer.Proof{
		"the same proof": proof,
		"upper case":     proof.Set("payload.signature", upper),
		"another fee":    prove(wallet.Altering(func(tx *tempo.Transaction) { tx.MaxFee++ })),
	} {
		if res := bed.Send(call.With(same)); res.Status != 200 || res.Header.Get("Idempotent-Replayed") != "true" {
			t.Errorf("%s got %s", name, res)
		}
	}
	// The chain shows the transaction to everybody, and a second wallet could answer the same challenge.
	bed.Expect(bed.Send(call.With(bed.Prove(call, wallet.MPP).Set("payload", proof.JSON.At("payload")))), 409, "payment_replayed")
	bed.Expect(bed.Send(call.With(prove(bed.NewTempoWallet(tempo.NewP256())))), 409, "payment_replayed")
	forwarded := bed.Backend.Last().Header.Get("Authorization")
	if forwarded != "" || strings.Contains(bed.Logs(), proof.JSON.Get("payload.signature")) {
		t.Errorf("the proof reached the backend or the log")
	}

	// The node would give the receipt to a gateway with another journal too.
	bed.Stop()
	bed.Start(strings.Replace(shop, "{$JOURNAL}", "{$DIR}/second.db", 1))
	bed.Expect(bed.Send(call.With(proof)), 402, "payment_invalid")
	bed.ExpectTotals(1, 1)
}

func TestTempoReadsTheNodesAnswer(t *testing.T) {
	t.Parallel()
	bed := tempoBed(t)
	const noFee = "insufficient fee token balance, for key HUSH"
	for _, c := range []struct {
		name   string
		answer fault.Fault
		code   string
	}{
		{"a rejection", tempo.Reject(noFee), "payment_unknown"},
		{"a rejection that every node must make", tempo.Reject("intrinsic gas too low"), "payment_refused"},
		{"a rejection of what is mined", fault.WorkThen(tempo.Reject(noFee)), ""},
		{"a replay of what is mined", fault.WorkThen(tempo.Reject("expiring nonce transaction replay")), ""},
		{"a known transaction", tempo.Reject("already known"), "payment_unknown"},
		{"a server's error", fault.Status(502), "payment_unknown"},
		{"no receipt", fault.Answer(200, `{"result":null}`), "payment_unknown"},
		{"an empty receipt", fault.Answer(200, `{"result":{}}`), "payment_unknown"},
		{"no transfer", fault.Answer(200, `{"result":{"blockNumber":"0x1","status":"0x1","logs":[]}}`), "payment_unknown"},
		{"a failure", fault.Answer(200, `{"result":{"blockNumber":"0x1","status":"0x0","logs":[]}}`), "payment_refused"},
		{"no such method", fault.Answer(200, `{"error":{"code":-32601}}`), "unavailable"},
		{"a rate limit", fault.Status(429), "unavailable"},
	} {
		runs := bed.Backend.Count()
		bed.Tempo.Submit.Once(c.answer)
		res := bed.Buy(bed.Post("/work", `{}`), bed.NewTempoWallet(tempo.NewP256()).MPP)
		ran := bed.Backend.Count() > runs
		if res.Code() != c.code || ran != (c.code == "") || res.Challenged() != (c.code == "payment_refused") {
			t.Errorf("%s: want %q, got %s", c.name, c.code, res)
		}
		if strings.Contains(res.String()+bed.Logs(), "HUSH") {
			t.Errorf("%s: the node's message was passed on", c.name)
		}
	}
	bed.ExpectTotals(2, 2)
}

// A provider's nodes may disagree, and a stock client pays a new challenge at once.
func TestTempoRejectedTransactionIsNotPaidTwice(t *testing.T) {
	t.Parallel()
	bed := tempoBed(t)
	for _, path := range []string{"/work", "/work-first"} {
		call := bed.Post(path, `{}`)
		wallet := tempoLasting(bed.NewTempoWallet(tempo.NewP256()), 2*time.Minute)
		first := bed.Prove(call, wallet.MPP)
		bed.Tempo.Submit.Once(tempo.Reject("spending limit exceeded"))
		rejected := bed.Send(call.With(first))
		bed.Expect(rejected, 503, "payment_unknown")
		if rejected.Challenged() || !strings.Contains(rejected.String(), "the access key may not make this payment") {
			t.Errorf("want the reason and no challenge, got %s", rejected)
		}

		bed.Expect(bed.Buy(call, wallet.MPP), 200, "")
		_, _ = bed.Tempo.Send(first.TempoTransaction()) // the other node's copy arrives
	}
	bed.ExpectTotals(2, 2)
}

func TestTempoRejectionsCountAsFailedProofs(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop(tempoRailConfig + strings.Replace(tempoShop, "failed_proofs off", "failed_proofs 2 1h", 1)))
	bed.Tempo.Submit.Set(tempo.Reject("insufficient fee token balance"))
	buy := func() *buyer.Response {
		return bed.Buy(bed.Post("/work", `{}`), bed.NewTempoWallet(tempo.NewP256()).MPP)
	}
	bed.Expect(buy(), 503, "payment_unknown")
	bed.Eventually("the limit", func() bool { return buy().Code() == "rate_limited" })
}

func TestTempoDecidesUnknownPayments(t *testing.T) {
	t.Parallel()
	bed := tempoBed(t)
	const life = 2 * time.Minute
	call := bed.Post("/work", `{}`)
	type lost struct {
		wallet buyer.TempoWallet
		proof  buyer.Proof
		answer *buyer.Response
	}
	lose := func() lost {
		t.Helper()
		l := lost{wallet: bed.NewTempoWallet(tempo.NewP256())}
		l.proof = bed.Prove(call, tempoLasting(l.wallet, life).MPP)
		bed.Tempo.Submit.Once(fault.Drop)
		l.answer = bed.Send(call.With(l.proof))
		bed.Expect(l.answer, 503, "payment_unknown")
		return l
	}
	reconciled := func(l lost, status journal.PaymentStatus) {
		t.Helper()
		bed.Eventually("the payment to be "+string(status), func() bool {
			bed.Command("reconcile")
			return bed.Receipt(l.answer).Get("payment.status") == string(status)
		})
	}

	// A retry with a fresh proof sends the first transaction again.
	resent := lose()
	bed.Expect(bed.Buy(call, resent.wallet.MPP), 200, "")
	if paid := bed.TempoPayments(); len(paid) != 1 || paid[0].Memo != crashNonce(resent.proof) {
		t.Errorf("the chain has %+v", paid)
	}

	// One lands late, also across a crash.
	late, twin, never := lose(), lose(), lose()
	bed.Kill()
	_, err := bed.Tempo.Send(late.proof.TempoTransaction())
	rollbackMust(t, err)
	bed.Restart()
	reconciled(late, journal.Settled)
	bed.Expect(bed.Send(call.With(late.proof)), 200, "")

	// Its buyer sends another under a new signature, and so a hash that the gateway has never seen.
	tx, _, err := tempo.Parse(twin.proof.TempoTransaction())
	rollbackMust(t, err)
	twinHash, err := bed.Tempo.Send(tx.Sign(twin.wallet.Key))
	rollbackMust(t, err)

	// A node that cannot search decides nothing, however late it is.
	bed.Tempo.Read.Set(railsRPCAnswering("eth_getLogs", `"error":{"code":-32000}`))
	bed.Tempo.Advance(life + time.Minute)
	bed.Command("reconcile")
	mcpExpect(t, bed.Receipt(never.answer), "payment.status", "unknown")
	bed.Tempo.Read.Heal()

	reconciled(never, journal.Refused)
	reconciled(twin, journal.Settled)
	mcpExpect(t, bed.Receipt(twin.answer), "payment.externalReference", twinHash.Hex())
	bed.Expect(bed.Buy(call, twin.wallet.MPP), 200, "")
	bed.Expect(bed.Buy(call, never.wallet.MPP), 200, "")
	bed.ExpectTotals(4, 4)
}

func TestTempoFromInitToARefund(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Setenv(doctorKeyVariable, bed.Wallet.PrivateKey())
	bed.Start(onboard(t, bed, "init", "--network", "tempo-testnet", "--site", bed.URL, "--backend", bed.Backend.Addr,
		"--pay-to", bed.Merchant.Address.Hex(), "--rpc", bed.Tempo.URL, "--price", "0.08 USDC", "--route", "GET /work"))
	if report := doctorBuys(t, bed, "mpp tempo-testnet", "verify", "settle", "evidence"); report.Exit != 0 {
		t.Errorf("got %s", report)
	}
	_, openAPI := discoveryOpenAPI(t, bed)
	offer := openAPI.At("paths").Member("/work").At("get.x-payment-info.offers.0")
	mcpExpect(t, offer, "method", "tempo", "amount", "80000", "currency", tempo.Token.Hex())

	// The refund goes to the account, and not to the key that signed.
	key := tempo.AccessKey{Owner: bed.Wallet.Address, Key: tempo.NewP256()}
	bed.Tempo.Authorize(key, time.Now().Add(time.Hour))
	res := bed.Buy(bed.Get("/work"), buyer.TempoWallet{Key: key}.MPP)
	id := bed.Receipt(res).Get("id")
	paid := bed.TempoPayments()[1].Tx.Hex()
	operatorExpect(t, bed.Command("transactions", id), 0, "https://explore.testnet.tempo.xyz/tx/"+paid)
	toKey, err := bed.Tempo.Transfer(bed.Merchant.Address, key.Key.Account(), tempoPrice)
	rollbackMust(t, err)
	back, err := bed.Tempo.Transfer(bed.Merchant.Address, bed.Wallet.Address, tempoPrice)
	rollbackMust(t, err)
	operatorExpect(t, bed.Command("refund", id, "--reference", toKey.Hex()), 1, "does not transfer")
	operatorExpect(t, bed.Command("refund", id, "--reference", back.Hex()), 0, "refunded")

	// An audit passes over the doctor's transfer, and lists a purchase that the journal never saw.
	operatorExpect(t, bed.Command("reconcile", "--audit"), 0)
	unseen, err := bed.Tempo.Send(bed.Prove(bed.Get("/work"), bed.Wallet.OnTempo().MPP).TempoTransaction())
	rollbackMust(t, err)
	operatorExpect(t, bed.Command("reconcile", "--audit"), 1, "1 not in the journal", unseen.Hex())
}

func TestTempoDoctorFindsWhatCannotPay(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	shop := testbed.Shop(tempoRailConfig + tempoShop)
	expectFailure := func(check, words string) {
		t.Helper()
		providersExpectLine(t, bed.Command("doctor", "--json"), "mpp tempo-testnet "+check, "fail", words)
	}
	bed.Configure(shop)
	bed.Tempo.Submit.Set(fault.Answer(200, `{"error":{"code":-32601}}`))
	expectFailure("payments", "does not offer eth_sendRawTransactionSync")
	bed.Tempo.Block(bed.Merchant.Address)
	expectFailure("payments", "refuses a transfer to "+bed.Merchant.Address.Hex())

	// The node of another chain sells nothing either.
	bed.Setenv("TEMPO", "network tempo-testnet\npay_to "+bed.Merchant.Address.Hex()+"\nrpc "+bed.RPC.URL)
	expectFailure("rpc chain id", "serves chain 84532, not 42431")
	bed.Start(shop)
	bed.Expect(bed.Buy(bed.Post("/work", `{}`), bed.Wallet.OnTempo().MPP), 503, "unavailable")
	bed.ExpectTotals(0, 0)
}
