// Package solana is a small stand-in for a Solana cluster that poses as devnet: a ledger of
// tokens, and a node that serves it. It checks signatures, balances, expiry and repeats as a
// validator does. It runs no programs, and knows nothing of SOL or of fees.
package solana

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"fmt"

	"filippo.io/edwards25519"
	"github.com/mr-tron/base58"
)

// Devnet's names.
const (
	Network     = "solana:EtWTRABZaYq6iMfeYKouRu166VU2xqa1"
	NetworkV1   = "solana-devnet"
	genesisHash = "EtWTRABZaYq6iMfeYKouRu166VU2xqa1wcaWoxPkrZBG"
)

// Key is an account's address, or a blockhash.
type Key [32]byte

// Well-known accounts.
var (
	SystemProgram     = Key{}
	ComputeBudget     = mustKey("ComputeBudget111111111111111111111111111111")
	TokenProgram      = mustKey("TokenkegQfeZyiNwAJbNbGKPFXCWuBvf9Ss623VQ5DA")
	Token2022Program  = mustKey("TokenzQdBNbLqP5VEhdkAS6EPFLC1PHnBqCXEpPxuEb")
	MemoProgram       = mustKey("MemoSq4gqABAXKb96qnH8TysNcWxMyWCqXgDLGmfcHr")
	Lighthouse        = mustKey("L2TExMFKdjpN9kozasaurPirfHy9P8sbXoAN1qA3S95")
	associatedProgram = mustKey("ATokenGPvbdGVxr1b2hvZbsiqW5xWH25efTNsLJA8knL")

	// ExampleMerchant is the wallet that the examples are paid at. Nobody has its key.
	ExampleMerchant = Key(bytes.Repeat([]byte{0x22}, len(Key{})))
)

// Mint is a token.
type Mint struct {
	Address, Program Key
	Decimals         byte
	// FeeBasisPoints is only announced, in Token-2022's extension. No transfer is charged it.
	FeeBasisPoints uint16
}

// Devnet's dollars, one on each token program.
var (
	USDC  = Mint{Address: mustKey("4zMMC9srt5Ri5X14GAgXhaHii3GnPAEERYPJgZJDncDU"), Program: TokenProgram, Decimals: 6}
	PYUSD = Mint{Address: mustKey("CXk2AMBfi3TwaEL2468s6zP8xq9NxTXjp9gjMgzeUynM"), Program: Token2022Program, Decimals: 6}
)

// AccountOf returns a wallet's associated token account.
func (m Mint) AccountOf(wallet Key) Key {
	for bump := 255; ; bump-- {
		hash := sha256.New()
		for _, seed := range [][]byte{wallet[:], m.Program[:], m.Address[:], {byte(bump)}, associatedProgram[:]} {
			hash.Write(seed)
		}
		hash.Write([]byte("ProgramDerivedAddress"))
		derived := hash.Sum(nil)
		if _, offCurve := new(edwards25519.Point).SetBytes(derived); offCurve != nil {
			return Key(derived)
		}
	}
}

func (k Key) String() string { return base58.Encode(k[:]) }

// MarshalText implements encoding.TextMarshaler.
func (k Key) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (k *Key) UnmarshalText(text []byte) error {
	decoded, err := base58.Decode(string(text))
	if err != nil || len(decoded) != len(k) {
		return fmt.Errorf("%.50q is not a Solana address", text)
	}
	*k = Key(decoded)
	return nil
}

func mustKey(text string) (k Key) {
	if err := k.UnmarshalText([]byte(text)); err != nil {
		panic(err)
	}
	return k
}

// Keypair is an account that can sign.
type Keypair struct {
	Address Key
	Secret  ed25519.PrivateKey
}

// NewKeypair makes an account with a random key.
func NewKeypair() Keypair {
	seed := make([]byte, ed25519.SeedSize)
	_, _ = rand.Read(seed) // it never fails
	return KeypairFrom(seed)
}

// KeypairFrom returns the account of a 32-byte seed.
func KeypairFrom(seed []byte) Keypair {
	secret := ed25519.NewKeyFromSeed(seed)
	return Keypair{Address: Key(secret.Public().(ed25519.PublicKey)), Secret: secret}
}

// PrivateKey returns the key as other clients take it: 64 bytes in base58.
func (k Keypair) PrivateKey() string { return base58.Encode(k.Secret) }
