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
	"golang.org/x/time/rate"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/web/outbound"
)

const (
	defaultRPCRate = 20
	rpcTimeout     = 15 * time.Second
	// widestLogSpan is the most blocks in one eth_getLogs, until the node asks for fewer.
	widestLogSpan = 2000
	longestPause  = time.Minute
)

// The tags by which a block can be asked for.
const (
	Latest    = "latest"
	Finalized = "finalized"
)

var errThrottled = errors.New("the node is limiting our requests; lower rpc_rate if this goes on")

// Node reads from a chain over JSON-RPC. It can send no transaction.
type Node struct {
	url     *url.URL
	chainID uint64
	limiter *rate.Limiter

	confirmed   atomic.Bool   // the node has shown that it serves chainID
	logSpan     atomic.Uint64 // the widest range of blocks that it is thought to accept
	pausedUntil atomic.Int64  // Unix nanoseconds
}

func newNode(u *url.URL, chainID uint64, perSecond int) *Node {
	n := &Node{url: u, chainID: chainID, limiter: rate.NewLimiter(rate.Limit(perSecond), perSecond)}
	n.logSpan.Store(widestLogSpan)
	return n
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

type logFilter struct {
	Address common.Address  `json:"address"`
	Topics  [][]common.Hash `json:"topics"`
	From    hexutil.Uint64  `json:"fromBlock"`
	To      hexutil.Uint64  `json:"toBlock"`
}

// rpcError is a node's refusal. Its message is left out, because providers quote the API key there.
type rpcError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (e *rpcError) Error() string { return fmt.Sprintf("the node answered with error %d", e.Code) }

func (e *rpcError) throttled() bool {
	message := strings.ToLower(e.Message)
	return e.Code == http.StatusTooManyRequests || strings.Contains(message, "rate limit") || strings.Contains(message, "too many requests")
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

func (n *Node) exchange(ctx context.Context, method string, params []any) (jsontext.Value, error) {
	if time.Now().UnixNano() < n.pausedUntil.Load() {
		return nil, errThrottled
	}
	if err := n.limiter.Wait(ctx); err != nil {
		return nil, err
	}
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
		pause := min(time.Duration(max(seconds, 1))*time.Second, longestPause)
		n.pausedUntil.Store(time.Now().Add(pause).UnixNano())
		return nil, errThrottled
	case reply.Error != nil:
		return nil, reply.Error
	case err != nil || answer.Status != http.StatusOK || reply.Result == nil:
		return nil, fmt.Errorf("HTTP %d without a result", answer.Status)
	}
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

// blockBefore returns a block older than the moment, by few enough blocks that searching
// them is cheap even on a node that allows ten to a query.
func (n *Node) blockBefore(ctx context.Context, moment time.Time, head Block) (uint64, error) {
	const precision = 64
	target := hexutil.Uint64(max(moment.Unix(), 0))
	low, high := uint64(0), uint64(head.Number)
	// Most inquiries are about the last minutes, so step back from the head before bisecting.
	for step := uint64(256); high-low > precision; step = min(step*8, high) {
		probe := high - min(step, (high-low+1)/2)
		found, err := n.Block(ctx, hexutil.EncodeUint64(probe))
		if err != nil {
			return 0, err
		}
		if found.Time < target {
			low = probe
		} else {
			high = probe
		}
	}
	return low, nil
}

// firstLog searches forward from filter.From to filter.To, in ranges that the node accepts, and
// gives up at the first range that starts after the deadline. It returns nil when it finds nothing.
func (n *Node) firstLog(ctx context.Context, filter logFilter, deadline time.Time) (*Event, error) {
	// Trying twice the last span lets it recover from a refusal that had another cause.
	last, span := filter.To, min(2*n.logSpan.Load(), widestLogSpan)
	for filter.From <= last {
		filter.To = min(filter.From+hexutil.Uint64(span)-1, last)
		var logs []Event
		err := n.call(ctx, &logs, "eth_getLogs", filter)
		// Providers agree on neither a code nor a wording for "too wide", so any refusal halves the range.
		if width := uint64(filter.To-filter.From) + 1; errors.As(err, new(*rpcError)) && width > 1 {
			span = width / 2
			continue
		}
		if err != nil {
			return nil, err
		}
		n.logSpan.Store(span)
		for _, found := range logs {
			if !found.Removed {
				return &found, nil
			}
		}
		searched, err := n.Block(ctx, filter.To.String())
		if err != nil || int64(searched.Time) > deadline.Unix() {
			return nil, err
		}
		filter.From = filter.To + 1
	}
	return nil, nil
}
