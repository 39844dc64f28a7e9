package e2e

import (
	"encoding/hex"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/solana"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

// solanaInteropOrder asks interop's Solana clients for a purchase. They answer with an interopAnswer.
type solanaInteropOrder struct {
	interopOrder
	RPC   string `json:"rpc"`
	Payer string `json:"payer"`
	Tool  string `json:"tool,omitempty"`
}

// liteSVM is a node that runs Solana's real token programs.
type liteSVM struct {
	solana.Client
	t *testing.T
}

func (n liteSVM) fund(wallet solana.Key, mint solana.Mint, amount uint64) (account solana.Key) {
	n.t.Helper()
	rollbackMust(n.t, n.Call(&account, "test_fund", wallet, mint.Address, mint.Program, amount))
	return account
}

func (n liteSVM) balance(account solana.Key) (amount uint64) {
	n.t.Helper()
	rollbackMust(n.t, n.Call(&amount, "test_balance", account))
	return amount
}

// Each SDK's client buys through each SDK's facilitator. PYUSD is a Token-2022 mint.
// Only the Go facilitator lists version 1 transactions, and only the Go client then builds them.
func TestInteropSolanaOfficialClientsBuyOnLiteSVM(t *testing.T) {
	t.Parallel()
	goProgram := interopPath(t, "bin/solana")
	server := startNodeServer(t, "servers/solana.mjs")
	node := liteSVM{Client: solana.Client{URL: server + "/rpc"}, t: t}

	feePayer := solana.NewKeypair()
	rollbackMust(t, node.Call(nil, "requestAirdrop", feePayer.Address))
	goFacilitator := interopCommand(t, goProgram, "-facilitate", node.URL)
	goFacilitator.Env = append(os.Environ(), "PRIVATE_KEY="+feePayer.PrivateKey())

	bed := testbed.New(t)
	wallet := buyer.NewSolanaWallet(node)
	bed.Setenv(doctorKeyVariable, hex.EncodeToString(wallet.Secret.Seed()))
	bed.Setenv("SOLANA_RPC", node.URL)
	shop := func(mint solana.Mint, facilitator, mcp string) string {
		rail := strings.Replace(solanaRailFor("USDC", mint.Address, 6), "{$FACILITATOR}", facilitator, 1)
		return testbed.Shop(rail + "expose http mcp\n" + mcp + solanaGoods)
	}
	const http402 = "adapter mcp {\nunpaid http402\n}"
	goFacilitatorURL := startFacilitatorProgram(t, goFacilitator)

	typeScript := func() *exec.Cmd { return nodeCommand(t, "clients/x402-solana.mjs") }
	golang := func() *exec.Cmd { return interopCommand(t, goProgram) }
	bed.Start(shop(solana.USDC, server+"/facilitator", ""))
	for i, c := range []struct {
		name        string
		mint        solana.Mint
		facilitator string
		client      func() *exec.Cmd
		payer, path string
		version     int
	}{
		{"TypeScript", solana.USDC, server + "/facilitator", typeScript, "fetch", "/work", 0},
		{"TypeScript, over MCP", solana.PYUSD, goFacilitatorURL, typeScript, "mcp", "/mcp", 0},
		{"TypeScript, x402 version 1", solana.USDC, server + "/facilitator", typeScript, "v1", "/work", 0},
		{"Go, by authorization", solana.USDC, server + "/facilitator", golang, "", "/quick", 0},
		{"Go, to the Go facilitator", solana.PYUSD, goFacilitatorURL, golang, "", "/work", 1},
		{"Go, over MCP", solana.USDC, goFacilitatorURL, golang, "", "/mcp", 1},
	} {
		node.fund(wallet.Address, c.mint, solana.Allowance)
		till := node.fund(bed.SolanaMerchant.Address, c.mint, 0)
		adapter := ""
		if c.payer == "mcp" { // @x402/fetch pays only a 402
			adapter = http402
		}
		bed.Reload(shop(c.mint, c.facilitator, adapter))

		order := solanaInteropOrder{RPC: node.URL, Payer: c.payer}
		order.interopOrder = interopOrder{URL: bed.URL + c.path, Body: fmt.Sprintf(`{"n":%d}`, i), PrivateKey: wallet.PrivateKey()}
		if c.path == "/mcp" {
			order.Tool = "work"
		}
		var answer interopAnswer
		exchangeJSON(t, c.client(), order, &answer)
		if answer.Status != 200 || bed.Backend.Count() != i+1 || node.balance(till) != solanaPrice {
			t.Fatalf("%s: %d runs, %d paid, and the answer %+v", c.name, bed.Backend.Count(), node.balance(till), answer)
		}
		var made *struct{ Version int }
		rollbackMust(t, node.Call(&made, "getTransaction", answer.Reference))
		if made == nil || made.Version != c.version {
			t.Errorf("%s: the client was told of %s, which is %+v", c.name, answer.Reference, made)
		}
	}

	// The gateway finds each client's transaction again, and its own test payment passes the real programs.
	bed.Reload(shop(solana.USDC, server+"/facilitator", ""))
	operatorExpect(t, bed.Command("reconcile", "--audit"), 0, "6 checked, 0 not confirmed.")
	report := doctorBuys(t, bed, "x402 solana-devnet", "verify", "settle", "evidence")
	providersExpectLine(t, report, "x402 solana-devnet token account", "pass", "")
	bed.Expect(bed.Buy(solanaOrder(bed, "no tokens"), buyer.NewSolanaWallet(node).X402), 402, "payment_invalid")
}

// With Solana first among the offers, a client that has only an EVM key must still find its own.
func TestInteropSolanaOfferIsSkippedByEVMClients(t *testing.T) {
	t.Parallel()
	client := nodeCommand(t, "clients/x402-fetch-v1.mjs")
	bed := testbed.New(t)
	order := interopShop(bed, `rail x402 {
		{$SOLANA}
		network base-sepolia
		pay_to {$MERCHANT}
		facilitator {$FACILITATOR}
	}`, "price 0.08 USDC")
	order.PrivateKey = bed.Wallet.PrivateKey()
	var answer interopAnswer
	exchangeJSON(t, client, order, &answer)
	answer.expectTransfer(t, bed, order)
}
