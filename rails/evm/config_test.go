package evm

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
)

const (
	merchant = "0x209693Bc6afc0C5328bA36FaF03C514EF312287C"
	access   = "pay_to " + merchant + "\nfacilitator https://127.0.0.1:1\n"
	testRail = "network base-sepolia\n" + access
	liveRail = "network base\nlive\nrpc https://127.0.0.1:1\n"
	euro     = "asset EURC 0x808456652fdb597867f38412077A9182bf77359F {\ndecimals 6\neip712 EURC 2\n}\n"
)

// probe shows the test what a mechanism would be given.
type probe struct {
	mechanism.Mechanism
	acceptor *Acceptor
}

var families = mechanism.Families[probe]{Family(func(a *Acceptor) probe { return probe{acceptor: a} })}

// parse takes the settings through JSON, as Caddy does.
func parse(lines string) (c mechanism.Config, err error) {
	var adapted mechanism.Config
	if err := families.Settings(&adapted).ParseModule(caddyfile.NewTestDispenser("x402 {\n" + lines + "\n}")); err != nil {
		return c, err
	}
	raw, _ := json.Marshal(adapted)
	err = json.Unmarshal(raw, &c)
	return c, err
}

func open(lines string) (*Acceptor, error) {
	c, err := parse(lines)
	if err != nil {
		return nil, err
	}
	return openConfig(c)
}

func openConfig(c mechanism.Config) (*Acceptor, error) {
	set, err := families.Open("x402", c)
	if err != nil {
		return nil, err
	}
	return set[0].acceptor, nil
}

// The values are those of the x402 Go SDK v2.33.0, of the x402 npm package 1.2.0 for Polygon
// Amoy, and Circle's for Sepolia, which neither lists. A wrong one fails every signature.
func TestBuiltInTokens(t *testing.T) {
	want := map[string]string{
		"base":             "eip155:8453 0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913 USD Coin live v1",
		"ethereum":         "eip155:1 0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48 USD Coin live",
		"polygon":          "eip155:137 0x3c499c542cEF5E3811e1192ce70d8cC03d5c3359 USD Coin live v1",
		"arbitrum":         "eip155:42161 0xaf88d065e77c8cC2239327C5EDb3A432268e5831 USD Coin live",
		"avalanche":        "eip155:43114 0xB97EF9Ef8734C71904D8002F8b6Bc66Dd9c48a6E USD Coin live v1",
		"base-sepolia":     "eip155:84532 0x036CbD53842c5426634e7929541eC2318f3dCF7e USDC v1",
		"sepolia":          "eip155:11155111 0x1c7D4B196Cb0C7B01d743Fbc6116a902379C7238 USDC",
		"polygon-amoy":     "eip155:80002 0x41E94Eb019C0762f9Bfcf9Fb1E58725BfB0e7582 USDC v1",
		"arbitrum-sepolia": "eip155:421614 0x75faf114eafb1BDbe2F0316DF893fd58CE46AA4d USD Coin",
		"avalanche-fuji":   "eip155:43113 0x5425890298aed601595a70AB815c96711a31Bc65 USD Coin v1",
	}
	for _, chain := range knownChains {
		id, _, _ := strings.Cut(want[chain.name], " ")
		for _, name := range []string{chain.name, id} {
			mode := ""
			if !chain.test {
				mode = " live"
			}
			acceptor, err := open("network " + name + "\nrpc https://127.0.0.1:1\n" + access + mode)
			if err != nil {
				t.Fatal(err)
			}
			n := acceptor.Networks[0]
			got := n.ID + " " + n.Token.Address.Hex() + " " + n.Token.Name + mode
			if n.V1 {
				got += " v1"
			}
			if got != want[chain.name] || n.Token.Decimals != 6 || n.Token.Version != "2" {
				t.Errorf("%s: got %s, want %s", name, got, want[chain.name])
			}
		}
	}
}

func TestMistakesAreNamedAndSecretsAreNot(t *testing.T) {
	facilitator := "facilitator https://127.0.0.1:1\n"
	for lines, want := range map[string]string{
		access:                                                      "no network",
		"network base-sepolia\n" + facilitator:                      "no pay_to",
		"network sepolia\npay_to " + merchant:                       "no facilitator",
		"network sepolia\nfacilitator \"\"":                         "facilitator takes 1 value",
		"network bse":                                               "Testfile:2",
		"network solana:devnet":                                     "unknown network",
		"network eip155:010":                                        "unknown network",
		testRail + "payto x":                                        "use one of",
		testRail + "pay_to " + merchant:                             "set twice",
		testRail + "live false":                                     "takes no value",
		testRail + "live":                                           "cannot be part of a live rail",
		testRail + "settle_timeout 0s":                              "positive duration",
		testRail + "network eip155:84532":                           "listed twice",
		testRail + "rpc wss://node/HUSH":                            "rpc: not a URL",
		testRail + "rpc \"http://a b/HUSH\"":                        "rpc: not a URL",
		testRail + "rpc {env.NO_SUCH_VARIABLE}":                     "NO_SUCH_VARIABLE",
		testRail + "network sepolia\nrpc http://127.0.0.1:1/HUSH":   "one rpc cannot serve several chains",
		"network base\n" + access:                                   "add `live`",
		"network base {\ntestnet\n}\n" + access:                     "main network",
		"network base\nlive\n" + access:                             "needs `rpc URL`",
		"network eip155:10 {\n" + euro + "}\n" + access:             "may carry real money",
		"network eip155:31337\n" + access:                           "no built-in token",
		"network sepolia {\nasset X " + merchant + "\n}\n" + access: "`decimals`",
		"network sepolia {\ntransfer permit\n}\n" + access:          "write eip3009, permit2 or both",
		"network sepolia {\nasset X " + merchant + " {\ndecimals 6\n}\n}\n" + access:        "eip712",
		liveRail + "pay_to " + merchant + "\nfacilitator http://127.0.0.1:1/HUSH":           "https",
		liveRail + facilitator + "pay_to 0x2222222222222222222222222222222222222222":        "example or development",
		liveRail + facilitator + "pay_to 0xf39Fd6e51aad88F6F4ce6aB8827279cffFb92266":        "example or development",
		liveRail + facilitator + "pay_to 0x000000000000000000000000000000000000dEaD":        "example or development",
		liveRail + facilitator + "pay_to 0x0000000000000000000000000000000000000000":        "zero address",
		liveRail + facilitator + "pay_to 0x209693bc6afc0C5328bA36FaF03C514EF312287C":        "checksum",
		liveRail + facilitator + "pay_to 0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913":        "token's own contract",
		liveRail + facilitator + "pay_to 0xHUSH":                                            "not an address",
		liveRail + "pay_to " + merchant + "\nfacilitator https://api.cdp.coinbase.com/x402": "needs an API key",
		strings.TrimSpace(testRail) + " {\nbearer HUSH\ncdp id HUSH\n}":                     "keep one",
		strings.TrimSpace(testRail) + " {\ncdp id HUSH\n}":                                  "Ed25519",
		strings.TrimSpace(testRail) + " {\nbearer \"Bearer HUSH\"\n}":                       "give the key alone",
		strings.TrimSpace(testRail) + " {\nbearer HUSH HUSH\n}":                             "takes 1 value",
	} {
		if _, err := open(lines); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "HUSH") {
			t.Errorf("%s\ngot %v, want %q", lines, err, want)
		}
	}
}

func TestSecretFileSavedOnWindows(t *testing.T) {
	path := filepath.Join(t.TempDir(), "rpc")
	if err := os.WriteFile(path, []byte("\uFEFFhttp://127.0.0.1:1/key\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	acceptor, err := open(testRail + "rpc {file." + path + "}")
	if err != nil || acceptor.Networks[0].Node.rpc.URL().String() != "http://127.0.0.1:1/key" {
		t.Fatal(err)
	}
}

func TestOnlyAChainsFirstTokenSpeaksVersion1(t *testing.T) {
	acceptor, err := open(testRail + "network base-sepolia {\n" + euro + "}")
	if err != nil || !acceptor.Networks[0].V1 || acceptor.Networks[1].V1 || acceptor.Networks[1].Token.Currency != "EURC" {
		t.Fatal(acceptor, err)
	}
}

func TestInherit(t *testing.T) {
	const other = "0x857b06519E91e3A54538791bDbb0E22373e36b66"
	for _, c := range []struct{ parent, own, want string }{
		{liveRail + access, "", "base USDC " + merchant + " rpc live"},
		{"network base-sepolia {\npay_to " + merchant + "\n}\nfacilitator http://127.0.0.1:1", "pay_to " + other, "base-sepolia USDC " + other},
		{testRail + "rpc http://127.0.0.1:1", "network eip155:84532", "base-sepolia USDC " + merchant + " rpc"},
		{testRail + "rpc http://127.0.0.1:1", "network sepolia", "sepolia USDC " + merchant},
		{"network base-sepolia {\n" + euro + "}\n" + testRail, "", "base-sepolia EURC " + merchant + " base-sepolia USDC " + merchant},
		{liveRail + access, "network polygon\nrpc https://127.0.0.1:1", "add `live`"},
	} {
		parent, _ := parse(c.parent)
		own, _ := parse(c.own)
		complete := families.Inherit(own, parent)
		acceptor, err := openConfig(complete)
		if err != nil {
			if !strings.Contains(err.Error(), c.want) {
				t.Errorf("%q: %v", c.own, err)
			}
			continue
		}
		var got []string
		for _, n := range acceptor.Networks {
			got = append(got, n.Name, n.Token.Currency, n.PayTo.Hex())
			if n.Node != nil {
				got = append(got, "rpc")
			}
		}
		if complete.Live {
			got = append(got, "live")
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%q over %q: got %v, want %s", c.own, c.parent, got, c.want)
		}
	}
}

func TestNetworkOfAnotherFamilyIsNotInherited(t *testing.T) {
	parent, _ := parse(testRail)
	parent.Networks = append(parent.Networks, mechanism.NetworkConfig{Name: "solana-devnet"})
	acceptor, err := openConfig(families.Inherit(mechanism.Config{}, parent))
	if err != nil || len(acceptor.Networks) != 1 {
		t.Fatal(acceptor, err)
	}
}
