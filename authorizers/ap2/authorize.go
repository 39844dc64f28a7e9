package ap2

import (
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// holdMargin keeps a hold past any difference between nodes' clocks.
const holdMargin = 24 * time.Hour

// Authorize implements pipeline.Authorizer.
func (a *Authorizer) Authorize(req *pipeline.Request, payment *journal.Payment, to *pipeline.Wire) (*pipeline.Consent, *pipeline.Problem) {
	p := &purchase{now: a.pipeline.Now()}
	var consent *pipeline.Consent
	err := p.read(&req.Wire)
	if err == nil && p.checkouts == nil {
		a.Challenge(req, to)
		return nil, pipeline.NewProblem(pipeline.AuthorizationRequired, "This call needs an AP2 checkout mandate beside the payment. Nothing was charged.")
	}
	if err == nil {
		err = a.verify(req, payment, p)
	}
	if err == nil {
		consent, err = a.consent(req, p)
	}
	if err == nil && a.KeepMandates > 0 {
		err = a.keepEvidence(req.Context(), p, consent)
	}
	if refused, ok := errors.AsType[*refusal](err); ok {
		a.Challenge(req, to)
		a.addRefusal(req, p.checkouts, refused, to)
		return nil, pipeline.NewProblem(pipeline.AuthorizationInvalid, "The mandate is refused (%v). Nothing was charged.", refused)
	} else if err != nil {
		a.pipeline.Logger().Error("checking a mandate", zap.Error(err))
		return nil, pipeline.NewProblem(pipeline.Unavailable, "Mandates cannot be checked at the moment. Send the same request again shortly.")
	}
	return consent, nil
}

// verify checks that the mandates are genuine, and are for this purchase.
func (a *Authorizer) verify(req *pipeline.Request, payment *journal.Payment, p *purchase) (err error) {
	if err := a.authenticate(p.checkouts, checkoutKind, p.now); err != nil {
		return err
	}
	if p.checkout, err = a.approved(req, payment, p.checkouts); err != nil {
		return err
	}
	// A direct mandate needs neither, since the checkout in it says whom and what it is for.
	last, autonomous := p.checkouts.last(), p.checkouts.autonomous()
	switch {
	case (autonomous || last.Audience != nil) && !last.Audience.Contains(a.Audience):
		return badCredential("its audience is not %s", a.Audience)
	case (autonomous || last.Nonce != "") && last.Nonce != p.checkout.ID:
		return badCredential("its nonce is not the checkout's id")
	case autonomous && !p.checkouts.constrains(lineItems):
		return badMandate("the open mandate lacks the constraint %s", lineItems)
	case autonomous && p.payments == nil:
		return unresolved("an open checkout mandate approves no amount, so its payment mandate must come with it")
	case p.payments == nil:
		return nil
	}
	return a.verifyPayment(p)
}

// verifyPayment stands in for a credential provider, which a wallet's payment does not have. The
// mandate's aud and nonce are that party's; its transaction_id ties it to our checkout.
func (a *Authorizer) verifyPayment(p *purchase) error {
	if err := a.authenticate(p.payments, paymentKind, p.now); err != nil {
		return err
	}
	switch m, autonomous := p.payments.closed(), p.payments.autonomous(); {
	case m.TransactionID != digest(p.payments.last().hash, p.checkouts.closed().CheckoutJWT):
		return badMandate("the payment mandate is for another checkout")
	case m.Payee.ID != p.checkout.Merchant.ID:
		return badMandate("the payment mandate is for another payee")
	case m.Amount != minorUnits(p.checkout.Terms.Price):
		return badMandate("the payment mandate's amount is not the checkout's total")
	case !reached(m.ExecutionDate, p.now.Add(skew)):
		return badMandate("the payment mandate is for a later date")
	case autonomous && !p.payments.constrains(reference):
		return badMandate("the open payment mandate lacks the constraint %s", reference)
	case autonomous && !p.payments.constrains(amountRange, budget) && p.payments[0].Mandates[0].Amount == sum{}:
		return badMandate("the open payment mandate limits no amount")
	}
	return nil
}

func (a *Authorizer) authenticate(c chain, of kind, now time.Time) error {
	switch {
	case !a.trusts(c[0]):
		return badCredential("it is not signed by an issuer that this site trusts")
	case c.autonomous() && !a.Autonomous:
		return errNotAutonomous
	}
	return c.verify(of, now)
}

// consent evaluates the constraints, and lists what the purchase uses up: its checkout, its closed
// mandate, and its open mandates unless they recur.
func (a *Authorizer) consent(req *pipeline.Request, p *purchase) (_ *pipeline.Consent, err error) {
	consent := &pipeline.Consent{
		Subject:   subject(p),
		Holds:     [][]byte{a.hold("checkout", p.checkout.ID), a.hold("closed", p.checkouts.reference())},
		ExpiresAt: p.lastUse(),
	}
	switch {
	case p.payments.constrains(recurrence):
		var l *ledger
		if l, p.before, err = a.openLedger(req.Context(), a.hold("open payment", p.payments[0].signed())); err != nil {
			return nil, err
		}
		if consent.Effects, err = l.enter(p, consent.ExpiresAt); err != nil {
			return nil, err
		}
		for i := 1; i < len(p.payments)-1; i++ { // an agent may pass on less than it was given
			if !p.payments[i:].constrains(recurrence) {
				consent.Holds = append(consent.Holds, a.hold("open payment", p.payments[i].signed()))
			}
		}
	case p.payments.autonomous():
		consent.Holds = append(consent.Holds, a.hold("open payment", p.payments[0].signed()))
		fallthrough
	case p.checkouts.autonomous():
		consent.Holds = append(consent.Holds, a.hold("open checkout", p.checkouts[0].signed()))
	}
	if err := p.meets(checkoutKind, p.checkouts); err != nil {
		return nil, err
	}
	return consent, p.meets(paymentKind, p.payments)
}

// lastUse is when nothing in the purchase's mandates can be used any more, or zero for never.
func (p *purchase) lastUse() time.Time {
	last := time.Unix(p.checkout.Expires, 0)
	for _, c := range []chain{p.checkouts, p.payments} {
		if !c.autonomous() {
			continue
		}
		if expires := c.expires(); expires.IsZero() {
			return expires
		} else if expires.After(last) {
			last = expires
		}
	}
	return last.Add(holdMargin)
}
