// Package mechanism is what stands between the x402 and mpp rails and the chains.
//
// Those rails are wire formats. A mechanism is one way to move money under them, such as an
// EIP-3009 authorization: it makes an offer, decodes and checks a proof, settles it, and finds its
// evidence. To add one, implement X402 or MPP in a package of its own, and name it in that rail's
// list of families.
package mechanism

import (
	"context"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
)

// Mechanism is the part of a mechanism that does not depend on the wire format.
type Mechanism interface {
	// Currencies lists those that the mechanism takes.
	Currencies() []string
	// CanCharge returns nil, or why it cannot charge a price in one of those currencies.
	CanCharge(money.Price) error
	pipeline.Payee
	pipeline.Checker

	// Took reports whether a recorded payment is this mechanism's, by its network and evidence.
	// The journal does not name mechanisms, so the answer must never change for a released one.
	// The methods below are called only for such payments.
	Took(*journal.Payment) bool
	pipeline.Investigator
	pipeline.Resender
	// CheckRefund returns nil if reference names a confirmed transfer of the amount back to the payer, made after the payment.
	CheckRefund(ctx context.Context, tx *journal.Transaction, amount money.Amount, reference string) error
	pipeline.FundsChecker
	pipeline.Linker
}

// Learner is a mechanism whose offers depend on what facilitators say in /supported.
type Learner interface {
	// Facilitators lists them. They are asked when the site starts, and again from time to time.
	Facilitators() []*facilitator.Client
}

// Proof is a buyer's payload, decoded by a mechanism. Only that mechanism's offers are given it.
type Proof interface {
	// ReplayKey names what the chain lets be spent once. It is the same on every rail.
	ReplayKey() []byte
	// Sender is as pipeline.Identity.Sender.
	Sender(ctx context.Context) (payer string, authentic bool)
	// Settle is as pipeline.Proof.Settle.
	Settle(ctx context.Context, tx *journal.Transaction) pipeline.Settlement
}
