package e2e

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/history"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// consoleVisit is the order of interop/clients/console.mjs.
type consoleVisit struct {
	Chromium string `json:"chromium"`
	// Pictures is a folder for screenshots, if any are wanted.
	Pictures  string `json:"pictures"`
	URL       string `json:"url"`
	Referer   string `json:"referer,omitempty"`
	Token     string `json:"token"`
	Payer     string `json:"payer"`
	Reason    string `json:"reason"`
	Reference string `json:"reference"`
	// Refund is the receipt id of a card payment to give back.
	Refund string `json:"refund"`
	// Reusable says that URL is the page of a reusable payment, whose refund is to be begun.
	Reusable bool `json:"reusable"`
}

// run returns the address that the visit ended with.
func (v consoleVisit) run(t *testing.T) string {
	t.Helper()
	v.Chromium, v.Pictures = findChromium(t), os.Getenv("CONSOLE_PICTURES")
	var answer struct{ Link string }
	runClient(t, "console", v, &answer)
	return answer.Link
}

func TestConsoleBrowserResolvesAnUnknownPayment(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.NeedSQLite()
	for _, past := range []history.History{
		{Mode: journal.Test, Sales: 6000, Capabilities: []string{"company.verify", "company.report", "filings.search", "vat.check"}},
		{Mode: journal.Live, Sales: 20, Capabilities: []string{"sold.live"}},
	} {
		past.Site, past.Over = "shop", 32*24*time.Hour
		if err := past.Write(t.Context(), bed.Journal); err != nil {
			t.Fatal(err)
		}
	}
	bed.Start(testbed.Shop(consoleShop))
	call := bed.Post("/v1/verify", `{}`)
	pack := bed.Buy(bed.Post("/.well-known/agent-commerce/credit/starter", ""), bed.NewWallet().X402)
	bed.Expect(bed.Send(call.With(buyer.Credit(pack.Body.Get("token")))), 200, "")
	card := bed.Buy(call, bed.Card.MPP)

	// The money moves, the answer is lost, and the chain cannot be asked.
	bed.RPC.Set(fault.Status(503))
	bed.Facilitator.Settle.Set(fault.WorkThen(fault.Drop))
	paid := bed.Paid(call, bed.Wallet.X402)
	unknown := bed.Send(paid)
	bed.Expect(unknown, 503, "payment_unknown")
	hash := bed.Transfers()[1].Tx.Hex()

	const reason = `seen on the explorer <img src=x onerror="alert(1)">`
	link := consoleVisit{
		URL: bed.URL + "/agent-commerce", Token: consoleToken, Payer: bed.Wallet.Address.Hex(), Reason: reason, Reference: hash, Refund: card.Receipt(),
	}.run(t)
	if link != "https://sepolia.basescan.org/tx/"+hash {
		t.Errorf("the payment links to %s", link)
	}
	if timeline := consoleGet(bed, "/transactions/"+unknown.Receipt()).At("timeline").String(); !strings.Contains(timeline, `"by":"operator (console)"`) {
		t.Errorf("the timeline does not say who resolved it: %s", timeline)
	}
	bed.Expect(bed.Send(paid), 200, "")
	bed.ExpectTotals(3, 3)
	consoleExpect(t, bed.Receipt(card), map[string]string{"payment.status": "refunded"})
}

func TestConsoleBrowserShowsEmptySitesOnTheAdminEndpoint(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(consoleTwoShops)
	// Caddy admits a browser to the admin endpoint only from a page of an allowed origin.
	url := bed.AdminURL + "/agent-commerce/"
	if link := (consoleVisit{URL: url, Referer: url}).run(t); !strings.HasSuffix(link, "site=two") {
		t.Errorf("choosing the second site led to %s", link)
	}
}
