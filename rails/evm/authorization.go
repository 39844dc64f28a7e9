package evm

import (
	"bytes"
	"encoding/hex"
	"errors"
	"math/big"

	"github.com/ethereum/go-ethereum/common"
	"github.com/holiman/uint256"
)

// Authorization is what a buyer signs under EIP-3009. It decodes every spelling of a value that a
// facilitator might accept, and encodes just one, so that the facilitator judges what we checked.
type Authorization struct {
	From        Address `json:"from"`
	To          Address `json:"to"`
	Value       Number  `json:"value"`
	ValidAfter  Number  `json:"validAfter"`
	ValidBefore Number  `json:"validBefore"`
	Nonce       *Nonce  `json:"nonce"`
}

// Address is an account in a buyer's payload.
type Address common.Address

// Nonce is the 32 bytes that make an authorization unique to its signer.
type Nonce common.Hash

// Signature is an ECDSA signature, or a smart wallet's of any length.
type Signature []byte

// Number is a 256-bit integer, written in decimal or hexadecimal, quoted or not.
type Number struct{ value uint256.Int }

// UnmarshalText implements encoding.TextUnmarshaler.
func (a *Address) UnmarshalText(text []byte) error { return decodeHex(a[:], text) }

// UnmarshalText implements encoding.TextUnmarshaler.
func (n *Nonce) UnmarshalText(text []byte) error { return decodeHex(n[:], text) }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Signature) UnmarshalText(text []byte) error {
	*s = make([]byte, len(trimHexPrefix(text))/2)
	return decodeHex(*s, text)
}

// UnmarshalJSON implements json.Unmarshaler.
func (n *Number) UnmarshalJSON(text []byte) error {
	const longest = 128
	text = bytes.Trim(text, `"`)
	digits, base := trimHexPrefix(text), 10
	if len(digits) != len(text) {
		base = 16
	}
	if len(digits) <= longest {
		if value, ok := new(big.Int).SetString(string(digits), base); ok && value.Sign() >= 0 && !n.value.SetFromBig(value) {
			return nil
		}
	}
	return errors.New("not a whole number of at most 256 bits")
}

// seconds reads the number as a Unix time, saturating far in the future.
func (n *Number) seconds() int64 {
	const farFuture = 1 << 40
	if !n.value.LtUint64(farFuture) {
		return farFuture
	}
	return int64(n.value.Uint64())
}

func trimHexPrefix(text []byte) []byte {
	if len(text) >= 2 && text[0] == '0' && (text[1] == 'x' || text[1] == 'X') {
		return text[2:]
	}
	return text
}

func decodeHex(into, text []byte) error {
	digits := trimHexPrefix(text)
	if len(digits) == 2*len(into) {
		if _, err := hex.Decode(into, digits); err == nil {
			return nil
		}
	}
	return errors.New("not hexadecimal of the right length")
}

// payload writes the x402 "exact" payload, given the checksummed addresses. Every value is
// hexadecimal or decimal, so none needs escaping.
func (a *Authorization) payload(signature Signature, from, to string) []byte {
	b := make([]byte, 0, 320+2*len(signature))
	b = hex.AppendEncode(append(b, `{"signature":"0x`...), signature)
	b = append(append(b, `","authorization":{"from":"`...), from...)
	b = append(append(b, `","to":"`...), to...)
	b = append(append(b, `","value":"`...), a.Value.value.Dec()...)
	b = append(append(b, `","validAfter":"`...), a.ValidAfter.value.Dec()...)
	b = append(append(b, `","validBefore":"`...), a.ValidBefore.value.Dec()...)
	b = hex.AppendEncode(append(b, `","nonce":"0x`...), a.Nonce[:])
	return append(b, `"}}`...)
}
