package e2e

import (
	"math/big"
	"net"
	"runtime"
	"strings"
	"testing"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/ethclient"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/tempo"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

// anvilTempoKey is that of the second account that Anvil funds. It is printed in Anvil's documentation.
const anvilTempoKey = "0x59c6995e998f97a5a0044966f0945389dc9e86dae88c7a8412f4603b6b78690d"

// startTempoAnvil runs Anvil as a node of Tempo's test network, until the test ends.
func startTempoAnvil(t *testing.T, bed *testbed.Bed) (url string, node *ethclient.Client) {
	t.Helper()
	program := interopPath(t, "node_modules/@foundry-rs/anvil-"+runtime.GOOS+"-"+runtime.GOARCH+"/bin/anvil")
	addr := bed.FreeAddr()
	host, port, _ := net.SplitHostPort(addr)
	anvil := interopCommand(t, program, "--host", host, "--port", port, "--silent",
		"--network", "tempo", "--chain-id", "42431", "--hardfork", "T4")
	anvil.Stderr = t.Output()
	rollbackMust(t, anvil.Start())
	t.Cleanup(func() { _ = anvil.Wait() }) // the test's context has ended it

	url = "http://" + addr
	node, err := ethclient.Dial(url)
	rollbackMust(t, err)
	t.Cleanup(node.Close)
	bed.Eventually("Anvil's first block", func() bool { return node.Client().Call(nil, "evm_mine") == nil })
	return url, node
}

func TestInteropMppxPaysOnTempo(t *testing.T) {
	t.Parallel()
	client := nodeCommand(t, "clients/mppx-tempo.mjs")
	bed := testbed.New(t)
	rpc, node := startTempoAnvil(t, bed)
	bed.Setenv(doctorKeyVariable, anvilTempoKey)
	rails := "expose http mcp\nrail mpp {\nnetwork tempo-testnet\npay_to {$MERCHANT}\nrpc " + rpc + "\nrpc_rate 1000\n}"
	order := struct {
		interopOrder
		RPC string `json:"rpc"`
	}{interopShop(bed, rails, "price 0.08 USDC"), rpc}
	order.PrivateKey = anvilTempoKey

	var purchases map[string]struct {
		interopAnswer
		Payer common.Address `json:"payer"`
	}
	exchangeJSON(t, client, order, &purchases)
	const stranger = "unauthorized access key"
	if got := purchases[stranger]; got.Status != 402 || !strings.Contains(got.Body, "has not authorized the access key") {
		t.Errorf("%s: got %+v", stranger, got)
	}
	delete(purchases, stranger)

	memoEvent := crypto.Keccak256Hash([]byte("TransferWithMemo(address,address,uint256,bytes32)"))
	events, err := node.FilterLogs(t.Context(), ethereum.FilterQuery{
		Addresses: []common.Address{tempo.Token},
		Topics:    [][]common.Hash{{memoEvent}, nil, {common.BytesToHash(bed.Merchant.Address[:])}},
	})
	rollbackMust(t, err)
	payers := map[string]common.Address{}
	for _, event := range events {
		if new(big.Int).SetBytes(event.Data).Int64() == 80_000 {
			payers[event.TxHash.Hex()] = common.BytesToAddress(event.Topics[1][:])
		}
	}
	for name, got := range purchases {
		if got.Status != 200 || !strings.Contains(got.Body, "acme") || payers[got.Reference] != got.Payer {
			t.Errorf("%s: got %+v, and the chain has %v", name, got, payers)
		}
	}
	if len(purchases) != 8 || len(events) != 8 || bed.Backend.Count() != 8 {
		t.Errorf("%d purchases made %d transfers and %d backend runs", len(purchases), len(events), bed.Backend.Count())
	}

	// The gateway's own reading of the chain, and its own transaction, meet the real node too.
	operatorExpect(t, bed.Command("reconcile", "--audit"), 0, "8 checked")
	report := doctorBuys(t, bed, "mpp tempo-testnet", "verify", "settle", "evidence")
	for _, check := range []string{"rpc chain id", "token decimals", "payments", "rpc logs"} {
		providersExpectLine(t, report, "mpp tempo-testnet "+check, "pass", "")
	}
}
