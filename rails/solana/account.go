package solana

import (
	"context"
	"encoding/binary"
)

// account is an account on the chain.
type account struct {
	// Program is the one that owns it.
	Program address `json:"owner"`
	Data    encoded `json:"data"`
}

// account returns nil if there is none at the address.
func (n *node) account(ctx context.Context, at address) (*account, error) {
	return value[*account](ctx, n, "getAccountInfo", at.String(), options{Commitment: confirmed, Encoding: "base64"})
}

// Both token programs lay out their accounts alike. An account with Token-2022's extensions is
// padded to the size of a token account, and goes on with a byte for its kind and then the extensions.
const (
	mintSize         = 82
	tokenAccountSize = 165

	mintKind         = 1
	tokenAccountKind = 2
)

// isTokenState reports whether an account is of one of the token programs' kinds.
func (a *account) isTokenState(size int, kind byte) bool {
	if a == nil || !isTokenProgram(a.Program) {
		return false
	}
	data := a.Data.bytes
	return len(data) == size || len(data) > tokenAccountSize && data[tokenAccountSize] == kind
}

// tokenAccount is a holding of one mint's tokens.
type tokenAccount struct {
	owner  address
	units  uint64
	frozen bool
}

func (a *account) asTokenAccount() (tokenAccount, bool) {
	if !a.isTokenState(tokenAccountSize, tokenAccountKind) {
		return tokenAccount{}, false
	}
	const ownerAt, unitsAt, stateAt, frozenState = 32, 64, 108, 2
	data := a.Data.bytes
	return tokenAccount{
		owner:  address(data[ownerAt:unitsAt]),
		units:  binary.LittleEndian.Uint64(data[unitsAt:]),
		frozen: data[stateAt] == frozenState,
	}, true
}

// mint is a token's own account.
type mint struct {
	program  address
	decimals int
	// feeBasisPoints is the share of each transfer that the token's issuer keeps.
	feeBasisPoints int
}

func (a *account) asMint() (mint, bool) {
	if !a.isTokenState(mintSize, mintKind) {
		return mint{}, false
	}
	const decimalsAt = 44
	data := a.Data.bytes
	found := mint{program: a.Program, decimals: int(data[decimalsAt])}
	if len(data) > tokenAccountSize {
		found.feeBasisPoints = transferFee(data[tokenAccountSize+1:])
	}
	return found, true
}

// transferFee finds the newest fee in a mint's extensions, each of which has a type, a length and a value.
func transferFee(extensions []byte) int {
	const transferFeeConfig, newestFeeAt = 1, 106
	for r := (reader{rest: extensions}); len(r.rest) > 0; {
		kind := r.number(2)
		contents := reader{rest: r.take(int(r.number(2)))}
		if kind == transferFeeConfig {
			contents.take(newestFeeAt)
			return int(contents.number(2))
		}
	}
	return 0
}
