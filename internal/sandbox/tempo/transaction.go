package tempo

import (
	"errors"
	"math/big"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/rlp"
)

const transactionType = 0x76

// ExpiringNonce is the nonce key of a transaction that its expiry guards against replay.
var ExpiringNonce = common.MaxHash.Big()

// Transaction is Tempo's own type, without its signature.
type Transaction struct {
	ChainID                 uint64
	MaxPriorityFee, MaxFee  uint64
	Gas                     uint64
	Calls                   []Call
	AccessList              []rlp.RawValue
	NonceKey                *big.Int
	Nonce                   uint64
	ValidBefore, ValidAfter uint64
	FeeToken                []byte
	FeePayer                []byte
	AuthorizationList       []rlp.RawValue
	KeyAuthorization        *KeyAuthorization `rlp:"optional"`
}

// Call is one of a transaction's calls.
type Call struct {
	To    common.Address
	Value uint64
	Data  []byte
}

// KeyAuthorization is an account's signed leave for an access key to spend.
type KeyAuthorization struct {
	Grant     Grant
	Signature []byte
}

// Grant is what a KeyAuthorization says.
type Grant struct {
	ChainID uint64
	KeyType uint8
	Key     common.Address
	Expiry  uint64
}

// NewTransaction returns a transaction that a node takes until the given Unix time.
func NewTransaction(validBefore int64, calls ...Call) Transaction {
	return Transaction{
		ChainID: ChainID, MaxFee: baseFee, Gas: 2 * transferGas, Calls: calls,
		NonceKey: ExpiringNonce, ValidBefore: uint64(validBefore),
	}
}

// TransferWithMemo returns the call that pays pathUSD.
func TransferWithMemo(to common.Address, amount int64, memo common.Hash) Call {
	return Call{To: Token, Data: slices.Concat([]byte(transferWithMemo), word(to).Bytes(), number(amount).Bytes(), memo[:])}
}

// Sign returns the bytes that are sent to a node.
func (t Transaction) Sign(key Key) []byte { return t.With(key.Sign(t.Hash())) }

// Hash is what is signed.
func (t Transaction) Hash() common.Hash {
	return crypto.Keccak256Hash([]byte{transactionType}, encode(t))
}

// With returns the transaction's bytes with any signature.
func (t Transaction) With(signature []byte) []byte {
	fields, _, _ := rlp.SplitList(encode(t)) // a struct is a list
	list := rlp.NewEncoderBuffer(nil)
	start := list.List()
	_, _ = list.Write(fields)
	list.WriteBytes(signature)
	list.ListEnd(start)
	return list.AppendToBytes([]byte{transactionType})
}

var errUndecodable = errors.New("failed to decode signed transaction")

// Parse is the reverse of With.
func Parse(raw []byte) (t Transaction, signature []byte, err error) {
	var fields []rlp.RawValue
	if len(raw) == 0 || raw[0] != transactionType || rlp.DecodeBytes(raw[1:], &fields) != nil || len(fields) == 0 {
		return t, nil, errUndecodable
	}
	end := len(fields) - 1
	if rlp.DecodeBytes(encode(fields[:end]), &t) != nil || rlp.DecodeBytes(fields[end], &signature) != nil {
		return t, nil, errUndecodable
	}
	return t, signature, nil
}

func encode(value any) []byte { return must(rlp.EncodeToBytes(value)) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
