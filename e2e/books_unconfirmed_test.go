package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

func TestBooksListUnconfirmedSalesApart(t *testing.T) {
	bed := reuseShop(t)
	buyItem(bed, "1", http.StatusOK)
	missed := buyItem(bed, "2", http.StatusOK).Receipt()
	amend(t, bed, missed, (*journal.Transaction).Doubt)

	operatorExpect(t, bed.Command("doctor"), 0, "pass  unconfirmed", "1 transaction")
	operatorExpect(t, bed.Command("transactions", "--unconfirmed"), 0, missed, "unconfirmed")
	telemetryMetrics(bed, "unconfirmed_transactions{} 1", "owed_transactions{} 0")
	expectConsoleList(t, bed, "unconfirmed", missed)
	expectConsoleList(t, bed, "attention")
	if total := exportedTotal(t, bed.Caddy); total.String() != "0.16" {
		t.Errorf("the export has %s", total)
	}

	owed := buyItem(bed, "3", http.StatusInternalServerError).Receipt()
	for flags, want := range map[string][]string{"--owed": {owed}, "--owed --unconfirmed": {owed, missed}} {
		if got := operatorList(t, bed.Caddy, strings.Fields(flags)...); !slices.Equal(got, want) {
			t.Errorf("%s lists %q, want %q", flags, got, want)
		}
	}
	operatorExpect(t, bed.Command("resolve", missed, "--status", "delivered", "--reason", "the buyer has it"), 0)
	expectConsoleList(t, bed, "unconfirmed")
}

func TestBooksAnA2ATaskOutlivesItsResult(t *testing.T) {
	a := startA2A(t, "{$RAIL_X402}")
	unconfirmed, challenge := a.begin(`{"company_id":"a"}`)
	sentOnce := a.payment(challenge, a.Wallet.X402)
	first := a.expect(sentOnce, "COMPLETED", "").UnwrappedTask().Receipt()
	amend(t, a.Bed, first, (*journal.Transaction).Doubt)

	owed, challenge := a.begin(`{"company_id":"b"}`)
	neverSent := a.payment(challenge, a.Wallet.X402)
	second := a.expect(neverSent, "COMPLETED", "").UnwrappedTask().Receipt()
	amend(t, a.Bed, second, func(tx *journal.Transaction) { tx.Delivery = journal.Delivery{Status: journal.Undelivered} })

	a.Reload(withMaxResults(a.Bed, testbed.Shop("{$RAIL_X402}"+a2aGoods), "10B"))
	awaitNoResult(t, a.Bed, first)
	awaitNoResult(t, a.Bed, second)

	// A result that was written whole is not worked for again, and its task asks for no second payment.
	for _, res := range a.SendAll(a.about("GetTask", unconfirmed), sentOnce) {
		if a2aState(res) != "COMPLETED" || !strings.Contains(res.Task().Get("status.message.parts.0.text"), "not kept") {
			t.Errorf("the unconfirmed task: %s", res)
		}
	}
	expectConsoleList(t, a.Bed, "unconfirmed", first)
	a.ExpectTotals(2, 2)

	a.expect(a.about("GetTask", owed), "FAILED", "backend_failed")
	if res := a.expect(neverSent, "COMPLETED", ""); res.Task().Get("artifacts.0.artifactId") != "result" {
		t.Errorf("the owed task: %s", res)
	}
	a.ExpectTotals(3, 2)
}
