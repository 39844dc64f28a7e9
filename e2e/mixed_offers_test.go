package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// mixedRails take Base by both protocols, Solana, Tempo and a card.
const mixedRails = `
	rail x402 {
		network base-sepolia {
			rpc {$RPC}
		}
		{$SOLANA}
		pay_to {$MERCHANT}
		facilitator {$FACILITATOR}
		bazaar on
	}
	rail mpp {
		{$TEMPO}
		network base-sepolia
	}
	{$RAIL_STRIPE}`

// mixedChallenge waits until the answer to an unpaid call has both of x402's networks.
func mixedChallenge(bed *testbed.Bed, call buyer.Request) (res *buyer.Response) {
	bed.Eventually("Solana's fee payer", func() bool {
		res = bed.Send(call)
		return res.Decoded("Payment-Required").At("accepts.1") != nil
	})
	return res
}

func TestEveryNetworkAndACardFitInOne402(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	// The stand-in's profile has a short id, and a card's challenge names it twice.
	longProfile := "rail stripe {\nsecret_key {env.STRIPE_SECRET_KEY}\napi {$STRIPE_API}\n" +
		"profile profile_" + strings.Repeat("A", 52) + "\n}"
	bed.Start(testbed.Shop(strings.Replace(mixedRails, "{$RAIL_STRIPE}", longProfile, 1) + `
		public_url https://api.northwind-company-register.example
		capability company.verification.report {
			description "` + strings.Repeat("Checks a company. ", 27) + `"
			route POST /v1/companies/verification/report
			input {
				company_id string required
			}
			` + interopPrices + `
		}`))
	call := bed.Post("/v1/companies/verification/report", `{"company_id":"acme"}`)

	// A bearer token lengthens each of MPP's challenges, and a browser's origin adds CORS.
	longest := call.WithHeader("Authorization", "Bearer token").WithHeader("Origin", "https://app.example")
	for _, call := range []buyer.Request{call, longest} {
		res := mixedChallenge(bed, call)
		var offers []string
		for i := range 2 {
			offers = append(offers, res.Decoded("Payment-Required").Get(fmt.Sprintf("accepts.%d.network", i)))
		}
		for _, challenge := range res.MPPChallenges() {
			offers = append(offers, challenge.Method)
		}
		want := []string{"eip155:84532", "solana:EtWTRABZaYq6iMfeYKouRu166VU2xqa1", "tempo", "evm", "stripe"}
		if !slices.Equal(offers, want) {
			t.Errorf("the offers are %q", offers)
		}

		var head strings.Builder
		head.WriteString("HTTP/1.1 402 Payment Required\r\n\r\n")
		rollbackMust(t, res.Header.Write(&head))
		t.Logf("the headers take %d bytes", head.Len())
		if head.Len() > pipeline.DefaultMaxChallenge {
			t.Errorf("the headers are too long:\n%s", &head)
		}
	}
	if strings.Contains(bed.Logs(), "max_challenge") {
		t.Error("the log warns of the headers' length")
	}
}

func TestInteropEachClientPicksItsOfferFromOne402(t *testing.T) {
	t.Parallel()
	interopPath(t, "node_modules")
	bed := testbed.New(t)
	goods := interopShop(bed, mixedRails, interopPrices)
	mixedChallenge(bed, buyer.NewRequest("POST", goods.URL, goods.Body))
	cardToken, err := bed.Card.Grant(50, "usd", time.Now().Add(time.Hour))
	rollbackMust(t, err)

	type order struct {
		interopOrder
		RPC   string `json:"rpc,omitempty"`
		Payer string `json:"payer,omitempty"`
	}
	withKey := func(key string) interopOrder { return interopOrder{URL: goods.URL, Body: goods.Body, PrivateKey: key} }
	wallet := withKey(bed.Wallet.PrivateKey())
	onBase := func() int { return len(bed.Transfers()) }
	onSolana := func() int { return len(bed.SolanaTransfers()) }
	onTempo := func() int { return len(bed.TempoPayments()) }
	byCard := func() int { return len(bed.Stripe.Charges()) }
	for i, c := range []struct {
		client   string
		order    order
		payments func() int
	}{
		{"x402-fetch", order{interopOrder: wallet}, onBase},
		{"x402-solana", order{withKey(bed.SolanaWallet.PrivateKey()), bed.Solana.URL, "fetch"}, onSolana},
		{"mppx", order{interopOrder: wallet, RPC: bed.Tempo.URL}, onTempo},
		{"mppx", order{interopOrder: wallet}, onBase},
		{"mppx", order{interopOrder: interopOrder{URL: goods.URL, Body: goods.Body, CardToken: cardToken}}, byCard},
	} {
		before := c.payments()
		var answer interopAnswer
		runClient(t, c.client, c.order, &answer)
		if answer.Status != 200 || c.payments() != before+1 {
			t.Fatalf("client %d, %s, did not pay where it can: %+v", i, c.client, answer)
		}
		bed.ExpectTotals(i+1, i+1)
	}
}
