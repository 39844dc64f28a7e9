package evm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/noderpc"
)

// logSpans are the numbers of blocks that one eth_getLogs may ask for, the widest first. They are
// round, as providers' limits are.
var logSpans = []uint64{2000, 1000, 500, 100, 50, 10, 5, 2, 1}

const (
	// lookBack is how many blocks a search goes back from where our clock puts the payment, since the
	// chain's clock may have been behind ours. It is an hour of the fastest built-in chain.
	lookBack = 14_400
	// deferredLookBack bounds that in time. On a slow chain, so many blocks reach purchases whose
	// claims have been pruned, and a deferred payment could repeat the nonce of one.
	deferredLookBack = time.Hour
	// newestBlocks are searched again at every look. A provider's replicas can lag, and then
	// answer that such blocks have no events.
	newestBlocks = 32
	// blocksPerTimeCheck spares a node with narrow queries a second request after each one.
	blocksPerTimeCheck = 100
	// maxBookmarks bounds the searches whose place is kept.
	maxBookmarks = 10_000
)

type logFilter struct {
	Address common.Address `json:"address"`
	Topics  topicFilter    `json:"topics"`
	From    hexutil.Uint64 `json:"fromBlock"`
	To      hexutil.Uint64 `json:"toBlock"`
}

// topicFilter lists the values that are accepted in each position.
type topicFilter [][]common.Hash

// MarshalJSON writes null for a position that takes any value, as JSON-RPC's specification has it.
func (f topicFilter) MarshalJSON() ([]byte, error) {
	return json.Marshal([][]common.Hash(f), json.FormatNilSliceAsNull(true))
}

// bookmark is how far a search has come.
type bookmark struct {
	// start is the block before which, by our clock, the payment cannot have been made.
	start uint64
	// The blocks from low up to, but not including, high have been searched in vain.
	low, high uint64
	// pastExpiry says that later blocks are too late for the payment.
	pastExpiry bool
}

// bookmarks keeps the place of each search that has been interrupted or has found its event.
type bookmarks struct {
	mu     sync.Mutex
	places map[string]bookmark
}

func (b *bookmarks) get(key string) (bookmark, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	place, found := b.places[key]
	return place, found
}

func (b *bookmarks) put(key string, place bookmark) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.places == nil || len(b.places) >= maxBookmarks {
		b.places = map[string]bookmark{}
	}
	b.places[key] = place
}

func (b *bookmarks) remove(key string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.places, key)
}

// logSearch looks for one event. On a slow node it may take several inquiries.
type logSearch struct {
	node   *Node
	filter logFilter
	// step is the index of its span in logSpans.
	step int
	// accepts is as in Query.
	accepts func(context.Context, Event) (bool, error)
	bookmark
}

// Query describes an event to search for.
type Query struct {
	Contract common.Address
	// Topics lists the values that are accepted in each position.
	Topics [][]common.Hash
	// Accepts, if set, picks the event from those with the topics. Name then tells this query from others with them.
	Accepts func(context.Context, Event) (bool, error)
	Name    string
}

// Search is Find for any of a contract's events with the given topics.
func (q *Inquiry) Search(ctx context.Context, contract common.Address, topics [][]common.Hash) (*Event, error) {
	return q.Find(ctx, Query{Contract: contract, Topics: topics})
}

// Find returns an event from the time in which the payment could be made, or nil. After
// an error, the next search for the same event goes on where this one stopped.
func (q *Inquiry) Find(ctx context.Context, query Query) (*Event, error) {
	key := fmt.Sprint(query.Contract, query.Topics, query.Name)
	place, resumed := q.Node.bookmarks.get(key)
	if !resumed {
		start, err := q.Node.blockBefore(ctx, q.Tx.CreatedAt.Add(-noderpc.ClockSlack), q.Head)
		if err != nil {
			return nil, err
		}
		place = bookmark{start: start, low: start, high: start}
	}

	search := q.Node.newSearch(query.Contract, query.Topics)
	search.accepts = query.Accepts
	search.bookmark = place
	found, err := search.forward(ctx, uint64(q.Head.Number), q.Tx.Payment.PayableUntil)
	if found == nil && err == nil && !q.NoLookBack {
		found, err = q.searchBack(ctx, search)
	}
	// A node that has pruned the oldest blocks refuses them, which ends the search too.
	ended := err == nil || errors.As(err, new(*noderpc.Error)) && search.low < search.start
	if found == nil && ended {
		// The node may have left the event out, so the next search starts over.
		q.Node.bookmarks.remove(key)
		return nil, err
	}
	q.Node.bookmarks.put(key, search.bookmark)
	return found, err
}

func (n *Node) newSearch(contract common.Address, topics [][]common.Hash) *logSearch {
	// Starting one step wider than last time recovers from a refusal that had another cause.
	step := max(int(n.logStep.Load())-1, 0)
	return &logSearch{node: n, filter: logFilter{Address: contract, Topics: topics}, step: step}
}

// forward searches up to the head, or until it has passed the payment's expiry.
func (s *logSearch) forward(ctx context.Context, head uint64, expiry time.Time) (*Event, error) {
	stable := head - min(head, newestBlocks)
	timeChecked := s.high
	for from := s.high; from <= head && !s.pastExpiry; {
		to := min(from+logSpans[s.step]-1, head)
		found, err := s.query(ctx, from, to)
		if errors.Is(err, errNarrowed) {
			continue
		}
		if found != nil || err != nil {
			return found, err
		}
		from = to + 1
		if to > stable {
			continue
		}
		s.high = from
		if s.high-timeChecked < blocksPerTimeCheck {
			continue
		}
		timeChecked = s.high
		searched, err := s.node.Block(ctx, hexutil.EncodeUint64(to))
		if err != nil {
			return nil, err
		}
		s.pastExpiry = int64(searched.Time) > expiry.Unix()
	}
	return nil, nil
}

// searchBack searches as far before the start as the payment could have been made.
func (q *Inquiry) searchBack(ctx context.Context, search *logSearch) (*Event, error) {
	floor := search.start - min(search.start, lookBack)
	if q.Tx.Payment.Deferred {
		earliest, err := q.Node.blockBefore(ctx, q.Tx.CreatedAt.Add(-deferredLookBack), q.Head)
		if err != nil {
			return nil, err
		}
		floor = max(floor, earliest)
	}
	return search.backward(ctx, floor)
}

// backward searches the blocks from the start down to floor, the latest first.
func (s *logSearch) backward(ctx context.Context, floor uint64) (*Event, error) {
	for s.low > floor {
		from := s.low - min(logSpans[s.step], s.low-floor)
		found, err := s.query(ctx, from, s.low-1)
		if errors.Is(err, errNarrowed) {
			continue
		}
		if found != nil || err != nil {
			return found, err
		}
		s.low = from
	}
	return nil, nil
}

// errNarrowed asks the caller of query to try again with the search's new span.
var errNarrowed = errors.New("the range of blocks was too wide")

// query returns the first event in a range of blocks that the search accepts, or nil.
func (s *logSearch) query(ctx context.Context, from, to uint64) (*Event, error) {
	events, err := s.events(ctx, from, to)
	if len(events) == 0 {
		return nil, err
	}
	if s.accepts == nil {
		return &events[0], nil
	}
	for _, event := range events {
		accepted, err := s.accepts(ctx, event)
		if err != nil {
			return nil, err
		}
		if accepted {
			return &event, nil
		}
	}
	return nil, nil
}

// events returns all the events in a range of blocks.
func (s *logSearch) events(ctx context.Context, from, to uint64) ([]Event, error) {
	filter := s.filter
	filter.From = hexutil.Uint64(from)
	filter.To = hexutil.Uint64(to)
	var events []Event
	err := s.node.rpc.Call(ctx, &events, "eth_getLogs", filter)
	// Providers agree on neither a code nor a wording for "too wide", so any refusal narrows the range.
	if errors.As(err, new(*noderpc.Error)) && from < to {
		for logSpans[s.step] > to-from {
			s.step++
		}
		return nil, errNarrowed
	}
	if err != nil {
		return nil, err
	}
	s.node.logStep.Store(int32(s.step))
	return slices.DeleteFunc(events, func(e Event) bool { return e.Removed }), nil
}

// probeLogs asks for events of the newest blocks, and returns how many blocks the node takes in one query.
func (n *Node) probeLogs(ctx context.Context, contract common.Address, topics [][]common.Hash, head Block) (uint64, error) {
	search := n.newSearch(contract, topics)
	last := uint64(head.Number)
	for {
		span := min(logSpans[search.step], last+1)
		_, err := search.query(ctx, last+1-span, last)
		if !errors.Is(err, errNarrowed) {
			return span, err
		}
	}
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
