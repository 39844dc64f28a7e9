package tempo

import (
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
)

// liveConfig is a good configuration for real money.
func liveConfig() mechanism.Config {
	return mechanism.Config{
		Live:     true,
		Networks: []mechanism.NetworkConfig{{Name: "tempo"}},
		Access:   mechanism.Access{PayTo: "0x86aB2E2E1dF0d68Ed6ACd58D240F4c6DcD19a90a", RPC: "https://127.0.0.1:1"},
	}
}

func TestMainNetworkTakesUSDCe(t *testing.T) {
	acceptor, err := Open("mpp", liveConfig())
	if err != nil {
		t.Fatal(err)
	}
	network := acceptor.Networks[0]
	const usdce = "0x20C000000000000000000000b9537d11c60E8b50"
	if network.ID != "eip155:4217" || network.Token.Address.Hex() != usdce || network.Token.Currency != "USDC" {
		t.Errorf("got %+v", network)
	}
}

func TestMistakesAreRefused(t *testing.T) {
	asset := func(address string, decimals int) func(*mechanism.Config) {
		return func(c *mechanism.Config) {
			c.Networks[0].Asset = &mechanism.AssetConfig{Currency: "OUSD", Address: address, Decimals: &decimals}
		}
	}
	const ousd = "0x20c0000000000000000000006a37DA5C996874BE"
	for want, spoil := range map[string]func(*mechanism.Config){
		"a test network such as tempo-testnet": func(c *mechanism.Config) { c.Live = false },
		"cannot be part of a live rail":        func(c *mechanism.Config) { c.Networks[0].Name = Testnet },
		"this is a main network":               func(c *mechanism.Config) { c.Networks[0].Testnet = true },
		"no rpc":                               func(c *mechanism.Config) { c.RPC = "" },
		"needs an https URL":                   func(c *mechanism.Config) { c.RPC = "http://node.invalid" },
		"example or development address":       func(c *mechanism.Config) { c.PayTo = "0x" + strings.Repeat("2", 40) },
		"pay_to is a token's address":          func(c *mechanism.Config) { c.PayTo = ousd },
		"only a TIP-20 token":                  asset("0x036CbD53842c5426634e7929541eC2318f3dCF7e", 6),
		"has 6 decimals":                       asset(ousd, 18),
	} {
		config := liveConfig()
		spoil(&config)
		if _, err := Open("mpp", config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}

	config := liveConfig()
	asset(ousd, 6)(&config)
	if _, err := Open("mpp", config); err != nil {
		t.Errorf("another token is refused: %v", err)
	}
}
