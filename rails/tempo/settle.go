package tempo

import (
	"context"
	"errors"

	"github.com/ethereum/go-ethereum/crypto"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/web/outbound"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/web/pace"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
)

// Settle implements mechanism.Proof. Whatever is not listed here is unknown.
//
//	a receipt with our transfer                                     settled
//	a receipt that says that the transaction failed                 refused
//	an objection that every node must make, and then no receipt     refused
//	no connection, a rate limit, or a node without the method       not sent
func (p *payment) Settle(ctx context.Context, _ *journal.Transaction) pipeline.Settlement {
	node := p.network.Node
	hash := crypto.Keccak256Hash(p.tx.raw)
	mined, sendErr := node.Submit(ctx, p.tx.raw)
	if sendErr == nil {
		return p.classify(mined, hash.Hex())
	}
	if errors.Is(sendErr, outbound.ErrNotSent) || errors.Is(sendErr, pace.ErrThrottled) || lacksMethod(sendErr) {
		return pipeline.Settlement{Verdict: pipeline.NotSent, Reason: sendErr.Error(), Outage: true}
	}

	// This is never an outage, since a buyer can sign a transaction that a node holds without an answer.
	unknown := pipeline.Settlement{Reference: hash.Hex(), Reason: sendErr.Error()}
	if !isAnswer(sendErr) {
		return unknown
	}
	// A node also objects to a transaction that is mined already, as after a provider's own retry.
	if err := node.Ask(ctx, &mined, "eth_getTransactionReceipt", hash); err != nil {
		return unknown
	}
	if mined != nil {
		return p.classify(mined, hash.Hex())
	}
	if isNeverValid(sendErr) {
		return pipeline.Settlement{Verdict: pipeline.Refused, Reason: reasonGas}
	}
	// A refusal brings a new challenge, which stock clients pay at once.
	if reason := rejection(sendErr); reason != "" {
		unknown.Reason = reason
		unknown.Rejected = true
	}
	return unknown
}

// classify reads the receipt of the payment's own transaction.
func (p *payment) classify(mined *evm.Receipt, hash string) pipeline.Settlement {
	switch {
	case p.transfer.isIn(mined):
		return pipeline.Settlement{Verdict: pipeline.Settled, Reference: hash}
	case mined.Block > 0 && mined.Status == 0:
		return pipeline.Settlement{Verdict: pipeline.Refused, Reference: hash, Reason: "the transaction was mined, and failed"}
	}
	return pipeline.Settlement{Reference: hash, Reason: reasonNoTransfer}
}

// reasonNoTransfer can be the work of a recipient's policy, by which Tempo sets a transfer aside.
const reasonNoTransfer = "the transaction's receipt does not show the transfer to pay_to"

// Resend implements pipeline.Resender. The chain runs a transaction once, so a repeat is safe. For
// the same reason, a refusal may mean that the first attempt has paid.
func (m Mechanism) Resend(ctx context.Context, tx *journal.Transaction, _ string) pipeline.Settlement {
	p, err := newPayment(tx.Payment.Authorization, m.Networks)
	if err != nil || p.network == nil {
		return pipeline.Settlement{}
	}
	if repeat := p.Settle(ctx, tx); repeat.Verdict == pipeline.Settled {
		return repeat
	}
	return pipeline.Settlement{}
}
