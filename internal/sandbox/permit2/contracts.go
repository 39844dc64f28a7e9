// Package permit2 is the sandbox's stand-in for Permit2 and x402's two proxies: their contracts, and the
// messages that they accept.
package permit2

//go:generate npx --yes solc@0.8.39 --optimize --abi --bin Contracts.sol
//go:generate rm Contracts_sol_Proxy.abi Contracts_sol_Proxy.bin Contracts_sol_Multicall.abi

import (
	"bytes"
	"embed"

	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/common"
)

// The contracts sit where the real ones do on every chain.
var (
	Address    = common.HexToAddress("0x000000000022D473030F116dDEE9F6B43aC78BA3")
	ExactProxy = common.HexToAddress("0x402085c248EeA27D92E8b30b2C58ed07f9E20001")
	UptoProxy  = common.HexToAddress("0x4020A4f3b7b90ccA423B9fabCc0CE57C6C240002")
	Multicall  = common.HexToAddress("0xcA11bde05977b3631167028862bE2a173976CA11")
)

//go:embed *.abi *.bin
var compiled embed.FS

var (
	permit2ABI = readABI("Permit2")
	exactABI   = readABI("ExactProxy")
	uptoABI    = readABI("UptoProxy")
)

// CreationCodes returns, for each address, the program whose output is the code that belongs there.
func CreationCodes() map[common.Address][]byte {
	return map[common.Address][]byte{
		Address:    readCode("Permit2"),
		ExactProxy: readCode("ExactProxy"),
		UptoProxy:  readCode("UptoProxy"),
		Multicall:  readCode("Multicall"),
	}
}

func readCode(contract string) []byte {
	return common.FromHex(string(must(compiled.ReadFile("Contracts_sol_" + contract + ".bin"))))
}

func readABI(contract string) abi.ABI {
	return must(abi.JSON(bytes.NewReader(must(compiled.ReadFile("Contracts_sol_" + contract + ".abi")))))
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
