package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/console"
)

const (
	consoleToken = "a-console-token-for-tests-only"
	consoleBlock = "console {\ntoken " + consoleToken + "\n}\n"
	consoleGoods = `
		{$RAIL_X402}
		{$RAIL_STRIPE}
		rail credit {
			pack starter 5.00 USDC
		}
		capability company.verify {
			route POST /v1/verify
			price 0.08 USDC
			price 0.50 USD
		}
	`
	consoleShop = "site shop\nmerchant \"Acme Data\"\n" + consoleBlock + consoleGoods

	// Only the second of these has a console of its own.
	consoleTwoShops = "{$SITE} {\nlog\nagent_commerce {\nsite one\nmerchant \"Acme Data\"\njournal sqlite {$JOURNAL}\n" + consoleGoods + "}\nreverse_proxy {$BACKEND}\n}\n" +
		"{$SITE2} {\nlog\nagent_commerce {\nsite two\nmerchant \"Second shop\"\njournal sqlite {$JOURNAL}\n" + consoleBlock + consoleGoods + "}\nreverse_proxy {$BACKEND}\n}\n"
)

func consoleRequest(base, method, path, body string) buyer.Request {
	return buyer.NewRequest(method, base+console.Path+"api"+path, body)
}

// consoleGet reads the API on the admin endpoint.
func consoleGet(bed *testbed.Bed, path string) buyer.JSON {
	res := bed.Send(consoleRequest(bed.AdminURL, http.MethodGet, path, ""))
	bed.Expect(res, 200, "")
	return res.Body
}

func consoleExpect(t *testing.T, got buyer.JSON, want map[string]string) {
	t.Helper()
	for path, value := range want {
		if got.Get(path) != value {
			t.Errorf("want %s to be %q, in %s", path, value, got)
		}
	}
}

func TestConsoleCountsEachPaymentOnce(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop(consoleShop))
	call := bed.Post("/v1/verify", `{}`)
	pack := bed.Buy(bed.Post("/.well-known/agent-commerce/credit/starter", ""), bed.Wallet.X402)
	spend := bed.Send(call.With(buyer.Credit(pack.Body.Get("token"))))
	card := bed.Buy(call, bed.Card.MPP)
	for _, res := range []*buyer.Response{pack, spend, card, bed.Buy(call, bed.Card.MPP), bed.Buy(call, bed.Wallet.X402)} {
		bed.Expect(res, 200, "")
		consoleExpect(t, bed.Receipt(res), map[string]string{"delivery.status": "delivered"})
	}

	j := bed.OpenJournal()
	defer j.Close()
	written, err := j.Store().Query(t.Context(), "SELECT version FROM summary_changes UNION ALL SELECT version FROM summary_blocks")
	if err != nil {
		t.Fatal(err)
	}
	defer written.Close()
	if written.Next() || written.Err() != nil {
		t.Errorf("ordinary sales wrote rows for reports (%v)", written.Err())
	}

	consoleExpect(t, consoleGet(bed, "/revenue?period=24h"), map[string]string{
		"currencies.0.currency": "USD", "currencies.0.revenue.amount": "1.00",
		"currencies.1.currency": "USDC", "currencies.1.revenue.amount": "5.08", "currencies.1.credit.amount": "0.08",
		"currencies.1.by.capability.0.name": "credit.starter", "currencies.1.by.rail.1.revenue.amount": "0.00",
	})
	consoleExpect(t, consoleGet(bed, "/liabilities"), map[string]string{"0.unspent": "4.92"})
	consoleExpect(t, consoleGet(bed, "/revenue?mode=live"), map[string]string{"currencies": "[]"})

	// A refund from another process changes what has been counted already.
	operatorExpect(t, bed.Command("refund", card.Receipt(), "--reason", "asked"), 0)
	refund := consoleRequest(bed.AdminURL, http.MethodPost, "/transactions/"+spend.Receipt()+"/refund", `{"reason":"asked"}`)
	bed.Expect(bed.Send(refund), 200, "")
	bed.Expect(bed.Send(refund), 409, "")
	bed.Kill()
	bed.Restart()
	bed.Reload(testbed.Shop(consoleShop))
	consoleExpect(t, consoleGet(bed, "/revenue?period=all"), map[string]string{
		"currencies.0.revenue.amount": "0.50", "currencies.0.refunded.amount": "0.50",
		"currencies.1.revenue.amount": "5.08", "currencies.1.credit.amount": "0.00", "currencies.1.refunded.amount": "0.00",
	})
	consoleExpect(t, consoleGet(bed, "/transactions?state=refunded&q=STRIPE"), map[string]string{"items.0.id": card.Receipt(), "items.1": ""})
	consoleExpect(t, consoleGet(bed, "/transactions?q="+pack.Body.Get("id")), map[string]string{"items.0.id": spend.Receipt(), "items.1.id": pack.Receipt()})
}

func TestConsoleBalancePagesAddUpToTheBalance(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop(consoleShop))
	granted := creditCommand(t, bed, "credit", "grant", "9.00", "USDC")
	id := granted.Get("id")
	for n := range 70 {
		if n%10 == 5 {
			bed.Backend.Once(fault.Status(500))
		}
		res := bed.Send(bed.Post("/v1/verify", fmt.Sprintf(`{"n":%d}`, n)).With(buyer.Credit(granted.Get("token"))))
		bed.Receipt(res)
		if n%10 == 0 {
			bed.Expect(bed.Send(consoleRequest(bed.AdminURL, http.MethodPost, "/transactions/"+res.Receipt()+"/refund", `{"amount":"0.03"}`)), 200, "")
		}
	}

	var sum money.Amount
	listed := 0
	for after, more := "", true; more; more = after != "" {
		page := consoleGet(bed, "/balances/"+id+"/entries?after="+after)
		for i := 0; page.Get(fmt.Sprint("items.", i)) != ""; i++ {
			text, negative := strings.CutPrefix(page.Get(fmt.Sprint("items.", i, ".credit")), "-")
			change, _ := money.ParseAmount(text)
			if negative {
				change = -change
			}
			sum += change
			listed++
		}
		after = page.Get("next")
	}
	// One grant, 63 calls that succeeded, and 7 refunds.
	if left := consoleGet(bed, "/balances/"+id).Get("amount"); listed != 71 || sum.String() != left || left != "4.17" {
		t.Errorf("%d entries add up to %s, and the balance holds %s", listed, sum, left)
	}
}

func TestConsoleOnASiteNeedsItsTokenAndShowsOnlyThatSite(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(consoleTwoShops)
	sale := bed.Buy(bed.Post("/v1/verify", `{}`), bed.Card.MPP)
	bed.Receipt(sale)
	onTwo := func(method, path, body string) buyer.Request {
		return consoleRequest(bed.URL2, method, path, body).WithHeader(console.TokenHeader, consoleToken)
	}
	refundPath := "/transactions/" + sale.Receipt() + "/refund"
	refund := consoleRequest(bed.AdminURL, http.MethodPost, refundPath+"?site=one", `{}`)

	bed.Expect(bed.Send(bed.Get(console.Path)), 404, "not_found")
	for _, c := range []struct {
		request buyer.Request
		status  int
	}{
		{consoleRequest(bed.URL2, http.MethodGet, "/sites", ""), 401},
		{onTwo(http.MethodGet, "/sites", "").WithHeader(console.TokenHeader, consoleToken+"x"), 401},
		{onTwo(http.MethodGet, "/transactions?site=one", ""), 404},
		{onTwo(http.MethodGet, "/transactions/"+sale.Receipt(), ""), 404},
		{onTwo(http.MethodPost, refundPath, `{}`), 404},
		{onTwo(http.MethodPost, "/reconcile", `{}`).WithHeader("Sec-Fetch-Site", "cross-site"), 403},
		{onTwo(http.MethodPost, "/reconcile", `{}`).WithHeader("Origin", "https://elsewhere.example"), 403},
		{onTwo(http.MethodPost, "/reconcile", `{}`), 200},
		{onTwo(http.MethodGet, "/revenue?period=ever", ""), 400},
		{onTwo(http.MethodGet, "/transactions?state=mislaid", ""), 400},
		{onTwo(http.MethodGet, "/transactions?q="+strings.Repeat("x", 2000), ""), 400},
		{onTwo(http.MethodGet, "/transactions?q=%00%ff'&after=%00", ""), 200},
		{refund.WithHeader("Content-Type", "text/plain"), 415},
		{consoleRequest(bed.AdminURL, http.MethodPost, refundPath+"?site=one", `{"sum":"0.01"}`), 400},
		{consoleRequest(bed.AdminURL, http.MethodPost, refundPath+"?site=one", `{"amount":"0.00"}`), 400},
		{consoleRequest(bed.AdminURL, http.MethodPost, refundPath+"?site=one", `{"amount":"-0.01"}`), 400},
		{onTwo(http.MethodPost, "/entries/"+sale.Receipt()+"/correct", `{"reason":"not mine"}`), 404},
		{onTwo(http.MethodGet, "/transactions/"+sale.Receipt()+"/result", ""), 404},
		{consoleRequest(bed.AdminURL, http.MethodGet, "/transactions/"+sale.Receipt()+"/result?site=one", ""), 409},
		{consoleRequest(bed.URL2, http.MethodGet, "/export", ""), 401},
		{onTwo(http.MethodGet, "/export?format=xls", ""), 400},
		{onTwo(http.MethodGet, "/revenue?tz=Mars/Olympus", ""), 400},
		{onTwo(http.MethodGet, "/revenue?since=2027-02-01&until=2027-01-01", ""), 400},
		{onTwo(http.MethodGet, "/revenue?since=0001-01-01", ""), 400},
		{onTwo(http.MethodGet, "/revenue?since=2020-01-01&until=2100-01-01", ""), 200},
		{onTwo(http.MethodGet, "/statement?period=today&since=2026-01-01", ""), 400},
		{onTwo(http.MethodGet, "/entries?after=x", ""), 400},
		{onTwo(http.MethodGet, "/balances?q=%00%ff%25", ""), 200},
		{onTwo(http.MethodGet, "/balances/bal_none/entries", ""), 404},
		{consoleRequest(bed.AdminURL, http.MethodGet, refundPath+"?site=one", ""), 405},
		{consoleRequest(bed.AdminURL, http.MethodGet, "/revenue", ""), 404},
	} {
		if res := bed.Send(c.request); res.Status != c.status {
			t.Errorf("%s %s: want %d, got %s", c.request.Method, c.request.URL, c.status, res)
		}
	}
	consoleExpect(t, bed.Receipt(sale), map[string]string{"payment.status": "settled"})
	consoleExpect(t, bed.Send(onTwo(http.MethodGet, "/transactions?q="+sale.Receipt(), "")).Body, map[string]string{"items": "[]"})
	consoleExpect(t, bed.Send(onTwo(http.MethodGet, "/sites", "")).Body, map[string]string{"0.name": "two", "1": ""})
	consoleExpect(t, consoleGet(bed, "/sites"), map[string]string{"0.name": "one", "1.name": "two"})

	page := bed.Send(buyer.NewRequest(http.MethodGet, bed.URL2+console.Path, ""))
	if policy := page.Header.Get("Content-Security-Policy"); page.Status != 200 || !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
		t.Errorf("the page came with policy %q: %s", policy, page)
	}
	bed.Stop() // a request is logged after its answer
	if logs := bed.Logs(); !strings.Contains(logs, "/agent-commerce/api/reconcile") || strings.Contains(logs, consoleToken) {
		t.Error("want the requests logged, without the token")
	}
}

func TestConsoleRefusesAWeakToken(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	for block, want := range map[string]string{
		"console":                             "only with a token",
		"console {\ntoken secret\n}":          "at least 24",
		"console {\ntoken {env.NOT_THERE}\n}": "NOT_THERE",
	} {
		if out := bed.Validate(testbed.Shop(block + "\n" + consoleGoods)); out.Exit == 0 || !strings.Contains(out.Stderr, want) {
			t.Errorf("%s: want an error with %q, got %s", block, want, out)
		}
	}
}

func TestConsoleCommandWorksWithTheServerStopped(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop(consoleGoods))
	bed.Expect(bed.Buy(bed.Post("/v1/verify", `{}`), bed.Card.MPP), 200, "")
	bed.Stop()

	cmd := bed.Prepare("agent-commerce", "console", "--config", bed.Config)
	output, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	line, _ := bufio.NewReader(output).ReadString('\n')
	address, err := url.Parse(strings.TrimSpace(line))
	if err != nil || address.Hostname() != "127.0.0.1" {
		t.Fatalf("the command printed %q", line)
	}
	revenue := consoleRequest("http://"+address.Host, http.MethodGet, "/revenue", "")
	bed.Expect(bed.Send(revenue), 401, "")
	res := bed.Send(revenue.WithHeader(console.TokenHeader, strings.TrimPrefix(address.Fragment, "token=")))
	consoleExpect(t, res.Body, map[string]string{"currencies.0.revenue.amount": "0.50"})
	if err := errors.Join(cmd.Process.Signal(syscall.SIGTERM), cmd.Wait()); err != nil {
		t.Errorf("stopping it: %v", err)
	}
}
