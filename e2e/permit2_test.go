package e2e

import (
	"fmt"
	"math/big"
	"net/http"
	"strings"
	"testing"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/chain"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/permit2"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/token"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

const permit2Access = "pay_to {$MERCHANT}\nfacilitator {$FACILITATOR}\nrpc {$RPC}\nrpc_rate 1000"

// permit2Both takes USDC by EIP-3009 and by Permit2.
const permit2Both = "rail x402 {\nnetwork base-sepolia {\ntransfer permit2 eip3009\n}\n" + permit2Access + "\n}"

var (
	// permit2USDT is the network of a token that takes no signatures.
	permit2USDT = "network base-sepolia {\ntransfer permit2\nasset USDT " + token.PlainAddress.Hex() + " {\ndecimals 6\n}\n}"
	// permit2Tokens takes that token, and then USDC as it is by default.
	permit2Tokens = "rail x402 {\n" + permit2USDT + "\nnetwork base-sepolia\n" + permit2Access + "\n}"
)

func permit2Fixed(name, prices string) string {
	return fmt.Sprintf("\ncapability %[1]s {\nroute POST /%[1]s\n%[2]s\n}", name, prices)
}

// permit2PlainSpent returns by how much a wallet's balance of the second token has fallen.
func permit2PlainSpent(t *testing.T, bed *testbed.Bed, wallet buyer.Wallet) int64 {
	t.Helper()
	balance, err := bed.Chain.SimulateAt(token.PlainAddress, token.Call("balanceOf(address)", wallet.Address))
	if err != nil {
		t.Fatal(err)
	}
	return chain.Allowance - new(big.Int).SetBytes(balance).Int64()
}

func TestPermit2TakesAnyToken(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop(permit2Tokens + "\nrail mpp" + permit2Fixed("either", "price 0.07 USDT\nprice 0.08 USDC") +
		permit2Fixed("usdt", "price 0.07 USDT") + permit2Fixed("usdc", "price 0.08 USDC")))

	for path, want := range map[string]struct {
		offers             string
		sponsors, olderWay bool
	}{
		"/either": {"exact, exact permit2", true, true},
		"/usdt":   {"exact permit2", true, false},
		"/usdc":   {"exact", false, true},
	} {
		res := bed.Send(bed.Post(path, `{}`))
		extensions := res.Decoded("Payment-Required").At("extensions")
		sponsors := extensions.At("erc20ApprovalGasSponsoring") != nil
		if permit2Offers(res) != want.offers || sponsors != want.sponsors || extensions.At("eip2612GasSponsoring") != nil {
			t.Errorf("%s: want %+v, got %s", path, want, res.Decoded("Payment-Required"))
		}
		// Neither x402 version 1 nor MPP has Permit2.
		inV1 := res.Body.Get("x402Version") == "1"
		if inV1 != want.olderWay || (len(res.MPPChallenges()) > 0) != want.olderWay {
			t.Errorf("%s: version 1 is offered: %t; MPP's challenges: %v", path, inV1, res.MPPChallenges())
		}
	}
	bed.Expect(bed.Buy(bed.Post("/either", `{}`), bed.Wallet.X402V1), 200, "")
	permit2ExpectSpent(t, bed, bed.Wallet, 80_000)

	// The first payment has its approval sponsored, and the second needs none.
	wallet := permit2Stranger(t, bed).Reading(bed.Chain.Client)
	for n, sponsored := range []bool{true, false} {
		call := bed.Post("/usdt", fmt.Sprintf(`{"n":%d}`, n))
		proof := bed.Prove(call, wallet.Permit2)
		if signed := proof.JSON.Get("extensions.erc20ApprovalGasSponsoring.info.signedTransaction") != ""; signed != sponsored {
			t.Errorf("payment %d: whether it brings an approval is %t", n, signed)
		}
		bed.Expect(bed.Send(call.With(proof)), 200, "")
	}
	if spent := permit2PlainSpent(t, bed, wallet); spent != 140_000 {
		t.Errorf("the wallet spent %d units of USDT", spent)
	}
	bed.ExpectTotals(3, 3)
}

// A nonce is one bit, whatever the scheme and however it is spelled.
func TestPermit2NonceBuysOnce(t *testing.T) {
	t.Parallel()
	bed := uptoShop(t, permit2Both, permit2Fixed("fixed", "price 0.08 USDC"))
	fixed := bed.Post("/fixed", `{}`)
	if offers := permit2Offers(bed.Send(fixed)); offers != "exact, exact permit2" {
		t.Errorf("the offers are %q", offers)
	}
	proof := bed.Prove(uptoCall(bed, 0), bed.Wallet.Upto)
	bed.Expect(bed.Send(uptoCall(bed, 0).With(proof)), 200, "")

	nonce := proof.SignedPermit2().Authorization.Nonce
	respelled := proof.Set("payload.permit2Authorization.nonce", common.Hash(nonce).Hex())
	bed.Expect(bed.Send(uptoCall(bed, 9).With(respelled)), 409, "payment_replayed")
	again := bed.Wallet.AlteringPermit2(func(a *permit2.Authorization) { a.Nonce = nonce })
	bed.Expect(bed.Buy(fixed, again.Permit2), 409, "payment_replayed")
	bed.ExpectTotals(1, 0)
}

// The settlement is repeated from the journal, with the usage and the permit that it had.
func TestUptoSettlementIsSentAgainAfterARestart(t *testing.T) {
	t.Parallel()
	bed := uptoShop(t, "{$RAIL_X402}", "")
	wallet := permit2Stranger(t, bed).Reading(bed.Chain.Client)
	call := bed.Paid(uptoCall(bed, 300), wallet.Upto)
	bed.Facilitator.Settle.Once(fault.Status(502))
	bed.Expect(bed.Send(call), 503, "payment_unknown")

	bed.Kill()
	bed.Restart()
	bed.Eventually("redelivery", func() bool { return bed.Send(call).Status == 200 })
	permit2ExpectSpent(t, bed, wallet, 300)
	bed.ExpectTotals(1, 1)
}

func TestUptoDoubtsAFacilitatorThatContradictsItself(t *testing.T) {
	t.Parallel()
	for name, then := range map[string]fault.Fault{
		// So the official facilitators answer when they try a payment a second time.
		"blames the allowance": facilitator.Refuse("permit2_allowance_required"),
		"names another amount": fault.Answer(200,
			`{"success":true,"transaction":"0x1234","network":"`+token.Network+`","amount":"50000"}`),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed := uptoShop(t, "{$RAIL_X402}", "")
			call := bed.Paid(uptoCall(bed, 300), bed.Wallet.Upto)
			bed.Facilitator.Settle.Once(fault.WorkThen(then))
			var res *buyer.Response
			bed.Eventually("delivery", func() bool {
				res = bed.Send(call)
				return res.Code() != "payment_unknown"
			})
			bed.Expect(res, 200, "")
			if paid := bed.Transfers()[0]; bed.Receipt(res).Get("payment.externalReference") != paid.Tx.Hex() {
				t.Errorf("the chain has %+v, and the receipt is %s", paid, bed.Receipt(res))
			}
			permit2ExpectSpent(t, bed, bed.Wallet, 300)
			bed.ExpectTotals(1, 1)
		})
	}
}

// A refused settlement's result is kept, and the next proof pays for the usage that it had.
func TestUptoAfterARefusalStillTakesOnlyTheUsage(t *testing.T) {
	t.Parallel()
	bed := uptoShop(t, "{$RAIL_X402}", "")
	bed.Facilitator.Settle.Once(facilitator.Refuse("permit2_insufficient_balance"))
	bed.Expect(bed.Buy(uptoCall(bed, 300), bed.Wallet.Upto), 402, "payment_refused")
	bed.Expect(bed.Buy(uptoCall(bed, 300), bed.Wallet.Upto), 200, "")
	permit2ExpectSpent(t, bed, bed.Wallet, 300)
}

func TestPermit2IsAuditedAndRefunded(t *testing.T) {
	t.Parallel()
	bed := uptoShop(t, permit2Both, permit2Fixed("fixed", "price 0.08 USDC"))
	sold := permit2Expect(bed, bed.Buy(uptoCall(bed, 300), bed.Wallet.Upto), 200, "")
	bed.Receipt(permit2Expect(bed, bed.Buy(uptoCall(bed, 0), bed.Wallet.Upto), 200, ""))
	bed.Receipt(permit2Expect(bed, bed.Buy(bed.Post("/fixed", `{}`), bed.Wallet.Permit2), 200, ""))
	operatorExpect(t, bed.Command("reconcile", "--audit"), 0, "3 checked, 0 not confirmed")

	// What goes back is what was taken, not what was authorized.
	treasury := bed.NewWallet()
	for _, refund := range []struct {
		amount int64
		exit   int
	}{{50_000, 1}, {300, 0}} {
		hash, err := bed.Chain.Transfer(treasury.Key, bed.Wallet.Address, refund.amount)
		rollbackMust(t, err)
		operatorExpect(t, bed.Command("refund", sold.Receipt(), "--reference", hash.Hex(), "--reason", "asked for"), refund.exit)
	}
	if status := bed.Receipt(sold).Get("payment.status"); status != "refunded" {
		t.Errorf("the payment is %s", status)
	}

	// Here is a payment that the gateway never saw.
	signed := bed.Prove(uptoCall(bed, 1), bed.Wallet.Upto).SignedPermit2()
	missed, err := bed.Chain.RelayTo(permit2.UptoProxy, signed.Call(1234, nil))
	rollbackMust(t, err)
	rollbackMust(t, missed.Wait())
	operatorExpect(t, bed.Command("reconcile", "--audit"), 1, "1 not in the journal", "0.001234 USDC", missed.Hash.Hex())
}

func TestPermit2IsRefundedInParts(t *testing.T) {
	t.Parallel()
	bed := uptoShop(t, permit2Both, permit2Fixed("fixed", "price 0.0003 USDC"))
	treasury := bed.NewWallet()
	for _, sold := range []*buyer.Response{
		bed.Buy(uptoCall(bed, 300), bed.Wallet.Upto),
		bed.Buy(bed.Post("/fixed", `{}`), bed.Wallet.Permit2),
	} {
		bed.Receipt(permit2Expect(bed, sold, 200, ""))
		for _, refund := range []struct {
			units          int64
			amount, status string
			exit           int
		}{
			{301, "0.000301", "settled", 1}, // more than was taken, though less than upto's ceiling
			{99, "0.0001", "settled", 1},
			{100, "0.0001", "settled", 0},
			{201, "0.000201", "settled", 1},
			{200, "0.0002", "refunded", 0},
		} {
			hash, err := bed.Chain.Transfer(treasury.Key, bed.Wallet.Address, refund.units)
			rollbackMust(t, err)
			out := bed.Command("refund", sold.Receipt(), "--amount", refund.amount, "--reference", hash.Hex(), "--reason", "asked for")
			operatorExpect(t, out, refund.exit)
			if status := bed.Receipt(sold).Get("payment.status"); status != refund.status {
				t.Errorf("after %+v the payment is %s", refund, status)
			}
		}
	}
}

func TestPermit2DoctorChecksAndBuys(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	wallet := permit2Stranger(t, bed)
	bed.Setenv(doctorKeyVariable, wallet.PrivateKey())
	bed.Start(testbed.Shop(permit2Both + uptoCapability("work", "USDC", "") + permit2Fixed("fixed", "price 0.01 USDC")))
	report := doctorBuys(t, bed, "x402 base-sepolia upto by Permit2", "verify", "settle", "evidence")
	for _, check := range []string{"upto", "upto contracts", "upto gas sponsoring", "exact contracts"} {
		providersExpectLine(t, report, "x402 base-sepolia "+check, "pass", "")
	}
	providersExpectLine(t, report, "buy x402 base-sepolia exact by Permit2 evidence", "pass", "")
	permit2ExpectSpent(t, bed, wallet, 10_000+10_000+1)
}

func TestPermit2DoctorNamesWhatIsMissing(t *testing.T) {
	t.Parallel()
	bare, err := chain.StartWith(map[common.Address][]byte{permit2.ExactProxy: nil})
	rollbackMust(t, err)
	t.Cleanup(bare.Close)
	bed := testbed.NewOn(t, bare)
	bed.Facilitator.Supported.Set(func(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) {
		fmt.Fprintf(w, `{"kinds":[{"x402Version":2,"scheme":"exact","network":%q}]}`, token.Network)
	})
	network := strings.Replace(permit2USDT, "decimals 6", "decimals 6\neip712 USDT 1", 1)
	bed.Configure(testbed.Shop("rail x402 {\n" + network + "\n" + permit2Access + "\n}" + permit2Fixed("usdt", "price 0.07 USDT")))
	report := bed.Command("doctor", "--json")
	providersExpectLine(t, report, "x402 base-sepolia token decimals", "pass", "")
	providersExpectLine(t, report, "x402 base-sepolia token EIP-712 domain", "fail", "no EIP-2612 permit")
	providersExpectLine(t, report, "x402 base-sepolia exact contracts", "fail", permit2.ExactProxy.Hex())
	providersExpectLine(t, report, "x402 base-sepolia exact gas sponsoring", "warn", "eip2612GasSponsoring")
}

func TestPermit2IsDeferredUnlessItBringsAPermit(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop(permit2Both + permit2Fixed("fixed", "price 0.01 USDC\nflow deferred")))
	for wallet, want := range map[*buyer.Wallet]string{
		&bed.Wallet: "collecting",
		new(permit2Stranger(t, bed).Reading(bed.Chain.Client)): "",
	} {
		// The first payment earns the payer its deferral.
		bed.Receipt(permit2Expect(bed, bed.Buy(bed.Post("/fixed", `{"n":1}`), wallet.Permit2), 200, ""))
		res := permit2Expect(bed, bed.Buy(bed.Post("/fixed", `{"n":2}`), wallet.Permit2), 200, "")
		if told := res.Decoded("Payment-Response"); told.Get("extra.status") != want {
			t.Errorf("want the status %q, got %s", want, told)
		}
		bed.Eventually("both payments", func() bool { return bed.Balance(wallet.Address) == chain.Allowance-20_000 })
	}
}

// permit2Nonces returns the transaction that spent each nonce of an exact payment to the merchant, as the chain tells it.
func permit2Nonces(t *testing.T, bed *testbed.Bed) map[common.Hash]string {
	t.Helper()
	spent := map[common.Hash]string{}
	for _, transfer := range bed.Transfers() {
		tx, _, err := bed.Chain.Client.TransactionByHash(t.Context(), transfer.Tx)
		rollbackMust(t, err)
		if *tx.To() == permit2.ExactProxy {
			spent[permit2.NonceOf(tx.Data())] = transfer.Tx.Hex()
		}
	}
	return spent
}
