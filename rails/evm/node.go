package evm

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/web/outbound"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/web/pace"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const (
	defaultRPCRate = 20
	rpcTimeout     = 15 * time.Second
	// maxAttempts is how often a request is sent to a node that answers that we are too fast.
	maxAttempts = 4
)

// The tags by which a block can be asked for.
const (
	Latest    = "latest"
	Finalized = "finalized"
)

// Node reads from a chain over JSON-RPC. It can send no transaction.
type Node struct {
	url     *url.URL
	chainID uint64
	pacer   *pace.Pacer

	// confirmed says that the node has shown that it serves chainID.
	confirmed atomic.Bool
	// logStep is the index in logSpans of the widest range that the node is thought to accept.
	logStep   atomic.Int32
	bookmarks bookmarks
}

func newNode(u *url.URL, chainID uint64, perSecond int) *Node {
	return &Node{url: u, chainID: chainID, pacer: pace.New(perSecond)}
}

// Block is the part of a block that evidence needs.
type Block struct {
	Number hexutil.Uint64 `json:"number"`
	Time   hexutil.Uint64 `json:"timestamp"`
}

// Event is a log entry of a contract.
type Event struct {
	Address     common.Address `json:"address"`
	Topics      []common.Hash  `json:"topics"`
	Data        hexutil.Bytes  `json:"data"`
	Transaction common.Hash    `json:"transactionHash"`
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

// rpcError is a node's refusal. Its message is left out, because providers quote the API key there.
type rpcError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (e *rpcError) Error() string { return fmt.Sprintf("the node answered with error %d", e.Code) }

// codeQuickNodeRate is QuickNode's code for "15/second request limit reached". Alchemy's is 429.
const codeQuickNodeRate = -32007

func (e *rpcError) throttled() bool {
	if e.Code == http.StatusTooManyRequests || e.Code == codeQuickNodeRate {
		return true
	}
	message := strings.ToLower(e.Message)
	return strings.Contains(message, "rate limit") || strings.Contains(message, "too many requests")
}

func (n *Node) call(ctx context.Context, result any, method string, params ...any) error {
	raw, err := n.exchange(ctx, method, params)
	if err != nil {
		return fmt.Errorf("rpc %s: %w", method, err)
	}
	if err := json.Unmarshal(raw, result); err != nil {
		return fmt.Errorf("rpc %s: the result is unreadable", method)
	}
	return nil
}

// exchange sends a request at the node's pace, and again if the node finds that too fast.
func (n *Node) exchange(ctx context.Context, method string, params []any) (jsontext.Value, error) {
	for range maxAttempts {
		if err := n.pacer.Wait(ctx, pipeline.BuyerWaits(ctx)); err != nil {
			return nil, err
		}
		result, err := n.send(ctx, method, params)
		if !errors.Is(err, pace.ErrThrottled) {
			return result, err
		}
	}
	return nil, pace.ErrThrottled
}

func (n *Node) send(ctx context.Context, method string, params []any) (jsontext.Value, error) {
	body, err := json.Marshal(struct {
		Version string `json:"jsonrpc"`
		ID      int    `json:"id"`
		Method  string `json:"method"`
		Params  []any  `json:"params"`
	}{"2.0", 1, method, params})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, rpcTimeout)
	defer cancel()
	answer, err := outbound.Do(ctx, outbound.Request{
		Method: http.MethodPost, URL: n.url, Header: outbound.JSONHeader(), Body: body, Repeatable: true,
	})
	if err != nil {
		return nil, err
	}
	var reply struct {
		Result jsontext.Value `json:"result"`
		Error  *rpcError      `json:"error"`
	}
	err = json.Unmarshal(answer.Body, &reply)
	switch {
	case answer.Status == http.StatusTooManyRequests || reply.Error != nil && reply.Error.throttled():
		seconds, _ := strconv.ParseInt(answer.RetryAfter, 10, 32)
		n.pacer.Throttled(time.Duration(seconds) * time.Second)
		return nil, pace.ErrThrottled
	case reply.Error != nil:
		return nil, reply.Error
	case err != nil || answer.Status != http.StatusOK || reply.Result == nil:
		return nil, fmt.Errorf("HTTP %d without a result", answer.Status)
	}
	n.pacer.Accepted()
	return reply.Result, nil
}

// confirmChain fails unless the node serves our chain. Another chain's would call every payment unpaid.
func (n *Node) confirmChain(ctx context.Context) error {
	var id hexutil.Uint64
	if err := n.call(ctx, &id, "eth_chainId"); err != nil {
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
	if err := n.call(ctx, &found, "eth_getBlockByNumber", which, false); err != nil {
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
	err := n.call(ctx, &found, "eth_getTransactionReceipt", transaction)
	return found, err
}

// Read calls a contract's view function that returns one word. at names a block, as in Block.
func (n *Node) Read(ctx context.Context, contract common.Address, at, signature string, args ...common.Hash) (common.Hash, error) {
	if err := n.requireChain(ctx); err != nil {
		return common.Hash{}, err
	}
	data := Keccak(signature).Bytes()[:4]
	for _, arg := range args {
		data = append(data, arg[:]...)
	}
	var word hexutil.Bytes
	err := n.call(ctx, &word, "eth_call", struct {
		To   common.Address `json:"to"`
		Data hexutil.Bytes  `json:"data"`
	}{contract, data}, at)
	if err == nil && len(word) != common.HashLength {
		err = fmt.Errorf("no contract at %s answers %s", contract, signature)
	}
	return common.BytesToHash(word), err
}
