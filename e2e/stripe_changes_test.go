package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/stripe"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/report"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// stripeWatch is a test's view of what a gateway has learned from Stripe.
type stripeWatch struct {
	*testbed.Bed
	t *testing.T
}

// watchStripe has the bed's Stripe rail use a key, and poll often.
func watchStripe(t *testing.T, bed *testbed.Bed, key string) stripeWatch {
	bed.Setenv("RAIL_STRIPE", "rail stripe {\nsecret_key "+key+"\nprofile "+stripe.Profile+"\napi "+bed.Stripe.URL+"\npoll_interval 300ms\n}")
	return stripeWatch{bed, t}
}

const stripeChangesSite = creditSite + `
	capability study {
		route GET /study/{name}
		price 2.50 USD
		grant 1h
	}
`

// intent returns the PaymentIntent of a transaction.
func (w stripeWatch) intent(transaction string) string {
	charges := w.Stripe.Charges()
	return charges[slices.IndexFunc(charges, func(charge stripe.PaymentIntent) bool {
		return charge.Metadata["agent_commerce_transaction"] == transaction
	})].ID
}

func (w stripeWatch) refund(transaction string, cents int64) {
	w.t.Helper()
	if _, err := w.Stripe.RefundInDashboard(w.intent(transaction), cents); err != nil {
		w.t.Fatal(err)
	}
}

func (w stripeWatch) chargeBack(transaction string, cents int64) (dispute string) {
	w.t.Helper()
	dispute, err := w.Stripe.ChargeBack(w.intent(transaction), cents)
	if err != nil {
		w.t.Fatal(err)
	}
	return dispute
}

func (w stripeWatch) decide(dispute string, won bool) {
	w.t.Helper()
	if err := w.Stripe.CloseDispute(dispute, won); err != nil {
		w.t.Fatal(err)
	}
}

// entries lists those of a transaction that move the merchant's money.
func (w stripeWatch) entries(transaction string) (lines []string) {
	w.t.Helper()
	j := w.OpenJournal()
	defer j.Close()
	tx, err := j.Transaction(w.t.Context(), transaction)
	var entries []*journal.Entry
	if err == nil {
		entries, err = j.EntriesOf(w.t.Context(), tx)
	}
	if err != nil {
		w.t.Fatal(err)
	}
	for _, entry := range entries {
		if entry.Received() != 0 {
			lines = append(lines, string(entry.Kind)+" "+entry.Amount.String())
		}
	}
	return lines
}

// await waits for a transaction to have as many entries as are wanted, and then compares them.
func (w stripeWatch) await(transaction string, want ...string) {
	w.t.Helper()
	w.Eventually(strings.Join(want, ", "), func() bool { return len(w.entries(transaction)) >= len(want) })
	if got := w.entries(transaction); !slices.Equal(got, want) {
		w.t.Fatalf("the entries are %q, want %q", got, want)
	}
}

// awaitPolls waits until a whole poll has been made from now on. One takes up to three lists.
func (w stripeWatch) awaitPolls() {
	before := w.Stripe.Poll.Count()
	w.Eventually("more polls", func() bool { return w.Stripe.Poll.Count() > before+6 })
}

func (w stripeWatch) study(name, card string) (call buyer.Request, transaction string) {
	w.t.Helper()
	call = w.Get("/study/" + name)
	purchase := w.Buy(call, w.Card.Using(card).MPP)
	w.Expect(purchase, http.StatusOK, "")
	w.Receipt(purchase)
	return withGrant(call, purchase), purchase.Receipt()
}

func TestStripeRefundsAndDisputesReachTheBooks(t *testing.T) {
	t.Parallel()
	w := watchStripe(t, testbed.New(t), stripe.SecretKey)
	receiver := newWebhookReceiver(w.Bed)
	w.Start(testbed.Shop(stripeChangesSite + receiver.directive("")))
	lookup := w.Post("/lookup", "")
	row := func(name string, test func(w stripeWatch)) {
		t.Run(name, func(t *testing.T) { test(stripeWatch{w.Bed, t}) })
	}

	row("a pack that is refunded in the dashboard stops spending", func(w stripeWatch) {
		account := buyCredit(w.Bed, w.Card.MPP)
		w.Receipt(w.Send(account.pays(lookup)))
		w.refund(account.receipt, 30)
		w.await(account.receipt, "credit_bought 1.00", "refund 0.30")
		account.expectLeft(w.t, w.Bed, "0.69 USD")
		w.refund(account.receipt, 70)
		w.await(account.receipt, "credit_bought 1.00", "refund 0.30", "refund 0.70")
		account.expectLeft(w.t, w.Bed, "0.00 USD")
		if res := w.Send(account.pays(lookup)); res.Status != http.StatusPaymentRequired {
			w.t.Errorf("the refunded token got %s", res)
		}
	})

	row("a chargeback takes a pack's credit until the dispute is won", func(w stripeWatch) {
		account := buyCredit(w.Bed, w.Card.MPP)
		w.Receipt(w.Send(account.pays(lookup)))
		dispute := w.chargeBack(account.receipt, 100)
		w.await(account.receipt, "credit_bought 1.00", "chargeback 1.00")
		account.expectLeft(w.t, w.Bed, "0.00 USD")
		expectMembers(w.t, receiver.await("chargeback.made", account.receipt), map[string]string{"data.reference": dispute})
		w.decide(dispute, true)
		w.await(account.receipt, "credit_bought 1.00", "chargeback 1.00", "chargeback_reversed 1.00")
		account.expectLeft(w.t, w.Bed, "0.99 USD")
	})

	row("credit that a call holds goes with its pack when the call fails", func(w stripeWatch) {
		account := buyCredit(w.Bed, w.Card.MPP)
		hold, release := fault.Hold()
		defer release()
		w.Backend.Once(func(out http.ResponseWriter, r *http.Request, _ http.HandlerFunc) {
			hold(out, r, func(out http.ResponseWriter, _ *http.Request) { out.WriteHeader(http.StatusBadRequest) })
		})
		runs := w.Backend.Count()
		answer := w.Begin(account.pays(lookup))
		w.Eventually("the call to run", func() bool { return w.Backend.Count() > runs })
		dispute := w.chargeBack(account.receipt, 100)
		w.await(account.receipt, "credit_bought 1.00", "chargeback 1.00")
		release()
		w.Receipt(answer())
		account.expectLeft(w.t, w.Bed, "0.00 USD")
		creditCommandFails(w.t, w.Bed, "charged back", "refund", account.receipt, "--reason", "asked")
		w.decide(dispute, true)
		w.await(account.receipt, "credit_bought 1.00", "chargeback 1.00", "chargeback_reversed 1.00")
		account.expectLeft(w.t, w.Bed, "1.00 USD")
	})

	row("a refund that an operator has recorded as repaid credit counts once", func(w stripeWatch) {
		account := buyCredit(w.Bed, w.Card.MPP)
		w.Stripe.Poll.Set(fault.Status(http.StatusServiceUnavailable))
		w.Stripe.Read.Set(fault.Status(http.StatusServiceUnavailable))
		w.refund(account.receipt, 100)
		operatorExpect(w.t, w.Command("credit", "refund", account.id, "--reference", "by hand"), 0)
		w.Stripe.Poll.Heal()
		w.Stripe.Read.Heal()
		w.awaitPolls()
		w.await(account.receipt, "credit_bought 1.00")
	})

	row("a refund ends a grant", func(w stripeWatch) {
		again, transaction := w.study("refunded", "")
		w.Expect(w.Send(again), http.StatusOK, "")
		w.refund(transaction, 250)
		w.await(transaction, "sale 2.50", "refund 2.50")
		w.Expect(w.Send(again), http.StatusPaymentRequired, "payment_required")
	})

	row("a dispute that comes during the call ends its grant", func(w stripeWatch) {
		hold, release := fault.Hold()
		w.Backend.Once(hold)
		call := w.Get("/study/disputed")
		answer := w.Begin(w.Paid(call, w.Card.Using(stripe.CardDisputed).MPP))
		w.awaitPolls()
		release()
		purchase := answer()
		w.await(purchase.Receipt(), "sale 2.50", "chargeback 2.50")
		w.Expect(w.Send(withGrant(call, purchase)), http.StatusPaymentRequired, "payment_required")
	})

	row("an inquiry moves no money until it becomes a chargeback", func(w stripeWatch) {
		again, transaction := w.study("questioned", stripe.CardInquiry)
		receiver.await("attention.inquiry", transaction)
		w.await(transaction, "sale 2.50")
		w.Expect(w.Send(again), http.StatusOK, "")
		w.decide(w.chargeBack(transaction, 100), false)
		w.await(transaction, "sale 2.50", "chargeback 1.00")
		w.Expect(w.Send(again), http.StatusPaymentRequired, "payment_required")
	})

	row("a refund that fails later is reversed, and can be made again", func(w stripeWatch) {
		_, transaction := w.study("unrefundable", stripe.CardRefundFails)
		operatorExpect(w.t, w.Command("refund", transaction), 0)
		w.await(transaction, "sale 2.50", "refund 2.50")
		w.Stripe.Finish()
		w.await(transaction, "sale 2.50", "refund 2.50", "refund_reversed 2.50")
		if reason := receiver.await("refund.reversed", transaction).Get("data.reason"); !strings.Contains(reason, "expired_or_canceled_card") {
			w.t.Errorf("the reason is %q", reason)
		}
		w.refund(transaction, 250)
		w.await(transaction, "sale 2.50", "refund 2.50", "refund_reversed 2.50", "refund 2.50")
		w.Stripe.Finish()
		w.await(transaction, "sale 2.50", "refund 2.50", "refund_reversed 2.50", "refund 2.50", "refund_reversed 2.50")
	})

	row("the gateway's own pending refund is recorded once", func(w stripeWatch) {
		_, transaction := w.study("slow", stripe.CardRefundPending)
		operatorExpect(w.t, w.Command("refund", transaction, "--amount", "1.00"), 1)
		receiver.await("attention.refund_unknown", transaction)
		w.await(transaction, "sale 2.50")
		w.Stripe.Finish()
		w.await(transaction, "sale 2.50", "refund 1.00")
		w.awaitPolls()
		w.await(transaction, "sale 2.50", "refund 1.00")
	})

	j := w.OpenJournal()
	defer j.Close()
	var books money.Amount
	for entry, err := range report.Entries(t.Context(), j, journal.EntryFilter{}) {
		if err != nil {
			t.Fatal(err)
		}
		books += entry.Received()
	}
	if held := money.Amount(w.Stripe.Balance("usd")) * money.Unit / 100; books != held {
		t.Errorf("the books show %s, and Stripe holds %s", books, held)
	}
}

func TestStripeKnowsTheOrderAndAPartOfItIsRefundedOnce(t *testing.T) {
	t.Parallel()
	b := newCheckoutBed(t, checkoutACP)
	w := watchStripe(t, b.Bed, stripe.SecretKey)
	b.Stripe.Update.Once(fault.Status(http.StatusInternalServerError))
	b.Start(checkoutSite("", "", ""))
	order := b.send(b.completion(b.open(), b.grant(""))).Body.Get("order.id")
	b.Eventually("Stripe's metadata to name the order", func() bool { return b.Stripe.Charges()[0].Metadata["order_id"] == order })

	transaction := b.Stripe.Charges()[0].Metadata["agent_commerce_transaction"]
	w.refund(transaction, 1500)
	b.report(`{"event_id":"1","order_id":"` + order + `","type":"refunded","amount":1500}`)
	w.awaitPolls()
	w.await(transaction, "sale 30.92", "refund 15.00")
	operatorExpect(t, b.Command("export"), 0, "15.00", order)
	operatorExpect(t, b.Command("refund", transaction), 0)
	w.await(transaction, "sale 30.92", "refund 15.00", "refund 15.92")
	b.expectBooks(1, 1, 0)
}

func TestStripeIsFollowedWithARestrictedKey(t *testing.T) {
	t.Parallel()
	w := watchStripe(t, testbed.New(t), stripe.RestrictedKey)
	w.Stripe.Deny("events", "disputes")
	w.Start(testbed.Shop(stripeChangesSite))
	_, disputed := w.study("disputed", stripe.CardDisputed)
	_, refunded := w.study("refunded", stripe.CardRefundFails)
	w.refund(refunded, 100)
	w.await(refunded, "sale 2.50", "refund 1.00")
	w.Stripe.Finish()
	w.await(refunded, "sale 2.50", "refund 1.00", "refund_reversed 1.00")

	operatorExpect(t, w.Command("doctor"), 1, "let the key read disputes", "let the key read events")
	w.Eventually("a warning", func() bool { return strings.Contains(w.Logs(), "chargebacks are not recorded") })
	w.Stripe.Deny("disputes")
	w.awaitPolls()
	w.await(disputed, "sale 2.50")
	w.Stripe.AgeEvents(time.Hour)
	w.Stripe.Deny()
	w.await(disputed, "sale 2.50", "chargeback 2.50")
}

func TestStripeIsCaughtUpWithAfterItsEventsHaveExpired(t *testing.T) {
	t.Parallel()
	const away = 40 * 24 * time.Hour
	w := stripeWatch{testbed.New(t), t}
	w.Start(testbed.Shop(stripeChangesSite))
	purchase := w.Buy(w.Get("/study/old"), w.Card.MPP)
	w.Receipt(purchase)
	w.Stop()
	w.Age(purchase, away)
	for range 101 { // more than a page
		w.refund(purchase.Receipt(), 1)
	}
	w.Stripe.AgeEvents(away)

	w.Stripe.Poll.Once(fault.Status(http.StatusTooManyRequests))
	operatorExpect(t, w.Command("reconcile"), 1, "429")
	operatorExpect(t, w.Command("reconcile"), 0)
	w.await(purchase.Receipt(), append([]string{"sale 2.50"}, slices.Repeat([]string{"refund 0.01"}, 101)...)...)
}

func TestPostgresSitesAndNodesShareAStripeAccount(t *testing.T) {
	t.Parallel()
	w := watchStripe(t, testbed.New(t), stripe.SecretKey)
	second := strings.Replace(testbed.Shop("site second\n"+stripeChangesSite), "{$SITE}", "{$SITE2}", 1)
	caddyfile := testbed.Shop("site first\n"+stripeChangesSite) + second
	w.Start(caddyfile)
	w.NewCaddy().Start(caddyfile)
	_, first := w.study("a", "")
	purchase := w.Buy(buyer.NewRequest(http.MethodGet, w.URL2+"/study/b", ""), w.Card.MPP)
	w.refund(first, 50)
	w.chargeBack(purchase.Receipt(), 250)
	w.await(first, "sale 2.50", "refund 0.50")
	w.await(purchase.Receipt(), "sale 2.50", "chargeback 2.50")
	w.awaitPolls()
	w.await(first, "sale 2.50", "refund 0.50")
	if logs := w.Logs(); strings.Contains(logs, "asking Stripe") {
		t.Errorf("another site's payment was taken for a failure:\n%s", logs)
	}
}
