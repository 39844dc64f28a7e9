package evm

import (
	"bytes"
	"encoding/hex"
	"errors"
	"math/big"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
)

// These are the values in a buyer's payload. Each decodes every spelling that a facilitator might
// accept, and encodes just one, so that the facilitator is asked about exactly what we checked.
type (
	// Address is an account.
	Address common.Address
	// Nonce is 32 bytes that make a message unique to its signer.
	Nonce common.Hash
	// Signature is an ECDSA signature, or a smart wallet's of any length.
	Signature []byte
	// Number is a 256-bit integer, written in decimal or hexadecimal, quoted or not.
	Number common.Hash
)

// MarshalText implements encoding.TextMarshaler.
func (a Address) MarshalText() ([]byte, error) { return []byte(common.Address(a).Hex()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (a *Address) UnmarshalText(text []byte) error { return decodeHex(a[:], text) }

// MarshalText implements encoding.TextMarshaler.
func (n Nonce) MarshalText() ([]byte, error) { return common.Hash(n).MarshalText() }

// UnmarshalText implements encoding.TextUnmarshaler.
func (n *Nonce) UnmarshalText(text []byte) error { return decodeHex(n[:], text) }

// MarshalText implements encoding.TextMarshaler.
func (s Signature) MarshalText() ([]byte, error) { return hexutil.Bytes(s).MarshalText() }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Signature) UnmarshalText(text []byte) error {
	*s = make([]byte, len(trimHexPrefix(text))/2)
	return decodeHex(*s, text)
}

// Big returns the number's value.
func (n Number) Big() *big.Int { return common.Hash(n).Big() }

// Seconds reads the number as a Unix time, saturating far in the future.
func (n Number) Seconds() int64 {
	const farFuture = 1 << 40
	value := n.Big()
	if !value.IsInt64() {
		return farFuture
	}
	return min(value.Int64(), farFuture)
}

// MarshalText implements encoding.TextMarshaler.
func (n Number) MarshalText() ([]byte, error) { return n.Big().MarshalText() }

var errNotANumber = errors.New("not a whole number of at most 256 bits")

// UnmarshalJSON implements json.Unmarshaler.
func (n *Number) UnmarshalJSON(text []byte) error {
	const longest = 128
	text = bytes.Trim(text, `"`)
	digits := trimHexPrefix(text)
	if len(digits) > longest {
		return errNotANumber
	}
	base := 10
	if len(digits) != len(text) {
		base = 16
	}
	value, ok := new(big.Int).SetString(string(digits), base)
	if !ok || value.Sign() < 0 || value.BitLen() > 256 {
		return errNotANumber
	}
	*n = Number(common.BigToHash(value))
	return nil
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
