package evm

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ethereum/go-ethereum/common"
)

// parseAddress reads an address from the configuration. It never echoes what it rejects as
// malformed, which may be a private key pasted in the wrong place.
func parseAddress(text string) (common.Address, error) {
	if !strings.HasPrefix(text, "0x") || !common.IsHexAddress(text) {
		return common.Address{}, errors.New("not an address; write 0x and 40 hexadecimal digits")
	}
	address, digits := common.HexToAddress(text), text[2:]
	if address == (common.Address{}) {
		return address, errors.New("the zero address belongs to nobody; copy the address from your wallet")
	}
	if digits != strings.ToLower(digits) && digits != strings.ToUpper(digits) && text != address.Hex() {
		return address, fmt.Errorf("%s fails its checksum, so it has a typing mistake; copy it again", text)
	}
	return address, nil
}

// publicKeyAccounts have private keys that are printed in development tools' documentation.
var publicKeyAccounts = []string{
	// The first accounts of Anvil and Hardhat.
	"f39fd6e51aad88f6f4ce6ab8827279cfffb92266", "70997970c51812dc3a010c7d01b50e0d17dc79c8",
	"3c44cdddb6a900fa2b585dd299e03d12fa4293bc", "90f79bf6eb2c4f870365e785982e1f101e93b906",
	"15d34aaf54267db7d7c367839aaf71a00a2c6a65", "9965507d1a55bcc2695c58ba16fb37d819b0a4dc",
	"976ea74026e726554db657fa54763abd0c3a0aa9", "14dc79964da2c08b23698b3d3cc7ca32193d9955",
	"23618e81e3f5cdf7f54c3d65f7fbc0abf5b21e8f", "a0ee7a142d267c1f36714e4a8f75612f20a79720",
	// Ganache's first deterministic account, and geth's developer account.
	"90f8bf6a479f320ead074411a4b0e7944ea8c9c1", "71562b71999873db5b286df957af199ec94617f7",
	// The keys 1, 2, 3 and 0x1111…1111.
	"7e5f4552091a69125d5dfcb7b8c2659029395bdf", "2b5ad5c4795c026514f8317c7a215e218dccd6cf",
	"6813eb9362372eef6200f3b1dbc3f819671cba69", "19e7e376e7c213b7e7e7e46cc70a5dd086daff2a",
}

// isPlaceholder reports whether money sent to the address is lost: anyone has its key, or it
// is a pattern, such as 0x2222…2222 or 0x0000…dEaD, to which nobody has one.
func isPlaceholder(address common.Address) bool {
	digits := common.Bytes2Hex(address[:])
	return slices.Contains(publicKeyAccounts, digits) ||
		strings.HasPrefix(digits, strings.Repeat(digits[:1], 32)) ||
		strings.HasPrefix(digits, "1234567890")
}
