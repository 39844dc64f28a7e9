package e2e

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

const booksShop = `
	site shop
	backend_header X-Gateway-Key {env.BACKEND_KEY}
	` + creditRails + `
	capability work {
		route POST /v1/work
		price 0.08 USDC
		price 2.50 USD
	}
	capability file {
		route GET /v1/file
		price 2.50 USD
		grant 24h
	}`

func newBooksBed(t *testing.T) *testbed.Bed {
	t.Parallel()
	bed := testbed.New(t)
	bed.Setenv("BACKEND_KEY", "the production secret")
	bed.Start(testbed.Shop(booksShop))
	return bed
}

// booksRows reads an export, each row by its columns' names.
func booksRows(t *testing.T, export string) (rows []map[string]string) {
	t.Helper()
	table, err := csv.NewReader(strings.NewReader(export)).ReadAll()
	if err != nil || len(table) == 0 {
		t.Fatal(err, export)
	}
	for _, cells := range table[1:] {
		row := map[string]string{}
		for i, name := range table[0] {
			row[name] = cells[i]
		}
		rows = append(rows, row)
	}
	return rows
}

// expectEntries checks the kind and the amount of every exported entry, and returns the rows.
func expectEntries(t *testing.T, bed *testbed.Bed, want string, flags ...string) []map[string]string {
	t.Helper()
	out := bed.Command(append([]string{"export"}, flags...)...)
	operatorExpect(t, out, 0)
	rows := booksRows(t, out.Stdout)
	var got []string
	for _, row := range rows {
		got = append(got, row["kind"]+" "+row["amount"])
	}
	if strings.Join(got, ", ") != want {
		t.Fatalf("the entries are %q, want %q", got, want)
	}
	return rows
}

// endPeriod returns a moment that is after all that has been recorded, and has passed.
func endPeriod() string {
	time.Sleep(2 * time.Millisecond)
	return time.Now().Format(time.RFC3339Nano)
}

func booksSale(bed *testbed.Bed, call buyer.Request, pay buyer.Method) *buyer.Response {
	res := bed.Buy(call, pay)
	bed.Expect(res, 200, "")
	bed.Receipt(res)
	return res
}

func TestBooksDateARefundInItsOwnPeriod(t *testing.T)         { testBooksDateARefundInItsOwnPeriod(t) }
func TestPostgresBooksDateARefundInItsOwnPeriod(t *testing.T) { testBooksDateARefundInItsOwnPeriod(t) }

func testBooksDateARefundInItsOwnPeriod(t *testing.T) {
	bed := newBooksBed(t)
	sale := booksSale(bed, bed.Get("/v1/file"), bed.Card.MPP)
	again := bed.Get("/v1/file").WithHeader("Agent-Grant", sale.Header.Get("Agent-Grant"))
	end := endPeriod()
	closed := bed.Command("export", "--until", end).Stdout

	for amount, why := range map[string]string{"0": "above zero", "2.51": "only 2.50 USD", "0.001": "finer"} {
		operatorExpect(t, bed.Command("refund", sale.Receipt(), "--amount", amount), 1, why)
	}
	operatorExpect(t, bed.Command("refund", sale.Receipt(), "--amount", "0.25", "--reason", "slow"), 0, "settled")
	bed.Expect(bed.Send(again), 200, "")
	operatorExpect(t, bed.Command("refund", sale.Receipt()), 0, "refunded")
	bed.Expect(bed.Send(again), 402, "payment_required")

	if now := bed.Command("export", "--until", end).Stdout; now != closed || len(booksRows(t, closed)) != 1 {
		t.Errorf("the closed period was\n%sand is\n%s", closed, now)
	}
	refunds := expectEntries(t, bed, "refund 0.25, refund 2.25", "--since", end)
	if first := refunds[0]; first["received"] != "-0.25" || first["reason"] != "slow" || first["transaction"] != sale.Receipt() ||
		first["reference"] != bed.Stripe.Refunds()[0].ID || bed.Stripe.Balance("usd") != 0 {
		t.Errorf("the first refund is %v, and Stripe holds %d cents", first, bed.Stripe.Balance("usd"))
	}
}

func TestBooksRefundsThatRaceNeverPassThePayment(t *testing.T) {
	bed := newBooksBed(t)
	sale := booksSale(bed, bed.Post("/v1/work", `{}`), bed.Card.MPP).Receipt()
	var (
		racers sync.WaitGroup
		made   atomic.Int64
	)
	for range 4 {
		racers.Go(func() {
			out := bed.Command("refund", sale, "--amount", "1.00")
			for strings.Contains(out.Stderr, "is under way") {
				out = bed.Command("refund", sale, "--amount", "1.00")
			}
			if out.Exit == 0 {
				made.Add(1)
			}
		})
	}
	racers.Wait()
	if held := bed.Stripe.Balance("usd"); made.Load() != 2 || held != 50 {
		t.Errorf("%d refunds of 1.00 succeeded, and left %d cents of 250", made.Load(), held)
	}
	expectEntries(t, bed, "sale 2.50, refund 1.00, refund 1.00")
}

func TestBooksTakeAPartialRefundOnChainAndItsCorrection(t *testing.T) {
	bed := newBooksBed(t)
	first := booksSale(bed, bed.Post("/v1/work", `{}`), bed.Wallet.X402).Receipt()
	second := booksSale(bed, bed.Post("/v1/work", `{}`), bed.Wallet.X402).Receipt()
	if err := bed.Chain.FundGas(bed.Merchant.Address); err != nil {
		t.Fatal(err)
	}
	sent, err := bed.Chain.Transfer(bed.Merchant.Key, bed.Wallet.Address, 30_000)
	if err != nil {
		t.Fatal(err)
	}
	refund := func(id, amount string) testbed.Output {
		return bed.Command("refund", id, "--amount", amount, "--reference", sent.Hex())
	}
	operatorExpect(t, bed.Command("refund", first, "--amount", "0.0000001"), 1, "smallest amount is 0.000001")
	operatorExpect(t, refund(first, "0.05"), 1, "does not transfer exactly 0.05 USDC")
	entry := operatorJSON[buyer.JSON](t, bed.Command("refund", first, "--amount", "0.03", "--reference", sent.Hex(), "--json")).Get("entries.1.id")
	operatorExpect(t, refund(first, "0.03"), 1, "already recorded")

	// The transfer was meant for the other purchase.
	operatorExpect(t, bed.Command("correct", entry), 1, "needs a reason")
	operatorExpect(t, bed.Command("correct", entry, "--reason", "the wrong purchase"), 0, "correction")
	operatorExpect(t, bed.Command("correct", entry, "--reason", "twice"), 1, "corrected already")
	operatorExpect(t, refund(second, "0.03"), 0)
	rows := expectEntries(t, bed, "sale 0.08, sale 0.08, refund 0.03, correction 0.03, refund 0.03")
	if correction := rows[3]; correction["corrects"] != entry || correction["received"] != "0.03" || correction["reason"] != "the wrong purchase" {
		t.Errorf("the correction is %v", correction)
	}
}

func TestBooksRecordNoPaymentThatTheNodeDoesNotShow(t *testing.T) {
	bed := newBooksBed(t)
	bed.Backend.Once(fault.Status(500))
	released := bed.Buy(bed.Post("/v1/work", `{}`), bed.Wallet.X402).Receipt()
	resolve := []string{"resolve", released, "--status", "settled", "--reason", "the buyer says so"}
	operatorExpect(t, bed.Command(resolve...), 1, "does not show the payment")

	// With the node down, the operator's word is taken. It can be taken back.
	bed.RPC.Set(fault.Status(502))
	operatorExpect(t, bed.Command(resolve...), 0, "owed")
	end := endPeriod()
	bed.RPC.Heal()
	operatorExpect(t, bed.Command("correct", released, "--reason", "it never came"), 0, "correction")
	expectEntries(t, bed, "sale 0.08", "--until", end)
	if rows := expectEntries(t, bed, "correction 0.08", "--since", end); rows[0]["received"] != "-0.08" {
		t.Errorf("the correction is %v", rows[0])
	}
	if owed := operatorList(t, bed.Caddy, "--owed"); owed != nil {
		t.Errorf("owed: %q", owed)
	}

	paid := booksSale(bed, bed.Post("/v1/work", `{}`), bed.NewWallet().X402).Receipt()
	operatorExpect(t, bed.Command("correct", paid, "--reason", "a guess"), 1, "evidence shows that it was paid")
}

func TestBooksOfCredit(t *testing.T) {
	bed := newBooksBed(t)
	account := buyCredit(bed, bed.Wallet.X402)
	work := account.pays(bed.Post("/v1/work", `{}`))
	spend := bed.Send(work)
	bed.Receipt(spend)
	bed.Backend.Once(fault.Status(500))
	failed := bed.Send(work)
	consoleExpect(t, bed.Receipt(failed), map[string]string{"payment.status": "released"})
	operatorExpect(t, bed.Command("resolve", failed.Receipt(), "--status", "settled", "--reason", "why not"), 1, "no payment to decide")
	end := endPeriod()

	operatorExpect(t, bed.Command("refund", spend.Receipt(), "--amount", "0.03"), 0)
	grant := creditCommand(t, bed, "credit", "grant", "5", "USDC", "--to", account.id).Get("entries.2.id")
	operatorExpect(t, bed.Command("correct", grant, "--reason", "I meant 0.50"), 0)
	creditCommand(t, bed, "credit", "refund", account.id, "--amount", "0.15", "--reference", "0xback")
	account.expectLeft(t, bed, "0.80 USDC")
	expectEntries(t, bed, "credit_bought 1.00, credit_spent 0.08, credit_returned 0.03, credit_granted 5.00, correction 5.00, credit_repaid 0.15")

	consoleExpect(t, creditCommand(t, bed, "statement", "--until", end).At("0"), map[string]string{
		"closed": "true", "openingCredit.amount": "0.00", "closingCredit.amount": "0.92", "revenue.amount": "1.00", "refunded.count": "0",
	})
	consoleExpect(t, creditCommand(t, bed, "statement", "--since", end).At("0"), map[string]string{
		"closed": "false", "openingCredit.amount": "0.92", "closingCredit.amount": "0.80", "revenue.amount": "-0.15",
		"credit.amount": "-0.03", "creditCorrections.amount": "-5.00",
	})
	// The commands ran in other processes, which the counters cannot know of.
	telemetryMetrics(bed, "books{currency=USDC,,total=credit_unspent} 0.8", "books{currency=USDC,,total=received} 0.85")
}

func TestBooksTakeBackPartOfAPack(t *testing.T) {
	bed := newBooksBed(t)
	account := buyCredit(bed, bed.Card.MPP)
	// A refund at Stripe that an operator has recorded as credit paid back counts once.
	bed.Stop()
	refund, err := bed.Stripe.RefundInDashboard(bed.Stripe.Charges()[0].ID, 50)
	if err != nil {
		t.Fatal(err)
	}
	creditCommand(t, bed, "credit", "refund", account.id, "--amount", "0.50", "--reference", refund)
	bed.Restart()
	operatorExpect(t, bed.Command("refund", account.receipt, "--amount", "0.60"), 1, "is spent")
	operatorExpect(t, bed.Command("refund", account.receipt, "--amount", "0.40"), 0)
	creditCommandFails(t, bed, "already recorded", "credit", "refund", account.id, "--reference", bed.Stripe.Refunds()[1].ID)
	account.expectLeft(t, bed, "0.10 USD")
	expectEntries(t, bed, "credit_bought 1.00, credit_repaid 0.50, refund 0.40, credit_withdrawn 0.40")
}

func TestBooksAreReadWithOnlyTheJournal(t *testing.T) { testBooksAreReadWithOnlyTheJournal(t) }
func TestPostgresBooksAreReadWithOnlyTheJournal(t *testing.T) {
	testBooksAreReadWithOnlyTheJournal(t)
}

func testBooksAreReadWithOnlyTheJournal(t *testing.T) {
	bed := newBooksBed(t)
	account := buyCredit(bed, bed.Card.MPP)
	bed.Stop()
	bed.Setenv("BACKEND_KEY", "")
	operatorExpect(t, bed.Command("reconcile"), 1, "BACKEND_KEY")
	for command, want := range map[string]string{
		"export": account.id, "transactions " + account.receipt: "credit_bought", "credit list " + account.id: "1.00 USD",
	} {
		operatorExpect(t, bed.Command(strings.Fields(command)...), 0, want)
	}

	bed.Setenv("BOOKS", cmp.Or(bed.Database, bed.Journal))
	zone := time.FixedZone("Kathmandu", (5*60+45)*60)
	month := time.Now().In(zone).Format("2006-01")
	statement := func(flags ...string) testbed.Output {
		return bed.Run(append([]string{"agent-commerce", "statement", "--journal", "{env.BOOKS}"}, flags...)...)
	}
	operatorExpect(t, statement("--month", month, "--timezone", "Asia/Kathmandu"), 0,
		"shop, test money, USD", month+"-01T00:00:00+05:45", "still open", "Closing unspent credit")
	operatorExpect(t, statement("--timezone", "Atlantis"), 1, "no zone")
}

func TestBooksFollowAShopsReportOfARefund(t *testing.T) {
	t.Parallel()
	b := newCheckoutBed(t, checkoutACP)
	b.Start(checkoutSite("", "", ""))
	b.expect(b.send(b.completion(b.open(), b.grant("pm_card_visa"))), "completed", "")
	cents := func(n int64) string { return fmt.Sprintf("%d.%02d", n/100, n%100) }
	intent := b.Stripe.Charges()[0].ID
	report := func(id string, amount int64) {
		event := fmt.Sprintf(`{"event_id":%q,"order_id":"1001","type":"refunded","amount":%d}`, id, amount)
		b.Expect(b.report(event), 204, "")
	}
	refundInStripe := func(amount int64) {
		if _, err := b.Stripe.RefundInDashboard(intent, amount); err != nil {
			t.Fatal(err)
		}
	}

	// Each refund counts once, whether Stripe or the shop tells of it first.
	refundInStripe(150)
	report("first", 150)
	report("first", 150)
	report("second", 100)
	sale := expectEntries(t, b.Bed, "sale "+cents(checkoutTotal)+", refund 1.50, refund 1.00")[0]
	refundInStripe(100)
	operatorExpect(t, b.Command("refund", sale["transaction"]), 0, "refunded")
	report("third", checkoutTotal-250)

	rows := expectEntries(t, b.Bed, "sale "+cents(checkoutTotal)+", refund 1.50, refund 1.00, refund "+cents(checkoutTotal-250))
	for _, row := range rows {
		if row["order"] != "1001" || row["payment_reference"] != intent {
			t.Errorf("the entry does not name its order and its payment: %v", row)
		}
	}
	b.expectBooks(1, 1, 0)
}
