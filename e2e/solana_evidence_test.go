package e2e

import (
	"encoding/hex"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/solana"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// solanaNoSuchID is a well-formed signature that names no transaction.
var solanaNoSuchID = strings.Repeat("2", 88)

// solanaUnknown makes a purchase whose settlement meets a fault. It returns the request, and its answer.
func solanaUnknown(bed *testbed.Bed, wallet buyer.SolanaWallet, settlement fault.Fault) (buyer.Request, *buyer.Response) {
	paid := bed.Paid(solanaOrder(bed, wallet.Address.String()), wallet.X402)
	bed.Solana.Set(fault.Status(502))
	defer bed.Solana.Heal()
	bed.Facilitator.Settle.Once(settlement)
	res := bed.Send(paid)
	bed.Expect(res, 503, "payment_unknown")
	return paid, res
}

// solanaReconcile waits until the reconcile command leaves a purchase's payment with a status, for a reason.
func solanaReconcile(bed *testbed.Bed, res *buyer.Response, status journal.PaymentStatus, reason string) {
	bed.Eventually("the payment to be "+string(status)+": "+reason, func() bool {
		said := bed.Command("reconcile").String()
		if status != journal.Unknown { // the server's own reconciler may have come first
			said = bed.Command("transactions", res.Receipt()).Stdout
		}
		return strings.Contains(said, reason) && bed.Receipt(res).Get("payment.status") == string(status)
	})
}

func TestSolanaLostSettlementIsFoundOnTheChain(t *testing.T) {
	bed := solanaBed(t)
	pendingElsewhere := fault.WorkThen(fault.Answer(200,
		`{"success":false,"errorReason":"settlement_pending","transaction":"`+solanaNoSuchID+`"}`))
	bought := 0
	for name, lost := range map[string]fault.Fault{
		"no answer":           fault.WorkThen(fault.Drop),
		"pending":             facilitator.Pending,
		"a wrong signature":   pendingElsewhere,
		"a duplicate":         fault.WorkThen(facilitator.Refuse("duplicate_settlement")),
		"a failed simulation": fault.WorkThen(facilitator.Refuse("invalid_exact_svm_transaction_simulation_failed")),
	} {
		wallet := bed.NewSolanaWallet().Altering(func(d *buyer.SolanaDraft) { d.Version = bought % 2 })
		bed.Solana.SetFinalityLag(100_000)
		paid, res := solanaUnknown(bed, wallet, lost)
		id := bed.SolanaTransfers()[bought].ID
		_, err := bed.Solana.Transfer(wallet.Keypair, solana.ExampleMerchant, solana.USDC, 1) // hides it behind another
		rollbackMust(t, err)

		// Until its block is final, neither the same transaction nor a new one gets the result or a challenge.
		for _, retry := range []*buyer.Response{bed.Send(paid), bed.Buy(solanaOrder(bed, wallet.Address.String()), wallet.X402)} {
			if retry.Code() != "payment_unknown" || retry.Challenged() {
				t.Fatalf("%s: before it is final: %s", name, retry)
			}
		}
		bed.Solana.SetFinalityLag(0)
		if retry := bed.Send(paid); retry.Status != http.StatusOK || retry.Receipt() != res.Receipt() {
			t.Fatalf("%s: once it is final: %s", name, retry)
		}
		mcpExpect(t, bed.Receipt(res), "payment.externalReference", id)
		bought++
		bed.ExpectTotals(bought, bought)
		// A sale in between keeps the lost answers from counting as the facilitator's outage.
		bed.Expect(bed.Buy(solanaOrder(bed, name), bed.SolanaWallet.X402), 200, "")
		bought++
	}
}

func TestSolanaUnsentSettlementIsSentAgain(t *testing.T) {
	bed := solanaBed(t)
	paid, res := solanaUnknown(bed, bed.SolanaWallet, fault.Drop)
	bed.ExpectTotals(0, 0)
	if retry := bed.Send(paid); retry.Status != http.StatusOK || retry.Receipt() != res.Receipt() {
		t.Fatalf("the retry: %s", retry)
	}
	bed.ExpectTotals(1, 1)
}

func TestSolanaPaymentIsCalledUnpaidOnlyOnProof(t *testing.T) {
	bed := solanaBed(t)
	_, res := solanaUnknown(bed, bed.SolanaWallet, fault.Drop)
	const mayStillPay = "not yet known to have expired"

	// Its estimated expiry has passed, but the chain is slow, and its blockhash lives.
	bed.Solana.Advance(solana.BlockhashLife / 2)
	solanaReconcile(bed, res, journal.Unknown, mayStillPay)

	// It has expired, but only in blocks that could yet be replaced.
	bed.Solana.SetFinalityLag(2 * solana.BlockhashLife)
	bed.ExpireSolana()
	solanaReconcile(bed, res, journal.Unknown, mayStillPay)

	bed.Solana.SetFinalityLag(0)
	solanaReconcile(bed, res, journal.Refused, "expired unused")
	bed.Expect(bed.Buy(solanaOrder(bed, bed.SolanaWallet.Address.String()), bed.SolanaWallet.X402), 200, "")
	bed.ExpectTotals(1, 1)

	// The chain's clock is now minutes ahead of ours, and a blockhash too new to be final must not pass for an old one.
	bed.Solana.SetFinalityLag(10)
	_, res = solanaUnknown(bed, bed.NewSolanaWallet(), fault.Drop)
	solanaReconcile(bed, res, journal.Unknown, mayStillPay)
}

func TestSolanaNodeThatCannotKnowDecidesNothing(t *testing.T) {
	bed := solanaBed(t)
	bed.Solana.FallBehind(5000)
	_, res := solanaUnknown(bed, bed.SolanaWallet, fault.WorkThen(fault.Drop))
	solanaReconcile(bed, res, journal.Unknown, "not yet known to have expired")

	bed.Solana.Prune()
	bed.Solana.FallBehind(0)
	bed.ExpireSolana()
	solanaReconcile(bed, res, journal.Unknown, "history does not reach back")

	bed.Solana.ServeMainnet()
	solanaReconcile(bed, res, journal.Unknown, "the rpc serves solana:5eykt")
	bed.ExpectTotals(0, 1)
}

// A facilitator that neither simulates nor remembers would take a transaction that has paid for something else.
func TestSolanaOldTransactionIsNoEvidence(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Solana.SetPace(solana.Pace{SlotTime: solana.TestPace.SlotTime, Behind: time.Hour})
	bed.Start(testbed.Shop("{$RAIL_SOLANA}" + solanaGoods))
	paid := bed.Paid(solanaOrder(bed, ""), bed.SolanaWallet.X402)
	bed.Facilitator.Verify.Once(fault.Status(500))
	bed.Expect(bed.Send(paid), 503, "unavailable")
	bed.Send(buyer.NewRequest(http.MethodPost, bed.Facilitator.URL+"/settle", string(bed.Facilitator.Verify.Last().Body)))

	// While the chain's clock is an hour behind, a payment that seems an hour old is still found.
	_, res := solanaUnknown(bed, bed.NewSolanaWallet(), fault.WorkThen(fault.Drop))
	solanaReconcile(bed, res, journal.Settled, "")

	bed.Solana.Advance(uint64(time.Hour / solana.TestPace.SlotTime))
	bed.Facilitator.Verify.Once(fault.Answer(200, `{"isValid":true}`))
	bed.Facilitator.Settle.Once(fault.Answer(200,
		`{"success":false,"errorReason":"settlement_pending","transaction":"`+bed.SolanaTransfers()[0].ID+`"}`))
	res = bed.Send(paid)
	bed.Expect(res, 503, "payment_unknown")
	solanaReconcile(bed, res, journal.Unknown, "made before this sale")
	bed.ExpectTotals(0, 2)
}

func TestSolanaTransactionThatFailedIsUnpaid(t *testing.T) {
	bed := solanaBed(t)
	wallet := bed.SolanaWallet
	// The wallet is frozen between the facilitator's simulation and the block.
	bed.Facilitator.Solana.BeforeNextSend(func() { bed.Solana.Freeze(wallet.Address, solana.USDC) })
	_, res := solanaUnknown(bed, wallet, nil)
	solanaReconcile(bed, res, journal.Refused, "the transaction failed")
	bed.ExpectTotals(0, 0)
}

func TestSolanaRefundIsChecked(t *testing.T) {
	bed := solanaBed(t)
	treasury := bed.NewSolanaWallet()
	bed.Solana.Fund(treasury.Address, solana.PYUSD, solana.Allowance)
	bed.Solana.Fund(bed.SolanaWallet.Address, solana.PYUSD, 0)
	payer := bed.SolanaWallet.Address
	send := func(from buyer.SolanaWallet, to solana.Key, mint solana.Mint, amount uint64) string {
		id, _ := bed.Solana.Transfer(from.Keypair, to, mint, amount) // one that fails has a signature too
		return id
	}
	early := send(treasury, payer, solana.USDC, solanaPrice)
	bed.Solana.Advance(1)
	first := bed.Buy(solanaOrder(bed, "first"), bed.SolanaWallet.X402)
	second := bed.Buy(solanaOrder(bed, "second"), bed.SolanaWallet.X402)
	bed.Receipt(first)
	bed.Receipt(second)

	const mismatch = "does not transfer exactly 0.08 USDC"
	for reference, want := range map[string]string{
		"0x" + strings.Repeat("ab", 32): "base58",
		solanaNoSuchID:                  "no confirmed transaction",
		early:                           "before the payment",
		send(treasury, payer, solana.USDC, solanaPrice-1):                               mismatch,
		send(treasury, payer, solana.PYUSD, solanaPrice):                                mismatch,
		send(treasury, solana.ExampleMerchant, solana.USDC, solanaPrice):                mismatch,
		send(bed.SolanaWallet, payer, solana.USDC, solanaPrice):                         mismatch,
		send(buyer.NewSolanaWallet(bed.Solana.Ledger), payer, solana.USDC, solanaPrice): mismatch,
	} {
		operatorExpect(t, bed.Command("refund", first.Receipt(), "--reference", reference), 1, want)
	}

	bed.Solana.SetFinalityLag(100_000)
	refund := send(treasury, payer, solana.USDC, solanaPrice)
	operatorExpect(t, bed.Command("refund", first.Receipt(), "--reference", refund), 1, "not final yet")
	bed.Solana.SetFinalityLag(0)
	operatorExpect(t, bed.Command("refund", first.Receipt(), "--reference", refund), 0)
	mcpExpect(t, bed.Receipt(first), "payment.status", "refunded")
	operatorExpect(t, bed.Command("refund", second.Receipt(), "--reference", refund), 1, "already")

	part := send(treasury, payer, solana.USDC, solanaPrice/4)
	operatorExpect(t, bed.Command("refund", second.Receipt(), "--amount", "0.03", "--reference", part), 1, "exactly 0.03 USDC")
	operatorExpect(t, bed.Command("refund", second.Receipt(), "--amount", "0.02", "--reference", part), 0)
}

func TestSolanaAuditListsPaymentsThatTheJournalLacks(t *testing.T) {
	bed := solanaBed(t)
	bed.Receipt(bed.Buy(solanaOrder(bed, "ours"), bed.SolanaWallet.X402))
	_, err := bed.Solana.Transfer(bed.SolanaWallet.Keypair, bed.SolanaMerchant.Address, solana.USDC, 123_456) // other money
	rollbackMust(t, err)
	operatorExpect(t, bed.Command("reconcile", "--audit"), 0, "1 checked, 0 not confirmed.")

	// The facilitator settles one payment that the gateway only verified, and claims another that it never made.
	bed.Facilitator.Verify.Once(fault.Status(500))
	bed.Expect(bed.Buy(solanaOrder(bed, "unrecorded"), bed.SolanaWallet.X402), 503, "unavailable")
	bed.Send(buyer.NewRequest(http.MethodPost, bed.Facilitator.URL+"/settle", string(bed.Facilitator.Verify.Last().Body)))
	bed.Facilitator.Settle.Once(fault.Answer(200,
		`{"success":true,"network":"`+solana.Network+`","transaction":"`+bed.SolanaTransfers()[0].ID+`"}`))
	bed.Receipt(bed.Buy(solanaOrder(bed, "unpaid"), bed.SolanaWallet.X402))

	operatorExpect(t, bed.Command("reconcile", "--audit"), 1, "2 checked, 1 not confirmed. 1 not in the journal.",
		"0.08 USDC", bed.SolanaWallet.Address.String(), bed.SolanaTransfers()[2].ID)
}

func TestSolanaDoctorChecksAndBuys(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Facilitator.PoseAs(&facilitator.Coinbase{FreeSettlements: 10})
	bed.Facilitator.Solana.ReplaceFeePayers(3) // so the doctor is told another than the server was
	bed.Setenv(doctorKeyVariable, hex.EncodeToString(bed.SolanaWallet.Secret.Seed()))
	bed.Start(testbed.Shop(`rail x402 {
		network solana-devnet
		pay_to {$SOLANA_MERCHANT}
		rpc {$SOLANA_RPC}
		facilitator {$FACILITATOR} {
			cdp ` + facilitator.KeyID + " " + facilitator.CoinbaseSecret() + `
		}
	}` + solanaGoods))
	report := doctorBuys(t, bed, "x402 solana-devnet", "verify", "settle", "evidence")
	for _, check := range []string{"facilitator", "fee payer", "rpc cluster", "rpc history", "clock", "token", "token account"} {
		providersExpectLine(t, report, "x402 solana-devnet "+check, "pass", "")
	}
	if bed.ExpectTotals(0, 1); report.Exit != 0 {
		t.Errorf("got %s", report)
	}
}

func TestSolanaDoctorFindsEachMistake(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	newMint := func(mint solana.Mint) solana.Key {
		mint.Address = solana.NewKeypair().Address
		bed.Solana.AddMint(mint)
		return mint.Address
	}
	expect := func(rail, check, result, words string) {
		t.Helper()
		bed.Configure(testbed.Shop(rail + solanaGoods))
		providersExpectLine(t, bed.Command("doctor", "--json"), "x402 solana-devnet "+check, result, words)
	}
	usdc := solanaRailFor("USDC", solana.USDC.Address, 6)

	expect(solanaRailFor("USDC", solana.PYUSD.Address, 9), "token", "fail", "6 decimals, not 9")
	expect(solanaRailFor("USDC", solana.ExampleMerchant, 6), "token", "fail", "not a token's mint")
	taxed := newMint(solana.Mint{Program: solana.Token2022Program, Decimals: 6, FeeBasisPoints: 25})
	expect(solanaRailFor("USDC", taxed, 6), "token", "fail", "25 basis points")
	expect(solanaRailFor("USDC", solana.PYUSD.Address, 6), "token account", "fail", "has no account")
	account := solana.USDC.AccountOf(bed.SolanaMerchant.Address)
	expect(strings.Replace(usdc, "{$SOLANA_MERCHANT}", account.String(), 1), "token account", "fail", bed.SolanaMerchant.Address.String())

	bed.Solana.Freeze(bed.SolanaMerchant.Address, solana.USDC)
	bed.Solana.Prune()
	bed.Facilitator.Supported.Set(fault.Answer(200, `{"kinds":[{"x402Version":2,"scheme":"exact","network":"solana:*"}]}`))
	bed.Configure(testbed.Shop(usdc + solanaGoods))
	report := bed.Command("doctor", "--json")
	providersExpectLine(t, report, "x402 solana-devnet token account", "fail", "frozen")
	providersExpectLine(t, report, "x402 solana-devnet rpc history", "warn", "begins only at")
	providersExpectLine(t, report, "x402 solana-devnet fee payer", "fail", "names no feePayer")

	bed.Solana.ServeMainnet()
	expect(usdc, "rpc cluster", "fail", "the rpc serves solana:5eykt")
}
