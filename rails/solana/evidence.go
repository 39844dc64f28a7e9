package solana

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/noderpc"
)

// evidence is enough to find a payment on the chain, and not to make it.
type evidence struct {
	// message is the hash of the transaction's message.
	message   [sha256.Size]byte
	blockhash blockhash
	// source is the token account that pays. Its history is usually far shorter than the merchant's.
	source   address
	mint     address
	decimals int
	// memo is the start of the transaction's memo. A node lists memos, which spares fetching other transactions.
	memo string
}

// evidenceTag is the first byte of the evidence in the journal.
const evidenceTag = 'S'

// keptMemo is the length of the random memos that the official clients write.
const keptMemo = 32

func newEvidence(tx *transaction, paid transfer) evidence {
	// A node may render anything but letters and digits in its own way.
	memo := paid.memo[:min(len(paid.memo), keptMemo)]
	if end := bytes.IndexFunc(memo, func(r rune) bool { return !isAlphanumeric(r) }); end >= 0 {
		memo = memo[:end]
	}
	return evidence{
		message: sha256.Sum256(tx.message), blockhash: tx.blockhash,
		source: paid.source, mint: paid.mint, decimals: paid.decimals, memo: string(memo),
	}
}

func isAlphanumeric(r rune) bool {
	return '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
}

// fields are what lies between the tag and decimals at the start, and the memo at the end.
func (e *evidence) fields() [][]byte {
	return [][]byte{e.message[:], e.blockhash[:], e.source[:], e.mint[:]}
}

func (e evidence) encode() []byte {
	return slices.Concat([]byte{evidenceTag, byte(e.decimals)}, slices.Concat(e.fields()...), []byte(e.memo))
}

func decodeEvidence(stored []byte) (evidence, error) {
	var e evidence
	r := reader{rest: stored}
	tag := r.byte()
	e.decimals = int(r.byte())
	for _, field := range e.fields() {
		copy(field, r.take(len(field)))
	}
	if tag != evidenceTag || r.err != nil {
		return evidence{}, fmt.Errorf("%w: the record holds no Solana transaction", pipeline.ErrNoEvidence)
	}
	e.memo = string(r.rest)
	return e, nil
}

// Investigate implements pipeline.Investigator.
//
//	the message is in a final block since the sale, and worked       settled
//	it is in a final block, and failed                               refused
//	its blockhash has expired in a final block, and it is absent
//	  from a history that reaches back to before the sale            refused
//	anything else                                                    unknown
func (m *exact) Investigate(ctx context.Context, tx *journal.Transaction) (pipeline.Settlement, error) {
	n, recorded, err := m.recall(&tx.Payment)
	if err != nil {
		return pipeline.Settlement{}, err
	}
	final, err := n.node.newest(ctx, finalized)
	if err != nil {
		return pipeline.Settlement{}, err
	}
	// The chain's clock has been known to fall many minutes behind.
	behind := max(time.Since(final.time), 0)
	q := inquiry{
		evidence: recorded, node: n.node, tx: tx, final: final, earliest: tx.CreatedAt.Add(-behind - noderpc.ClockSlack),
	}

	// The facilitator's signature, when there is one, saves the search. It is only a hint.
	if hint, ok := parseSignature(tx.Payment.Reference); ok {
		found, err := q.node.transaction(ctx, hint)
		if err != nil {
			return pipeline.Settlement{}, err
		}
		if found != nil && q.isPayment(found) {
			return q.classify(hint, found), nil
		}
	}

	// This comes before the search, or the payment could be made between the two.
	expired, err := q.hasExpired(ctx)
	if err != nil {
		return pipeline.Settlement{}, err
	}
	return q.search(ctx, expired)
}

// inquiry reads the chain on behalf of one recorded payment.
type inquiry struct {
	evidence
	node *node
	tx   *journal.Transaction
	// final is the newest final block when the inquiry began.
	final block
	// earliest is a time, by the chain's clock, that is surely before the sale.
	earliest time.Time
}

// hasExpired reports whether the payment can no longer be made. A node also calls a blockhash invalid that it
// has not reached yet. So its final blocks must be later than the sale, and its newest ones must agree.
func (q inquiry) hasExpired(ctx context.Context) (bool, error) {
	if q.final.time.Unix() < q.tx.Payment.PayableUntil.Unix() {
		return false, nil
	}
	for _, sure := range []commitment{finalized, processed} {
		live, err := q.node.isLive(ctx, q.blockhash, options{Commitment: sure, MinSlot: q.final.slot})
		if err != nil || live {
			return false, err
		}
	}
	return true, nil
}

// search looks for the payment among the source account's transactions.
func (q inquiry) search(ctx context.Context, expired bool) (pipeline.Settlement, error) {
	complete := false
	for listed, err := range q.node.history(ctx, q.source, q.final.slot) {
		if err != nil {
			return pipeline.Settlement{}, err
		}
		if listed.isBefore(q.earliest) {
			complete = true
			break
		}
		if listed.Memo != "" && !strings.Contains(listed.Memo, q.memo) {
			continue
		}
		found, err := q.node.listedTransaction(ctx, listed.ID)
		if err != nil {
			return pipeline.Settlement{}, err
		}
		if q.isPayment(found) {
			return q.classify(listed.ID, found), nil
		}
	}

	if !expired {
		return pipeline.Settlement{Reason: "not paid so far, and not yet known to have expired"}, nil
	}
	if !complete {
		start, err := q.node.historyStart(ctx)
		if err != nil {
			return pipeline.Settlement{}, err
		}
		if start.After(q.earliest) {
			return pipeline.Settlement{Reason: "not found, but the node's history does not reach back to the sale"}, nil
		}
	}
	return pipeline.Settlement{Verdict: pipeline.Refused, Reason: "the transaction expired unused"}, nil
}

// isPayment reports whether a transaction has the payment's message. One that cannot be decoded does not.
func (q inquiry) isPayment(found *landed) bool {
	tx, err := decodeTransaction(found.Raw.bytes)
	return err == nil && sha256.Sum256(tx.message) == q.message
}

// classify says what the payment's own transaction came to.
func (q inquiry) classify(id signature, found *landed) pipeline.Settlement {
	final := found.Slot <= q.final.slot
	switch failed := found.Meta.Error.happened; {
	case found.Time != 0 && found.Time < q.earliest.Unix():
		// Only a facilitator that overlooked both its expiry and its use would have verified it.
		return pipeline.Settlement{Reason: "the transaction is " + id.String() + ", which was made before this sale"}
	case failed && final:
		return pipeline.Settlement{Verdict: pipeline.Refused, Reason: "the transaction failed, as " + id.String()}
	case failed:
		return pipeline.Settlement{Reason: "the transaction failed, in a block that is not final yet"}
	case final:
		return pipeline.Settlement{Verdict: pipeline.Settled, Reference: id.String()}
	}
	return pipeline.Settlement{Reference: id.String(), Reason: "the transfer is in a block that is not final yet"}
}
