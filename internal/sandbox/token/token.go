// Package token is the sandbox's stand-in for USDC: its contract, and the
// EIP-3009 and EIP-2612 messages that it accepts. A second token, like USDT, accepts none.
// Amounts are in millionths of a USDC.
package token

//go:generate npx --yes solc@0.8.39 --optimize --abi --bin Token.sol
//go:generate npx --yes solc@0.8.39 --optimize --bin Plain.sol

import (
	_ "embed"
	"fmt"
	"math/big"
	"strings"

	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/common"
)

// The token sits where Base Sepolia's USDC does, so stock clients pay unconfigured.
const (
	ChainID   = 84532
	Network   = "eip155:84532"
	NetworkV1 = "base-sepolia"
)

// USDC is one whole token.
const USDC int64 = 1_000_000

// Address is the contract's address.
var Address = common.HexToAddress("0x036CbD53842c5426634e7929541eC2318f3dCF7e")

// PlainAddress is the second token's. Its ERC-20 functions are called as the first one's are.
var PlainAddress = common.HexToAddress("0x5555555555555555555555555555555555555555")

var (
	//go:embed Plain_sol_Plain.bin
	plainCreationHex string
	//go:embed Token_sol_Token.abi
	abiJSON string
	//go:embed Token_sol_Token.bin
	creationHex string
)

// ABI describes the contract.
var ABI = must(abi.JSON(strings.NewReader(abiJSON)))

// CreationCodes returns, for each token's address, the program whose output is the code that belongs there.
func CreationCodes() map[common.Address][]byte {
	return map[common.Address][]byte{Address: common.FromHex(creationHex), PlainAddress: common.FromHex(plainCreationHex)}
}

// Call encodes a call of the function with this signature, such as
// "transfer(address,uint256)". It panics if there is none, or the arguments do not fit.
func Call(signature string, args ...any) []byte {
	for name, method := range ABI.Methods {
		if method.Sig == signature {
			return must(ABI.Pack(name, args...))
		}
	}
	panic("token: no function " + signature)
}

// Format writes an amount for people: 80000 is "0.08 USDC".
func Format(amount int64) string {
	exact := big.NewRat(amount, USDC).FloatString(6)
	cents, fraction := exact[:len(exact)-4], exact[len(exact)-4:]
	return fmt.Sprintf("%s%s USDC", cents, strings.TrimRight(fraction, "0"))
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
