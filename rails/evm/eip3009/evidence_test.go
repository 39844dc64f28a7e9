package eip3009

import (
	"bytes"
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
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
)

// The e2e package tests evidence on a real EVM. These are the cases that its young chain and
// simple relayer cannot produce: years of blocks, and transactions that do several things.

const (
	oldChainHead = 40_000_000
	blockSeconds = 2
)

var ours = evidence{
	Transfer: evm.Transfer{Token: common.Address{1}, From: common.Address{2}, To: common.Address{3}, Value: common.Hash{31: 8}},
	nonce:    common.Hash{5},
}

// oursInTheJournal is a released format, so it must always be read: the tag, token, payer, recipient, value and nonce.
var oursInTheJournal = common.FromHex("01" +
	"0100000000000000000000000000000000000000" +
	"0200000000000000000000000000000000000000" +
	"0300000000000000000000000000000000000000" +
	"0000000000000000000000000000000000000000000000000000000000000008" +
	"0500000000000000000000000000000000000000000000000000000000000000")

func (e evidence) used() evm.Event {
	return evm.Event{Address: e.Token, Topics: []common.Hash{usedEvent, evm.Word(e.From), e.nonce}}
}

func (e evidence) moved() evm.Event {
	return evm.Event{Address: e.Token, Topics: []common.Hash{evm.TransferEvent, evm.Word(e.From), evm.Word(e.To)}, Data: e.Value[:]}
}

type rpcError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

// oldChain is a node whose one transaction spent our nonce.
type oldChain struct {
	mined    evm.Receipt
	logSpan  hexutil.Uint64
	requests atomic.Int32
	// deferred is what the payment is. noLogs and noOldState are what the node lacks.
	deferred, noLogs, noOldState bool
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
		var block hexutil.Uint64
		_ = json.Unmarshal(call.Params[1], &block)
		switch {
		case c.noOldState && block < oldChainHead:
			reply.Error = &rpcError{Code: -32000, Message: "missing trie node"}
		case c.deferred && block < c.mined.Block:
			reply.Result = common.Hash{}
		default:
			reply.Result = common.Hash{31: 1}
		}
	case "eth_getTransactionReceipt":
		reply.Result = c.mined
	case "eth_getBlockByNumber":
		var number hexutil.Uint64
		if json.Unmarshal(call.Params[0], &number) != nil {
			number = oldChainHead
		}
		reply.Result = evm.Block{Number: number, Time: number * blockSeconds}
	case "eth_getLogs":
		var filter struct {
			From hexutil.Uint64 `json:"fromBlock"`
			To   hexutil.Uint64 `json:"toBlock"`
		}
		_ = json.Unmarshal(call.Params[0], &filter)
		reply.Result = []evm.Event{}
		if filter.To-filter.From >= c.logSpan {
			reply.Error = &rpcError{Code: -32600, Message: "range too wide"}
		} else if !c.noLogs && filter.From <= c.mined.Block && c.mined.Block <= filter.To {
			reply.Result = []evm.Event{ours.used()}
		}
	}
	_ = json.MarshalWrite(w, reply)
}

// investigate asks about a payment that was reserved in the given block.
func (c *oldChain) investigate(t *testing.T, reserved int64) pipeline.Verdict {
	server := httptest.NewServer(c)
	defer server.Close()
	set, err := mechanism.Families[mechanism.X402]{evm.Family(X402)}.Open("x402", mechanism.Config{
		Networks: []mechanism.NetworkConfig{{Name: "base-sepolia"}},
		Access:   mechanism.Access{PayTo: ours.To.Hex(), Facilitator: &facilitator.Config{URL: server.URL}, RPC: server.URL, RPCRate: 100_000},
	})
	if err != nil {
		t.Fatal(err)
	}
	tx := &journal.Transaction{CreatedAt: time.Unix(reserved*blockSeconds, 0)}
	tx.Payment = journal.Payment{Network: "eip155:84532", Evidence: oursInTheJournal, PayableUntil: tx.CreatedAt.Add(5 * time.Minute)}
	tx.Payment.Status = journal.Unknown
	tx.Payment.Deferred = c.deferred
	found, err := set.Investigate(t.Context(), tx)
	if err != nil {
		t.Fatal(err)
	}
	return found.Verdict
}

func TestEvidenceKeepsItsFormat(t *testing.T) {
	if encoded := ours.encode(); !bytes.Equal(encoded, oursInTheJournal) {
		t.Errorf("got %x", encoded)
	}
	if (base{}).Took(&journal.Payment{Network: "eip155:84532", Evidence: []byte{evidenceTag + 1}}) {
		t.Error("it took another mechanism's payment for its own")
	}
}

func TestSearchCostsLittleAtAnyAge(t *testing.T) {
	for span, mostRequests := range map[hexutil.Uint64]int32{10_000: 35, 500: 40, 10: 100} {
		for _, age := range []int64{20, 1000, 123_456, oldChainHead - 1} {
			reserved := oldChainHead - age
			for delay, want := range map[int64]pipeline.Verdict{15: pipeline.Settled, -oldChainHead: pipeline.Unknown} {
				chain := &oldChain{logSpan: span, mined: evm.Receipt{Status: 1, Block: hexutil.Uint64(reserved + delay), Logs: []evm.Event{ours.used(), ours.moved()}}}
				allowed := mostRequests
				if want == pipeline.Unknown { // it also goes back 14,400 blocks, in case the chain's clock was behind
					allowed += 14_400/int32(min(span, 2000)) + 1
				}
				if got := chain.investigate(t, reserved); got != want || chain.requests.Load() > allowed {
					t.Errorf("span %d, age %d: verdict %d after %d requests, want %d", span, age, got, chain.requests.Load(), want)
				}
			}
		}
	}
}

func TestOnlyTheNoncesOwnTransferPays(t *testing.T) {
	diverted, second, forged := ours, ours, ours
	diverted.To = ours.From
	second.nonce = common.Hash{6}
	forged.Token = common.Address{9}
	for name, c := range map[string]struct {
		logs []evm.Event
		want pipeline.Verdict
	}{
		"in a batch":                    {[]evm.Event{second.used(), diverted.moved(), ours.used(), ours.moved()}, pipeline.Settled},
		"beside another nonce's":        {[]evm.Event{ours.used(), diverted.moved(), second.used(), second.moved()}, pipeline.Refused},
		"with another contract's event": {[]evm.Event{ours.used(), forged.moved(), diverted.moved()}, pipeline.Refused},
		"events in another order":       {[]evm.Event{ours.moved(), ours.used()}, pipeline.Unknown},
	} {
		chain := &oldChain{logSpan: 10_000, mined: evm.Receipt{Status: 1, Block: oldChainHead, Logs: c.logs}}
		if got := chain.investigate(t, oldChainHead); got != c.want {
			t.Errorf("%s: verdict %d, want %d", name, got, c.want)
		}
	}
}

func TestADeferredPaymentWithAnOldNonceIsRefused(t *testing.T) {
	const reserved = oldChainHead - 20
	for name, c := range map[string]struct {
		chain   *oldChain
		spentIn hexutil.Uint64
		want    pipeline.Verdict
	}{
		"spent long ago":          {&oldChain{deferred: true}, reserved - 100_000, pipeline.Refused},
		"spent by an earlier one": {&oldChain{deferred: true}, reserved - 10_000, pipeline.Refused},
		"spent by this purchase":  {&oldChain{deferred: true}, reserved + 5, pipeline.Settled},
		"a chain that is behind":  {&oldChain{deferred: true}, reserved - 1000, pipeline.Settled},
		"a node that lacks logs":  {&oldChain{deferred: true, noLogs: true}, reserved + 5, pipeline.Unknown},
		"a node that lacks state": {&oldChain{deferred: true, noOldState: true}, reserved - 100_000, pipeline.Unknown},
	} {
		c.chain.logSpan = 10_000
		c.chain.mined = evm.Receipt{Status: 1, Block: c.spentIn, Logs: []evm.Event{ours.used(), ours.moved()}}
		if got := c.chain.investigate(t, reserved); got != c.want {
			t.Errorf("%s: verdict %d, want %d", name, got, c.want)
		}
	}
}
