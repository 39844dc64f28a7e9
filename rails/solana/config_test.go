package solana

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	sandbox "github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/solana"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
)

const (
	merchant     = "pay_to 2wKupLR9q6wXYppw8Gr2NvWxKBUqm4PPJKkQfoxHDBg4\n"
	liveRail     = "network solana\nlive\nrpc https://127.0.0.1:1\n"
	ownCluster   = "network solana:4uhcVJyU9pJkvQyS88uRDiswHXSCkY3z"
	mainnetUSDC  = "EPjFWdd5AufqSSqeM2qN1xzybapC8G4wEGGkZwyTDt1v"
	paypalDollar = "asset PYUSD CXk2AMBfi3TwaEL2468s6zP8xq9NxTXjp9gjMgzeUynM {\ndecimals 6\n}\n"
)

func openRail(lines string) (*exact, error) {
	families := mechanism.Families[mechanism.X402]{Family()}
	var config mechanism.Config
	text := "x402 {\nfacilitator https://127.0.0.1:1\n" + lines + "\n}"
	if err := families.Settings(&config).ParseModule(caddyfile.NewTestDispenser(text)); err != nil {
		return nil, err
	}
	set, err := families.Open("x402", config)
	if err != nil {
		return nil, err
	}
	return set[0].(*exact), nil
}

func TestConfiguration(t *testing.T) {
	devnet := func(block string) string { return merchant + "network solana-devnet {\n" + block + "\n}\n" }
	for lines, want := range map[string]string{
		merchant + liveRail:            "",
		devnet("") + "confirmations 5": "",
		devnet("") + "network solana-devnet {\n" + paypalDollar + "}": "",
		merchant + ownCluster + " {\ntestnet\n" + paypalDollar + "}":  "",

		merchant + "network solana":                             "add `live`",
		merchant + "network solana {\ntestnet\n}":               "remove `testnet`",
		merchant + "network solana\nlive":                       "needs `rpc URL`",
		devnet("") + "live":                                     "tokens are free",
		merchant + ownCluster:                                   "may carry real money",
		merchant + ownCluster + " {\ntestnet\n}":                "no built-in token",
		merchant + "network solana-testnet":                     "use solana, solana-devnet",
		liveRail + "pay_to " + sandbox.ExampleMerchant.String(): "example address",
		liveRail + "pay_to " + mainnetUSDC:                      "the token's mint",
		liveRail + "pay_to 11111111111111111111111111111111":    "a program",
		liveRail + "pay_to 0x" + strings.Repeat("2", 40):        "not a Solana address",
		liveRail + "pay_to " + buyer.PrivateKey():               "not a Solana address",
		liveRail:                                    "no pay_to",
		devnet("transfer permit2"):                  "for EVM tokens",
		devnet("confirmations 2"):                   "remove `confirmations`",
		devnet("") + "network solana-devnet":        "listed twice",
		devnet("asset PYUSD " + mainnetUSDC):        "`decimals` must be",
		devnet("asset PYUSD 0x12 {\ndecimals 6\n}"): "the mint is not a Solana address",
		devnet("asset X " + mainnetUSDC + " {\ndecimals 6\neip712 X 1\n}"):          "for EVM tokens",
		devnet("asset USDC " + sandbox.USDC.Address.String() + " {\ndecimals 9\n}"): "has 6 decimals",
	} {
		_, err := openRail(lines)
		message := fmt.Sprint(err)
		if (err == nil) != (want == "") || !strings.Contains(message, want) || strings.Contains(message, buyer.PrivateKey()) {
			t.Errorf("want %q, got %v, for\n%s", want, err, lines)
		}
	}
}

// The values are those of the x402 Go SDK v2.33.0.
func TestBuiltInNetworks(t *testing.T) {
	const id = "5VERv8NMvzbJMEkV8xnrLkEaWRtSz9CosKDYjCJjBRnbJLgp8uirBgmQpjKhoR4tjF3ZpRzrFmBV6UjKdiSZkQUW"
	for lines, want := range map[string]string{
		liveRail: "solana:5eykt4UsFv8P8NJdTREpY1vzqKqZKvdp " + mainnetUSDC + " https://explorer.solana.com/tx/" + id,
		"network solana-devnet": "solana:EtWTRABZaYq6iMfeYKouRu166VU2xqa1 4zMMC9srt5Ri5X14GAgXhaHii3GnPAEERYPJgZJDncDU " +
			"https://explorer.solana.com/tx/" + id + "?cluster=devnet",
	} {
		m, err := openRail(merchant + lines)
		if err != nil {
			t.Fatal(err)
		}
		n := m.networks[0]
		link := m.Link(&journal.Transaction{Payment: journal.Payment{Network: n.id, Reference: id}})
		if got := fmt.Sprint(n.id, " ", n.token.mint, " ", link); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAPriceMustFitTheToken(t *testing.T) {
	m, err := openRail(merchant + "network solana-devnet\nnetwork solana-devnet {\nasset FINE " + mainnetUSDC + " {\ndecimals 18\n}\n}")
	if err != nil {
		t.Fatal(err)
	}
	for price, fits := range map[money.Price]bool{
		{Amount: money.Unit / 1e6, Currency: "USDC"}: true,
		{Amount: money.Unit / 1e7, Currency: "USDC"}: false,
		{Amount: 18 * money.Unit, Currency: "FINE"}:  true,
		{Amount: 19 * money.Unit, Currency: "FINE"}:  false,
	} {
		if err := m.CanCharge(price); (err == nil) != fits {
			t.Errorf("%s: %v", price, err)
		}
	}
}

func TestAFlowMustFinishInTime(t *testing.T) {
	m, err := openRail(merchant + "network solana-devnet")
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		named    pipeline.Flow
		timeout  time.Duration
		currency string
		// want is empty if the terms are refused.
		want pipeline.Flow
	}{
		{"", time.Hour, "USDC", pipeline.Upfront},
		{pipeline.Deferred, time.Hour, "USDC", pipeline.Upfront},
		{pipeline.Authorization, 15 * time.Second, "USDC", pipeline.Authorization},
		{pipeline.Authorization, 16 * time.Second, "USDC", ""},
		{pipeline.Authorization, time.Hour, "EURC", pipeline.Authorization}, // it is not sold on Solana
	} {
		made, err := m.Offer(pipeline.Terms{
			Capability: &pipeline.Capability{Flow: c.named, Timeout: c.timeout},
			Prices:     []money.Price{{Amount: money.Unit, Currency: c.currency}},
		})
		var got pipeline.Flow
		if err == nil {
			got = made.Way(nil).Flow
		}
		if got != c.want {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}
