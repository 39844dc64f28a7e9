package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// This file holds what happens to a transaction after its call has ended: on
// evidence, on the operator's word, or on a guest's own schedule. Each step
// commits against the version that the caller read, so it fails with
// journal.ErrStale rather than overwrite a concurrent result.

// Decision is a verdict on a payment, with who gave it.
type Decision struct {
	Settlement
	// By names the operator; it is empty for the gateway's own decisions.
	By string
	// Unchecked says that the rail's evidence could not be had. A refusal is then
	// watched until it can, and the payment is owed if it was made after all.
	Unchecked bool
}

// ErrOpen says that a call is still working on the transaction.
var ErrOpen = errors.New("a call is still working on it")

// Transaction reads one of this site's transactions. It allows a moment for the
// record of a delivery that has only just been made.
func (p *Pipeline) Transaction(ctx context.Context, id string) (*journal.Transaction, error) {
	for wait := 2 * time.Millisecond; ; wait *= 2 {
		tx, err := p.journal.Transaction(ctx, id)
		switch {
		case err != nil:
			return nil, err
		case tx.Site != p.config.Site:
			return nil, journal.ErrNotFound
		case !tx.Open() || tx.Payment.Status != journal.Settled || wait > time.Second/2 || !pause(ctx, wait):
			return tx, nil
		}
	}
}

// railOf returns the rail that took a payment, if the site still has it for the same kind of money.
func (p *Pipeline) railOf(tx *journal.Transaction) Rail {
	if tx.Mode != p.mode {
		return nil
	}
	return p.Rail(tx.Payment.Rail)
}

// Investigate asks the transaction's rail for evidence. It changes nothing.
func (p *Pipeline) Investigate(ctx context.Context, tx *journal.Transaction) (Settlement, error) {
	investigator, ok := p.railOf(tx).(Investigator)
	if !ok {
		return Settlement{}, ErrNoEvidence
	}
	return investigator.Investigate(ctx, tx)
}

// Decide records that a payment that was unknown, released or refused is
// Settled, or is Refused for good and needs no more watching.
func (p *Pipeline) Decide(ctx context.Context, tx *journal.Transaction, d Decision) error {
	payment := &tx.Payment
	switch {
	case tx.Open():
		return ErrOpen
	case payment.Status == journal.Settled || payment.Status == journal.Refunded:
		return fmt.Errorf("the payment is already %s", payment.Status)
	case d.Verdict == Settled:
		payment.Status, payment.SettledAt = journal.Settled, p.Now()
	case d.Verdict != Refused:
		return errors.New("a decision is either settled or refused")
	case payment.Status == journal.Unknown:
		payment.Status = journal.Refused
	}
	payment.Reference = cmp.Or(d.Reference, payment.Reference)
	change := tx.Conclude(p.Now())
	tx.CheckAt = time.Time{}
	if d.Unchecked && d.Verdict == Refused {
		tx.CheckAt = p.Now()
	}
	kind := "evidence"
	if d.By != "" {
		kind = "resolved"
	}
	return p.record(ctx, change, journal.Event{Kind: kind, Detail: string(payment.Status) + ": " + d.Reason, By: d.By}, d.Verdict == Settled)
}

func (p *Pipeline) record(ctx context.Context, change journal.Change, event journal.Event, charged bool) error {
	change.Events = []journal.Event{event}
	if err := p.journal.Commit(ctx, change); errors.Is(err, journal.ErrInsufficient) {
		return errSpent
	} else if err != nil {
		return err
	}
	p.observe(&Report{Transaction: change.Transaction, Charged: charged, Change: event.Kind})
	return nil
}

// Refundable says why Refund would refuse, so that the merchant can know before sending any money.
func (p *Pipeline) Refundable(ctx context.Context, tx *journal.Transaction) error {
	payment := &tx.Payment
	if tx.Open() {
		return ErrOpen
	}
	if payment.Status != journal.Settled {
		return fmt.Errorf("the payment is %s, and only a settled one can be refunded", payment.Status)
	}
	_, isRefunder := p.railOf(tx).(Refunder)
	_, isChecker := p.railOf(tx).(RefundChecker)
	if !payment.Prepaid && !isRefunder && !isChecker {
		return fmt.Errorf("this configuration has no %s rail that can refund %s money", payment.Rail, tx.Mode)
	}
	return p.checkUnspent(ctx, payment)
}

// Refund gives a settled payment back: to its balance, through its rail, or by
// checking the transfer d.Reference that the merchant has made. After an error,
// tx.Payment.Refunding says whether to call it again to learn the outcome.
func (p *Pipeline) Refund(ctx context.Context, tx *journal.Transaction, d Decision) error {
	if err := p.Refundable(ctx, tx); err != nil {
		return err
	}
	payment := &tx.Payment
	var effects journal.Effects
	refunder, isRefunder := p.railOf(tx).(Refunder)
	switch {
	case payment.Prepaid:
		effects.Balances = []journal.BalanceChange{balanceChange(tx, payment.Price.Amount)}
	case isRefunder:
		var err error
		if d.Reference, err = p.refundThrough(ctx, refunder, tx, d); err != nil {
			return err
		}
	case d.Reference == "":
		return fmt.Errorf("the gateway holds no wallet key: send %s to %s yourself, then name that transfer", payment.Price, payment.Payer)
	default:
		if err := p.railOf(tx).(RefundChecker).CheckRefund(ctx, tx, d.Reference); err != nil {
			return err
		}
		// One transfer must not pass for the refund of two equal payments.
		key := journal.Key("refund", payment.Network, payment.Payer, strings.TrimPrefix(strings.ToLower(d.Reference), "0x"))
		effects.Claims = []journal.Claim{{Key: key, TransactionID: tx.ID}}
	}

	payment.Status, payment.Refunding, payment.RefundReference = journal.Refunded, false, d.Reference
	change := tx.Conclude(p.Now())
	change.Effects = effects
	err := p.record(ctx, change, journal.Event{Kind: "refunded", Detail: d.Reason, By: d.By}, false)
	if errors.Is(err, journal.ErrClaimed) {
		return errors.New("that transfer is already recorded as the refund of another payment")
	}
	return err
}

// refundThrough records the intent, which also stops redelivery, then asks the rail.
func (p *Pipeline) refundThrough(ctx context.Context, refunder Refunder, tx *journal.Transaction, d Decision) (reference string, err error) {
	first := !tx.Payment.Refunding
	if first {
		tx.Payment.Refunding = true
		if err := p.record(ctx, tx.Conclude(p.Now()), journal.Event{Kind: RefundBegun, Detail: d.Reason, By: d.By}, false); err != nil {
			return "", err
		}
	}
	refund := refunder.Refund(ctx, tx)
	switch {
	case refund.Verdict == Settled:
		return refund.Reference, nil
	case refund.Verdict == Refused, refund.Verdict == NotSent && first:
		tx.Payment.Refunding = false
		err := p.record(ctx, tx.Conclude(p.Now()), journal.Event{Kind: "refund_failed", Detail: refund.Reason, By: d.By}, false)
		return "", errors.Join(fmt.Errorf("the refund failed: %s", refund.Reason), err)
	}
	if first {
		p.observe(&Report{Transaction: tx, Change: RefundUnknown})
	}
	return "", fmt.Errorf("the refund's outcome is not known yet: %s", refund.Reason)
}

// Resume runs an owed transaction's Executor again with no buyer waiting, as an
// order must be after a crash. The Executor finds its input by the
// transaction's Subject. Finish(nil) on the outcome counts a result as delivered.
func (p *Pipeline) Resume(tx *journal.Transaction) (*Outcome, error) {
	capability := p.byID[tx.Capability]
	switch {
	case capability == nil || !capability.Repeatable || tx.Site != p.config.Site || tx.Mode != p.mode:
		return nil, fmt.Errorf("this site cannot resume a purchase of %s", tx.Capability)
	case !tx.Owed() || tx.Payment.Refunding:
		return nil, errors.New("only an owed purchase can be resumed")
	}
	c := p.newCall(&Request{Capability: capability, Channel: tx.Channel, Subject: tx.Subject})
	s := newSale(c, nil)
	c.sale = s
	s.unmark(tx)
	s.note("retried", "by the gateway")
	if err := s.own(tx, s.intendRun); err != nil {
		return nil, err
	}
	c.guarded(s.carryOn)
	return &c.out, nil
}
