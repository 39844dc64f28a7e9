package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/stripe"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed/pgtest"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// repeatLostCompletions completes sessions between keep and lose, and again afterwards, in each way that an agent might.
func repeatLostCompletions(t *testing.T, b *checkoutBed, keep, lose func()) {
	exact, err := b.Card.Grant(checkoutTotal, "usd", time.Now().Add(time.Hour))
	rollbackMust(t, err)
	sameToken := b.completion(b.open(), b.grant(stripe.CardVisa))
	usedUpToken := b.completion(b.open(), exact)
	session := b.open()
	firsts := []buyer.Request{sameToken, usedUpToken, b.completion(session, b.grant(stripe.CardVisa))}
	repeats := []buyer.Request{sameToken, usedUpToken, b.completion(session, b.grant(stripe.CardVisa))}
	refunded := b.open()

	keep()
	var orders []string
	for _, first := range firsts {
		orders = append(orders, b.expect(b.send(first), "completed", "").Get("order.id"))
	}
	b.orders.Once(fault.Answer(409, `{"problems":[{"code":"out_of_stock","message":"Sold out."}]}`))
	b.send(b.completion(refunded, b.grant(stripe.CardVisa)))
	b.expectBooks(3, 4, 3*checkoutTotal)
	lose()

	for i, repeat := range repeats {
		var res *buyer.Response
		b.Eventually("an answer", func() bool {
			res = b.Send(repeat)
			return res.Status < 500
		})
		if order := b.expect(res, "completed", "").Get("order.id"); order != orders[i] {
			t.Errorf("order %s became %s", orders[i], order)
		}
	}
	// A lost charge that was given back pays for nothing. The next attempt is charged.
	b.expect(b.send(b.completion(refunded, b.grant(stripe.CardVisa))), b.ready, b.declined)
	b.expectBooks(3, 4, 3*checkoutTotal)
	b.expect(b.send(b.completion(refunded, b.grant(stripe.CardVisa))), "completed", "")
	b.expectBooks(4, 5, 4*checkoutTotal)
	operatorExpect(t, b.Command("reconcile", "--audit"), 1, "4 checked, 0 not confirmed. 1 not in the journal.")
}

func TestACompletionThatAFailoverLostIsChargedOnce(t *testing.T) {
	t.Parallel()
	b := newCheckoutBed(t, checkoutACP)
	primary, standby := replicate(t, b.Bed)
	b.Start(checkoutSite("", "", ""))
	repeatLostCompletions(t, b, func() {
		standby.CatchUp(t, primary)
		standby.Detach(t)
	}, func() {
		rollbackMust(t, primary.Crash())
		standby.Promote(t)
		awaitLog(b.Bed, b.Caddy, wentBack)
		operatorExpect(t, b.Command("accept-journal"), 0, "Accepted")
	})
}

func TestACompletionThatARestoreLostIsChargedOnce(t *testing.T) {
	t.Parallel()
	b := newCheckoutBed(t, checkoutUCP)
	b.NeedSQLite()
	b.Start(checkoutSite("", "", ""))
	repeatLostCompletions(t, b, func() {
		operatorExpect(t, b.Command("backup", "copy.db"), 0, "verified")
	}, func() {
		b.Stop()
		restoreBackup(t, b.Bed, "copy.db")
		operatorExpect(t, b.Command("accept-journal"), 0, "Accepted")
		b.Restart()
	})
}

func TestSalesServedWhileTheDatabaseRestartsAreNotOwed(t *testing.T) {
	t.Parallel()
	bed, server := testbed.New(t), pgtest.New(t)
	bed.UsePostgres(server.URL)
	bed.Start(rollbackShop)
	account := buyCredit(bed, bed.Wallet.X402)

	const calls = 8
	hold, release := fault.Hold()
	defer release()
	bed.Backend.Set(hold)
	var answers []func() *buyer.Response
	for i := range calls {
		// The backend echoes its input, so the later results are too large to wait in memory.
		input := fmt.Sprintf(`{"n":%d,"padding":%q}`, i, strings.Repeat("x", i*20_000))
		answers = append(answers, bed.Begin(account.pays(bed.Post("/call", input))))
	}
	bed.Eventually("the runs", func() bool { return bed.Backend.Count() == calls })
	rollbackMust(t, server.Crash())
	release()
	for _, answer := range answers {
		bed.Expect(answer(), 200, "")
	}
	awaitLog(bed, bed.Caddy, "the journal cannot be reached")
	rollbackMust(t, server.Resume())

	j := bed.OpenJournal()
	defer j.Close()
	bed.Eventually("the sales to be concluded", func() bool {
		open, err := j.Count(t.Context(), journal.Filter{Open: true})
		return err == nil && open == 0
	})
	if owed, err := j.Count(t.Context(), journal.Filter{Owed: true}); err != nil || owed != 0 {
		t.Errorf("%d served sales are owed: %v", owed, err)
	}
	bed.ExpectTotals(calls, 1)
}

func TestPostgresServedSaleThatAnotherNodeRecoveredIsNotOwed(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Lease = testbed.ShortLease
	bed.NewCaddy().Start(rollbackShop)
	j := bed.OpenJournal()
	defer j.Close()
	awaitOwed := func(want int) {
		bed.Eventually(fmt.Sprint(want, " owed"), func() bool {
			owed, err := j.Count(t.Context(), journal.Filter{Owed: true})
			return err == nil && owed == want
		})
	}
	relay := newPostgresRelay(t, bed)
	bed.Start(rollbackShop)
	account := buyCredit(bed, bed.Wallet.X402)

	hold, release := fault.Hold()
	defer release()
	bed.Backend.Once(hold)
	answer := bed.Begin(account.pays(bed.Post("/call", `{}`)))
	bed.Eventually("the run", func() bool { return bed.Backend.Count() == 1 })
	relay.silent.Store(true)
	release()
	bed.Expect(answer(), 200, "")
	awaitOwed(1) // the other node has taken over
	relay.silent.Store(false)
	awaitOwed(0)
	bed.ExpectTotals(1, 1)
}
