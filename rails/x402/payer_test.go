package x402

import (
	"errors"
	"strings"
	"testing"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/chain"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/token"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

func TestSenderIsAuthenticOnlyByItsOwnSignature(t *testing.T) {
	s := newShop(t, "network base-sepolia")
	offer := s.offer(t, pipeline.Capability{}, pipeline.Authorization)
	_, required := challenge(offer, call(pipeline.Headers, "https://shop.example/verify"), pipeline.PaymentRequired, "Pay.")
	sign := func(wallet buyer.Wallet) buyer.JSON {
		proof, err := wallet.SignX402(required)
		if err != nil {
			t.Fatal(err)
		}
		return proof.JSON
	}
	wallet := buyer.NewWallet()
	address := wallet.Address.Hex()
	good := sign(wallet)
	impostor := buyer.NewWallet().Altering(func(a *token.Authorization) { a.From = wallet.Address })
	elsewhere := wallet.Altering(func(a *token.Authorization) { a.To = common.Address{1} })

	for name, c := range map[string]struct {
		payment   buyer.JSON
		authentic bool
	}{
		"as signed":         {good, true},
		"in lower case":     {good.Set("payload.authorization.from", strings.ToLower(address)), true},
		"version 1":         {buyer.JSON(paymentV1(string(good.At("payload")))), true},
		"another's key":     {sign(impostor), false},
		"another recipient": {sign(elsewhere), false},
		"changed amount":    {good.Set("payload.authorization.value", "1"), false},
		"another chain":     {good.Set("accepted.network", "eip155:1"), false},
		"smart wallet":      {good.Set("payload.signature", good.Get("payload.signature")+"00"), false},
		"no point":          {good.Set("payload.signature", "0x"+strings.Repeat("00", 65)), false},
	} {
		proof, err := s.Decode(paying(string(c.payment)))
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if payer, authentic := proof.Identity().Sender(t.Context()); payer != address || authentic != c.authentic {
			t.Errorf("%s: got %s, authentic: %t", name, payer, authentic)
		}
	}
	if s.asked.Load() != nil {
		t.Error("the facilitator was asked")
	}
}

func TestFundsAreTheTokensBalance(t *testing.T) {
	funded := buyer.NewWallet().Address
	c, err := chain.Start(funded)
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	rpc, err := c.Serve(0)
	if err != nil {
		t.Fatal(err)
	}
	defer rpc.Close()
	funds := func(lines, network, payer string) (money.Amount, error) {
		var checker pipeline.FundsChecker = newShop(t, lines).Rail
		return checker.Funds(t.Context(), &journal.Payment{Payer: payer, Network: network, Price: money.Price{Currency: "USDC"}})
	}

	for account, want := range map[string]money.Amount{funded.Hex(): 1000 * money.Unit, payer: 0} {
		if got, err := funds("network base-sepolia\nrpc "+rpc.URL, token.Network, account); got != want || err != nil {
			t.Errorf("%s holds %s, %v; want %s", account, got, err, want)
		}
	}
	if _, err := funds("network base-sepolia", token.Network, funded.Hex()); !errors.Is(err, pipeline.ErrNoEvidence) {
		t.Errorf("without an rpc: %v", err)
	}
	_, err = funds("network sepolia\nrpc "+rpc.URL, "eip155:11155111", funded.Hex())
	if err == nil || !strings.Contains(err.Error(), "serves chain") {
		t.Errorf("from another chain's node: %v", err)
	}
}
