package solana

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/settings"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
)

// maxDecimals keeps one whole token within the 64 bits that an amount has.
const maxDecimals = 18

// Family returns the family of Solana clusters, for the x402 rail to list.
func Family() mechanism.Family[mechanism.X402] {
	return mechanism.Family[mechanism.X402]{
		NetworkID: func(name string) (string, error) {
			found, err := findCluster(name)
			return found.id, err
		},
		Open: open,
	}
}

// network is one token on one cluster, ready for use.
type network struct {
	cluster
	token token
	// payTo is the merchant's wallet.
	payTo address
	// receivers are its token accounts, by token program. A mint belongs to
	// one of the programs, and the chain refuses a transfer by the other.
	receivers map[address]address
	// nameV1 is the network's name in x402 version 1, if that stands for this token.
	nameV1 string

	facilitator *facilitator.Client
	// node is nil without an rpc.
	node     *node
	explorer string
}

// token is a mint of the Token program or of Token-2022.
type token struct {
	currency string
	mint     address
	decimals int
}

func open(rail string, c mechanism.Config) ([]mechanism.X402, error) {
	m := &exact{rail: rail}
	for _, config := range c.Networks {
		opened, err := openNetwork(config, c.AccessTo(config), c.Live)
		if err == nil {
			err = m.add(opened)
		}
		if err != nil {
			return nil, fmt.Errorf("network %s: %w", config.Name, err)
		}
	}
	return []mechanism.X402{m}, nil
}

// add checks a network against those listed before it.
func (m *exact) add(added *network) error {
	for _, earlier := range m.networks {
		if earlier.id != added.id {
			continue
		}
		if earlier.token.mint == added.token.mint || earlier.token.currency == added.token.currency {
			return fmt.Errorf("%s is listed twice on this cluster; remove one", added.token.currency)
		}
		added.nameV1 = "" // a version 1 payment names no token, so it means the cluster's first
	}
	m.networks = append(m.networks, added)
	return nil
}

func openNetwork(config mechanism.NetworkConfig, access mechanism.Access, live bool) (*network, error) {
	found, err := findCluster(config.Name)
	if err != nil {
		return nil, err
	}
	kind := mechanism.Chain{BuiltIn: found.isBuiltIn(), Test: found.test, TestNetwork: "solana-devnet"}
	if err := kind.CheckMode(config, live); err != nil {
		return nil, err
	}
	if config.Confirmations != 0 {
		return nil, errors.New("on Solana a payment counts once it is finalized; remove `confirmations`")
	}
	if config.Transfer != nil {
		return nil, errors.New("`transfer` is for EVM tokens; remove it")
	}

	n := &network{cluster: found}
	if found.isBuiltIn() {
		n.nameV1 = found.name
		n.explorer = builtInExplorer
	}
	if n.token, err = openToken(config.Asset, found); err != nil {
		return nil, fmt.Errorf("asset: %w", err)
	}
	if n.payTo, err = openPayTo(access.PayTo, n.token, live); err != nil {
		return nil, err
	}
	n.receivers = map[address]address{tokenProgram: associatedAccount(n.payTo, tokenProgram, n.token.mint)}
	if n.token.mint.String() != found.usdc {
		n.receivers[token2022Program] = associatedAccount(n.payTo, token2022Program, n.token.mint)
	}
	if n.facilitator, err = access.Facilitator.Open(live); err != nil {
		return nil, err
	}
	if config.Explorer != "" {
		explorer, err := settings.ResolveURL("explorer", config.Explorer)
		if err != nil {
			return nil, err
		}
		n.explorer = strings.TrimRight(explorer.String(), "/")
	}
	if n.node, err = openNode(access, found, live); err != nil {
		return nil, err
	}
	return n, nil
}

func openToken(asset *mechanism.AssetConfig, on cluster) (token, error) {
	if asset == nil {
		if !on.isBuiltIn() {
			return token{}, errors.New("this cluster has no built-in token; add `asset CURRENCY MINT { decimals N }` " +
				"to the network's block, one setting a line")
		}
		return token{currency: "USDC", mint: mustAddress(on.usdc), decimals: usdcDecimals}, nil
	}
	mint, err := parseAddress(asset.Address)
	switch {
	case err != nil:
		return token{}, fmt.Errorf("the mint is %w", err)
	case asset.Currency == "":
		return token{}, errors.New("no currency; give the name by which prices refer to the token, such as PYUSD")
	case asset.Decimals == nil || *asset.Decimals < 0 || *asset.Decimals > maxDecimals:
		return token{}, fmt.Errorf("`decimals` must be from 0 to %d; use the mint's own", maxDecimals)
	case asset.EIP712Name != "" || asset.EIP712Version != "":
		return token{}, errors.New("`eip712` is for EVM tokens; remove it")
	case asset.Address == on.usdc && *asset.Decimals != usdcDecimals:
		return token{}, errors.New("this token is USDC, which has 6 decimals; correct `decimals`, or remove `asset`")
	}
	return token{currency: strings.ToUpper(asset.Currency), mint: mint, decimals: *asset.Decimals}, nil
}

func openPayTo(setting string, paidIn token, live bool) (address, error) {
	const remedy = "add `pay_to WALLET` to the network's block, with the Solana wallet that receives the money"
	if setting == "" {
		return address{}, errors.New("no pay_to; " + remedy)
	}
	text, err := settings.Resolve("pay_to", setting)
	if err != nil {
		return address{}, err
	}
	wallet, err := parseAddress(text)
	ownerless := []address{paidIn.mint, systemProgram, tokenProgram, token2022Program, associatedTokenProgram}
	switch {
	case err != nil:
		return wallet, fmt.Errorf("pay_to is %w; %s", err, remedy)
	case slices.Contains(ownerless, wallet):
		return wallet, errors.New("pay_to is the token's mint or a program, where money is lost; use your wallet's address")
	case live && bytes.Count(wallet[:], wallet[:1]) == len(wallet):
		return wallet, fmt.Errorf("pay_to: %s is an example address, where real money is lost; use your wallet's address", wallet)
	}
	return wallet, nil
}
