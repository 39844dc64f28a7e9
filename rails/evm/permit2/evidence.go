package permit2

import (
	"context"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
)

// evidence is an authorization without its signature: enough to find it on chain, not to submit it.
// The amount is the payment's price, which for upto is not known until the call has ended.
type evidence struct {
	scheme          *scheme
	decimals        int
	token, from, to common.Address
	nonce           common.Hash
}

func newEvidence(s *scheme, network *evm.Network, from common.Address, nonce common.Hash) evidence {
	token := network.Token
	return evidence{scheme: s, decimals: token.Decimals, token: token.Address, from: from, to: network.PayTo, nonce: nonce}
}

// fields are what follows the tag and the decimals in the journal, in order.
func (e *evidence) fields() [][]byte { return [][]byte{e.token[:], e.from[:], e.to[:], e.nonce[:]} }

func (e evidence) encode() []byte {
	return append([]byte{e.scheme.evidenceTag, byte(e.decimals)}, slices.Concat(e.fields()...)...)
}

var errNoEvidence = fmt.Errorf("%w: the record holds no Permit2 authorization", pipeline.ErrNoEvidence)

func decodeEvidence(stored []byte) (evidence, error) {
	const length = 2 + 3*common.AddressLength + common.HashLength
	if len(stored) != length {
		return evidence{}, errNoEvidence
	}
	e := evidence{decimals: int(stored[1])}
	switch stored[0] {
	case exact.evidenceTag:
		e.scheme = exact
	case upto.evidenceTag:
		e.scheme = upto
	default:
		return evidence{}, errNoEvidence
	}
	rest := stored[2:]
	for _, field := range e.fields() {
		copy(field, rest)
		rest = rest[len(field):]
	}
	return e, nil
}

// transferOf returns the evidence of a recorded payment, and the transfer that it should cause.
func transferOf(payment *journal.Payment) (evidence, evm.Transfer, error) {
	e, err := decodeEvidence(payment.Evidence)
	if err != nil {
		return e, evm.Transfer{}, err
	}
	units, err := payment.Price.Amount.Units(e.decimals)
	if err != nil {
		return e, evm.Transfer{}, err
	}
	return e, evm.Transfer{Token: e.token, From: e.from, To: e.to, Value: common.BigToHash(units)}, nil
}

// UptoAmount returns what an upto payment takes, in its token's units. It returns "" for any other payment.
func UptoAmount(payment *journal.Payment) string {
	e, transfer, err := transferOf(payment)
	if err != nil || e.scheme != upto || !strings.HasPrefix(payment.Network, evm.IDPrefix) {
		return ""
	}
	return transfer.Value.Big().String()
}

// CheckRefund implements mechanism.Mechanism.
func (b base) CheckRefund(ctx context.Context, tx *journal.Transaction, amount money.Amount, reference string) error {
	_, paid, err := transferOf(&tx.Payment)
	if err != nil {
		return err
	}
	return b.CheckRefundOf(ctx, tx, paid, amount, reference)
}

// bitmapPosition says where Permit2 marks the nonce as spent: in which of the payer's words, and at which bit.
func (e evidence) bitmapPosition() (word common.Hash, bit int) {
	const bitsOfIndex = 8
	return common.BigToHash(new(big.Int).Rsh(e.nonce.Big(), bitsOfIndex)), int(e.nonce[common.HashLength-1])
}

// isSpent reports whether the nonce can no longer pay, at a block. That does not say that it has paid.
func (e evidence) isSpent(ctx context.Context, node *evm.Node, at string) (bool, error) {
	word, bit := e.bitmapPosition()
	bitmap, err := node.Read(ctx, permit2Address, at, "nonceBitmap(address,uint256)", evm.Word(e.from), word)
	return bitmap.Big().Bit(bit) == 1, err
}

var invalidationEvent = evm.Keccak("UnorderedNonceInvalidation(address,uint256,uint256)")

// isInvalidatedBy reports whether one of the payer's invalidation events covers the nonce.
func (e evidence) isInvalidatedBy(event evm.Event) bool {
	if len(event.Data) != 2*common.HashLength {
		return false
	}
	word, bit := e.bitmapPosition()
	mask := new(big.Int).SetBytes(event.Data[common.HashLength:])
	return common.Hash(event.Data[:common.HashLength]) == word && mask.Bit(bit) == 1
}
