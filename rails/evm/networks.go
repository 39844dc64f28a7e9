// Package evm holds what the mechanisms on EVM chains share: the networks and tokens that they
// accept, the values in buyers' payloads, and a node to read evidence from.
package evm

import (
	"fmt"
	"strconv"
	"strings"
)

// IDPrefix begins the CAIP-2 id of every EVM chain.
const IDPrefix = "eip155:"

// NetworkID returns a chain's CAIP-2 id.
func NetworkID(chainID uint64) string { return IDPrefix + strconv.FormatUint(chainID, 10) }

// ChainID is the reverse of NetworkID. It returns 0 for any other text.
func ChainID(networkID string) uint64 {
	const bits = 53 // buyers hold the id in a JavaScript number
	id, err := strconv.ParseUint(strings.TrimPrefix(networkID, IDPrefix), 10, bits)
	if err != nil || NetworkID(id) != networkID {
		return 0
	}
	return id
}

// knownChain is a network that needs no configuration beyond its name. All of them carry
// Circle's USDC, with six decimals and EIP-712 version 2.
type knownChain struct {
	name string
	id   uint64
	test bool
	// v1 says whether x402-fetch knows the name. One that it does not breaks the whole challenge.
	v1       bool
	usdc     string
	usdcName string
	explorer string

	// direct marks a DirectChain, and testName is as there.
	direct   bool
	testName string
}

var knownChains = []knownChain{
	{name: "base", id: 8453, v1: true, usdc: "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913", usdcName: "USD Coin", explorer: "https://basescan.org"},
	{name: "ethereum", id: 1, usdc: "0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48", usdcName: "USD Coin", explorer: "https://etherscan.io"},
	{name: "polygon", id: 137, v1: true, usdc: "0x3c499c542cEF5E3811e1192ce70d8cC03d5c3359", usdcName: "USD Coin", explorer: "https://polygonscan.com"},
	{name: "arbitrum", id: 42161, usdc: "0xaf88d065e77c8cC2239327C5EDb3A432268e5831", usdcName: "USD Coin", explorer: "https://arbiscan.io"},
	{name: "avalanche", id: 43114, v1: true, usdc: "0xB97EF9Ef8734C71904D8002F8b6Bc66Dd9c48a6E", usdcName: "USD Coin", explorer: "https://snowtrace.io"},

	{name: "base-sepolia", id: 84532, test: true, v1: true, usdc: "0x036CbD53842c5426634e7929541eC2318f3dCF7e", usdcName: "USDC", explorer: "https://sepolia.basescan.org"},
	{name: "sepolia", id: 11155111, test: true, usdc: "0x1c7D4B196Cb0C7B01d743Fbc6116a902379C7238", usdcName: "USDC", explorer: "https://sepolia.etherscan.io"},
	{name: "polygon-amoy", id: 80002, test: true, v1: true, usdc: "0x41E94Eb019C0762f9Bfcf9Fb1E58725BfB0e7582", usdcName: "USDC", explorer: "https://amoy.polygonscan.com"},
	{name: "arbitrum-sepolia", id: 421614, test: true, usdc: "0x75faf114eafb1BDbe2F0316DF893fd58CE46AA4d", usdcName: "USD Coin", explorer: "https://sepolia.arbiscan.io"},
	{name: "avalanche-fuji", id: 43113, test: true, v1: true, usdc: "0x5425890298aed601595a70AB815c96711a31Bc65", usdcName: "USD Coin", explorer: "https://testnet.snowtrace.io"},
}

// Chain ids that Anvil, Hardhat and geth's developer mode use.
const (
	anvilChainID = 31337
	gethChainID  = 1337
)

// findChain resolves a name or a CAIP-2 id. For a chain that is not built in, only the id and
// the name are set.
func findChain(name string) (knownChain, error) {
	id := ChainID(name)
	var names []string
	for _, chain := range knownChains {
		if chain.name == name || chain.id == id {
			return chain, nil
		}
		names = append(names, chain.name)
	}
	if id == 0 {
		return knownChain{}, fmt.Errorf("unknown network; use one of %s, "+
			"or an EVM chain's CAIP-2 id such as eip155:10", strings.Join(names, ", "))
	}
	return knownChain{name: name, id: id, test: id == anvilChainID || id == gethChainID}, nil
}

// testNetwork returns the name of one to suggest in place of a main network.
func (c knownChain) testNetwork() string {
	if c.direct {
		return c.testName
	}
	return "base-sepolia"
}
