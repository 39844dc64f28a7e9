package evm

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"sync/atomic"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"

	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/noderpc"
)

// The tags by which a block can be asked for.
const (
	Latest    = "latest"
	Finalized = "finalized"
)

// Node talks to a chain over JSON-RPC. It holds no key, so it can send only what a buyer has signed.
type Node struct {
	rpc     *noderpc.Client
	chainID uint64

	// confirmed says that the node has shown that it serves chainID.
	confirmed atomic.Bool
	// logStep is the index in logSpans of the widest range that the node is thought to accept.
	logStep   atomic.Int32
	bookmarks bookmarks
}

func newNode(u *url.URL, chainID uint64, perSecond int) *Node {
	return &Node{rpc: noderpc.New(u, perSecond), chainID: chainID}
}

// Block is the part of a block that evidence needs.
type Block struct {
	Number hexutil.Uint64 `json:"number"`
	Time   hexutil.Uint64 `json:"timestamp"`
	// BaseFee is nil on a chain that has none.
	BaseFee *hexutil.Big `json:"baseFeePerGas,omitzero"`
}

// Event is a log entry of a contract.
type Event struct {
	Address     common.Address `json:"address"`
	Topics      []common.Hash  `json:"topics"`
	Data        hexutil.Bytes  `json:"data"`
	Transaction common.Hash    `json:"transactionHash"`
	Block       hexutil.Uint64 `json:"blockNumber"`
	Removed     bool           `json:"removed"`
}

// Is reports whether the event has exactly these topics.
func (e Event) Is(topics ...common.Hash) bool { return slices.Equal(e.Topics, topics) }

// Receipt is the result of a mined transaction.
type Receipt struct {
	Block  hexutil.Uint64 `json:"blockNumber"`
	Status hexutil.Uint64 `json:"status"`
	Logs   []Event        `json:"logs"`
}

// EventsOf returns a contract's events, in order. A transaction that failed has none.
func (r *Receipt) EventsOf(contract common.Address) []Event {
	if r.Status != 1 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(r.Logs), func(e Event) bool { return e.Address != contract })
}

// confirmChain fails unless the node serves our chain. Another chain's would call every payment unpaid.
func (n *Node) confirmChain(ctx context.Context) error {
	var id hexutil.Uint64
	if err := n.rpc.Call(ctx, &id, "eth_chainId"); err != nil {
		return err
	}
	n.confirmed.Store(uint64(id) == n.chainID)
	if uint64(id) != n.chainID {
		return fmt.Errorf("the rpc serves chain %d, not %d", id, n.chainID)
	}
	return nil
}

// requireChain is confirmChain, until that has succeeded once.
func (n *Node) requireChain(ctx context.Context) error {
	if n.confirmed.Load() {
		return nil
	}
	return n.confirmChain(ctx)
}

// Block fetches a block by tag or by hexadecimal number. Every inquiry starts with one.
func (n *Node) Block(ctx context.Context, which string) (Block, error) {
	if err := n.requireChain(ctx); err != nil {
		return Block{}, err
	}
	var found *Block
	if err := n.rpc.Call(ctx, &found, "eth_getBlockByNumber", which, false); err != nil {
		return Block{}, err
	}
	if found == nil {
		return Block{}, fmt.Errorf("the node has no block %s", which)
	}
	return *found, nil
}

// Receipt returns nil for a transaction that is not mined.
func (n *Node) Receipt(ctx context.Context, transaction common.Hash) (*Receipt, error) {
	var found *Receipt
	err := n.rpc.Call(ctx, &found, "eth_getTransactionReceipt", transaction)
	return found, err
}

// Sent is what a transaction was sent with. To is nil if it creates a contract.
type Sent struct {
	To    *common.Address `json:"to"`
	Input hexutil.Bytes   `json:"input"`
}

// Transaction returns nil for a transaction that the node does not know.
func (n *Node) Transaction(ctx context.Context, transaction common.Hash) (*Sent, error) {
	var found *Sent
	err := n.rpc.Call(ctx, &found, "eth_getTransactionByHash", transaction)
	return found, err
}

// Read calls a contract's view function that returns one word. at names a block, as in Block.
func (n *Node) Read(ctx context.Context, contract common.Address, at, signature string, args ...common.Hash) (common.Hash, error) {
	if err := n.requireChain(ctx); err != nil {
		return common.Hash{}, err
	}
	data := Selector(signature)
	for _, arg := range args {
		data = append(data, arg[:]...)
	}
	var word hexutil.Bytes
	err := n.rpc.Call(ctx, &word, "eth_call", struct {
		To   common.Address `json:"to"`
		Data hexutil.Bytes  `json:"data"`
	}{contract, data}, at)
	if err == nil && len(word) != common.HashLength {
		err = fmt.Errorf("no contract at %s answers %s", contract, signature)
	}
	return common.BytesToHash(word), err
}
