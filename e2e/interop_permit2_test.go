package e2e

import (
	"os/exec"
	"testing"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/chain"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/permit2"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

// realPermit2Chain starts a chain with the real Permit2 and Multicall3, which Anvil has in Tempo's first block.
func realPermit2Chain(t *testing.T) *chain.Chain {
	t.Helper()
	_, anvil := startTempoAnvil(t, testbed.New(t))
	code := map[common.Address][]byte{}
	for _, address := range []common.Address{permit2.Address, permit2.Multicall} {
		var err error
		code[address], err = anvil.CodeAt(t.Context(), address, nil)
		if err != nil || len(code[address]) == 0 {
			t.Fatalf("Anvil has no code at %s: %v", address, err)
		}
	}
	c, err := chain.StartWith(code)
	rollbackMust(t, err)
	t.Cleanup(c.Close)
	return c
}

// Each buyer here is a new wallet without gas, so its first payment needs a gas-sponsoring extension.
func TestInteropOfficialClientsPayByPermit2(t *testing.T) {
	t.Parallel()
	c := realPermit2Chain(t)
	typeScript := func(t *testing.T) *exec.Cmd { return nodeCommand(t, "clients/x402-permit2.mjs") }
	goClient := func(t *testing.T) *exec.Cmd { return interopCommand(t, interopPath(t, "bin/buyer")) }

	type purchase struct {
		client func(*testing.T) *exec.Cmd
		path   string
		spent  func(*testing.T, *testbed.Bed, buyer.Wallet) int64
		want   int64
	}
	usdcSpent := func(_ *testing.T, bed *testbed.Bed, wallet buyer.Wallet) int64 {
		return chain.Allowance - bed.Balance(wallet.Address)
	}
	for name, row := range map[string]struct {
		facilitator func(t *testing.T, rpc string) *exec.Cmd
		purchases   []purchase
	}{
		"Go facilitator": {
			func(t *testing.T, rpc string) *exec.Cmd {
				return interopCommand(t, interopPath(t, "bin/facilitator"), "-rpc", rpc)
			},
			[]purchase{
				{typeScript, "/work?units=301", usdcSpent, 301},
				{goClient, "/work?units=302", usdcSpent, 302},
				{goClient, "/fixed", usdcSpent, 80_000},
			},
		},
		"TypeScript facilitator": {
			func(t *testing.T, rpc string) *exec.Cmd {
				return nodeCommand(t, "servers/facilitator.mjs", "--rpc", rpc)
			},
			[]purchase{
				{goClient, "/work?units=303", usdcSpent, 303},
				{typeScript, "/usdt?units=304", permit2PlainSpent, 304},
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed := testbed.NewOn(t, c)
			bed.Backend.Handle(uptoBackend)
			bed.Setenv("FACILITATOR", startOfficialFacilitator(t, bed, row.facilitator(t, bed.RPC.URL)))
			rail := "rail x402 {\nnetwork base-sepolia {\ntransfer permit2\n}\n" + permit2USDT + "\n" + permit2Access + "\n}"
			bed.Start(testbed.Shop(rail + uptoCapability("work", "USDC", "") + uptoCapability("usdt", "USDT", "") +
				permit2Fixed("fixed", "price 0.08 USDC")))

			for n, p := range row.purchases {
				wallet := permit2Stranger(t, bed)
				var answer interopAnswer
				order := interopOrder{URL: bed.URL + p.path, Body: `{}`, PrivateKey: wallet.PrivateKey(), RPC: bed.RPC.URL}
				exchangeJSON(t, p.client(t), order, &answer)
				if answer.Status != 200 {
					t.Fatalf("%s: got %+v", p.path, answer)
				}
				if spent := p.spent(t, bed, wallet); spent != p.want {
					t.Errorf("%s: the wallet's balance fell by %d units, want %d", p.path, spent, p.want)
				}
				bed.ExpectTotals(n+1, n+1)
				if paid := bed.Transfers()[n]; paid.Tx.Hex() != answer.Reference {
					t.Errorf("%s: the client was told of %s, but the chain has %+v", p.path, answer.Reference, paid)
				}
			}
			// The gateway finds each of them in the calls that the official facilitator made.
			operatorExpect(t, bed.Command("reconcile", "--audit"), 0, "0 not confirmed")
		})
	}
}
