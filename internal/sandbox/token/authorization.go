package token

import (
	"crypto/ecdsa"
	"encoding/json"
	"math/big"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"
)

// Domain is the EIP-712 domain that a signature is made for.
type Domain struct {
	Name, Version string
	ChainID       int64
	Contract      common.Address
}

// OwnDomain is the domain of the sandbox's token.
var OwnDomain = Domain{Name: "USDC", Version: "2", ChainID: ChainID, Contract: Address}

// Authorization is an EIP-3009 permission to make one transfer. Times are Unix seconds.
type Authorization struct {
	From        common.Address `json:"from"`
	To          common.Address `json:"to"`
	Value       int64          `json:"value,string"`
	ValidAfter  int64          `json:"validAfter,string"`
	ValidBefore int64          `json:"validBefore,string"`
	Nonce       common.Hash    `json:"nonce"`
}

// MarshalJSON writes addresses with their checksums, as stock clients do.
func (a Authorization) MarshalJSON() ([]byte, error) {
	type plain Authorization
	return json.Marshal(struct {
		From string `json:"from"`
		To   string `json:"to"`
		plain
	}{a.From.Hex(), a.To.Hex(), plain(a)})
}

// Signed is an authorization with its signature: the payload of an x402 payment.
type Signed struct {
	Signature     hexutil.Bytes `json:"signature"`
	Authorization Authorization `json:"authorization"`
}

// Sign signs the authorization.
func (a Authorization) Sign(key *ecdsa.PrivateKey, domain Domain) Signed {
	message := HashStruct(
		"TransferWithAuthorization(address from,address to,uint256 value,uint256 validAfter,uint256 validBefore,bytes32 nonce)",
		a.From[:], a.To[:], Number(a.Value), Number(a.ValidAfter), Number(a.ValidBefore), a.Nonce[:])
	return Signed{Signature: domain.sign(key, message), Authorization: a}
}

// Call encodes the contract call that makes the transfer.
func (s Signed) Call() []byte {
	a := s.Authorization
	return Call("transferWithAuthorization(address,address,uint256,uint256,uint256,bytes32,bytes)",
		a.From, a.To, big.NewInt(a.Value), big.NewInt(a.ValidAfter), big.NewInt(a.ValidBefore), a.Nonce, []byte(s.Signature))
}

// Cancellation encodes the contract call that makes one of key's nonces unusable.
func Cancellation(key *ecdsa.PrivateKey, nonce common.Hash) []byte {
	authorizer := crypto.PubkeyToAddress(key.PublicKey)
	message := HashStruct("CancelAuthorization(address authorizer,bytes32 nonce)", authorizer[:], nonce[:])
	return Call("cancelAuthorization(address,bytes32,bytes)", authorizer, nonce, OwnDomain.sign(key, message))
}

func (d Domain) sign(key *ecdsa.PrivateKey, message []byte) []byte {
	separator := HashStruct("EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)",
		crypto.Keccak256([]byte(d.Name)), crypto.Keccak256([]byte(d.Version)), Number(d.ChainID), d.Contract[:])
	return SignMessage(key, separator, message)
}

// SignMessage signs an EIP-712 message in the domain that has this separator.
func SignMessage(key *ecdsa.PrivateKey, separator, message []byte) []byte {
	signature := must(crypto.Sign(crypto.Keccak256([]byte("\x19\x01"), separator, message), key))
	signature[crypto.RecoveryIDOffset] += 27
	return signature
}

// HashStruct is EIP-712's hashStruct, for fields of at most 32 bytes.
func HashStruct(typ string, fields ...[]byte) []byte {
	encoded := crypto.Keccak256([]byte(typ))
	for _, field := range fields {
		encoded = append(encoded, common.LeftPadBytes(field, 32)...)
	}
	return crypto.Keccak256(encoded)
}

// Number encodes a field for HashStruct.
func Number(n int64) []byte { return big.NewInt(n).Bytes() }
