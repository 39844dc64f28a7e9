package permit2

import (
	"context"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
)

// settlement is a verified payment, ready for its facilitator.
type settlement struct {
	network  *evm.Network
	evidence evidence
	// body is the request that /verify accepted.
	body []byte
}

// nothingToPay is the settlement of a call that used nothing. The proxy refuses a transfer of zero, so
// the nonce stays unspent. The journal's claim on it keeps the proof from buying again.
var nothingToPay = pipeline.Settlement{Verdict: pipeline.Settled, Reason: "the call used nothing, so no money moves"}

// send asks the facilitator, once, to move an amount.
func (s settlement) send(ctx context.Context, amount money.Amount) pipeline.Settlement {
	if amount == 0 {
		return nothingToPay
	}
	units, err := amount.Units(s.evidence.decimals)
	if err != nil {
		return pipeline.Settlement{Verdict: pipeline.NotSent, Reason: err.Error()}
	}
	answer := s.network.Facilitator.SettleAmount(ctx, s.network.ID, s.body, units.String())
	if answer.Verdict != pipeline.Refused || s.network.Node == nil {
		return answer
	}

	// Facilitators blame the allowance or the balance for a payment that has been made already, if
	// that payment lowered them. So a refusal counts only while the nonce is unspent.
	spent, err := s.evidence.isSpent(ctx, s.network.Node, evm.Latest)
	if err != nil {
		return pipeline.Settlement{Reason: answer.Reason + ", and the node could not say whether the nonce is spent"}
	}
	if spent {
		return pipeline.Settlement{Reason: answer.Reason + ", but the nonce is spent"}
	}
	return answer
}

// Resend implements pipeline.Resender. Permit2 spends a nonce once, so a repeat is safe. A refusal
// decides nothing, since the first attempt's transaction may still be on its way to a block.
func (b base) Resend(ctx context.Context, tx *journal.Transaction, _ string) pipeline.Settlement {
	network, e, err := b.networkOf(&tx.Payment)
	if err != nil || len(tx.Payment.Authorization) == 0 {
		return pipeline.Settlement{}
	}
	repeat := settlement{network: network, evidence: e, body: tx.Payment.Authorization}.send(ctx, tx.Payment.Price.Amount)
	if repeat.Verdict != pipeline.Settled {
		return pipeline.Settlement{}
	}
	return repeat
}
