package evm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// clockSlack is how far our clock may be from the chain's before doctor fails it.
const clockSlack = 2 * time.Minute

const authorizationState = "authorizationState(address,bytes32)"

var (
	transferEvent  = topic("Transfer(address,address,uint256)")
	usedEvent      = topic("AuthorizationUsed(address,bytes32)")
	cancelledEvent = topic("AuthorizationCanceled(address,bytes32)")
)

func topic(signature string) common.Hash { return crypto.Keccak256Hash([]byte(signature)) }

func word(address common.Address) common.Hash { return common.BytesToHash(address[:]) }

// transfer is an authorization without its signature: enough to find it on chain, not to submit it.
type transfer struct {
	token, from, to common.Address
	value, nonce    common.Hash
}

// eip3009Evidence is the first byte of a transfer in the journal. Other ways to pay get their own.
const eip3009Evidence = 1

func (t *transfer) fields() [][]byte {
	return [][]byte{t.token[:], t.from[:], t.to[:], t.value[:], t.nonce[:]}
}

func (t transfer) evidence() []byte {
	return append([]byte{eip3009Evidence}, slices.Concat(t.fields()...)...)
}

// inquiry is one look at the chain on behalf of one payment.
type inquiry struct {
	transfer
	*Network
	tx   *journal.Transaction
	head block
}

func (t *Till) inquire(ctx context.Context, tx *journal.Transaction) (*inquiry, error) {
	q := &inquiry{Network: t.network(tx.Payment.Network), tx: tx}
	if q.Network == nil || q.node == nil {
		return nil, fmt.Errorf("%w: rail %s has no rpc for %s", pipeline.ErrNoEvidence, t.rail, tx.Payment.Network)
	}
	stored := tx.Payment.Evidence
	if len(stored) != len(q.evidence()) || stored[0] != eip3009Evidence {
		return nil, fmt.Errorf("%w: the record holds no EIP-3009 authorization", pipeline.ErrNoEvidence)
	}
	stored = stored[1:]
	for _, field := range q.fields() {
		stored = stored[copy(field, stored):]
	}
	var err error
	q.head, err = q.node.block(ctx, "latest")
	return q, err
}

// Investigate implements pipeline.Investigator.
//
//	the nonce was spent on our transfer, with enough confirmations       settled
//	it was cancelled, or spent on another transfer, in a final block     refused
//	it is unspent, and a final block is past the authorization's expiry  refused
//	anything else                                                        unknown
func (t *Till) Investigate(ctx context.Context, tx *journal.Transaction) (pipeline.Settlement, error) {
	q, err := t.inquire(ctx, tx)
	if err != nil {
		return pipeline.Settlement{}, err
	}
	// The facilitator's hash, when there is one, saves the search. It is only a hint.
	if hint, ok := parseHash(tx.Payment.Reference); ok {
		if found, spent, err := q.judge(ctx, hint); spent || err != nil {
			return found, err
		}
	}
	state, err := q.node.read(ctx, q.token, q.head.Number.String(), authorizationState, word(q.from), q.nonce)
	if err != nil {
		return pipeline.Settlement{}, err
	}
	if state == (common.Hash{}) {
		return q.judgeUnspent(ctx)
	}
	spending, err := q.search(ctx)
	if err != nil {
		return pipeline.Settlement{}, err
	}
	if spending != nil {
		if found, spent, err := q.judge(ctx, spending.Transaction); spent || err != nil {
			return found, err
		}
	}
	return pipeline.Settlement{Reason: "the nonce is spent, but the node shows no transaction that spent it"}, nil
}

// judgeUnspent needs no archive node: a spent nonce stays spent, so one that is unspent at the
// head was unspent in every final block below it.
func (q *inquiry) judgeUnspent(ctx context.Context) (pipeline.Settlement, error) {
	expiry := q.tx.Payment.PayableUntil
	if int64(q.head.Time) < expiry.Unix() {
		return pipeline.Settlement{Reason: "not paid so far, and payable until " + expiry.UTC().Format(time.RFC3339)}, nil
	}
	final, err := q.node.block(ctx, "finalized")
	if err != nil || int64(final.Time) < expiry.Unix() || final.Number > q.head.Number {
		return pipeline.Settlement{Reason: "expired unused, in blocks that are not final yet"}, err
	}
	return pipeline.Settlement{Verdict: pipeline.Refused, Reason: "the authorization expired unused"}, nil
}

func (q *inquiry) search(ctx context.Context) (*eventLog, error) {
	start, err := q.node.blockBefore(ctx, q.tx.CreatedAt.Add(-clockSlack), q.head)
	if err != nil {
		return nil, err
	}
	return q.node.firstLog(ctx, logFilter{
		Address: q.token,
		Topics:  [][]common.Hash{{usedEvent, cancelledEvent}, {word(q.from)}, {q.nonce}},
		From:    hexutil.Uint64(start),
		To:      q.head.Number,
	}, q.tx.Payment.PayableUntil)
}

// judge reads what a transaction did with the nonce, and reports whether it did anything.
func (q *inquiry) judge(ctx context.Context, hash common.Hash) (found pipeline.Settlement, spent bool, err error) {
	mined, err := q.node.receipt(ctx, hash)
	if err != nil {
		return found, false, err
	}
	events := q.tokenEvents(mined)
	at := slices.IndexFunc(events, func(e eventLog) bool {
		return e.is(usedEvent, word(q.from), q.nonce) || e.is(cancelledEvent, word(q.from), q.nonce)
	})
	if at < 0 {
		return found, false, nil
	}

	// One transaction can spend many nonces, so only the event right after ours is its transfer.
	var next eventLog
	if at+1 < len(events) {
		next = events[at+1]
	}
	switch {
	case events[at].Topics[0] == cancelledEvent:
		found.Reason = "the payer cancelled the authorization"
	case next.is(transferEvent, word(q.from), word(q.to)) && bytes.Equal(next.Data, q.value[:]):
		found.Reference = hash.Hex()
		if err := q.confirmed(mined); err != nil {
			found.Reason = err.Error()
		} else {
			found.Verdict = pipeline.Settled
		}
		return found, true, nil
	case len(next.Topics) == 0 || next.Topics[0] != transferEvent:
		found.Reason = "the nonce was spent in " + hash.Hex() + ", whose events do not show on what"
		return found, true, nil
	default:
		found.Reason = "the nonce was spent on another transfer"
	}
	found.Reason += ", in " + hash.Hex()
	final, err := q.node.block(ctx, "finalized")
	if err == nil && final.Number >= mined.Block {
		found.Verdict = pipeline.Refused
	}
	return found, true, err
}

func (q *inquiry) tokenEvents(mined *receipt) []eventLog {
	if mined == nil || mined.Status != 1 {
		return nil
	}
	return slices.DeleteFunc(mined.Logs, func(e eventLog) bool { return e.Address != q.token })
}

func (e eventLog) is(topics ...common.Hash) bool { return slices.Equal(e.Topics, topics) }

func (q *inquiry) confirmed(mined *receipt) error {
	if have := max(int64(q.head.Number)-int64(mined.Block)+1, 0); have < int64(q.confirmations) {
		return fmt.Errorf("the transfer has %d of %d confirmations", have, q.confirmations)
	}
	return nil
}

// CheckRefund implements pipeline.RefundChecker. The refund may come from any wallet but the
// payer's, since pay_to is often an address that the merchant cannot send from.
func (t *Till) CheckRefund(ctx context.Context, tx *journal.Transaction, reference string) error {
	hash, ok := parseHash(reference)
	if !ok {
		return errors.New("a refund's reference is its transaction hash: 0x and 64 hexadecimal digits")
	}
	q, err := t.inquire(ctx, tx)
	if err != nil {
		return err
	}
	mined, err := q.node.receipt(ctx, hash)
	if err != nil {
		return err
	}
	if mined == nil {
		return fmt.Errorf("%s has no mined transaction %s", q.Name, reference)
	}
	if !slices.ContainsFunc(q.tokenEvents(mined), func(e eventLog) bool {
		return len(e.Topics) == 3 && e.Topics[1] != word(q.from) &&
			e.is(transferEvent, e.Topics[1], word(q.from)) && bytes.Equal(e.Data, q.value[:])
	}) {
		return fmt.Errorf("%s does not transfer exactly %s to the payer, %s", reference, tx.Payment.Price, q.from)
	}
	if early, err := q.precedesPayment(ctx, mined); err != nil {
		return err
	} else if early {
		return fmt.Errorf("%s was made before the payment", reference)
	}
	return q.confirmed(mined)
}

// precedesPayment compares blocks, or clocks when an operator settled the payment without a hash.
func (q *inquiry) precedesPayment(ctx context.Context, mined *receipt) (bool, error) {
	if hash, ok := parseHash(q.tx.Payment.Reference); ok {
		if payment, err := q.node.receipt(ctx, hash); err != nil {
			return false, err
		} else if payment != nil {
			return mined.Block < payment.Block, nil
		}
	}
	minedIn, err := q.node.block(ctx, mined.Block.String())
	return int64(minedIn.Time) < q.tx.CreatedAt.Unix(), err
}
