package mechanism

import (
	"cmp"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
)

const defaultSettleTimeout = time.Minute

// Config is the configuration of a rail that is paid in tokens on chains.
type Config struct {
	// Networks lists the tokens that the rail accepts, the preferred one first.
	Networks []NetworkConfig `json:"networks,omitempty"`
	// Access holds the defaults for every network.
	Access
	// SettleTimeout is how long to wait for the facilitator to settle, after which the outcome
	// is unknown until the chain decides it. Default: 60s.
	SettleTimeout caddy.Duration `json:"settle_timeout,omitempty"`
	// Live allows real money. Main networks are refused without it, and test networks with it.
	Live bool `json:"live,omitempty"`
}

// Access says where a network's payments go and through whom.
type Access struct {
	// PayTo is the merchant's address.
	PayTo string `json:"pay_to,omitempty"`
	// Facilitator verifies payments and submits them to the chain. There is no default.
	Facilitator *facilitator.Config `json:"facilitator,omitempty"`
	// RPC is the URL of a node, which is read to decide unknown outcomes. On Tempo, payments are sent to it too.
	RPC string `json:"rpc,omitempty"`
	// RPCRate is the most requests a second that the node is sent. Default: 20.
	RPCRate int `json:"rpc_rate,omitempty"`
	// Confirmations is how many blocks, its own included, a transfer needs before it counts as
	// evidence. Default: 3 for real money, 1 on a test network.
	Confirmations int `json:"confirmations,omitempty"`
}

// NetworkConfig is one token on one chain.
type NetworkConfig struct {
	// Name is a built-in network, such as "base", or a CAIP-2 id, such as "eip155:10".
	Name string `json:"name"`
	// Asset is the token. Default: USDC, on the built-in networks.
	Asset *AssetConfig `json:"asset,omitempty"`
	// Transfer lists how x402's exact scheme moves a token on an EVM chain: "eip3009", "permit2" or both.
	// Permit2 moves any ERC-20 token. Default: eip3009.
	Transfer []string `json:"transfer,omitempty"`
	// Access overrides the rail's defaults.
	Access
	// Testnet declares that a chain which is not built in carries no real money.
	Testnet bool `json:"testnet,omitempty"`
	// Explorer is the base URL of a block explorer that has /tx/HASH pages.
	Explorer string `json:"explorer,omitempty"`
}

// AssetConfig describes a token. On an EVM chain, every field is required, but Permit2 needs no EIP-712 domain.
type AssetConfig struct {
	// Currency is the name by which prices refer to the token.
	Currency string `json:"currency"`
	// Address is the token's contract, or its mint on Solana.
	Address string `json:"address"`
	// Decimals is what the contract's decimals() returns.
	Decimals *int `json:"decimals"`
	// EIP712Name and EIP712Version make up the domain in which buyers sign.
	EIP712Name    string `json:"eip712_name"`
	EIP712Version string `json:"eip712_version"`
}

func (a Access) or(defaults Access) Access {
	return Access{
		PayTo:         cmp.Or(a.PayTo, defaults.PayTo),
		Facilitator:   cmp.Or(a.Facilitator, defaults.Facilitator),
		RPC:           cmp.Or(a.RPC, defaults.RPC),
		RPCRate:       cmp.Or(a.RPCRate, defaults.RPCRate),
		Confirmations: cmp.Or(a.Confirmations, defaults.Confirmations),
	}
}

// AccessTo returns a network's own settings, completed with the rail's defaults.
func (c Config) AccessTo(network NetworkConfig) Access { return network.or(c.Access) }

// RailInfo returns the parts of the named rail's description that follow from its settings.
func (c Config) RailInfo(rail string) pipeline.RailInfo {
	info := pipeline.RailInfo{
		Name:          rail,
		Mode:          journal.Test,
		PartialRefund: true,
		SettleTimeout: cmp.Or(time.Duration(c.SettleTimeout), defaultSettleTimeout),
	}
	if c.Live {
		info.Mode = journal.Live
	}
	return info
}
