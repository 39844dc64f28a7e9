// Package tempo is MPP's "tempo" charge, in pull mode. The buyer signs a whole transaction with one
// transfer, whose memo names the challenge. The gateway checks it and sends it to a node. The buyer
// pays the fee, so there is no facilitator and no key.
package tempo

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
)

// Method is the mechanism's name in MPP.
const Method = "tempo"

// Testnet names the test network.
const Testnet = "tempo-testnet"

// chains are Tempo's networks. A price in USDC is paid in USDC.e on the first, and in pathUSD on the second.
var chains = []evm.DirectChain{
	{
		Name: "tempo", ID: 4217, TestName: Testnet,
		Dollar: "0x20c000000000000000000000b9537d11c60e8b50", Explorer: "https://explore.tempo.xyz",
	},
	{
		Name: Testnet, ID: 42431,
		Dollar: "0x20c0000000000000000000000000000000000000", Explorer: "https://explore.testnet.tempo.xyz",
	},
}

// findChain knows the networks only by name. Their CAIP-2 ids stay with the EVM family.
func findChain(name string) (evm.DirectChain, error) {
	at := slices.IndexFunc(chains, func(chain evm.DirectChain) bool { return chain.Name == name })
	if at < 0 {
		return evm.DirectChain{}, errors.New("on Tempo, use tempo or " + Testnet)
	}
	return chains[at], nil
}

// Family is Tempo's networks, for the mpp rail's list.
var Family = mechanism.Family[mechanism.MPP]{
	NetworkID: func(name string) (string, error) {
		chain, err := findChain(name)
		return evm.NetworkID(chain.ID), err
	},
	Open: func(rail string, config mechanism.Config) ([]mechanism.MPP, error) {
		acceptor, err := Open(rail, config)
		if err != nil {
			return nil, err
		}
		return []mechanism.MPP{Mechanism{acceptor}}, nil
	},
}

// Open checks the named rail's Tempo networks and prepares them for use. It makes no network call.
func Open(rail string, config mechanism.Config) (*evm.Acceptor, error) {
	acceptor, err := evm.OpenDirect(rail, config, findChain)
	if err != nil {
		return nil, err
	}
	for _, network := range acceptor.Networks {
		if err := checkAddresses(network); err != nil {
			return nil, fmt.Errorf("network %s: %w", network.Name, err)
		}
	}
	return acceptor, nil
}

// tokenDecimals is the same for every token of Tempo's own standard, TIP-20.
const tokenDecimals = 6

func checkAddresses(network *evm.Network) error {
	switch {
	case !isToken(network.Token.Address):
		return errors.New("asset: only a TIP-20 token has transfers with a memo; its address begins with 0x20c0")
	case network.Token.Decimals != tokenDecimals:
		return fmt.Errorf("asset: a TIP-20 token has %d decimals; correct `decimals`", tokenDecimals)
	case isToken(network.PayTo):
		return errors.New("pay_to is a token's address, to which Tempo refuses transfers; use your wallet's address")
	}
	return nil
}

// isToken reports whether an address has the prefix that is kept for TIP-20 tokens.
func isToken(address common.Address) bool {
	prefix := [12]byte{0x20, 0xc0}
	return [12]byte(address[:]) == prefix
}

// Mechanism implements mechanism.MPP.
type Mechanism struct{ *evm.Acceptor }

// Method implements mechanism.MPP.
func (Mechanism) Method() string { return Method }
