package evm

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/noderpc"
)

// narrowNode serves a chain of four blocks a second, as Arbitrum's, with one event. It takes five blocks to a query.
type narrowNode struct {
	head, event hexutil.Uint64
	// allowance is how many more requests it answers before it fails.
	allowance int
	// throttled is how many requests it turns away as too fast.
	throttled int
	// indexed, if set, is the last block whose events it knows of.
	indexed hexutil.Uint64
}

const blocksPerSecond = 4

func (n *narrowNode) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var call struct {
		Method string           `json:"method"`
		Params []jsontext.Value `json:"params"`
	}
	_ = json.UnmarshalRead(r.Body, &call)
	var reply struct {
		Result any            `json:"result"`
		Error  *noderpc.Error `json:"error"`
	}
	n.allowance--
	switch {
	case n.allowance < 0:
		w.WriteHeader(http.StatusBadGateway)
		return
	case call.Method == "eth_chainId":
		reply.Result = hexutil.Uint64(1)
	case call.Method == "eth_getBlockByNumber":
		var number hexutil.Uint64
		_ = json.Unmarshal(call.Params[0], &number)
		reply.Result = Block{Number: number, Time: number / blocksPerSecond}
	case n.throttled > 0:
		n.throttled--
		reply.Error = &noderpc.Error{Code: -32007, Message: "15/second request limit reached"}
	default:
		var filter logFilter
		_ = json.Unmarshal(call.Params[0], &filter)
		reply.Result = []Event{}
		known := n.indexed == 0 || n.event <= n.indexed
		if filter.To-filter.From >= 5 {
			reply.Error = &noderpc.Error{Code: -32615, Message: "eth_getLogs is limited to a 5 range"}
		} else if known && filter.From <= n.event && n.event <= filter.To {
			reply.Result = []Event{{Transaction: common.Hash{1}}}
		}
	}
	_ = json.MarshalWrite(w, reply)
}

// inquiry is about a payment that, by our clock, was reserved in the given block.
func (n *narrowNode) inquiry(t *testing.T, reserved int64) *Inquiry {
	server := httptest.NewServer(n)
	t.Cleanup(server.Close)
	address, _ := url.Parse(server.URL)
	tx := &journal.Transaction{CreatedAt: time.Unix(reserved/blocksPerSecond, 0)}
	tx.Payment.PayableUntil = tx.CreatedAt.Add(5 * time.Minute)
	return &Inquiry{
		Network: &Network{Node: newNode(address, 1, 100_000)},
		Tx:      tx,
		Head:    Block{Number: n.head, Time: n.head / blocksPerSecond},
	}
}

func TestSearchKeepsItsPlace(t *testing.T) {
	const reserved = 1_000_000
	for name, event := range map[string]hexutil.Uint64{
		"clocks agree":              reserved + 100,
		"chain five minutes behind": reserved - 5*60*blocksPerSecond,
	} {
		node := &narrowNode{head: reserved + 2000, event: event}
		inquiry := node.inquiry(t, reserved)
		var found *Event
		looks := 0
		for ; found == nil && looks < 30; looks++ {
			node.allowance = 40
			found, _ = inquiry.Search(t.Context(), common.Address{}, nil)
		}
		if found == nil || looks == 1 {
			t.Errorf("%s: found %v after %d looks of 40 requests", name, found, looks)
		}
		node.allowance = 5
		if found, err := inquiry.Search(t.Context(), common.Address{}, nil); found == nil {
			t.Errorf("%s: it did not remember where the event is: %v", name, err)
		}
	}
}

func TestSearchWaitsOutAThrottle(t *testing.T) {
	node := &narrowNode{head: 1000, event: 990, allowance: 1000, throttled: 1}
	if found, err := node.inquiry(t, 980).Search(t.Context(), common.Address{}, nil); found == nil {
		t.Errorf("not found: %v", err)
	}
}

func TestSearchLooksAgainAtBlocksThatAReplicaLacked(t *testing.T) {
	node := &narrowNode{head: 100_000, event: 99_998, indexed: 99_990, allowance: 200}
	inquiry := node.inquiry(t, 99_990)
	if found, err := inquiry.Search(t.Context(), common.Address{}, nil); found != nil || err == nil {
		t.Fatalf("got %v, %v; want a search that is interrupted", found, err)
	}
	node.indexed = node.head
	node.allowance = 15
	if found, err := inquiry.Search(t.Context(), common.Address{}, nil); found == nil {
		t.Errorf("not found: %v", err)
	}
}
