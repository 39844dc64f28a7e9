package tempo

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
)

const (
	// evidenceTag is the first byte of this mechanism's evidence. Each EVM mechanism has its own.
	evidenceTag = transactionType
	// replicaLag is how long after its expiry a payment is called unpaid. Only the lack of an event
	// shows that, and a provider's replica that is behind answers that there is none.
	replicaLag = 15 * time.Second
)

// fields are what follows the tag in the journal, in order.
func (t *transfer) fields() [][]byte {
	return [][]byte{t.Token[:], t.From[:], t.To[:], t.Value[:], t.memo[:]}
}

// encode returns the payment's evidence: enough to find it on the chain, and not to send it.
func (t transfer) encode() []byte {
	return append([]byte{evidenceTag}, slices.Concat(t.fields()...)...)
}

func decodeEvidence(stored []byte) (transfer, error) {
	var t transfer
	if len(stored) != len(t.encode()) || stored[0] != evidenceTag {
		return t, fmt.Errorf("%w: the record holds no Tempo transfer", pipeline.ErrNoEvidence)
	}
	rest := stored[1:]
	for _, field := range t.fields() {
		rest = rest[copy(field, rest):]
	}
	return t, nil
}

// Took implements mechanism.Mechanism.
func (Mechanism) Took(payment *journal.Payment) bool {
	return strings.HasPrefix(payment.Network, evm.IDPrefix) && len(payment.Evidence) > 0 && payment.Evidence[0] == evidenceTag
}

// CheckRefund implements mechanism.Mechanism.
func (m Mechanism) CheckRefund(ctx context.Context, tx *journal.Transaction, amount money.Amount, reference string) error {
	paid, err := decodeEvidence(tx.Payment.Evidence)
	if err != nil {
		return err
	}
	return m.CheckRefundOf(ctx, tx, paid.Transfer, amount, reference)
}

// Investigate implements pipeline.Investigator.
//
//	the token has logged our transfer with its memo, with enough confirmations   settled
//	it has not, and a final block is well past the transaction's expiry          refused
//	anything else                                                                unknown
func (m Mechanism) Investigate(ctx context.Context, tx *journal.Transaction) (pipeline.Settlement, error) {
	expected, err := decodeEvidence(tx.Payment.Evidence)
	if err != nil {
		return pipeline.Settlement{}, err
	}
	q, err := m.Inquire(ctx, tx)
	if err != nil {
		return pipeline.Settlement{}, err
	}

	hash, hashKnown := sentHash(&tx.Payment)
	if hashKnown {
		found, decisive, err := expected.readReceipt(ctx, q, hash)
		if decisive || err != nil {
			return found, err
		}
	}
	// The buyer could have sent the same transfer in another transaction. That is rare, and the search
	// takes many requests, so it waits until its answer is the last word.
	deadline := tx.Payment.PayableUntil.Add(replicaLag).Unix()
	expired := int64(q.Head.Time) >= deadline
	if expired || !hashKnown {
		found, decisive, err := expected.search(ctx, q)
		if decisive || err != nil {
			return found, err
		}
	}

	if !expired {
		until := tx.Payment.PayableUntil.UTC().Format(time.RFC3339)
		return pipeline.Settlement{Reason: "not paid so far, and payable until " + until}, nil
	}
	final, err := q.Node.Block(ctx, evm.Finalized)
	if err != nil || int64(final.Time) < deadline {
		return pipeline.Settlement{Reason: "expired unused, in blocks that are not final yet"}, err
	}
	return pipeline.Settlement{Verdict: pipeline.Refused, Reason: "the transaction expired without paying"}, nil
}

// sentHash returns the hash of the transaction that the gateway may have sent, if the record tells it.
func sentHash(payment *journal.Payment) (hash common.Hash, known bool) {
	if len(payment.Authorization) > 0 {
		return crypto.Keccak256Hash(payment.Authorization), true
	}
	return evm.ParseHash(payment.Reference)
}

// search finds the transfer by its memo. decisive is as in readReceipt.
func (t transfer) search(ctx context.Context, q *evm.Inquiry) (found pipeline.Settlement, decisive bool, err error) {
	var topics [][]common.Hash
	for _, topic := range t.topics() {
		topics = append(topics, []common.Hash{topic})
	}
	// A node refuses an expiry that is minutes ahead, so no payment is made while its clock is far behind ours.
	q.NoLookBack = true
	event, err := q.Search(ctx, t.Token, topics)
	if event == nil || err != nil {
		return found, false, err
	}
	found, decisive, err = t.readReceipt(ctx, q, event.Transaction)
	if !decisive {
		found.Reason = "the node lists the transfer in " + event.Transaction.Hex() + ", and has no receipt for it"
	}
	return found, true, err
}

// readReceipt reads what a transaction did. decisive says that it has run, so that money may have moved.
func (t transfer) readReceipt(
	ctx context.Context, q *evm.Inquiry, hash common.Hash,
) (found pipeline.Settlement, decisive bool, err error) {
	mined, err := q.Node.Receipt(ctx, hash)
	if err != nil || mined == nil || mined.Status == 0 {
		return found, false, err
	}
	found.Reference = hash.Hex()
	if !t.isIn(mined) {
		found.Reason = reasonNoTransfer
		return found, true, nil
	}
	if err := q.Confirmed(mined); err != nil {
		found.Reason = err.Error()
		return found, true, nil
	}
	found.Verdict = pipeline.Settled
	return found, true, nil
}
