package stripe

import (
	"context"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// This file finds the charge of a transaction that the journal has lost, as in a failover. The
// repeat is a new transaction with the same Payment.Key, so Stripe refuses to charge it again.

const (
	// paymentKey is the metadata key under which a PaymentIntent has its Payment.Key.
	paymentKey = "agent_commerce_payment"
	// keyLifetime is how long Stripe remembers an idempotency key.
	keyLifetime = 24 * time.Hour
)

// idempotencyKey is that of every request to charge for the transaction.
func idempotencyKey(tx *journal.Transaction) string {
	if tx.Payment.Key != "" {
		return "charge_" + tx.Payment.Key
	}
	return "charge_" + tx.ID
}

// takeOverCharge is the outcome of a charge whose key Stripe has seen with other parameters.
func (r *Rail) takeOverCharge(ctx context.Context, tx *journal.Transaction, due sum) pipeline.Settlement {
	intent, err := r.findIntent(ctx, tx, time.Now())
	if err != nil || intent == nil {
		return pipeline.Settlement{Reason: "Stripe has had an earlier request for this payment, whose outcome was not found"}
	}
	return r.classifyFound(ctx, tx, intent, due)
}

// classifyFound reads the state of the PaymentIntent that findIntent has returned. One
// that a lost transaction made may also have been refunded by it, and then pays for nothing.
func (r *Rail) classifyFound(ctx context.Context, tx *journal.Transaction, intent *paymentIntent, due sum) pipeline.Settlement {
	outcome := r.cancelIfActionRequired(ctx, intent).classify(due)
	takenOver := tx.Payment.Key != "" && intent.Metadata[transactionKey] != tx.ID
	if outcome.Verdict != pipeline.Settled || !takenOver || tx.Payment.Captured() > 0 {
		return outcome
	}
	refunds, err := listOf[refund](ctx, r, "refunds", intent.ID)
	if err != nil {
		return pipeline.Settlement{Reference: intent.ID, Reason: err.Error()}
	}
	for _, refund := range refunds {
		if refund.classify().Verdict != pipeline.Refused {
			return pipeline.Settlement{Verdict: pipeline.Refused, Reason: "the earlier charge for this payment was refunded"}
		}
	}
	return outcome
}

// spentOn reports whether Stripe has a charge with the key from about when a token was used up.
func (r *Rail) spentOn(ctx context.Context, token *grantedToken, key string) (bool, error) {
	usedUp := time.Unix(token.DeactivatedAt, 0)
	for intent, err := range r.intents(ctx, usedUp.Add(-time.Minute), usedUp.Add(time.Minute)) {
		if err != nil {
			return false, err
		}
		if intent.Metadata[paymentKey] == key {
			return true, nil
		}
	}
	return false, nil
}
