package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

const (
	creditPath  = "/.well-known/agent-commerce/credit"
	creditRails = `{$RAIL_X402}
		{$RAIL_STRIPE}
		rail credit {
			pack starter 1.00 USDC
			pack starter 1.00 USD
		}
	`
	creditSite = creditRails + `
		capability lookup {
			route POST /lookup
			price 0.01 USDC
			price 0.01 USD
		}
		capability report {
			route POST /report
			price 0.60 USDC
		}
	`
)

func creditShop(t *testing.T) (bed *testbed.Bed, lookup buyer.Request) {
	t.Parallel()
	bed = testbed.New(t)
	bed.Start(testbed.Shop(creditSite))
	return bed, bed.Post("/lookup", `{"id":"acme"}`)
}

func creditPack(bed *testbed.Bed) buyer.Request { return bed.Post(creditPath+"/starter", "") }

// creditAccount is a token and the balance that it spends.
type creditAccount struct{ token, id, receipt string }

func buyCredit(bed *testbed.Bed, pay buyer.Method) creditAccount {
	res := bed.Buy(creditPack(bed), pay)
	bed.Expect(res, 200, "")
	bed.Receipt(res)
	return creditAccount{res.Body.Get("token"), res.Body.Get("id"), res.Receipt()}
}

func (a creditAccount) pays(call buyer.Request) buyer.Request {
	return call.WithHeader("Authorization", "Bearer "+a.token)
}

// expectLeft reads the balance as its buyer does.
func (a creditAccount) expectLeft(t *testing.T, bed *testbed.Bed, want string) {
	t.Helper()
	res := bed.Send(a.pays(bed.Get(creditPath)))
	if got := res.Body.Get("balance") + " " + res.Body.Get("currency"); got != want {
		t.Fatalf("want %s left: %s", want, res)
	}
}

// creditCommand runs an operator's command, which must succeed.
func creditCommand(t *testing.T, bed *testbed.Bed, args ...string) buyer.JSON {
	t.Helper()
	out := bed.Command(append(args, "--json")...)
	if out.Exit != 0 {
		t.Fatalf("%q: %s", args, out)
	}
	return buyer.JSON(out.Stdout)
}

func creditCommandFails(t *testing.T, bed *testbed.Bed, why string, args ...string) {
	t.Helper()
	if out := bed.Command(args...); out.Exit == 0 || !strings.Contains(out.Stderr, why) {
		t.Fatalf("%q: want a failure with %q: %s", args, why, out)
	}
}

// expectTokenUnseen looks for a token in the logs, the journal's files and the backend's requests.
func expectTokenUnseen(t *testing.T, bed *testbed.Bed, token string) {
	t.Helper()
	places := map[string]string{"the logs": bed.Logs(), "the backend": fmt.Sprint(bed.Backend.Requests())}
	files, _ := filepath.Glob(bed.Journal + "*")
	for _, file := range files {
		content, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		places[file] = string(content)
	}
	if len(token) < 40 || len(files) == 0 && bed.Database == "" || !strings.Contains(bed.Logs(), "handled request") {
		t.Fatalf("nothing to look for, or nowhere to look: %q, %q", token, files)
	}
	for place, content := range places {
		if strings.Contains(content, token[len(token)-30:]) {
			t.Errorf("the token is in %s", place)
		}
	}
}

// withAccessLog turns the first site's access log on.
func withAccessLog(caddyfile string) string {
	return strings.Replace(caddyfile, "agent_commerce {", "log\nagent_commerce {", 1)
}

func TestCreditServesExactlyWhatItIsWorth(t *testing.T) {
	bed := crowdShop(t, "rail credit {\npack starter 1.00 USDC\n}\ncapability lookup {\nroute POST /lookup\nprice 0.01 USDC\n}")
	account, lookup := buyCredit(bed, bed.Wallet.X402), bed.Post("/lookup", `{"id":"acme"}`)
	left := map[string]bool{}
	for _, res := range bed.SendAll(slices.Repeat([]buyer.Request{account.pays(lookup)}, 1000)...) {
		if res.Status == 200 {
			left[res.Header.Get("Agent-Credit-Balance")] = true
			continue
		}
		bed.Expect(res, 402, "payment_required")
		if !res.Challenged() || res.Body.Get("credit.packs.0.path") != creditPath+"/starter" || res.Header.Get("Agent-Credit-Balance") != "0.00 USDC" {
			t.Fatalf("want the ordinary 402, with the packs and the balance: %s", res)
		}
	}
	if len(left) != 100 || !left["0.99 USDC"] || !left["0.00 USDC"] {
		t.Errorf("want each of 100 balances shown once: %v", left)
	}
	bed.ExpectTotals(100, 1)

	// A wallet still pays beside the exhausted token.
	bed.Expect(bed.Buy(account.pays(lookup), bed.Wallet.X402), 200, "")
	bed.ExpectTotals(101, 2)
}

func TestCreditTokenStaysSecret(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(withAccessLog(testbed.Shop(creditSite + "pass /open\ncapability free {\nroute GET /free\nprice free\n}")))
	account, lookup := buyCredit(bed, bed.Wallet.X402), bed.Post("/lookup", `{}`)
	for _, call := range []buyer.Request{lookup, bed.Get("/open"), bed.Get("/free")} {
		bed.Expect(bed.Send(account.pays(call)), 200, "")
		bed.Expect(bed.Send(call.WithHeader("Agent-Credit", account.token).WithHeader("Authorization", "Bearer the-backends")), 200, "")
		if got := bed.Backend.Last().Header.Get("Authorization"); got != "Bearer the-backends" {
			t.Errorf("%s: the backend's own credential became %q", call.URL, got)
		}
	}
	res := bed.Send(account.pays(lookup))
	if r := bed.Receipt(res); r.Get("payment.provider") != "credit" || r.Get("payment.payer") != account.id || r.Get("payment.amount") != "0.01" ||
		bed.Backend.Last().Header.Get("Agent-Payer") != account.id {
		t.Errorf("the receipt is %s, and the backend was told %v", r, bed.Backend.Last().Header)
	}
	account.expectLeft(t, bed, "0.97 USDC")
	bed.Stop()
	expectTokenUnseen(t, bed, account.token)
}

func TestCreditHonoursIdempotencyKeys(t *testing.T) {
	bed, lookup := creditShop(t)
	account, other := buyCredit(bed, bed.Wallet.X402), buyCredit(bed, bed.Card.MPP)
	keyed := lookup.WithHeader("Idempotency-Key", "order-1")
	for _, res := range bed.SendAll(slices.Repeat([]buyer.Request{account.pays(keyed)}, 10)...) {
		if res.Body.Get("run") != "1" || res.Header.Get("Agent-Credit-Balance") != "0.99 USDC" {
			t.Fatalf("want the one result, charged once: %s", res)
		}
	}
	bed.Expect(bed.Send(account.pays(bed.Post("/lookup", `{"id":"other"}`).WithHeader("Idempotency-Key", "order-1"))), 409, "idempotency_conflict")
	if res := bed.Send(other.pays(keyed)); res.Body.Get("run") != "2" {
		t.Errorf("another balance shared the key: %s", res)
	}

	creditCommand(t, bed, "credit", "revoke", account.id)
	bed.Expect(bed.Send(account.pays(keyed)), 402, "payment_invalid")
	bed.ExpectTotals(2, 2)
}

func TestCreditPaysOnlyItsOwnSiteAndCurrency(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	first := testbed.Shop(creditSite)
	bed.Start(first + "\n" + strings.Replace(first, "{$SITE}", "{$SITE2}", 1))
	dollars := buyCredit(bed, bed.Card.MPP)

	res := bed.Send(dollars.pays(bed.Post("/report", `{}`)))
	if bed.Expect(res, 402, "payment_invalid"); !strings.Contains(res.Body.Get("detail"), "the balance is in USD") {
		t.Errorf("want the currency named: %s", res)
	}
	bed.Expect(bed.Send(dollars.pays(buyer.NewRequest("POST", bed.URL2+"/lookup", `{}`))), 402, "payment_invalid")
	bed.Expect(bed.Send(creditAccount{token: dollars.token + "A"}.pays(bed.Post("/lookup", `{}`))), 402, "payment_invalid")
	bed.Expect(bed.Send(dollars.pays(creditPack(bed))), 402, "payment_required") // credit buys no credit
	dollars.expectLeft(t, bed, "1.00 USD")
	bed.ExpectTotals(0, 1)
}

func TestCreditPackIsRedeliveredWithAnotherToken(t *testing.T) {
	bed, lookup := creditShop(t)
	pack := creditPack(bed)
	paid := bed.Paid(pack, bed.Wallet.X402)
	bed.Facilitator.Settle.Once(fault.WorkThen(fault.Drop))
	bed.Send(paid)
	bed.Kill()
	bed.Restart()

	var answers [2]*buyer.Response
	for i := range answers {
		bed.Eventually("the pack", func() bool {
			answers[i] = bed.Send(paid)
			return answers[i].Status == 200
		})
	}
	if a, b := answers[0].Body, answers[1].Body; a.Get("token") == b.Get("token") || a.Get("id") != b.Get("id") || b.Get("balance") != "1.00" {
		t.Fatalf("want two tokens for one balance of 1.00: %s and %s", a, b)
	}
	for i, want := range []string{"0.99 USDC", "0.98 USDC"} {
		if res := bed.Send(creditAccount{token: answers[i].Body.Get("token")}.pays(lookup)); res.Header.Get("Agent-Credit-Balance") != want {
			t.Errorf("want %s left: %s", want, res)
		}
	}
	bed.ExpectTotals(2, 1)
}

func TestCreditTopUp(t *testing.T) {
	bed, _ := creditShop(t)
	first, second, dollars := buyCredit(bed, bed.Wallet.X402), buyCredit(bed, bed.Wallet.X402), buyCredit(bed, bed.Card.MPP)

	topUp := first.pays(creditPack(bed)).WithHeader("Idempotency-Key", "top-up")
	if res := bed.Send(topUp); len(res.MPPChallenges()) > 0 || !res.Challenged() {
		t.Errorf("want offers in USDC alone: %s", res)
	}
	for range 2 {
		if res := bed.Buy(topUp, bed.Wallet.X402); res.Body.Get("token") != first.token || res.Body.Get("balance") != "2.00" {
			t.Fatalf("want the same token with 2.00: %s", res)
		}
	}
	// One wallet and one key, but another balance: that is another purchase.
	bed.Expect(bed.Buy(second.pays(topUp), bed.Wallet.X402), 409, "idempotency_conflict")

	byCard := creditPack(bed).WithHeader("Agent-Credit", dollars.token)
	bed.Expect(bed.Send(byCard.With(bed.Prove(creditPack(bed), bed.Wallet.X402))), 402, "payment_invalid")
	bed.Expect(bed.Buy(byCard, bed.Card.MPP), 200, "")
	bed.Expect(bed.Buy(dollars.pays(creditPack(bed)), bed.Card.MPP), 200, "")
	bed.Expect(bed.Send(creditAccount{token: "agc_credit_unknown"}.pays(creditPack(bed))), 403, "authorization_invalid")

	second.expectLeft(t, bed, "1.00 USDC")
	dollars.expectLeft(t, bed, "3.00 USD")
	bed.ExpectTotals(0, 6)
}

func TestCreditOperatorCommands(t *testing.T) {
	bed, lookup := creditShop(t)
	granted := creditCommand(t, bed, "credit", "grant", "0.50", "USD", "--reason", "a trial")
	account := creditAccount{token: granted.Get("token"), id: granted.Get("id")}
	bed.Expect(bed.Send(account.pays(lookup)), 200, "")
	creditCommand(t, bed, "credit", "grant", "0.25", "USD", "--to", account.id)
	creditCommandFails(t, bed, "nothing is converted", "credit", "grant", "1", "USDC", "--to", account.id)
	creditCommandFails(t, bed, "no pack is sold in EUR", "credit", "grant", "1", "EUR")

	creditCommandFails(t, bed, "0.74 USD is left", "credit", "refund", account.id)
	creditCommandFails(t, bed, "holds less", "credit", "refund", account.id, "--amount", "0.75", "--reference", "re_1")
	creditCommand(t, bed, "credit", "refund", account.id, "--amount", "0.04", "--reference", "re_1")
	creditCommandFails(t, bed, "already recorded", "credit", "refund", account.id, "--amount", "0.04", "--reference", "re_1")
	account.expectLeft(t, bed, "0.70 USD")

	// The server has the token in memory, and another process revokes it.
	history := creditCommand(t, bed, "credit", "revoke", account.id, "--reason", "leaked")
	bed.Expect(bed.Send(account.pays(lookup)), 402, "payment_invalid")
	bed.Expect(bed.Send(account.pays(bed.Get(creditPath))), 403, "authorization_invalid")
	if history.Get("history.0.reason") != "a trial" || history.Get("history.2.reference") != "re_1" || history.Get("history.3.action") != "revoked" {
		t.Errorf("the history is %s", history)
	}

	buyCredit(bed, bed.Card.MPP)
	l := creditCommand(t, bed, "credit", "list").At("liabilities.0")
	if got := fmt.Sprint([]string{l.Get("balances"), l.Get("unspent"), l.Get("revoked"), l.Get("granted"), l.Get("repaid")}); got != "[2 1.00 0.70 0.75 0.04]" {
		t.Errorf("the liability is %s", l)
	}
	if left := creditCommand(t, bed, "credit", "refund", account.id, "--reference", "re_2"); left.Get("amount") != "0.00" {
		t.Errorf("the revoked balance was not emptied: %s", left)
	}
	bed.ExpectTotals(1, 1)
}

func TestCreditIsTakenBackWithItsPack(t *testing.T) {
	bed, lookup := creditShop(t)
	account := buyCredit(bed, bed.Card.MPP)
	call := bed.Send(account.pays(lookup))
	bed.Receipt(call) // waits for the record of its delivery
	creditCommandFails(t, bed, "is spent", "refund", account.receipt, "--reason", "asked")
	creditCommand(t, bed, "refund", call.Receipt(), "--reason", "a bad result")
	account.expectLeft(t, bed, "1.00 USD")

	// While nobody knows whether the card was refunded, the credit cannot be spent.
	bed.Stripe.Refund.Set(fault.Status(http.StatusInternalServerError))
	creditCommandFails(t, bed, "not known", "refund", account.receipt, "--reason", "asked")
	account.expectLeft(t, bed, "0.00 USD")
	bed.Stripe.Refund.Heal()
	bed.Eventually("the refund", func() bool {
		bed.Command("refund", account.receipt, "--reason", "asked")
		return bed.Send(bed.Get("/.well-known/agent-commerce/receipts/"+account.receipt)).Body.Get("payment.status") == "refunded"
	})
	bed.Expect(bed.Send(account.pays(lookup)), 402, "payment_required")

	// A refund that fails gives the credit back.
	account = buyCredit(bed, bed.Card.MPP)
	bed.Stripe.Refund.Set(fault.Answer(402, `{"error":{"type":"card_error","code":"expired_card","message":"The card has expired."}}`))
	creditCommandFails(t, bed, "the refund failed", "refund", account.receipt, "--reason", "asked")
	account.expectLeft(t, bed, "1.00 USD")
}

func TestCreditConfigurationMistakes(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	capability := func(lines string) string {
		return creditRails + "capability c {\nroute POST /c\n" + lines + "\n}"
	}
	for lines, want := range map[string]string{
		"{$RAIL_X402}\nrail credit":                              "nothing to sell",
		"{$RAIL_X402}\nrail credit {\npack p 1.00 USD\n}":        "cannot charge 1.00 USD",
		capability("price 1 USD\nquantity `input.n`"):            "max COUNT",
		capability("price 1 USD\nquantity `input.n` max 5"):      `needs an "input" schema`,
		capability("price 1 USD\nmeter {\nrate 1 USD body n\n}"): "JSON pointer",
		capability("price free\ngrant 1h"):                       "needs a price",
		capability("price granted\nprice 1 USD"):                 "keep one",
	} {
		if out := bed.Validate(testbed.Shop(lines)); out.Exit == 0 || !strings.Contains(out.Stderr, want) && !strings.Contains(out.Stderr, strings.ReplaceAll(want, `"`, `\"`)) {
			t.Errorf("%s\nwant an error with %q: %s", lines, want, out)
		}
	}
}
