package tempo

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"math/big"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
)

// Key signs for an account.
type Key interface {
	// Account is the one that pays.
	Account() common.Address
	Sign(common.Hash) []byte
}

// Secp256k1 is an Ethereum key.
type Secp256k1 struct{ *ecdsa.PrivateKey }

// Account implements Key.
func (k Secp256k1) Account() common.Address { return crypto.PubkeyToAddress(k.PublicKey) }

// Sign implements Key.
func (k Secp256k1) Sign(hash common.Hash) []byte {
	signature := must(crypto.Sign(hash[:], k.PrivateKey))
	signature[64] += 27
	return signature
}

// P256 is a key on the curve of passkeys.
type P256 struct {
	key *ecdsa.PrivateKey
	// Prehash signs as Web Crypto does, which hashes its input again.
	Prehash bool
}

// NewP256 makes a key.
func NewP256() P256 { return P256{key: must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))} }

func (k P256) point() []byte { return must(k.key.PublicKey.Bytes())[1:] }

// Account implements Key.
func (k P256) Account() common.Address { return common.BytesToAddress(crypto.Keccak256(k.point())) }

// Sign implements Key.
func (k P256) Sign(hash common.Hash) []byte {
	flag := []byte{0}
	if k.Prehash {
		hash = sha256.Sum256(hash[:])
		flag[0] = 1
	}
	r, s, err := ecdsa.Sign(rand.Reader, k.key, hash[:])
	if err != nil {
		panic(err)
	}
	if isHigh(s) {
		s.Sub(elliptic.P256().Params().N, s)
	}
	return slices.Concat([]byte{1}, common.BigToHash(r).Bytes(), common.BigToHash(s).Bytes(), k.point(), flag)
}

func isHigh(s *big.Int) bool { return new(big.Int).Lsh(s, 1).Cmp(elliptic.P256().Params().N) > 0 }

// AccessKey signs for another's account. It can spend only once that account has authorized it.
type AccessKey struct {
	Owner common.Address
	Key   Key
}

// Account implements Key.
func (k AccessKey) Account() common.Address { return k.Owner }

// Sign implements Key.
func (k AccessKey) Sign(hash common.Hash) []byte {
	return slices.Concat([]byte{4}, k.Owner[:], k.Key.Sign(keychainHash(hash, k.Owner)))
}

func keychainHash(hash common.Hash, owner common.Address) common.Hash {
	return crypto.Keccak256Hash([]byte{4}, hash[:], owner[:])
}

// AuthorizedBy returns the leave that a transaction can carry, to register the key for an hour.
func (k AccessKey) AuthorizedBy(owner Key) *KeyAuthorization {
	grant := Grant{ChainID: ChainID, Key: k.Key.Account(), Expiry: uint64(time.Now().Add(time.Hour).Unix())}
	if _, ok := k.Key.(P256); ok {
		grant.KeyType = 1
	}
	return &KeyAuthorization{Grant: grant, Signature: owner.Sign(crypto.Keccak256Hash(encode(grant)))}
}

var errSignature = errors.New("failed to recover the signer")

// recoverSender returns a signature's account, and the key that made it. Like a real node, it takes a
// recovery id of 0 or 1 too, which it rewrites in place as 27 or 28.
func recoverSender(hash common.Hash, signature []byte) (account, key common.Address, err error) {
	if len(signature) > 65 && signature[0] == 4 {
		account = common.Address(signature[1:21])
		key, err = recoverKey(keychainHash(hash, account), signature[21:])
		return account, key, err
	}
	key, err = recoverKey(hash, signature)
	return key, key, err
}

func recoverKey(hash common.Hash, signature []byte) (common.Address, error) {
	scalar := func(at int) *big.Int { return new(big.Int).SetBytes(signature[at : at+32]) }
	switch {
	case len(signature) == 65:
		id := signature[64] % 27
		signature[64] = id + 27
		public, err := crypto.SigToPub(hash[:], append(slices.Clone(signature[:64]), id))
		if err == nil && crypto.ValidateSignatureValues(id, scalar(0), scalar(32), true) {
			return crypto.PubkeyToAddress(*public), nil
		}
	case len(signature) == 130 && signature[0] == 1:
		if signature[129] != 0 {
			hash = sha256.Sum256(hash[:])
		}
		point := signature[65:129]
		public, err := ecdsa.ParseUncompressedPublicKey(elliptic.P256(), append([]byte{4}, point...))
		if err == nil && !isHigh(scalar(33)) && ecdsa.Verify(public, hash[:], scalar(1), scalar(33)) {
			return common.BytesToAddress(crypto.Keccak256(point)), nil
		}
	}
	return common.Address{}, errSignature
}
