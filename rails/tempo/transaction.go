package tempo

import (
	"errors"
	"fmt"
	"math/big"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/rlp"
)

const (
	// transactionType is the first byte of a Tempo transaction. An RLP list follows it.
	transactionType = 0x76
	// maxTransactionBytes leaves room for an access key's authorization. A payment without one takes about 300.
	maxTransactionBytes = 4 << 10
)

// body is what the buyer signs, with the fields in their order on the wire.
type body struct {
	ChainID        uint64
	MaxPriorityFee *big.Int
	MaxFee         *big.Int
	Gas            uint64
	Calls          []call
	AccessList     []rlp.RawValue
	NonceKey       *big.Int
	Nonce          uint64
	// ValidBefore and ValidAfter are Unix times, or zero for no limit.
	ValidBefore, ValidAfter uint64
	FeeToken                []byte
	// FeePayer is an empty string, unless somebody else is to pay the fee.
	FeePayer rlp.RawValue
	// Delegations would give accounts code, as in EIP-7702.
	Delegations []rlp.RawValue
	// KeyAuthorization, if there is one, registers the access key that signs.
	KeyAuthorization rlp.RawValue `rlp:"optional"`
}

type call struct {
	To    common.Address
	Value *big.Int
	Data  []byte
}

// transaction is a signed transaction whose signature has been checked.
type transaction struct {
	body
	signer
	// raw is its one accepted spelling, whose hash names it on the chain.
	raw []byte
}

// expiringNonceKey says that a transaction is guarded against replay by its expiry, and not by a counter.
var expiringNonceKey = common.MaxHash.Big()

// decodeTransaction reads a transaction and checks its signature. It refuses any spelling but the
// canonical one: a node accepts some others, and mines them under a hash that we could not know.
func decodeTransaction(raw []byte) (*transaction, error) {
	if len(raw) > maxTransactionBytes {
		return nil, fmt.Errorf("the transaction is over %d bytes", maxTransactionBytes)
	}
	if len(raw) == 0 || raw[0] != transactionType {
		return nil, errors.New("the transaction is not of Tempo's own type, 0x76")
	}
	unsigned, signature, err := splitSignature(raw[1:])
	if err != nil {
		return nil, errMalformed
	}
	tx := &transaction{raw: raw}
	if err := rlp.DecodeBytes(unsigned, &tx.body); err != nil {
		return nil, errMalformed
	}
	// A fee payer's presence changes what is signed, so this comes before the signature.
	if string(tx.FeePayer) != string(rlp.EmptyString) {
		return nil, errors.New("the transaction has a fee payer; the buyer must pay its fee")
	}
	tx.signer, err = recoverSigner(signedHash(unsigned), signature)
	if err != nil {
		return nil, err
	}
	return tx, nil
}

var errMalformed = errors.New("the transaction is not a signed Tempo transaction in canonical RLP")

// splitSignature takes the last item off a list.
func splitSignature(list []byte) (unsigned, signature []byte, err error) {
	var items []rlp.RawValue
	if err := rlp.DecodeBytes(list, &items); err != nil {
		return nil, nil, err
	}
	if len(items) == 0 {
		return nil, nil, errMalformed
	}
	last := len(items) - 1
	if err := rlp.DecodeBytes(items[last], &signature); err != nil {
		return nil, nil, err
	}
	unsigned, err = rlp.EncodeToBytes(items[:last])
	return unsigned, signature, err
}

// signedHash is what is signed for the encoding of a body.
func signedHash(unsigned []byte) common.Hash {
	return crypto.Keccak256Hash([]byte{transactionType}, unsigned)
}

// sign returns the transaction's bytes.
func (b *body) sign(sign func(common.Hash) ([]byte, error)) ([]byte, error) {
	unsigned, err := rlp.EncodeToBytes(b)
	if err != nil {
		return nil, err
	}
	signature, err := sign(signedHash(unsigned))
	if err != nil {
		return nil, err
	}
	var items []any
	if err := rlp.DecodeBytes(unsigned, &items); err != nil {
		return nil, err
	}
	signed, err := rlp.EncodeToBytes(append(items, signature))
	return append([]byte{transactionType}, signed...), err
}
