package solana

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/time/rate"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/settings"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/noderpc"
)

// commitment is how sure a node must be of a block before it answers from it.
type commitment string

const (
	processed commitment = "processed"
	confirmed commitment = "confirmed"
	finalized commitment = "finalized"
)

// senderChecksPerSecond bounds the calls that buyers can cause with proofs that do not verify.
const senderChecksPerSecond = 5

// node reads from a cluster over JSON-RPC. It sends no transaction.
type node struct {
	rpc       *noderpc.Client
	clusterID string
	// identified says that the node has shown that it serves that cluster.
	identified   atomic.Bool
	senderChecks *rate.Limiter
	recent       recentList
}

// openNode returns nil for a test network without an rpc.
func openNode(access mechanism.Access, on cluster, live bool) (*node, error) {
	switch {
	case access.RPCRate < 0:
		return nil, errors.New("rpc_rate cannot be negative; remove it to get the default")
	case access.RPC == "" && live:
		return nil, errors.New("real money needs `rpc URL`: " +
			"when a settlement's answer is lost, only the chain can tell whether the buyer paid")
	case access.RPC == "":
		return nil, nil
	}
	url, err := settings.ResolveURL("rpc", access.RPC)
	if err != nil {
		return nil, err
	}
	return &node{
		rpc:          noderpc.New(url, access.RPCRate),
		clusterID:    on.id,
		senderChecks: rate.NewLimiter(senderChecksPerSecond, senderChecksPerSecond),
	}, nil
}

// options is the last parameter of most methods.
type options struct {
	Commitment commitment `json:"commitment,omitzero"`
	Encoding   string     `json:"encoding,omitzero"`
	// MinSlot makes a node that is behind that slot refuse. One URL may stand for many nodes.
	MinSlot    uint64 `json:"minContextSlot,omitzero"`
	MaxVersion int    `json:"maxSupportedTransactionVersion,omitzero"`
	Before     string `json:"before,omitzero"`
	Limit      int    `json:"limit,omitzero"`
}

// identify fails unless the node serves our cluster. Another cluster's would call every payment unpaid.
func (n *node) identify(ctx context.Context) error {
	var genesis blockhash
	if err := n.rpc.Call(ctx, &genesis, "getGenesisHash"); err != nil {
		return err
	}
	served := idPrefix + genesis.String()[:genesisInID]
	n.identified.Store(served == n.clusterID)
	if served != n.clusterID {
		return fmt.Errorf("the rpc serves %s, not %s", served, n.clusterID)
	}
	return nil
}

func (n *node) call(ctx context.Context, result any, method string, params ...any) error {
	if !n.identified.Load() {
		if err := n.identify(ctx); err != nil {
			return err
		}
	}
	return n.rpc.Call(ctx, result, method, params...)
}

// value calls a method that wraps its result, with the slot at which it was read.
func value[T any](ctx context.Context, n *node, method string, params ...any) (T, error) {
	var wrapped struct {
		Value T `json:"value"`
	}
	err := n.call(ctx, &wrapped, method, params...)
	return wrapped.Value, err
}

// block is a point on the chain.
type block struct {
	slot uint64
	time time.Time
}

// newest returns the newest block that has a commitment.
func (n *node) newest(ctx context.Context, sure commitment) (block, error) {
	var slot uint64
	if err := n.call(ctx, &slot, "getSlot", options{Commitment: sure}); err != nil {
		return block{}, err
	}
	return n.block(ctx, slot)
}

func (n *node) block(ctx context.Context, slot uint64) (block, error) {
	var seconds *int64
	if err := n.call(ctx, &seconds, "getBlockTime", slot); err != nil {
		return block{}, err
	}
	if seconds == nil {
		return block{}, fmt.Errorf("the node has no time for slot %d", slot)
	}
	return block{slot: slot, time: time.Unix(*seconds, 0)}, nil
}

// historyStart returns the time from which the node has every transaction. It is zero if that is all of them.
func (n *node) historyStart(ctx context.Context) (time.Time, error) {
	var slot *uint64
	if err := n.call(ctx, &slot, "getFirstAvailableBlock"); err != nil {
		return time.Time{}, err
	}
	if slot == nil {
		return time.Time{}, errors.New("the node does not say where its history begins")
	}
	if *slot == 0 {
		return time.Time{}, nil
	}
	first, err := n.block(ctx, *slot)
	return first.time, err
}

// isLive reports whether a transaction with this blockhash could still be made, as the node sees it.
func (n *node) isLive(ctx context.Context, hash blockhash, at options) (bool, error) {
	live, err := value[*bool](ctx, n, "isBlockhashValid", hash.String(), at)
	if err != nil {
		return false, err
	}
	if live == nil {
		return false, errors.New("the node does not say whether a blockhash is valid")
	}
	return *live, nil
}

func (n *node) latestBlockhash(ctx context.Context) (blockhash, error) {
	type latest struct {
		Blockhash blockhash `json:"blockhash"`
	}
	found, err := value[latest](ctx, n, "getLatestBlockhash", options{Commitment: confirmed})
	return found.Blockhash, err
}

// encoded is binary data as a node sends it: base64, and then that encoding's name.
type encoded struct{ bytes []byte }

// UnmarshalJSON implements json.Unmarshaler.
func (e *encoded) UnmarshalJSON(text []byte) error {
	var parts [2]jsontext.Value
	if err := json.Unmarshal(text, &parts); err != nil {
		return err
	}
	return json.Unmarshal(parts[0], &e.bytes)
}
