package stripe

import (
	"context"
	"slices"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// This file reads what has happened to one payment since it was made, as movements of money.

// aftermath is a PaymentIntent's refunds and disputes, oldest first.
type aftermath struct {
	refunds  []*refund
	disputes []*dispute
	// disputesDenied says that the key may not read disputes.
	disputesDenied bool
}

func (r *Rail) aftermathOf(ctx context.Context, intentID string) (a aftermath, err error) {
	a.refunds, err = listOf[refund](ctx, r, "refunds", intentID)
	if err != nil {
		return a, err
	}
	a.disputes, err = listOf[dispute](ctx, r, "disputes", intentID)
	if isForbidden(err) {
		a.disputesDenied = true
		return a, nil
	}
	return a, err
}

// Movements implements pipeline.MovementFinder.
func (r *Rail) Movements(ctx context.Context, tx *journal.Transaction) ([]pipeline.Movement, error) {
	if !isIntentID(tx.Payment.Reference) {
		return nil, pipeline.ErrNoEvidence
	}
	found, err := r.aftermathOf(ctx, tx.Payment.Reference)
	if err != nil {
		return nil, err
	}
	return r.movements(ctx, tx, found)
}

// movements is the payment's whole history, so it is the same whichever of its steps a poll has seen.
func (r *Rail) movements(ctx context.Context, tx *journal.Transaction, a aftermath) ([]pipeline.Movement, error) {
	refunds, err := r.withoutRepaid(ctx, tx, a.refunds)
	if err != nil {
		return nil, err
	}
	var all []pipeline.Movement
	var failure error
	add := func(kind journal.EntryKind, minorUnits int64, reference, reason string) {
		price, err := priceOf(minorUnits, tx.Payment.Price.Currency)
		if err != nil {
			failure = err
		}
		all = append(all, pipeline.Movement{Kind: kind, Amount: price.Amount, Reference: reference, Reason: reason})
	}
	for _, f := range refunds {
		if f.isUnderWayFor(tx) { // whoever is making it records it
			continue
		}
		// A refund that is still pending counts, so that its credit stops at once.
		if f.Status != "canceled" {
			add(journal.Refund, f.Amount, f.ID, "made at Stripe")
		}
		if f.classify().Verdict == pipeline.Refused {
			add(journal.RefundReversed, f.Amount, f.ID, f.failure())
		}
	}
	for _, d := range a.disputes {
		if d.withdrewFunds() {
			add(journal.Chargeback, d.Amount, d.ID, "disputed as "+d.Reason)
		}
		if d.withdrewFunds() && d.returnedFunds() {
			add(journal.ChargebackReversed, d.Amount, d.ID, "the dispute was won")
		}
	}
	return all, failure
}

// withdrewFunds reports whether the dispute is a chargeback. An inquiry moves no money, and a prevented dispute may not.
func (d *dispute) withdrewFunds() bool {
	if slices.Contains([]string{"needs_response", "under_review", "won", "lost"}, d.Status) {
		return true
	}
	return slices.ContainsFunc(d.Movements, func(m balanceChange) bool { return m.Amount < 0 })
}

func (d *dispute) returnedFunds() bool {
	return d.Status == "won" || slices.ContainsFunc(d.Movements, func(m balanceChange) bool { return m.Amount > 0 })
}

// isOpenInquiry reports whether the cardholder's bank waits for an answer, and has taken no money yet.
func (d *dispute) isOpenInquiry() bool { return d.Status == "warning_needs_response" }
