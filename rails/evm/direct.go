package evm

import (
	"context"
	"fmt"
	"net"
	"net/url"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"

	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
)

// DirectChain is a chain on which the buyer signs a whole transaction and pays its fee. The gateway
// sends that to a node itself, so it needs an rpc and no facilitator. Its blocks are final at once.
type DirectChain struct {
	Name string
	ID   uint64
	// TestName names the test network of a main one. It is empty for a test network.
	TestName string
	// Dollar is the address of the token, with six decimals, that pays a price in USDC.
	Dollar   string
	Explorer string
}

// OpenDirect is Open for such chains.
func OpenDirect(rail string, c mechanism.Config, find func(name string) (DirectChain, error)) (*Acceptor, error) {
	return openChains(rail, c, func(name string) (knownChain, error) {
		chain, err := find(name)
		return knownChain{
			name: chain.Name, id: chain.ID, test: chain.TestName == "", usdc: chain.Dollar, explorer: chain.Explorer,
			direct: true, testName: chain.TestName,
		}, err
	})
}

// isTrusted reports whether nobody on the way to a node can forge its answers.
func isTrusted(rpc *url.URL) bool {
	host := rpc.Hostname()
	return rpc.Scheme == "https" || host == "localhost" || net.ParseIP(host).IsLoopback()
}

// sendMethod submits a transaction and waits for its receipt (EIP-7966).
const sendMethod = "eth_sendRawTransactionSync"

// Ask makes a request that is a step of a sale. See noderpc.Client.CallOnce.
func (n *Node) Ask(ctx context.Context, result any, method string, params ...any) error {
	return n.rpc.CallOnce(ctx, result, method, params...)
}

// Call is a call of a contract that changes nothing.
type Call struct {
	From common.Address `json:"from,omitzero"`
	To   common.Address `json:"to"`
	Data hexutil.Bytes  `json:"data"`
}

// Simulate runs a call on the newest block, as Ask does, and returns its output.
func (n *Node) Simulate(ctx context.Context, call Call) ([]byte, error) {
	if err := n.requireChain(ctx); err != nil {
		return nil, err
	}
	var output hexutil.Bytes
	err := n.Ask(ctx, &output, "eth_call", call, Latest)
	return output, err
}

// Submit sends a signed transaction, as Ask does, and waits until it is mined.
func (n *Node) Submit(ctx context.Context, signed []byte) (*Receipt, error) {
	var mined *Receipt
	if err := n.Ask(ctx, &mined, sendMethod, hexutil.Bytes(signed)); err != nil {
		return nil, err
	}
	if mined == nil {
		return nil, fmt.Errorf("rpc %s: the result is empty", sendMethod)
	}
	return mined, nil
}
