package evm

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/settings"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
)

const (
	defaultSettleTimeout     = time.Minute
	defaultLiveConfirmations = 3
	// maxNetworks keeps a challenge that offers them all inside its header budget.
	maxNetworks = 12
	maxDecimals = 18
)

// Config is the configuration of a rail that is paid in tokens on EVM chains.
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
	Facilitator *FacilitatorConfig `json:"facilitator,omitempty"`
	// RPC is the URL of a node, which is only read from, to decide unknown outcomes.
	RPC string `json:"rpc,omitempty"`
	// RPCRate is the most requests a second that the node is sent. Default: 20.
	RPCRate int `json:"rpc_rate,omitempty"`
	// Confirmations is how many blocks, its own included, a transfer needs before it counts as
	// evidence. Default: 3 for real money, 1 on a test network.
	Confirmations int `json:"confirmations,omitempty"`
}

// FacilitatorConfig locates a facilitator. Every field may be an {env.X} or {file.X} placeholder.
type FacilitatorConfig struct {
	// URL is the base of /verify, /settle and /supported.
	URL string `json:"url"`
	// Bearer is a token for the Authorization header.
	Bearer string `json:"bearer,omitempty"`
	// CDPKeyID and CDPKeySecret are a Coinbase Developer Platform API key.
	CDPKeyID     string `json:"cdp_key_id,omitempty"`
	CDPKeySecret string `json:"cdp_key_secret,omitempty"`
}

// NetworkConfig is one token on one chain.
type NetworkConfig struct {
	// Name is a built-in network, such as "base", or a CAIP-2 id, such as "eip155:10".
	Name string `json:"name"`
	// Asset is the token. Default: USDC, on the built-in networks.
	Asset *AssetConfig `json:"asset,omitempty"`
	// Access overrides the rail's defaults.
	Access
	// Testnet declares that a chain which is not built in carries no real money.
	Testnet bool `json:"testnet,omitempty"`
	// Explorer is the base URL of a block explorer that has /tx/HASH pages.
	Explorer string `json:"explorer,omitempty"`
}

// AssetConfig describes a token that implements EIP-3009. Every field is required.
type AssetConfig struct {
	// Currency is the name by which prices refer to the token.
	Currency string `json:"currency"`
	// Address is the token's contract.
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

// Inherit returns c with whatever it leaves out taken from another rail's configuration.
func (c Config) Inherit(parent Config) Config {
	c.SettleTimeout = cmp.Or(c.SettleTimeout, parent.SettleTimeout)
	if len(c.Networks) == 0 {
		c.Networks, c.Live = slices.Clone(parent.Networks), c.Live || parent.Live
		for i := range c.Networks {
			c.Networks[i].Access = c.or(c.Networks[i].or(parent.Access))
		}
		return c
	}
	c.Networks = slices.Clone(c.Networks)
	for i := range c.Networks {
		// A node, a token and the consent to real money carry over only to the same chain.
		network, inherited := &c.Networks[i], parent.Access
		inherited.RPC = ""
		if at := slices.IndexFunc(parent.Networks, network.sameChain); at >= 0 {
			theirs := parent.Networks[at]
			inherited = theirs.or(parent.Access)
			network.Asset = cmp.Or(network.Asset, theirs.Asset)
			network.Explorer = cmp.Or(network.Explorer, theirs.Explorer)
			network.Testnet = network.Testnet || theirs.Testnet
			c.Live = c.Live || parent.Live
		}
		network.Access = network.or(c.Access).or(inherited)
	}
	return c
}

func (n NetworkConfig) sameChain(other NetworkConfig) bool {
	mine, _ := findChain(n.Name)
	theirs, _ := findChain(other.Name)
	return mine.id == theirs.id
}

// Open checks the named rail's configuration and prepares it for use. It makes no network call.
func (c Config) Open(rail string) (*Till, error) {
	switch {
	case len(c.Networks) == 0:
		return nil, errors.New("no network; add one, such as `network base-sepolia`")
	case len(c.Networks) > maxNetworks:
		return nil, fmt.Errorf("%d networks do not fit in one challenge; list at most %d", len(c.Networks), maxNetworks)
	case c.SettleTimeout < 0:
		return nil, errors.New("settle_timeout is negative; give a duration such as 60s")
	}
	till := &Till{rail: rail, live: c.Live, settleTimeout: cmp.Or(time.Duration(c.SettleTimeout), defaultSettleTimeout)}
	for _, config := range c.Networks {
		network, err := config.open(c.Access, c.Live)
		if err == nil {
			err = till.admit(network, c.RPC != "")
		}
		if err != nil {
			return nil, fmt.Errorf("network %s: %w", config.Name, err)
		}
		till.Networks = append(till.Networks, network)
	}
	return till, nil
}

// admit checks a network against those listed before it.
func (t *Till) admit(network *Network, sharedRPC bool) error {
	for _, earlier := range t.Networks {
		switch sameChain := earlier.ChainID == network.ChainID; {
		case !sameChain && sharedRPC:
			return errors.New("one rpc cannot serve several chains; move it into each network's own block")
		case sameChain && (earlier.Token.Address == network.Token.Address || earlier.Token.Currency == network.Token.Currency):
			return fmt.Errorf("%s is listed twice on this chain; remove one", network.Token.Currency)
		case sameChain:
			network.V1 = false // a version 1 payment names no token, so it means the chain's first
		}
	}
	return nil
}

func (n NetworkConfig) open(defaults Access, live bool) (*Network, error) {
	chain, err := findChain(n.Name)
	if err != nil {
		return nil, err
	}
	switch test := chain.test || n.Testnet; {
	case n.Testnet && !chain.test && chain.usdc != "":
		return nil, errors.New("this is a main network; remove `testnet`")
	case test && live:
		return nil, errors.New("a test network's tokens are free, so it cannot be part of a live rail; remove the network, or `live`")
	case !test && !live && chain.usdc == "":
		return nil, errors.New("this chain may carry real money; add `live` to the rail, or `testnet` to the network's block")
	case !test && !live:
		return nil, errors.New("this network carries real money; add `live` to the rail, or use a test network such as base-sepolia")
	}

	access := n.or(defaults)
	if access.Confirmations < 0 || access.RPCRate < 0 {
		return nil, errors.New("confirmations and rpc_rate cannot be negative; remove them to get the defaults")
	}
	network := &Network{
		Name:          chain.name,
		ID:            fmt.Sprintf("eip155:%d", chain.id),
		ChainID:       chain.id,
		V1:            chain.v1,
		explorer:      chain.explorer,
		confirmations: uint64(max(access.Confirmations, 1)),
	}
	if live && access.Confirmations == 0 {
		network.confirmations = defaultLiveConfirmations
	}
	if network.Token, err = n.Asset.open(chain); err != nil {
		return nil, fmt.Errorf("asset: %w", err)
	}
	if network.PayTo, err = openPayTo(access.PayTo, network.Token, live); err != nil {
		return nil, err
	}
	if network.facilitator, err = access.Facilitator.open(live); err != nil {
		return nil, err
	}
	if n.Explorer != "" {
		explorer, err := settings.ResolveURL("explorer", n.Explorer)
		if err != nil {
			return nil, err
		}
		network.explorer = strings.TrimRight(explorer.String(), "/")
	}

	if access.RPC == "" {
		if live {
			return nil, errors.New("real money needs `rpc URL`: when a settlement's answer is lost, only the chain can tell whether the buyer paid")
		}
		return network, nil
	}
	rpc, err := settings.ResolveURL("rpc", access.RPC)
	if err != nil {
		return nil, err
	}
	network.node = newNode(rpc, chain.id, cmp.Or(access.RPCRate, defaultRPCRate))
	return network, nil
}

func (a *AssetConfig) open(chain knownChain) (Token, error) {
	if a == nil {
		if chain.usdc == "" {
			return Token{}, errors.New("this chain has no built-in token; add `asset CURRENCY ADDRESS { decimals N; eip712 NAME VERSION }` to the network's block, one setting a line")
		}
		return Token{Currency: "USDC", Address: common.HexToAddress(chain.usdc), Decimals: 6, Name: chain.usdcName, Version: "2"}, nil
	}
	address, err := parseAddress(a.Address)
	switch {
	case err != nil:
		return Token{}, err
	case a.Currency == "":
		return Token{}, errors.New("no currency; give the name by which prices refer to the token, such as EURC")
	case a.Decimals == nil || *a.Decimals < 0 || *a.Decimals > maxDecimals:
		return Token{}, fmt.Errorf("`decimals` must be from 0 to %d; use what the contract's decimals() returns", maxDecimals)
	case a.EIP712Name == "" || a.EIP712Version == "" || len(a.EIP712Name)+len(a.EIP712Version) > 64:
		return Token{}, errors.New("`eip712 NAME VERSION` is required, in at most 64 bytes; use what the contract's name() and version() return")
	case address == common.HexToAddress(chain.usdc) && *a.Decimals != 6:
		return Token{}, errors.New("this token is USDC, which has 6 decimals; correct `decimals`, or remove `asset`")
	}
	return Token{Currency: strings.ToUpper(a.Currency), Address: address, Decimals: *a.Decimals, Name: a.EIP712Name, Version: a.EIP712Version}, nil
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
		return address, fmt.Errorf("pay_to: %s is an example or development address, where real money is lost; use your wallet's address", address)
	}
	return address, nil
}

func (f *FacilitatorConfig) open(live bool) (*facilitator.Client, error) {
	if f == nil || f.URL == "" {
		return nil, errors.New("no facilitator; add `facilitator URL`, such as https://x402.org/facilitator for a test network")
	}
	base, err := settings.ResolveURL("facilitator", f.URL)
	if err != nil {
		return nil, err
	}
	if live && base.Scheme != "https" {
		return nil, errors.New("facilitator: its word releases paid results, so real money needs an https URL")
	}
	auth, err := f.auth(base)
	if err != nil {
		return nil, fmt.Errorf("facilitator: %w", err)
	}
	return facilitator.New(base, auth), nil
}

func (f *FacilitatorConfig) auth(base *url.URL) (facilitator.Auth, error) {
	cdp := f.CDPKeyID != "" || f.CDPKeySecret != ""
	switch {
	case cdp && f.Bearer != "":
		return nil, errors.New("both bearer and cdp are set; keep one")
	case cdp:
		id, err := settings.ResolveToken("cdp key id", f.CDPKeyID)
		if err != nil {
			return nil, err
		}
		secret, err := settings.Resolve("cdp key secret", f.CDPKeySecret)
		if err != nil {
			return nil, err
		}
		return facilitator.CDP(id, secret)
	case f.Bearer != "":
		token, err := settings.ResolveToken("bearer", f.Bearer)
		return facilitator.Bearer(token), err
	case base.Hostname() == "api.cdp.coinbase.com":
		return nil, errors.New("this facilitator needs an API key; add `cdp KEY_ID KEY_SECRET` to its block")
	}
	return nil, nil
}
