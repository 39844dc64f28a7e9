package stripe

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// refundKey is the metadata key that tells the gateway's refunds of one payment apart.
const refundKey = "agent_commerce_refund"

// Refund implements pipeline.Refunder. It reads before it writes: Stripe forgets an idempotency
// key after a day, and until then repeats a pending refund's first answer, not its present state.
func (r *Rail) Refund(ctx context.Context, tx *journal.Transaction) pipeline.Settlement {
	payment := &tx.Payment
	if !isIntentID(payment.Reference) {
		return pipeline.Settlement{Verdict: pipeline.Refused, Reason: "the record names no PaymentIntent; refund it in Stripe's dashboard"}
	}
	due, err := payment.RefundDue().Units(decimals(payment.Price.Currency))
	if err != nil {
		return pipeline.Settlement{Verdict: pipeline.Refused, Reason: err.Error()}
	}
	earlier, err := listOf[refund](ctx, r, "refunds", payment.Reference)
	if err != nil {
		return classifyRefundFailure(err, pipeline.Unknown)
	}
	for _, refund := range slices.Backward(earlier) {
		if refund.isUnderWayFor(tx) {
			return refund.classify()
		}
	}

	var made refund
	form := url.Values{
		"payment_intent": {payment.Reference}, "amount": {due.String()},
		"metadata[" + transactionKey + "]": {tx.ID}, "metadata[" + refundKey + "]": {payment.RefundID},
	}
	key := "refund_" + tx.ID + "_" + payment.RefundID
	if err := r.client.post(ctx, &made, "refunds", key, form); err != nil {
		return classifyRefundFailure(err, r.classifyFailure(err).Verdict)
	}
	return made.classify()
}

// isUnderWayFor reports whether this is the refund whose intent the transaction has on disk.
func (f *refund) isUnderWayFor(tx *journal.Transaction) bool {
	return tx.Payment.Refunding && f.Metadata[transactionKey] == tx.ID && f.Metadata[refundKey] == tx.Payment.RefundID
}

// classifyRefundFailure calls a refund refused when Stripe finds fault with the payment itself, as
// with one that is disputed or that it does not know. Asking again would never end.
func classifyRefundFailure(err error, otherwise pipeline.Verdict) pipeline.Settlement {
	answer, answered := errors.AsType[*apiError](err)
	switch {
	case !answered:
	case answer.Code == "resource_missing",
		answer.Status == http.StatusBadRequest && answer.Type == "invalid_request_error" && answer.Code != "rate_limit":
		otherwise = pipeline.Refused
	}
	return pipeline.Settlement{Verdict: otherwise, Reason: err.Error()}
}

func (f *refund) classify() pipeline.Settlement {
	outcome := pipeline.Settlement{Reference: f.ID, Reason: "the refund's status is " + f.Status}
	switch f.Status {
	case "succeeded":
		outcome.Verdict = pipeline.Settled
		outcome.Reason = ""
	case "failed", "canceled":
		outcome.Verdict = pipeline.Refused
		outcome.Reason = f.failure()
	}
	return outcome
}

// failure says why a refund did not reach the card.
func (f *refund) failure() string {
	if f.FailureReason == "" {
		return "the refund's status is " + f.Status
	}
	return "the refund's status is " + f.Status + ", for " + f.FailureReason
}
