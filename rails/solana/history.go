package solana

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// pageSize is the most entries that a node lists at once.
const pageSize = 1000

// entry is one transaction in an account's history.
type entry struct {
	ID   signature `json:"signature"`
	Time *int64    `json:"blockTime"`
	// Memo is the node's rendering of the transaction's memos, or empty.
	Memo  string  `json:"memo"`
	Error failure `json:"err"`
}

func (e entry) isBefore(t time.Time) bool { return e.Time != nil && *e.Time < t.Unix() }

// failure is why a transaction changed nothing, although it is on the chain. It is null for one that worked.
type failure struct{ happened bool }

// UnmarshalJSON implements json.Unmarshaler.
func (f *failure) UnmarshalJSON(text []byte) error {
	f.happened = jsontext.Value(text).Kind() != 'n'
	return nil
}

// history lists the confirmed transactions that involve an account, from the newest back to its first.
// The node must have reached minSlot. An error ends the list.
func (n *node) history(ctx context.Context, of address, minSlot uint64) iter.Seq2[entry, error] {
	return func(yield func(entry, error) bool) {
		query := options{Commitment: confirmed, MinSlot: minSlot, Limit: pageSize}
		for {
			var page []entry
			err := n.call(ctx, &page, "getSignaturesForAddress", of.String(), query)
			if err == nil && page == nil {
				err = errors.New("the node does not list an account's transactions")
			}
			if err != nil {
				yield(entry{}, err)
				return
			}
			// Only an empty page is the end, since a provider may cut each one short.
			if len(page) == 0 {
				return
			}
			for _, listed := range page {
				if !yield(listed, nil) {
					return
				}
			}
			query.Before = page[len(page)-1].ID.String()
		}
	}
}

// landed is a transaction that is on the chain.
type landed struct {
	Slot uint64  `json:"slot"`
	Time int64   `json:"blockTime"`
	Raw  encoded `json:"transaction"`
	Meta *struct {
		Error  failure        `json:"err"`
		Before []tokenBalance `json:"preTokenBalances"`
		After  []tokenBalance `json:"postTokenBalances"`
	} `json:"meta"`
}

// tokenBalance is what one of a transaction's token accounts held.
type tokenBalance struct {
	// Index is the account's place among the transaction's keys.
	Index  int    `json:"accountIndex"`
	Mint   string `json:"mint"`
	Owner  string `json:"owner"`
	Amount struct {
		Units uint64 `json:"amount,string"`
	} `json:"uiTokenAmount"`
}

// transaction returns nil for one that the node has not seen confirmed.
func (n *node) transaction(ctx context.Context, id signature) (*landed, error) {
	var found *landed
	err := n.call(ctx, &found, "getTransaction", id.String(), options{Commitment: confirmed, Encoding: "base64", MaxVersion: 1})
	if err == nil && found != nil && found.Meta == nil {
		return nil, fmt.Errorf("the node does not say whether transaction %s worked", id)
	}
	return found, err
}

// listedTransaction is transaction for one that the node has listed, and so must have.
func (n *node) listedTransaction(ctx context.Context, id signature) (*landed, error) {
	found, err := n.transaction(ctx, id)
	if err == nil && found == nil {
		return nil, fmt.Errorf("the node lists transaction %s, and does not have it", id)
	}
	return found, err
}
