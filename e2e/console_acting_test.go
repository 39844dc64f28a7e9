package e2e

import (
	"net/http"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/token"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// This file has the scenes of TestConsolePages in which something has gone wrong, or money goes back.

const noDialog = "document.querySelector('dialog') === null"

func (c consoleTour) resolveReleased() {
	released := c.sell("/v1/verify", c.bed.NewWallet().X402, backendFails)
	c.openSale(released)
	c.see("The buyer was not charged.")
	c.look("released")

	c.press("Record a late payment")
	c.submit("Record", "the buyer says so")
	c.until("document.querySelector('dialog [name=reference]').validity.valueMissing")
	c.fill("Transaction hash", "0x5c504ed432cb51138bcf09aa5e8a410dd4a1e204ef84bfed1be16dfba1b22060")
	c.press("Record")
	c.until("document.querySelector('dialog .error').textContent !== ''")
	c.look("late-payment")
	c.press("Cancel")

	// The API does not take it without a hash either.
	path := "/transactions/" + released.Receipt() + "/resolve"
	order := consoleRequest(c.bed.AdminURL, http.MethodPost, path, `{"status":"settled","reason":"the buyer says so"}`)
	if res := c.bed.Send(order); res.Status != http.StatusConflict {
		c.t.Errorf("a payment that the node does not show was recorded: %s", res)
	}
	c.expectKinds(released)
}

func (c consoleTour) readOwedCard() {
	owed := c.sell("/v1/report", c.bed.Card.MPP, backendFails)
	c.visit("/attention")
	c.openSale(owed)
	c.see("Only a retry with the same card token is served free.", "POST /v1/report", "A company's yearly report")
	c.see(c.bed.Backend.Last().Header.Get("Agent-Request-Id"), c.bed.Backend.Last().Header.Get("Idempotency-Key"))
	c.look("owed")

	c.press("Mark as delivered")
	c.see("is owed nothing")
	c.do("back")
	c.see("Needs attention")
	c.until(noDialog)

	c.openSale(owed)
	c.press("Mark as delivered")
	c.submit("Record", "sent by email")
	c.see("Recorded as delivered.", "The buyer paid and was served.")
}

func (c consoleTour) resolveAndCorrect() {
	// The settlement is lost on its way, while the chain cannot be asked.
	c.bed.RPC.Set(fault.Status(http.StatusServiceUnavailable))
	c.bed.Facilitator.Settle.Set(fault.Drop)
	unknown := c.sell("/v1/verify", c.bed.NewWallet().X402, backendServes)
	c.bed.Expect(unknown, http.StatusServiceUnavailable, "payment_unknown")
	c.openSale(unknown)
	c.press("Resolve")
	c.do("check", "It was paid")
	c.submit("Record", "seen on the explorer")
	c.see("Recorded as paid.", "The buyer paid and was not served.")
	if result := c.download("Download the result"); result != `{"answer":42}` {
		c.t.Errorf("the download is %q", result)
	}

	c.bed.RPC.Heal()
	c.press("Correct a mistake")
	c.look("correct")
	c.submit("Record the correction", "it was another buyer's transfer")
	c.seeLine("Correction", "it was another buyer's transfer", "finance", "-0.08")
	c.seeLine("Sale", "+0.08")
	c.miss("The buyer paid and was not served.")
	c.look("corrected")
	c.expectKinds(unknown, "sale", "correction")
}

func (c consoleTour) refundOnChain() {
	wallet := c.bed.NewWallet()
	paid := c.bed.Paid(c.bed.Post("/v1/report", `{}`), wallet.X402)
	c.bed.Backend.Once(backendFails, backendServes)
	owed := c.bed.Send(paid)
	c.openSale(owed)
	c.press("Refund")
	for _, text := range []string{"base-sepolia (eip155:84532)", token.Address.Hex(), wallet.Address.Hex()} {
		c.until("document.querySelector('dialog')?.textContent.includes('" + text + "')")
	}
	if err := c.bed.Chain.FundGas(c.bed.Merchant.Address); err != nil {
		c.t.Fatal(err)
	}
	back, err := c.bed.Chain.Transfer(c.bed.Merchant.Key, wallet.Address, 100_000)
	if err != nil {
		c.t.Fatal(err)
	}
	c.fill("Amount", "0.10")
	c.fill("Your transfer’s hash", back.Hex())
	c.look("refund-on-chain")

	// The buyer is served while the form is open.
	c.bed.Expect(c.bed.Send(paid), http.StatusOK, "")
	c.bed.Eventually("the delivery's record", func() bool {
		return consoleGet(c.bed.Bed, "/transactions/"+owed.Receipt()).Get("state") == "delivered"
	})
	c.submit("Check and record", "not served")
	c.see("The buyer has been served since you opened this form.")
	c.look("refund-changed")
	c.expectKinds(owed, "sale")

	c.do("check", "Refund anyway")
	c.press("Check and record")
	c.see("Refunded 0.10 USDC.", "0.15 USDC is left")
	c.expectKinds(owed, "sale", "refund")
}

func (c consoleTour) refundInParts() {
	sold := c.sell("/v1/report", c.bed.Card.MPP, backendServes)
	before := len(c.bed.Stripe.Refunds())
	c.openSale(sold)
	c.press("Refund")
	c.fill("Amount", "2.01")
	c.submit("Refund", "late")
	c.until("document.querySelector('dialog .error').textContent.includes('2.00')")
	c.fill("Amount", "0.75")
	c.see("This gives 0.75 USD of test money back")
	c.look("refund")
	c.press("Refund")
	c.see("Refunded 0.75 USD.", "1.25 USD is left")
	c.seeLine("Refund", "late", "finance", "-0.75")

	// An order that is sent twice, as after a lost answer, refunds once.
	const repeat = `{"amount":"0.75","reason":"late","expect":{"state":"delivered","left":"2.00"}}`
	again := consoleRequest(c.bed.AdminURL, http.MethodPost, "/transactions/"+sold.Receipt()+"/refund", repeat)
	c.bed.Expect(c.bed.Send(again), http.StatusConflict, "changed")

	c.press("Refund")
	c.submit("Refund", "and wrong")
	c.see("Refunded 1.25 USD.", "All of this payment has gone back to the buyer.")
	c.until("document.activeElement.tagName === 'H1'")
	c.look("refunded")
	c.expectKinds(sold, "sale", "refund", "refund")
	if made := c.bed.Stripe.Refunds()[before:]; len(made) != 2 || made[0].Amount != 75 || made[1].Amount != 125 {
		c.t.Errorf("want refunds of 75 and 125 cents, got %+v", made)
	}
}

func (c consoleTour) readChargeback() {
	sold := c.sell("/v1/report", c.bed.Card.MPP, backendServes)
	watch := stripeWatch{c.bed.Bed, c.t}
	watch.chargeBack(sold.Receipt(), 200)
	c.bed.Eventually("the chargeback to be recorded", func() bool {
		c.bed.Command("reconcile")
		return len(watch.entries(sold.Receipt())) == 2
	})
	c.openSale(sold)
	c.see("The buyer’s bank has taken back")
	c.until("document.querySelector('.fact .figure').textContent === 'Charged back'")
	c.visit("/?currency=USD")
	c.see(".00 charged back")
}

func (c consoleTour) failRefund() {
	sold := c.sell("/v1/report", c.bed.Card.MPP, backendServes)
	c.bed.Stripe.Refund.Set(fault.Answer(http.StatusOK, `{"id":"re_1","object":"refund","status":"failed","amount":200,"currency":"usd"}`))
	c.openSale(sold)
	c.press("Refund")
	c.submit("Refund", "asked")
	c.until("/Nothing was given back.*pay the buyer another way.*dashboard.stripe.com/s.test(document.querySelector('dialog .error').textContent)")
	c.look("refund-failed")
	c.press("Cancel")
	c.see("The last refund failed.")
	c.expectKinds(sold, "sale")
}

func (c consoleTour) followDeferred() {
	wallet := c.bed.NewWallet()
	earned := c.sell("/v1/verify", wallet.X402, backendServes)
	operatorAwait(c.bed.Bed, earned, journal.Settled)

	hold, release := fault.Hold()
	defer release()
	c.bed.Facilitator.Settle.Set(func(w http.ResponseWriter, r *http.Request, work http.HandlerFunc) {
		hold(w, r, func(w http.ResponseWriter, r *http.Request) { facilitator.Refuse("insufficient_funds")(w, r, work) })
	})
	deferred := c.sell("/v1/lookup", wallet.X402, backendServes)
	c.bed.Expect(deferred, http.StatusOK, "")
	c.visit("/transactions?q=" + wallet.Address.Hex())
	c.seeRows(2)
	c.choose("State", "Collecting")
	c.seeRows(1)
	c.follow("lookup")
	c.see("the payment is still being collected")
	c.look("collecting")
	c.expectKinds(deferred)

	release()
	operatorAwait(c.bed.Bed, deferred, journal.Lost)
	c.follow("← Transactions")
	c.choose("State", "Lost")
	c.seeLine("lookup", "Lost")
	c.follow("lookup")
	c.see("0.01 USDC is lost.")
	c.seeLine("Loss", "0.01")
	c.look("lost")
	c.visit("/?period=today&currency=USDC")
	c.see("Lost", "deferred")
	c.look("overview-with-losses")
	c.follow("Books")
	c.seeLine("Losses")
	c.seeLine("Loss", "lookup", "0.01")
	c.look("books-today")
}
