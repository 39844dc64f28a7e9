package evm

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// The e2e package tests evidence on a real EVM. These are the cases that its young chain and
// simple relayer cannot produce: years of blocks, and transactions that do several things.

const (
	oldChainHead = 40_000_000
	blockSeconds = 2
)

var ours = transfer{token: common.Address{1}, from: common.Address{2}, to: common.Address{3}, value: common.Hash{31: 8}, nonce: common.Hash{5}}

func (t transfer) used() eventLog {
	return eventLog{Address: t.token, Topics: []common.Hash{usedEvent, word(t.from), t.nonce}}
}

func (t transfer) moved() eventLog {
	return eventLog{Address: t.token, Topics: []common.Hash{transferEvent, word(t.from), word(t.to)}, Data: t.value[:]}
}

// oldChain is a node whose one transaction spent our nonce.
type oldChain struct {
	mined    receipt
	logSpan  hexutil.Uint64
	requests atomic.Int32
}

func (c *oldChain) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.requests.Add(1)
	var call struct {
		Method string           `json:"method"`
		Params []jsontext.Value `json:"params"`
	}
	_ = json.UnmarshalRead(r.Body, &call)
	var reply struct {
		Result any       `json:"result"`
		Error  *rpcError `json:"error"`
	}
	switch call.Method {
	case "eth_chainId":
		reply.Result = hexutil.Uint64(84532)
	case "eth_call":
		reply.Result = common.Hash{31: 1}
	case "eth_getTransactionReceipt":
		reply.Result = c.mined
	case "eth_getBlockByNumber":
		var number hexutil.Uint64
		if json.Unmarshal(call.Params[0], &number) != nil {
			number = oldChainHead
		}
		reply.Result = block{Number: number, Time: number * blockSeconds}
	case "eth_getLogs":
		var filter logFilter
		_ = json.Unmarshal(call.Params[0], &filter)
		reply.Result = []eventLog{}
		if filter.To-filter.From >= c.logSpan {
			reply.Error = &rpcError{Code: -32600, Message: "range too wide"}
		} else if filter.From <= c.mined.Block && c.mined.Block <= filter.To {
			reply.Result = []eventLog{ours.used()}
		}
	}
	_ = json.MarshalWrite(w, reply)
}

// investigate asks about a payment that was reserved in the given block.
func (c *oldChain) investigate(t *testing.T, reserved int64) pipeline.Verdict {
	server := httptest.NewServer(c)
	defer server.Close()
	till, err := open(testRail + "rpc_rate 100000\nrpc " + server.URL)
	if err != nil {
		t.Fatal(err)
	}
	tx := &journal.Transaction{CreatedAt: time.Unix(reserved*blockSeconds, 0)}
	tx.Payment = journal.Payment{Network: "eip155:84532", Evidence: ours.evidence(), PayableUntil: tx.CreatedAt.Add(5 * time.Minute)}
	found, err := till.Investigate(t.Context(), tx)
	if err != nil {
		t.Fatal(err)
	}
	return found.Verdict
}

func TestSearchCostsLittleAtAnyAge(t *testing.T) {
	for span, mostRequests := range map[hexutil.Uint64]int32{10_000: 35, 500: 40, 10: 100} {
		for _, age := range []int64{20, 1000, 123_456, oldChainHead - 1} {
			reserved := oldChainHead - age
			for delay, want := range map[int64]pipeline.Verdict{15: pipeline.Settled, -oldChainHead: pipeline.Unknown} {
				chain := &oldChain{logSpan: span, mined: receipt{Status: 1, Block: hexutil.Uint64(reserved + delay), Logs: []eventLog{ours.used(), ours.moved()}}}
				if got := chain.investigate(t, reserved); got != want || chain.requests.Load() > mostRequests {
					t.Errorf("span %d, age %d: verdict %d after %d requests, want %d", span, age, got, chain.requests.Load(), want)
				}
			}
		}
	}
}

func TestOnlyTheNoncesOwnTransferPays(t *testing.T) {
	diverted, second, forged := ours, ours, ours
	diverted.to, second.nonce, forged.token = ours.from, common.Hash{6}, common.Address{9}
	for name, c := range map[string]struct {
		logs []eventLog
		want pipeline.Verdict
	}{
		"in a batch":                    {[]eventLog{second.used(), diverted.moved(), ours.used(), ours.moved()}, pipeline.Settled},
		"beside another nonce's":        {[]eventLog{ours.used(), diverted.moved(), second.used(), second.moved()}, pipeline.Refused},
		"with another contract's event": {[]eventLog{ours.used(), forged.moved(), diverted.moved()}, pipeline.Refused},
		"events in another order":       {[]eventLog{ours.moved(), ours.used()}, pipeline.Unknown},
	} {
		chain := &oldChain{logSpan: 10_000, mined: receipt{Status: 1, Block: oldChainHead, Logs: c.logs}}
		if got := chain.investigate(t, oldChainHead); got != c.want {
			t.Errorf("%s: verdict %d, want %d", name, got, c.want)
		}
	}
}
