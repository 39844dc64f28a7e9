package e2e

import (
	"encoding/base64"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/stripe"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

func webhookSecret(letter string) string {
	return "whsec_" + base64.StdEncoding.EncodeToString([]byte(strings.Repeat(letter, 32)))
}

// webhookReceiver is a merchant's endpoint. Its Backend takes faults, and counts every attempt.
type webhookReceiver struct {
	*testbed.Backend
	bed *testbed.Bed

	mu       sync.Mutex
	accepted []fault.Request
}

func newWebhookReceiver(bed *testbed.Bed) *webhookReceiver {
	r := &webhookReceiver{Backend: bed.NewBackend(), bed: bed}
	r.Handle(func(_ http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.accepted = append(r.accepted, fault.Request{Header: req.Header, Body: body})
	})
	return r
}

// directive is the receiver's line in a Caddyfile. Its URL has a secret, as many do.
func (r *webhookReceiver) directive(rest string) string {
	return "\nwebhook " + r.URL + "/hooks/HUSH " + webhookSecret("a") + " " + rest + "\n"
}

func (r *webhookReceiver) requests() []fault.Request {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.accepted)
}

// events returns the accepted events of a type, each id once. An empty type selects all.
func (r *webhookReceiver) events(eventType string) (events []buyer.JSON) {
	seen := map[string]bool{}
	for _, request := range r.requests() {
		id, event := request.Header.Get("Webhook-Id"), buyer.JSON(request.Body)
		if !seen[id] && (eventType == "" || event.Get("type") == eventType) {
			events = append(events, event)
		}
		seen[id] = true
	}
	return events
}

// await returns the event of a type about a transaction.
func (r *webhookReceiver) await(eventType, transaction string) (found buyer.JSON) {
	r.bed.Eventually("the event "+eventType, func() bool {
		for _, event := range r.events(eventType) {
			if event.Get("data.transaction") == transaction {
				found = event
			}
		}
		return found != nil
	})
	return found
}

func (r *webhookReceiver) awaitCount(eventType string, count int) {
	r.bed.Eventually("every "+eventType, func() bool { return len(r.events(eventType)) >= count })
}

func expectMembers(t *testing.T, document buyer.JSON, want map[string]string) {
	t.Helper()
	for path, value := range want {
		if got := document.Get(path); got != value {
			t.Errorf("%s is %q, want %q, in %s", path, got, value, document)
		}
	}
}

const webhookSite = creditSite + `
	site shop
	capability deferred {
		route POST /deferred
		price 0.01 USDC
		flow deferred
	}
`

func TestWebhooksTellOfEveryKindOfEvent(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	all, refunds := newWebhookReceiver(bed), newWebhookReceiver(bed)
	bed.Start(testbed.Shop(webhookSite + all.directive(webhookSecret("b")) + refunds.directive("{\nevents refund\n}")))
	call := bed.Post("/lookup", `{"id":"HUSH"}`)

	paid := bed.Paid(call, bed.Wallet.X402)
	sale := bed.Send(paid)
	expectMembers(t, all.await("sale.made", sale.Receipt()), map[string]string{
		"data.site": "shop", "data.mode": "test", "data.amount": "0.01", "data.currency": "USDC",
		"data.capability": "lookup", "data.rail": "x402", "data.payer": bed.Wallet.Address.Hex(),
		"data.reference": bed.Transfers()[0].Tx.Hex(), "data.request_id": bed.Backend.Last().Header.Get("Agent-Request-Id"),
	})

	account := buyCredit(bed, bed.Wallet.X402)
	expectMembers(t, all.await("credit.bought", account.receipt), map[string]string{"data.balance": account.id})
	bed.Backend.Once(fault.Status(http.StatusInternalServerError))
	failed := bed.Send(account.pays(bed.Post("/lookup", `{"fails":true}`)))
	all.await("credit.spent", bed.Send(account.pays(call)).Receipt())

	// The receiver has passed this transaction by the time that its payment settles.
	late := bed.Buy(creditPack(bed), bed.Card.Using(stripe.CardProcessing).MPP)
	all.await("attention.unknown", late.Receipt())
	bed.Stripe.Finish()
	all.await("credit.bought", late.Receipt())
	all.await("attention.owed", late.Receipt())
	operatorExpect(t, bed.Command("refund", late.Receipt(), "--reason", "never collected"), 0)
	expectMembers(t, refunds.await("refund.made", late.Receipt()), map[string]string{
		"data.amount": "1.00", "data.reason": "never collected", "data.reference": bed.Stripe.Refunds()[0].ID,
	})
	all.await("refund.made", late.Receipt())

	all.await("sale.made", bed.Buy(bed.Post("/deferred", "1"), bed.Wallet.X402).Receipt())
	bed.Facilitator.Settle.Once(fault.Answer(http.StatusOK, `{"success":false,"errorReason":"insufficient_funds"}`))
	all.await("loss.made", bed.Buy(bed.Post("/deferred", "2"), bed.Wallet.X402).Receipt())

	if unknown := all.events("attention.unknown"); len(unknown) != 1 {
		t.Errorf("one payment was unknown, and the receiver was told of %s", unknown)
	}
	if got := refunds.events(""); len(got) != 1 {
		t.Errorf("the receiver of refunds got %s", got)
	}
	if sent, distinct := len(all.requests()), len(all.events("")); sent != distinct {
		t.Errorf("%d events took %d requests, though nothing failed", distinct, sent)
	}
	for _, request := range all.requests() {
		for _, secret := range []string{"HUSH", account.token, paid.Header.Get("Payment-Signature")[:40], "spt_", failed.Receipt()} {
			if strings.Contains(string(request.Body), secret) {
				t.Errorf("%q is in %s", secret, request.Body)
			}
		}
	}
}

func TestInteropStandardWebhooksVerifiesOurs(t *testing.T) {
	t.Parallel()
	verifier := nodeCommand(t, "clients/standardwebhooks.mjs")
	bed := testbed.New(t)
	receiver := newWebhookReceiver(bed)
	bed.Start(testbed.Shop(creditSite + receiver.directive(webhookSecret("b"))))
	receiver.await("sale.made", bed.Buy(bed.Post("/lookup", ""), bed.Wallet.X402).Receipt())

	type check struct {
		Secret  string            `json:"secret"`
		Body    string            `json:"body"`
		Headers map[string]string `json:"headers"`
	}
	request := receiver.requests()[0]
	body, headers := string(request.Body), map[string]string{}
	for name := range request.Header {
		headers[name] = request.Header.Get(name)
	}
	var verdicts []string
	exchangeJSON(t, verifier, []check{
		{webhookSecret("a"), body, headers},
		{webhookSecret("b"), body, headers},
		{webhookSecret("c"), body, headers},
		{webhookSecret("a"), strings.Replace(body, "0.01", "9.01", 1), headers},
	}, &verdicts)
	const refused = "No matching signature found"
	if want := []string{"sale.made", "sale.made", refused, refused}; !slices.Equal(verdicts, want) {
		t.Errorf("got %q, want %q", verdicts, want)
	}
}

func TestWebhooksOutliveACrashAndIncludeCommands(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	receiver := newWebhookReceiver(bed)
	shop := testbed.Shop(creditSite + receiver.directive(""))
	bed.Start(shop)
	receiver.Set(fault.Hang)
	account := buyCredit(bed, bed.Card.MPP)
	bed.Eventually("the first attempt", func() bool { return receiver.Count() > 0 })
	first := receiver.Last()
	bed.Kill()
	operatorExpect(t, bed.Command("refund", account.receipt), 0)

	receiver.Heal()
	bed.Start(shop)
	receiver.await("refund.made", account.receipt)
	receiver.await("credit.bought", account.receipt)
	sameAsFirst := func(r fault.Request) bool {
		return r.Header.Get("Webhook-Id") == first.Header.Get("Webhook-Id") && slices.Equal(r.Body, first.Body)
	}
	if !slices.ContainsFunc(receiver.requests(), sameAsFirst) {
		t.Errorf("the event changed its id or its body after the crash: %s", first.Body)
	}

	bed.Reload(testbed.Shop(creditSite + "merchant Renamed" + receiver.directive("")))
	receiver.await("sale.made", bed.Buy(bed.Post("/lookup", ""), bed.Wallet.X402).Receipt())
}

func TestWebhookBacklogOfADeadReceiverIsBoundedAndVisible(t *testing.T) {
	t.Parallel()
	const sales = 1500
	bed := testbed.New(t)
	live, dead := newWebhookReceiver(bed), newWebhookReceiver(bed)
	dead.Set(fault.Status(http.StatusServiceUnavailable))
	shop := testbed.Shop(webhookSite + live.directive("{\nname live\n}") + dead.directive("{\nname dead\n}"))
	bed.Start(shop)
	j := bed.OpenJournal()
	defer j.Close()
	webhookSell(t, j, sales, time.Now)

	live.awaitCount("sale.made", sales)
	bed.Eventually("the doctor's warning", func() bool {
		return strings.Contains(bed.Command("doctor").Stdout, "behind: the receiver answered HTTP 503")
	})
	bed.Eventually("the lag in the metrics", func() bool {
		return webhookMetric(bed, "webhook_lag_seconds", `receiver="live"`) == "0" &&
			webhookMetric(bed, "webhook_lag_seconds", `receiver="dead"`) > "0"
	})
	if logs := bed.Logs(); !strings.Contains(logs, "a webhook's receiver is behind") || strings.Contains(logs, "HUSH") {
		t.Errorf("the log must warn, and keep the URL to itself:\n%s", logs)
	}
	tried := map[string]bool{}
	for _, request := range dead.Requests() {
		tried[request.Header.Get("Webhook-Id")] = true
	}
	if stored := bed.Documents("webhook"); len(tried) > 768 || stored.Bytes > 100<<10 || bed.Documents("notice").Count > 0 {
		t.Errorf("%d events were tried, and the journal holds %+v", len(tried), stored)
	}

	dead.Heal()
	dead.awaitCount("sale.made", sales)
}

// webhookSell records sales as another node would, whose clock is given.
func webhookSell(t *testing.T, j *journal.Journal, sales int, clock func() time.Time) {
	t.Helper()
	var commits sync.WaitGroup
	for range sales {
		commits.Go(func() {
			now := clock().Truncate(time.Millisecond)
			tx := &journal.Transaction{ID: journal.NewID(now), Site: "shop", Mode: journal.Test, Capability: "lookup", CreatedAt: now}
			tx.Payment = journal.Payment{Rail: "x402", Price: money.Price{Amount: money.Unit, Currency: "USDC"}}
			tx.BeginAttempt()
			tx.Settle("0x01", now)
			tx.Deliver(now)
			if err := j.Commit(t.Context(), journal.Change{Transaction: tx}); err != nil {
				t.Error(err)
			}
		})
	}
	commits.Wait()
}

// webhookMetric returns the value of the series that has a label.
func webhookMetric(bed *testbed.Bed, name, label string) string {
	metrics := bed.Send(buyer.NewRequest(http.MethodGet, bed.AdminURL+"/metrics", ""))
	for line := range strings.Lines(metrics.Body.String()) {
		if strings.HasPrefix(line, "caddy_agent_commerce_"+name+"{") && strings.Contains(line, label) {
			return strings.Fields(line)[1]
		}
	}
	return ""
}

func TestWebhooksTellOfOrders(t *testing.T) {
	t.Parallel()
	b := newCheckoutBed(t, checkoutACP)
	receiver := newWebhookReceiver(b.Bed)
	b.Start(checkoutSite("", "", receiver.directive("")))
	session := b.open()
	order := b.send(b.completion(session, b.grant(""))).Body.Get("order.id")
	transaction := b.Stripe.Charges()[0].Metadata["agent_commerce_transaction"]
	receiver.await("sale.made", transaction)
	expectMembers(t, receiver.await("order.placed", transaction), map[string]string{"data.order": order, "data.amount": "30.92"})
	b.report(`{"event_id":"1","order_id":"` + order + `","type":"refunded","amount":500}`)
	expectMembers(t, receiver.await("order.refunded", transaction), map[string]string{"data.order": order, "data.amount": "5.00"})

	free := newFreeShop(b)
	b.send(free.take(b.open()))
	expectMembers(t, receiver.await("order.placed", ""), map[string]string{"data.amount": "0.00", "data.currency": "USD"})
	for _, event := range receiver.events("") {
		for _, private := range []string{"Secret Lane", "buyer@example.com", session[1:]} {
			if strings.Contains(event.String(), private) {
				t.Errorf("%q is in %s", private, event)
			}
		}
	}
}

func TestPostgresOneNodeSendsWebhooks(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	receiver := newWebhookReceiver(bed)
	shop := testbed.Shop(webhookSite + receiver.directive(""))
	sender, other := bed.Caddy, bed.NewCaddy()
	sender.Start(shop)
	buyAt := func(node *testbed.Caddy) {
		receiver.await("sale.made", bed.Buy(node.Post("/report", ""), bed.NewWallet().X402).Receipt())
	}
	buyAt(sender)
	other.Start(shop)
	buyAt(other)
	buyAt(sender)
	if receiver.Count() != 3 {
		t.Errorf("three sales made %d requests", receiver.Count())
	}
	sender.Stop()
	buyAt(other)
}
