package a2a

import (
	"cmp"
	"slices"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// The two names of A2A's x402 extension.
const (
	firstX402Extension  = "https://github.com/google-a2a/a2a-x402/v0.1"
	secondX402Extension = "https://github.com/google-agentic-commerce/a2a-x402/blob/main/spec/v0.2"
)

var x402Extensions = []string{firstX402Extension, secondX402Extension}

// The extension's metadata keys.
const (
	x402StatusKey   = "x402.payment.status"
	x402RequiredKey = "x402.payment.required"
	x402PayloadKey  = "x402.payment.payload"
	x402ReceiptsKey = "x402.payment.receipts"
	x402ErrorKey    = "x402.payment.error"
)

// Where x402 itself carries the same things: the keys of its metadata transport, and its HTTP header.
const (
	railChallengeKey = "x402/error"
	railProofKey     = "x402/payment"
	railReceiptKey   = "x402/payment-response"
	railVersionKey   = "agent-commerce/x402-version"
	railProofHeader  = "Payment-Signature"
)

// The extension's statuses.
const (
	paymentRequired  = "payment-required"
	paymentRejected  = "payment-rejected"
	paymentVerified  = "payment-verified"
	paymentCompleted = "payment-completed"
	paymentFailed    = "payment-failed"
)

// readsX402V1 recognises a client of the extension's own library, which knows only A2A 0.3 and x402's
// version 1. It names the extension's first version, or like the library's sample it writes only text.
func (x *exchange) readsX402V1(o order) bool {
	if !x.legacy || slices.Contains(x.activated, secondX402Extension) {
		return false
	}
	return o.inText || slices.Contains(x.activated, firstX402Extension)
}

// translateX402 moves the x402 rail's metadata to the extension's keys, and adds its status.
func (x *exchange) translateX402(t *task, metadata map[string]any, out *pipeline.Outcome) {
	challenge, receipt := out.Wire.Meta[railChallengeKey], out.Wire.Meta[railReceiptKey]
	delete(metadata, railChallengeKey)
	delete(metadata, railReceiptKey)
	if challenge != nil {
		metadata[x402RequiredKey] = challenge
	}
	if receipt == nil {
		receipt = x.pastReceipt(cmp.Or(out.Transaction, t.loaded))
	}
	receipts := slices.Clip(t.Receipts)
	if receipt != nil {
		receipts = append(receipts, receipt)
	}
	if receipts != nil {
		metadata[x402ReceiptsKey] = encode(receipts)
	}

	switch tx, problem := out.Transaction, out.Problem; {
	case tx != nil && (tx.Payment.Status == journal.Settled || tx.Collecting() && problem == nil):
		metadata[x402StatusKey] = paymentCompleted
	case tx != nil && wasServedUnpaid(tx): // its receipt says what became of the payment
	case mayBePaid(tx): // "failed" would make a client pay again
		metadata[x402StatusKey] = paymentVerified
	case problem == nil:
	case problem.Code == pipeline.PaymentRequired && challenge != nil:
		metadata[x402StatusKey] = paymentRequired
	case problem.Code == pipeline.PaymentInvalid, problem.Code == pipeline.PaymentRefused, problem.Code == pipeline.PaymentReplayed && tx == nil:
		metadata[x402StatusKey], metadata[x402ErrorKey] = paymentFailed, x402Error(problem)
	}
}

// pastReceipt returns the x402 receipt of a transaction, or nil if there is none.
func (x *exchange) pastReceipt(tx *journal.Transaction) raw {
	if tx == nil {
		return nil
	}
	var recalled pipeline.Wire
	if rail, ok := x.pipeline.Rail(tx.Payment.Rail).(pipeline.ReceiptRecaller); ok {
		rail.RecallReceipt(tx, &recalled)
	}
	return recalled.Meta[railReceiptKey]
}

// x402Error picks the extension's nearest error. Facilitators word their reasons freely, so the
// problem's code and detail are the exact account.
func x402Error(problem *pipeline.Problem) string {
	if problem.Code == pipeline.PaymentReplayed {
		return "DUPLICATE_NONCE"
	}
	for _, known := range [][2]string{
		{"insufficient", "INSUFFICIENT_FUNDS"}, {"expire", "EXPIRED_PAYMENT"}, {"nonce_", "DUPLICATE_NONCE"},
		{"network", "NETWORK_MISMATCH"}, {"amount", "INVALID_AMOUNT"},
	} {
		if strings.Contains(problem.Detail, known[0]) {
			return known[1]
		}
	}
	if problem.Code == pipeline.PaymentRefused {
		return "SETTLEMENT_FAILED"
	}
	return "INVALID_SIGNATURE"
}
