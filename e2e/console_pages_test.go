package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/console"
)

const consolePagesShop = "site shop\nmerchant \"Acme Data\"\n" + consoleBlock + consoleGoods + `
	capability report {
		route POST /v1/report
		description "A company's yearly report"
		price 0.25 USDC
		price 2.00 USD
		flow upfront
	}
	capability lookup {
		route POST /v1/lookup
		price 0.01 USDC
		flow deferred
	}
	capability chat {
		route POST /v1/chat/completions
		price 0.50 USDC
		meter llm {
			model small USDC input 0.10 output 0.40
		}
	}
`

// consoleTour is an operator at the console of a running shop, in a window of one size.
type consoleTour struct {
	browser
	bed  *checkoutBed
	size string
}

// TestConsolePages takes each scene through Chromium at a desktop's width and a phone's. The scenes
// share one gateway and one browser, so each makes its own purchases and leaves no fault behind.
func TestConsolePages(t *testing.T) {
	t.Parallel()
	chromium := startBrowser(t)
	bed := newCheckoutBed(t, checkoutACP)
	seedAroundMidnights(t, bed.Bed)
	bed.Start(checkoutSite("", "", strings.Replace(consolePagesShop, "{$RAIL_STRIPE}", "", 1)))

	for _, size := range []string{"desktop", "phone"} {
		chromium.begin(size, noonZone().String())
		for _, scene := range []struct {
			name string
			play func(consoleTour)
		}{
			{"sign in", consoleTour.signIn},
			{"a row in a new tab", consoleTour.openNewTab},
			{"search", consoleTour.search},
			{"selected text", consoleTour.selectText},
			{"today", consoleTour.showToday},
			{"health", consoleTour.checkHealth},
			{"a released purchase", consoleTour.resolveReleased},
			{"an owed card purchase", consoleTour.readOwedCard},
			{"a refund on a chain", consoleTour.refundOnChain},
			{"partial refunds", consoleTour.refundInParts},
			{"a refund that fails", consoleTour.failRefund},
			{"a chargeback", consoleTour.readChargeback},
			{"a stored result and a correction", consoleTour.resolveAndCorrect},
			{"a balance", consoleTour.readBalance},
			{"an order", consoleTour.readOrder},
			{"usage", consoleTour.readUsage},
			{"deferred sales", consoleTour.followDeferred},
			// These two open windows of their own.
			{"a chosen period", consoleTour.choosePeriod},
			{"the command", consoleTour.restartCommand},
		} {
			t.Run(size+"/"+scene.name, func(t *testing.T) {
				t.Cleanup(func() { healAll(bed.Bed) })
				scene.play(consoleTour{chromium.in(t), bed, size})
			})
		}
	}
}

func healAll(bed *testbed.Bed) {
	for _, point := range []*fault.Point{
		&bed.Backend.Point, &bed.RPC.Point, &bed.Facilitator.Supported, &bed.Facilitator.Settle, &bed.Stripe.Refund,
	} {
		point.Heal()
	}
}

// noonZone is a zone in which no test will see the day change.
var noonZone = sync.OnceValue(func() *time.Location {
	hoursEast := 12 - time.Now().UTC().Hour()
	zone, _ := time.LoadLocation(fmt.Sprintf("Etc/GMT%+d", -hoursEast)) // these names have the opposite sign
	return zone
})

// kathmandu is 5:45 ahead of UTC, so its days divide UTC's hours.
var kathmandu, _ = time.LoadLocation("Asia/Kathmandu")

// seedAroundMidnights records sales in currencies of their own, on both sides of two midnights.
func seedAroundMidnights(t *testing.T, bed *testbed.Bed) {
	year, month, day := time.Now().In(noonZone()).Date()
	today := time.Date(year, month, day, 0, 0, 0, 0, noonZone())
	tenth := time.Date(2026, time.March, 10, 0, 0, 0, 0, kathmandu)

	opened := bed.OpenJournal()
	defer opened.Close()
	for _, sale := range []struct {
		capability, amount, currency string
		at                           time.Time
	}{
		{"sold.ninth", "3.00", "EUR", tenth.Add(-5 * time.Minute)},
		{"sold.tenth", "7.00", "EUR", tenth.Add(5 * time.Minute)},
		{"sold.yesterday", "11.00", "GBP", today.Add(-5 * time.Minute)},
		{"sold.today", "13.00", "GBP", today.Add(5 * time.Minute)},
	} {
		price, err := money.ParsePrice(sale.amount, sale.currency)
		if err == nil {
			then := journal.New(opened.Store(), func() time.Time { return sale.at })
			err = then.Commit(t.Context(), journal.Change{Transaction: &journal.Transaction{
				ID: journal.NewID(sale.at), CreatedAt: sale.at, Site: "shop", Mode: journal.Test, Capability: sale.capability, Channel: "http",
				Payment:   journal.Payment{Status: journal.Settled, Rail: "stripe", Price: price, SettledAt: sale.at},
				Execution: journal.Execution{Status: journal.Succeeded, Runs: 1, BackendStatus: http.StatusOK, EndedAt: sale.at},
				Delivery:  journal.Delivery{Status: journal.Delivered, At: sale.at},
			}})
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

// visit opens one of the console's pages.
func (c consoleTour) visit(page string) {
	c.t.Helper()
	c.open(c.bed.URL + console.Path + "#" + page)
}

// openSale opens a purchase's page, once its call has ended.
func (c consoleTour) openSale(res *buyer.Response) {
	c.t.Helper()
	c.bed.Receipt(res)
	c.visit("/transactions/" + res.Receipt())
	c.see(res.Receipt())
}

// sell makes a purchase that the backend answers as told.
func (c consoleTour) sell(path string, pay buyer.Method, backend fault.Fault) *buyer.Response {
	c.t.Helper()
	c.bed.Backend.Once(backend)
	return c.bed.Buy(c.bed.Post(path, `{}`), pay)
}

var (
	backendServes = fault.Answer(http.StatusOK, `{"answer":42}`)
	backendFails  = fault.Status(http.StatusInternalServerError)
)

// submit fills in what every dialog asks for, and sends it.
func (c consoleTour) submit(button, reason string) {
	c.t.Helper()
	c.fill("Reason", reason)
	c.fill("Your name", "finance")
	c.press(button)
}

// seeRows waits until the page's last table has so many rows.
func (c consoleTour) seeRows(count int) {
	c.t.Helper()
	c.until(fmt.Sprintf("[...document.querySelectorAll('tbody')].at(-1)?.rows.length === %d", count))
}

// seeLine waits for a line of a statement, or a row of a table, that has all of these texts.
func (c consoleTour) seeLine(texts ...string) {
	c.t.Helper()
	c.until(fmt.Sprintf("[...document.querySelectorAll('.lines div, tr')].some((line) => %s.every((text) => line.textContent.includes(text)))",
		buyer.JSON(nil).Set("texts", texts).At("texts")))
}

// expectKinds checks which entries the books have for a purchase.
func (c consoleTour) expectKinds(res *buyer.Response, want ...string) {
	c.t.Helper()
	entries := consoleGet(c.bed.Bed, "/transactions/"+res.Receipt()).At("entries")
	for i, kind := range append(want, "") {
		if got := entries.Get(fmt.Sprint(i, ".kind")); got != kind {
			c.t.Fatalf("want the entries %v, got %s", want, entries)
		}
	}
}
