// Package tempo stands in for a node of Tempo's test network, with its transaction type, pathUSD and
// access keys. It refuses what a real node refuses, and runs no contract code.
package tempo

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/loopback"
)

// The stand-in has the test network's names, so stock clients pay unconfigured.
const (
	ChainID = 42431
	Network = "tempo-testnet"
)

// Allowance is what the faucet gives, in millionths of a dollar.
const Allowance = 1000 * 1_000_000

// Token is the address of pathUSD.
var Token = common.HexToAddress("0x20c0000000000000000000000000000000000000")

// Node is a running stand-in, with a chain of its own.
type Node struct {
	*loopback.Server
	*Ledger

	// These count and take faults for eth_call, for the sending of transactions, and for all else.
	Simulate, Submit, Read fault.Point
}

// Start serves a node on a port, or on a free one if that is 0.
func Start(port int) (_ *Node, err error) {
	n := &Node{Ledger: newLedger()}
	n.Server, err = loopback.Serve(port, http.HandlerFunc(n.route))
	return n, err
}

type request struct {
	ID     json.RawMessage   `json:"id"`
	Method string            `json:"method"`
	Params []json.RawMessage `json:"params"`
}

// param decodes one of the parameters.
func (r request) param(i int, into any) error {
	if i >= len(r.Params) {
		return errInvalidParams
	}
	if err := json.Unmarshal(r.Params[i], into); err != nil {
		return fmt.Errorf("%w: %w", errInvalidParams, err)
	}
	return nil
}

var (
	errInvalidParams = errors.New("invalid params")
	errNoMethod      = errors.New("method not found")
)

func (n *Node) route(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // a body that was cut short names no method
	r.Body = io.NopCloser(bytes.NewReader(body))
	var call request
	_ = json.Unmarshal(body, &call)

	point := &n.Read
	switch call.Method {
	case "eth_call":
		point = &n.Simulate
	case "eth_sendRawTransaction", "eth_sendRawTransactionSync":
		point = &n.Submit
	}
	point.Wrap(func(w http.ResponseWriter, _ *http.Request) {
		result, err := n.answer(call)
		reply(w, call.ID, result, err)
	})(w, r)
}

func reply(w http.ResponseWriter, id json.RawMessage, result any, err error) {
	type failure struct {
		Code    int    `json:"code"`
		Message string `json:"message"`
	}
	answer := struct {
		Version string          `json:"jsonrpc"`
		ID      json.RawMessage `json:"id"`
		Result  json.RawMessage `json:"result,omitempty"`
		Error   *failure        `json:"error,omitempty"`
	}{Version: "2.0", ID: id}
	if err == nil {
		answer.Result = must(json.Marshal(result))
	} else {
		answer.Error = &failure{Code: codeOf(err), Message: err.Error()}
	}
	loopback.WriteJSON(w, http.StatusOK, answer)
}

func codeOf(err error) int {
	switch {
	case errors.Is(err, errReverted):
		return 3
	case errors.Is(err, errNoMethod):
		return -32601
	case errors.Is(err, errInvalidParams), errors.Is(err, errUndecodable), errors.Is(err, errSignature):
		return -32602
	}
	return -32003 // the transaction is rejected
}

// Reject answers with a node's error, and does no work.
func Reject(message string) fault.Fault {
	return func(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) {
		reply(w, nil, nil, errors.New(message))
	}
}

func (l *Ledger) answer(call request) (any, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch call.Method {
	case "eth_chainId":
		return hexutil.Uint64(ChainID), nil
	case "eth_blockNumber":
		return hexutil.Uint64(l.head()), nil
	case "eth_gasPrice":
		return hexutil.Uint64(baseFee), nil
	case "eth_maxPriorityFeePerGas":
		return hexutil.Uint64(0), nil
	case "eth_estimateGas":
		return hexutil.Uint64(transferGas), nil
	case "eth_getBlockByNumber":
		return l.getBlock(call)
	case "eth_getLogs":
		return l.getLogs(call)
	case "eth_call":
		return l.simulate(call)
	case "eth_getTransactionReceipt":
		var hash common.Hash
		err := call.param(0, &hash)
		return l.receipts[hash], err
	case "eth_sendRawTransaction", "eth_sendRawTransactionSync":
		return l.submit(call)
	case "tempo_fundAddress":
		var account common.Address
		if err := call.param(0, &account); err != nil {
			return nil, err
		}
		l.balances[account] += Allowance
		return []common.Hash{}, nil
	}
	return nil, errNoMethod
}

func (l *Ledger) submit(call request) (any, error) {
	var raw hexutil.Bytes
	if err := call.param(0, &raw); err != nil {
		return nil, err
	}
	mined, err := l.send(raw)
	if err != nil || call.Method == "eth_sendRawTransactionSync" {
		return mined, err
	}
	return mined.Hash, nil
}

// height resolves a block's tag.
func (l *Ledger) height(block rpc.BlockNumber) uint64 {
	switch {
	case block == rpc.EarliestBlockNumber:
		return 0
	case block < 0:
		return l.head()
	}
	return uint64(block)
}

func (l *Ledger) getBlock(call request) (any, error) {
	var which rpc.BlockNumber
	err := call.param(0, &which)
	height := l.height(which)
	if err != nil || height > l.head() {
		return nil, err
	}
	return struct {
		Number  hexutil.Uint64 `json:"number"`
		Time    hexutil.Uint64 `json:"timestamp"`
		BaseFee hexutil.Uint64 `json:"baseFeePerGas"`
	}{hexutil.Uint64(height), hexutil.Uint64(l.timeOf(height)), baseFee}, nil
}

func (l *Ledger) getLogs(call request) (any, error) {
	filter := struct {
		Address            common.Address
		Topics             [][]common.Hash
		FromBlock, ToBlock rpc.BlockNumber
	}{FromBlock: rpc.LatestBlockNumber, ToBlock: rpc.LatestBlockNumber}
	if err := call.param(0, &filter); err != nil {
		return nil, err
	}
	from := l.height(filter.FromBlock)
	to := l.height(filter.ToBlock)
	found := []event{}
	for _, e := range l.logs {
		if e.Address == filter.Address && from <= uint64(e.Block) && uint64(e.Block) <= to && e.matches(filter.Topics) {
			found = append(found, e)
		}
	}
	return found, nil
}

// simulate checks no signature, as on a real node.
func (l *Ledger) simulate(call request) (any, error) {
	var message struct {
		From, To common.Address
		Gas      *hexutil.Uint64
		Data     hexutil.Bytes
	}
	if err := call.param(0, &message); err != nil {
		return nil, err
	}
	if message.Gas != nil && *message.Gas < transferGas {
		return nil, errLowGas
	}
	output, _, err := l.run(maps.Clone(l.balances), message.From, Call{To: message.To, Data: message.Data})
	return hexutil.Bytes(output), err
}
