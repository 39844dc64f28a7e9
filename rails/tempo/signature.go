package tempo

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/sha256"
	"errors"
	"math/big"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
)

// A signature of 65 bytes is by secp256k1. Any other begins with its kind.
const (
	p256Kind      = 0x01
	accessKeyKind = 0x04
)

// signer is who signed a transaction.
type signer struct {
	// account is the one that pays.
	account common.Address
	// accessKey is zero if the account's own key signed. Otherwise the signature only claims the
	// account, and the chain knows whether the claim is true.
	accessKey common.Address
}

func (s signer) byAccessKey() bool { return s.accessKey != (common.Address{}) }

var (
	errBadSignature = errors.New("the transaction's signature is not valid")
	errRespelled    = errors.New("the transaction's signature is not in canonical form")
	errOtherKind    = errors.New("the transaction's signature is of a kind that is not accepted; " +
		"sign with a secp256k1 or P-256 key, or with an access key of either kind")
)

// recoverSigner checks a signature of a transaction's hash.
func recoverSigner(hash common.Hash, signature []byte) (signer, error) {
	const accessKeyPrefix = 1 + common.AddressLength
	if len(signature) == crypto.SignatureLength || len(signature) < accessKeyPrefix || signature[0] != accessKeyKind {
		account, err := recoverKey(hash, signature)
		return signer{account: account}, err
	}
	account := common.Address(signature[1:accessKeyPrefix])
	// An access key signs the account too, so its signature cannot be moved to another that trusts it.
	bound := crypto.Keccak256Hash([]byte{accessKeyKind}, hash[:], account[:])
	key, err := recoverKey(bound, signature[accessKeyPrefix:])
	return signer{account: account, accessKey: key}, err
}

// recoverKey returns the address of the key that signed a hash.
func recoverKey(hash common.Hash, signature []byte) (common.Address, error) {
	const p256Length = 130
	switch {
	case len(signature) == crypto.SignatureLength:
		return recoverSecp256k1(hash, signature)
	case len(signature) == p256Length && signature[0] == p256Kind:
		return verifyP256(hash, signature[1:])
	}
	return common.Address{}, errOtherKind
}

// recoverSecp256k1 reads r, s and v.
func recoverSecp256k1(hash common.Hash, signature []byte) (common.Address, error) {
	const recoveryIDBase = 27
	const lowSOnly = true
	r, s := scalars(signature)
	recoveryID := signature[crypto.RecoveryIDOffset] - recoveryIDBase
	if !crypto.ValidateSignatureValues(recoveryID, r, s, lowSOnly) {
		return common.Address{}, errRespelled
	}
	key, err := crypto.Ecrecover(hash[:], slices.Concat(signature[:crypto.RecoveryIDOffset], []byte{recoveryID}))
	if err != nil {
		return common.Address{}, errBadSignature
	}
	return addressOf(key[1:]), nil
}

var halfP256Order = new(big.Int).Rsh(elliptic.P256().Params().N, 1)

// verifyP256 reads r, s, the public key's x and y, and a flag. The flag says that the hash was hashed
// again before it was signed, as Web Crypto does.
func verifyP256(hash common.Hash, signature []byte) (common.Address, error) {
	const uncompressedPoint = 0x04
	r, s := scalars(signature)
	point := signature[64:128]
	prehashed := signature[128]
	if s.Cmp(halfP256Order) > 0 || prehashed > 1 {
		return common.Address{}, errRespelled
	}
	if prehashed == 1 {
		hash = sha256.Sum256(hash[:])
	}
	key, err := ecdsa.ParseUncompressedPublicKey(elliptic.P256(), slices.Concat([]byte{uncompressedPoint}, point))
	if err != nil || !ecdsa.Verify(key, hash[:], r, s) {
		return common.Address{}, errBadSignature
	}
	return addressOf(point), nil
}

func scalars(signature []byte) (r, s *big.Int) {
	return new(big.Int).SetBytes(signature[:32]), new(big.Int).SetBytes(signature[32:64])
}

// addressOf derives an address from a public key's x and y, on either curve.
func addressOf(point []byte) common.Address { return common.BytesToAddress(crypto.Keccak256(point)) }
