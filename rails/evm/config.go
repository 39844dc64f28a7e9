package evm

import (
	"errors"
	"fmt"
	"strings"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/settings"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
)

const (
	defaultLiveConfirmations = 3
	maxDecimals              = 18
)

// Family returns the family of EVM chains with the given mechanisms, the preferred first.
func Family[M mechanism.Mechanism](constructors ...func(*Acceptor) M) mechanism.Family[M] {
	return mechanism.Family[M]{
		NetworkID: func(name string) (string, error) {
			chain, err := findChain(name)
			return NetworkID(chain.id), err
		},
		Open: func(rail string, config mechanism.Config) ([]M, error) {
			acceptor, err := Open(rail, config)
			if err != nil {
				return nil, err
			}
			var mechanisms []M
			for _, construct := range constructors {
				mechanisms = append(mechanisms, construct(acceptor))
			}
			return mechanisms, nil
		},
	}
}

// Open checks the named rail's EVM networks and prepares them for use. It makes no network call.
func Open(rail string, c mechanism.Config) (*Acceptor, error) {
	return openChains(rail, c, findChain)
}

// chainFinder resolves a network's name.
type chainFinder func(name string) (knownChain, error)

func openChains(rail string, c mechanism.Config, find chainFinder) (*Acceptor, error) {
	acceptor := &Acceptor{rail: rail}
	for _, config := range c.Networks {
		network, err := openNetwork(config, c.AccessTo(config), c.Live, find)
		if err == nil {
			err = acceptor.add(network)
		}
		if err != nil {
			return nil, fmt.Errorf("network %s: %w", config.Name, err)
		}
	}
	return acceptor, nil
}

// add checks a network against those listed before it.
func (a *Acceptor) add(network *Network) error {
	for _, earlier := range a.Networks {
		if earlier.ChainID != network.ChainID {
			continue
		}
		if earlier.Token.Address == network.Token.Address || earlier.Token.Currency == network.Token.Currency {
			return fmt.Errorf("%s is listed twice on this chain; remove one", network.Token.Currency)
		}
		if earlier.V1 { // a version 1 payment names no token, so it means the chain's first that it can pay in
			network.V1 = false
		}
	}
	a.Networks = append(a.Networks, network)
	return nil
}

func openNetwork(n mechanism.NetworkConfig, access mechanism.Access, live bool, find chainFinder) (*Network, error) {
	chain, err := find(n.Name)
	if err != nil {
		return nil, err
	}
	kind := mechanism.Chain{BuiltIn: chain.usdc != "", Test: chain.test, TestNetwork: chain.testNetwork()}
	if err := kind.CheckMode(n, live); err != nil {
		return nil, err
	}

	if access.Confirmations < 0 || access.RPCRate < 0 {
		return nil, errors.New("confirmations and rpc_rate cannot be negative; remove them to get the defaults")
	}
	network := &Network{
		Name:          chain.name,
		ID:            NetworkID(chain.id),
		ChainID:       chain.id,
		V1:            chain.v1,
		explorer:      chain.explorer,
		confirmations: uint64(max(access.Confirmations, 1)),
	}
	if live && access.Confirmations == 0 && !chain.direct {
		network.confirmations = defaultLiveConfirmations
	}
	if err := network.setTransfer(n.Transfer); err != nil {
		return nil, err
	}
	network.Token, err = openToken(n.Asset, chain, network.ByEIP3009 && !chain.direct)
	if err != nil {
		return nil, fmt.Errorf("asset: %w", err)
	}
	network.PayTo, err = openPayTo(access.PayTo, network.Token, live)
	if err != nil {
		return nil, err
	}
	if !chain.direct {
		network.Facilitator, err = access.Facilitator.Open(live)
		if err != nil {
			return nil, err
		}
	}
	if n.Explorer != "" {
		explorer, err := settings.ResolveURL("explorer", n.Explorer)
		if err != nil {
			return nil, err
		}
		network.explorer = strings.TrimRight(explorer.String(), "/")
	}

	if access.RPC == "" {
		if chain.direct {
			return nil, errors.New("no rpc; add `rpc URL` to the network's block, since payments are sent to that node")
		}
		if live {
			return nil, errors.New("real money needs `rpc URL`: " +
				"when a settlement's answer is lost, only the chain can tell whether the buyer paid")
		}
		return network, nil
	}
	rpc, err := settings.ResolveURL("rpc", access.RPC)
	if err != nil {
		return nil, err
	}
	if chain.direct && live && !isTrusted(rpc) {
		return nil, errors.New("rpc: its word releases paid results, so real money needs an https URL, or a node on this machine")
	}
	network.Node = newNode(rpc, chain.id, access.RPCRate)
	return network, nil
}

func (n *Network) setTransfer(methods []string) error {
	n.ByEIP3009 = len(methods) == 0
	for _, method := range methods {
		switch method {
		case "eip3009":
			n.ByEIP3009 = true
		case "permit2":
			n.ByPermit2 = true
		default:
			return fmt.Errorf("unknown transfer %q; write eip3009, permit2 or both", method)
		}
	}
	n.V1 = n.V1 && n.ByEIP3009 // version 1 has no other
	return nil
}

func openToken(a *mechanism.AssetConfig, chain knownChain, needsDomain bool) (Token, error) {
	if a == nil {
		if chain.usdc == "" {
			return Token{}, errors.New("this chain has no built-in token; add `asset CURRENCY ADDRESS { decimals N; eip712 NAME VERSION }` " +
				"to the network's block, one setting a line")
		}
		usdc := common.HexToAddress(chain.usdc)
		return Token{Currency: "USDC", Address: usdc, Decimals: 6, Name: chain.usdcName, Version: "2"}, nil
	}
	address, err := parseAddress(a.Address)
	namesDomain := a.EIP712Name != "" || a.EIP712Version != ""
	switch {
	case err != nil:
		return Token{}, err
	case a.Currency == "":
		return Token{}, errors.New("no currency; give the name by which prices refer to the token, such as EURC")
	case a.Decimals == nil || *a.Decimals < 0 || *a.Decimals > maxDecimals:
		return Token{}, fmt.Errorf("`decimals` must be from 0 to %d; use what the contract's decimals() returns", maxDecimals)
	case needsDomain && !namesDomain:
		return Token{}, errors.New("`eip712 NAME VERSION` is required; use what the contract's name() and version() return, " +
			"or for a token without EIP-3009, such as USDT, add `transfer permit2` to the network's block")
	case namesDomain && !hasDomain(a):
		return Token{}, errors.New("`eip712` takes a name and a version, in at most 64 bytes; " +
			"use what the contract's name() and version() return")
	case address == common.HexToAddress(chain.usdc) && *a.Decimals != 6:
		return Token{}, errors.New("this token is USDC, which has 6 decimals; correct `decimals`, or remove `asset`")
	}
	return Token{
		Currency: strings.ToUpper(a.Currency), Address: address, Decimals: *a.Decimals,
		Name: a.EIP712Name, Version: a.EIP712Version,
	}, nil
}

func hasDomain(a *mechanism.AssetConfig) bool {
	return a.EIP712Name != "" && a.EIP712Version != "" && len(a.EIP712Name)+len(a.EIP712Version) <= 64
}

func openPayTo(setting string, token Token, live bool) (common.Address, error) {
	if setting == "" {
		return common.Address{}, errors.New("no pay_to; add `pay_to ADDRESS` with the address that receives the money")
	}
	text, err := settings.Resolve("pay_to", setting)
	if err != nil {
		return common.Address{}, err
	}
	address, err := parseAddress(text)
	switch {
	case err != nil:
		return address, fmt.Errorf("pay_to: %w", err)
	case address == token.Address:
		return address, errors.New("pay_to is the token's own contract, where money is lost; use your wallet's address")
	case live && isPlaceholder(address):
		return address, fmt.Errorf("pay_to: %s is an example or development address, "+
			"where real money is lost; use your wallet's address", address)
	}
	return address, nil
}
