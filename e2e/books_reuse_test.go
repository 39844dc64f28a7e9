package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/mandate"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// These tests are about what the merchant sees of a declined call's payment, and of the purchase that it pays for.

// reuseShop sells an item and a pack of credit at one price, and prints its events.
func reuseShop(t *testing.T) *testbed.Bed {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(`{
		events {
			on agent_commerce_sale print
			on agent_commerce_refund print
			on agent_commerce_attention print
		}
	}
	{$SITE} {
		header >From-Earlier-Call {http.agent_commerce.from_earlier_call}
		agent_commerce {
			site shop
			journal sqlite {$JOURNAL}
			console {
				token ` + consoleToken + `
			}
			{$RAIL_X402}
			rail credit {
				pack starter 0.08 USDC
			}
			capability item {
				route GET /items/{id}
				price 0.08 USDC
				flow upfront
				grant 1h
			}
		}
		reverse_proxy {$BACKEND}
	}`)
	return bed
}

// buyItem has the backend answer with a status, and waits for the call's record.
func buyItem(bed *testbed.Bed, id string, backendStatus int) *buyer.Response {
	if backendStatus != http.StatusOK {
		bed.Backend.Once(fault.Status(backendStatus))
	}
	res := bed.Buy(bed.Get("/items/"+id), bed.Wallet.X402)
	bed.Receipt(res)
	return res
}

// sendBack makes the merchant's transfer of one payment, and returns its hash.
func sendBack(t *testing.T, bed *testbed.Bed) string {
	t.Helper()
	if err := bed.Chain.FundGas(bed.Merchant.Address); err != nil {
		t.Fatal(err)
	}
	hash, err := bed.Chain.Transfer(bed.Merchant.Key, bed.Wallet.Address, 80_000)
	if err != nil {
		t.Fatal(err)
	}
	return hash.Hex()
}

// amend changes a purchase's record, as the passing of time or another node would.
func amend(t *testing.T, bed *testbed.Bed, id string, transition func(*journal.Transaction)) {
	t.Helper()
	j := bed.OpenJournal()
	defer j.Close()
	tx, err := j.Transaction(t.Context(), id)
	if err != nil {
		t.Fatal(err)
	}
	transition(tx)
	if err := j.Commit(t.Context(), journal.Change{Transaction: tx}); err != nil {
		t.Fatal(err)
	}
}

func expectConsoleList(t *testing.T, bed *testbed.Bed, state string, want ...string) {
	t.Helper()
	items := consoleGet(bed, "/transactions?state="+state).At("items")
	missing := slices.ContainsFunc(want, func(id string) bool { return !strings.Contains(items.String(), id) })
	if missing || strings.Count(items.String(), `"requestId"`) != len(want) {
		t.Errorf("want %q in state %s, got %s", want, state, items)
	}
}

func TestBooksCountAReusedPaymentOnceWhereItCameIn(t *testing.T) {
	bed := reuseShop(t)
	first := buyItem(bed, "1", http.StatusNotFound)
	closing := time.Now().Format(time.RFC3339Nano)
	closed := bed.Command("export", "--until", closing).Stdout
	revenue := map[string]string{"currencies.0.revenue.amount": "0.08", "currencies.0.revenue.count": "1"}
	consoleExpect(t, consoleGet(bed, "/revenue"), revenue)

	second := buyItem(bed, "2", http.StatusNotFound)
	served := buyItem(bed, "3", http.StatusOK)
	bed.ExpectTotals(3, 1)
	consoleExpect(t, bed.Receipt(first), map[string]string{"payment.status": "reused", "payment.reusableUntil": ""})
	consoleExpect(t, bed.Receipt(served), map[string]string{"payment.status": "settled", "payment.fromEarlierCall": "true"})
	if first.Header.Get("From-Earlier-Call") != "false" || served.Header.Get("From-Earlier-Call") != "true" {
		t.Errorf("placeholders: %v, then %v", first.Header, served.Header)
	}
	if all := bed.Command("export").Stdout; all != closed || !strings.Contains(closed, first.Receipt()) {
		t.Errorf("the export was\n%s\nand is now\n%s", closed, all)
	}
	consoleExpect(t, consoleGet(bed, "/revenue"), revenue)
	operatorExpect(t, bed.Command("reconcile", "--audit"), 0, "1 checked, 0 not confirmed.")

	if reused := operatorList(t, bed.Caddy, "--status", "reused"); !slices.Equal(reused, []string{second.Receipt(), first.Receipt()}) {
		t.Errorf("reused: %q", reused)
	}
	expectConsoleList(t, bed, "reused", first.Receipt(), second.Receipt())
	expectConsoleList(t, bed, "owed")
	operatorExpect(t, bed.Command("transactions", second.Receipt()), 0, "reused from", first.Receipt(), "has passed to "+served.Receipt())
	operatorExpect(t, bed.Command("resolve", first.Receipt(), "--status", "refused", "--reason", "a slip"), 1, "already reused")
	operatorExpect(t, bed.Command("refund", second.Receipt()), 1, "refund "+served.Receipt())

	// The grant belongs to the purchase that was served, and ends with its refund.
	granted := withGrant(bed.Get("/items/3"), served)
	bed.Expect(bed.Send(granted), 200, "")
	bed.Expect(bed.Send(withGrant(bed.Get("/items/1"), served)), 402, "payment_required")
	order := `{"reason": "asked", "by": "finance", "reference": "` + sendBack(t, bed) + `"}`
	bed.Expect(bed.Send(consoleRequest(bed.AdminURL, http.MethodPost, "/transactions/"+served.Receipt()+"/refund", order)), 200, "")
	bed.Expect(bed.Send(granted), 402, "payment_required")

	if again := bed.Command("export", "--until", closing).Stdout; again != closed {
		t.Errorf("the refund changed a closed period:\n%s", again)
	}
	if all := bed.Command("export").Stdout; !strings.HasPrefix(all, closed+served.Receipt()) || !strings.Contains(all, ",-0.08,") {
		t.Errorf("want a line that takes the payment back:\n%s", all)
	}
	consoleExpect(t, consoleGet(bed, "/revenue"), map[string]string{"currencies.0.revenue.amount": "0.00", "currencies.0.refunded.amount": "0.08"})
	const labels = "{capability=item,channel=http,currency=USDC,rail=x402,} 0.08"
	telemetryMetrics(bed, "revenue_total"+labels, "refunds_total"+labels)
	mcpExpect(t, telemetryAwait(bed, "agent_commerce_refund", 1), "from_earlier_call", "true")
	telemetryAwait(bed, "agent_commerce_sale", 1)
	if logs := bed.Logs(); strings.Count(logs, `"outcome":"reused"`) != 2 || strings.Contains(logs, `"attention":`) {
		t.Errorf("want two reuses logged, and no alert:\n%s", logs)
	}
}

func TestBooksAReusablePaymentNeedsAttentionOnlyAfterItsHour(t *testing.T) {
	bed := reuseShop(t)
	declined := buyItem(bed, "1", http.StatusNotFound)
	id := declined.Receipt()
	if bed.Receipt(declined).Get("payment.reusableUntil") == "" {
		t.Errorf("the buyer is not told: %s", bed.Receipt(declined))
	}
	operatorExpect(t, bed.Command("transactions", "--owed"), 0, id, "reusable")
	operatorExpect(t, bed.Command("doctor"), 0)
	telemetryMetrics(bed, "owed_transactions{} 0")
	expectConsoleList(t, bed, "attention")
	mcpExpect(t, telemetryAwait(bed, "transaction", 1), "level", "info", "attention", "")

	amend(t, bed, id, func(tx *journal.Transaction) {
		tx.Payment.ReusableUntil = tx.Payment.ReusableUntil.Add(-time.Hour)
		tx.CheckAt = tx.CheckAt.Add(-time.Hour)
	})
	mcpExpect(t, telemetryAwait(bed, "agent_commerce_attention", 1), "attention", "owed", "outcome", "reuse_ended")
	operatorExpect(t, bed.Command("doctor"), 1, "fail  owed")
	telemetryMetrics(bed, "owed_transactions{} 1")
	expectConsoleList(t, bed, "attention", id)
	buyItem(bed, "2", http.StatusOK)
	bed.ExpectTotals(2, 2)
	telemetryAwait(bed, "agent_commerce_attention", 1)
}

func TestBooksTheFirstStepOfARefundEndsReuseForGood(t *testing.T) {
	t.Parallel()
	byCommand := func(t *testing.T, bed *testbed.Bed, id string) {
		operatorExpect(t, bed.Command("refund", id), 1, "send 0.08 USDC")
	}
	inBrowser := func(t *testing.T, bed *testbed.Bed, id string) {
		consoleVisit{URL: bed.URL + "/agent-commerce/#/transactions/" + id, Token: consoleToken, Reusable: true}.run(t)
	}
	for name, c := range map[string]struct {
		backendStatus int
		beginRefund   func(*testing.T, *testbed.Bed, string)
	}{
		"by command":             {http.StatusNotFound, byCommand},
		"in the console":         {http.StatusNotFound, inBrowser},
		"before it was declined": {http.StatusInternalServerError, byCommand},
	} {
		t.Run(name, func(t *testing.T) {
			bed := reuseShop(t)
			id := buyItem(bed, "1", c.backendStatus).Receipt()
			c.beginRefund(t, bed, id)
			if retry := buyItem(bed, "1", http.StatusNotFound); retry.Receipt() != id {
				t.Fatalf("want a retry of %s, got %s", id, retry)
			}
			buyItem(bed, "2", http.StatusOK)
			bed.ExpectTotals(3, 2)
			operatorExpect(t, bed.Command("refund", id, "--reference", sendBack(t, bed)), 0, "refunded")
			if total := exportedTotal(t, bed.Caddy); total.String() != "0.08" || bed.Balance(bed.Merchant.Address) != 80_000 {
				t.Errorf("the journal has %s", total)
			}
		})
	}
}

func TestBooksADeclinedPaymentBuysNoCredit(t *testing.T) {
	bed := reuseShop(t)
	declined := buyItem(bed, "1", http.StatusNotFound)
	buyCredit(bed, bed.Wallet.X402).expectLeft(t, bed, "0.08 USDC")
	bed.ExpectTotals(1, 2)

	// Once it is marked as delivered, it buys nothing at all.
	operatorExpect(t, bed.Command("resolve", declined.Receipt(), "--status", "delivered", "--reason", "sent by email"), 0)
	consoleExpect(t, bed.Receipt(declined), map[string]string{"delivery.status": "delivered", "payment.reusableUntil": ""})
	buyItem(bed, "2", http.StatusOK)
	bed.ExpectTotals(2, 3)
}

func TestBooksAMandatesBudgetCountsAReusedPaymentOnce(t *testing.T) {
	s := startAP2(t)
	s.Reload(testbed.Shop(strings.ReplaceAll(ap2Site, "authorize ap2", "authorize ap2\nflow upfront")))
	open := s.openCheckout(ap2Items("order"))
	payment := s.openPayment(open,
		mandate.Claims{"type": "payment.agent_recurrence", "frequency": "ON_DEMAND"},
		mandate.Claims{"type": "payment.budget", "currency": "USD", "max": 0.16})
	order := func(item string) *buyer.Response {
		s.call = s.Post("/order", `{"item":"`+item+`"}`)
		return s.pay(s.autonomous(open, payment))
	}
	s.Backend.Once(fault.Status(http.StatusNotFound))
	s.Receipt(order("nothing"))
	s.Expect(order("tea"), 200, "")
	s.Expect(order("coffee"), 200, "")
	s.expectRefused(order("cake"), "payment.budget")
	s.ExpectTotals(3, 2)
}
