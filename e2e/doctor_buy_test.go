package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/chain"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

const doctorKeyVariable = "AGENT_COMMERCE_TEST_KEY"

const doctorCardShop = `rail stripe {
		secret_key {env.STRIPE_SECRET_KEY}
		profile {$STRIPE_PROFILE}
		api {$STRIPE_API}
	}
	capability work {
		route POST /work
		price 2.50 USD
	}`

// doctorBuys runs doctor --buy, and expects each of these steps of a purchase to pass.
func doctorBuys(t *testing.T, bed *testbed.Bed, purchase string, steps ...string) testbed.Output {
	t.Helper()
	report := bed.Command("doctor", "--buy", "--json")
	for _, step := range steps {
		providersExpectLine(t, report, "buy "+purchase+" "+step, "pass", "")
	}
	return report
}

func TestDoctorBuysOnAChainThroughEachProvider(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		provider    facilitator.Provider
		credentials string
		plan        chain.Plan
	}{
		"Coinbase and QuickNode": {&facilitator.Coinbase{FreeSettlements: 10}, providersCoinbaseKey, chain.QuickNodeFree},
		"PayAI and Alchemy":      {new(facilitator.PayAI), providersPayAIKey, chain.AlchemyFree},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed := testbed.New(t)
			bed.Facilitator.PoseAs(c.provider)
			bed.RPC.PoseAs(c.plan)
			bed.Setenv(doctorKeyVariable, bed.Wallet.PrivateKey())
			bed.Start(providersShop(c.credentials, "0.08 USDC"))
			report := doctorBuys(t, bed, "x402 base-sepolia", "verify", "settle", "evidence")
			if report.Exit != 0 || strings.Contains(report.String(), bed.Wallet.PrivateKey()[2:]) {
				t.Errorf("got %s", report)
			}
			bed.ExpectTotals(0, 1)
			providersExpectLine(t, report, "buy x402 base-sepolia evidence", "pass", bed.Transfers()[0].Tx.Hex())
			if ids := operatorList(t, bed.Caddy); ids != nil {
				t.Errorf("the journal has %q", ids)
			}
		})
	}
}

func TestDoctorBuysByCardAndRefunds(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Configure(testbed.Shop(doctorCardShop))
	doctorBuys(t, bed, "stripe card", "verify", "settle", "evidence", "refund")
	if charges := bed.Stripe.Charges(); len(charges) != 1 || charges[0].Amount != 250 || bed.Stripe.Balance("usd") != 0 {
		t.Errorf("charged %+v, and kept %d", charges, bed.Stripe.Balance("usd"))
	}

	bed.Stripe.Charge.Once(fault.Answer(400, `{"error":{"code":"parameter_unknown","param":"payment_method_data"}}`))
	report := bed.Command("doctor", "--buy", "--json")
	providersExpectLine(t, report, "buy stripe card settle", "fail", "parameter_unknown, payment_method_data")
}

func TestDoctorBuysOnRailsWithNoFixedPrice(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Setenv(doctorKeyVariable, bed.Wallet.PrivateKey())
	bed.Configure(testbed.Shop("rail mpp {\n{$X402_KEYS}\n}\n{$RAIL_STRIPE}\ncapability work {\nroute POST /work\nprice free\n}"))
	report := doctorBuys(t, bed, "mpp base-sepolia", "verify", "settle", "evidence")
	providersExpectLine(t, report, "buy stripe card refund", "pass", "")
}

func TestDoctorBuyExplainsItsFailures(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Configure(providersShop("", "0.08 USDC"))
	empty := buyer.NewWallet()
	for key, words := range map[string]string{
		"":                 doctorKeyVariable + " is not set",
		"HUSH":             "not a private key",
		empty.PrivateKey(): empty.Address.Hex() + " holds 0.08 USDC",
	} {
		bed.Setenv(doctorKeyVariable, key)
		report := bed.Command("doctor", "--buy", "--json")
		providersExpectLine(t, report, "buy x402 base-sepolia verify", "fail", words)
		if report.Exit == 0 || strings.Contains(report.String(), "HUSH") {
			t.Errorf("got %s", report)
		}
	}
	bed.ExpectTotals(0, 0)
}

func TestDoctorBuyRefusesLiveMoney(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Setenv("STRIPE_SECRET_KEY", "sk_live_madeup")
	bed.Setenv("STRIPE_API", "https://"+bed.FreeAddr())
	bed.Configure(testbed.Shop(strings.Replace(doctorCardShop, "rail stripe {", "rail stripe {\nlive", 1)))
	report := bed.Command("doctor", "--buy")
	if report.Exit == 0 || !strings.Contains(report.Stderr, "test money only") || report.Stdout != "" {
		t.Errorf("got %s", report)
	}
}

// realBed returns a bed that can reach the internet, and has each variable X set to the value of
// AGENT_COMMERCE_REAL_X. It skips the test, in CI too, unless all of those are set.
func realBed(t *testing.T, variables ...string) *testbed.Bed {
	const prefix = "AGENT_COMMERCE_REAL_"
	for _, name := range variables {
		if os.Getenv(prefix+name) == "" {
			t.Skip("needs a real service's setting in " + prefix + name)
		}
	}
	bed := testbed.New(t)
	for _, name := range variables {
		bed.Setenv(name, os.Getenv(prefix+name))
	}
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"} {
		bed.Setenv(name, os.Getenv(name))
	}
	return bed
}

func TestRealStripe(t *testing.T) {
	bed := realBed(t, "STRIPE_SECRET_KEY", "STRIPE_PROFILE")
	bed.Setenv("STRIPE_API", "https://api.stripe.com")
	bed.Configure(testbed.Shop(doctorCardShop))
	doctorBuys(t, bed, "stripe card", "verify", "settle", "evidence", "refund")
}

func TestRealFacilitators(t *testing.T) {
	for name, c := range map[string]struct {
		url, credentials string
		variables        []string
	}{
		"x402.org": {url: "https://x402.org/facilitator"},
		"Coinbase": {
			"https://api.cdp.coinbase.com/platform/v2/x402",
			"cdp {env.CDP_KEY_ID} {env.CDP_KEY_SECRET}", []string{"CDP_KEY_ID", "CDP_KEY_SECRET"},
		},
		"PayAI": {
			"https://facilitator.payai.network",
			"payai {env.PAYAI_KEY_ID} {env.PAYAI_KEY_SECRET}", []string{"PAYAI_KEY_ID", "PAYAI_KEY_SECRET"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			bed := realBed(t, append(c.variables, "RPC", "WALLET_KEY")...)
			bed.Setenv(doctorKeyVariable, os.Getenv("AGENT_COMMERCE_REAL_WALLET_KEY"))
			bed.Setenv("FACILITATOR", c.url)
			bed.Configure(providersShop(c.credentials, "0.001 USDC"))
			doctorBuys(t, bed, "x402 base-sepolia", "verify", "settle", "evidence")
		})
	}
}
