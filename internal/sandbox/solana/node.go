package solana

import (
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/loopback"
)

// Node serves a ledger over JSON-RPC, with the methods that buyers and the gateway read by.
type Node struct {
	*loopback.Server
	*Ledger
	// Point counts and keeps the requests, and takes faults.
	fault.Point

	// These are guarded by the ledger's lock.
	genesis string
	// behind is how many slots the node has yet to see.
	behind uint64
	// firstKept is the slot at which its history begins.
	firstKept uint64
}

// Serve serves the ledger on a port, or on a free one if that is 0.
func (l *Ledger) Serve(port int) (_ *Node, err error) {
	n := &Node{Ledger: l, genesis: genesisHash}
	n.Server, err = loopback.Serve(port, n.Wrap(n.serve))
	return n, err
}

// ServeMainnet makes the node name the main network's genesis hash.
func (n *Node) ServeMainnet() {
	n.Ledger.mu.Lock()
	defer n.Ledger.mu.Unlock()
	n.genesis = "5eykt4UsFv8P8NJdTREpY1vzqKqZKvdpKuc147dw2N9d"
}

// FallBehind hides the newest slots from the node. Zero lets it catch up.
func (n *Node) FallBehind(slots uint64) {
	n.Ledger.mu.Lock()
	defer n.Ledger.mu.Unlock()
	n.behind = slots
}

// Prune makes the node forget every transaction so far, as one with little disk does.
func (n *Node) Prune() {
	n.Advance(1)
	n.Ledger.mu.Lock()
	defer n.Ledger.mu.Unlock()
	n.firstKept = n.slot()
}

type rpcError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (e *rpcError) Error() string { return e.Message }

func invalidParams(format string, args ...any) *rpcError {
	return &rpcError{Code: -32602, Message: "Invalid params: " + fmt.Sprintf(format, args...)}
}

// query is a request's parameters: perhaps a subject, and perhaps then an object of options.
type query struct {
	subject json.RawMessage

	Commitment string `json:"commitment"`
	Encoding   string `json:"encoding"`
	MinSlot    uint64 `json:"minContextSlot"`
	MaxVersion *int   `json:"maxSupportedTransactionVersion"`
	Before     string `json:"before"`
	Limit      int    `json:"limit"`

	// slot is the newest that the node has at the commitment.
	slot uint64
}

func (n *Node) serve(w http.ResponseWriter, r *http.Request) {
	var request struct {
		ID     json.RawMessage   `json:"id"`
		Method string            `json:"method"`
		Params []json.RawMessage `json:"params"`
	}
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		http.Error(w, "not a JSON-RPC request", http.StatusBadRequest)
		return
	}
	reply := struct {
		Version string          `json:"jsonrpc"`
		ID      json.RawMessage `json:"id"`
		Result  *any            `json:"result,omitempty"`
		Error   *rpcError       `json:"error,omitempty"`
	}{Version: "2.0", ID: request.ID}
	result, failure := n.answer(request.Method, request.Params)
	if failure == nil {
		reply.Result = &result
	}
	reply.Error = failure
	loopback.WriteJSON(w, http.StatusOK, reply)
}

func (n *Node) answer(name string, params []json.RawMessage) (any, *rpcError) {
	var q query
	for _, param := range params {
		if param[0] != '{' {
			q.subject = param
		} else if err := json.Unmarshal(param, &q); err != nil {
			return nil, invalidParams("%v", err)
		}
	}
	if name == "sandbox_faucet" {
		return n.faucet(q)
	}
	method, ok := methods[name]
	if !ok {
		return nil, &rpcError{Code: -32601, Message: "Method not found"}
	}

	n.Ledger.mu.Lock()
	defer n.Ledger.mu.Unlock()
	q.slot = n.slot() - n.behind
	if q.Commitment == "" || q.Commitment == "finalized" {
		q.slot -= n.pace.FinalityLag
	}
	if q.slot < q.MinSlot {
		return nil, &rpcError{Code: -32016, Message: "Minimum context slot has not been reached"}
	}
	return method(n, q)
}

// faucet gives a wallet Allowance of each dollar token, which also opens its accounts for them.
func (n *Node) faucet(q query) (any, *rpcError) {
	wallet, failure := subject[Key](q)
	if failure != nil {
		return nil, failure
	}
	n.Fund(wallet, USDC, Allowance)
	n.Fund(wallet, PYUSD, Allowance)
	return true, nil
}

func subject[T any](q query) (T, *rpcError) {
	var value T
	if err := json.Unmarshal(q.subject, &value); err != nil {
		return value, invalidParams("%v", err)
	}
	return value, nil
}
