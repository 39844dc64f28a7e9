package solana

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
)

// methods follow https://solana.com/docs/rpc/http. They run with the ledger's lock held.
var methods = map[string]func(*Node, query) (any, *rpcError){
	"getGenesisHash":          func(n *Node, _ query) (any, *rpcError) { return n.genesis, nil },
	"getSlot":                 func(_ *Node, q query) (any, *rpcError) { return q.slot, nil },
	"getFirstAvailableBlock":  func(n *Node, _ query) (any, *rpcError) { return n.firstKept, nil },
	"getBlockTime":            (*Node).getBlockTime,
	"getLatestBlockhash":      (*Node).getLatestBlockhash,
	"isBlockhashValid":        (*Node).isBlockhashValid,
	"getAccountInfo":          (*Node).getAccountInfo,
	"getSignaturesForAddress": (*Node).getSignaturesForAddress,
	"getTransaction":          (*Node).getTransaction,
}

// valued is a result with the slot at which it was read.
type valued[T any] struct {
	Context struct {
		Slot uint64 `json:"slot"`
	} `json:"context"`
	Value T `json:"value"`
}

func valueAt[T any](q query, value T) valued[T] {
	result := valued[T]{Value: value}
	result.Context.Slot = q.slot
	return result
}

func inBase64(data []byte) [2]string {
	return [2]string{base64.StdEncoding.EncodeToString(data), "base64"}
}

func (n *Node) getBlockTime(q query) (any, *rpcError) {
	slot, failure := subject[uint64](q)
	if failure == nil && (slot < n.firstKept || slot > n.slot()-n.behind) {
		failure = &rpcError{Code: -32004, Message: fmt.Sprintf("Block not available for slot %d", slot)}
	}
	return n.timeOf(slot).Unix(), failure
}

type latestBlockhash struct {
	Blockhash Key    `json:"blockhash"`
	LastValid uint64 `json:"lastValidBlockHeight"`
}

func (n *Node) getLatestBlockhash(q query) (any, *rpcError) {
	return valueAt(q, latestBlockhash{Blockhash: n.blockhashOf(q.slot), LastValid: q.slot + BlockhashLife}), nil
}

func (n *Node) isBlockhashValid(q query) (any, *rpcError) {
	blockhash, failure := subject[Key](q)
	return valueAt(q, n.isLive(blockhash, q.slot)), failure
}

type accountInfo struct {
	Data       [2]string `json:"data"`
	Owner      Key       `json:"owner"`
	Lamports   uint64    `json:"lamports"`
	Executable bool      `json:"executable"`
	Space      int       `json:"space"`
}

func (n *Node) getAccountInfo(q query) (any, *rpcError) {
	address, failure := subject[Key](q)
	if q.Encoding != "base64" {
		return nil, invalidParams("the sandbox encodes only in base64")
	}
	describe := func(program Key, data []byte) *accountInfo {
		return &accountInfo{Data: inBase64(data), Owner: program, Lamports: 2_039_280, Space: len(data)}
	}
	var info *accountInfo
	if mint, ok := n.mints[address]; ok {
		info = describe(mint.Program, mint.data())
	}
	if held, ok := n.holdings[address]; ok {
		info = describe(n.mints[held.mint].Program, held.data())
	}
	if address == recentBlockhashes {
		info = describe(sysvarOwner, n.listRecent(q.slot))
	}
	return valueAt(q, info), failure
}

var (
	recentBlockhashes = mustKey("SysvarRecentB1ockHashes11111111111111111111")
	sysvarOwner       = mustKey("Sysvar1111111111111111111111111111111111111")
)

// listRecent returns a count, and then each recent blockhash with its fee for a signature, the newest first.
func (n *Node) listRecent(slot uint64) []byte {
	data := binary.LittleEndian.AppendUint64(nil, BlockhashLife)
	for age := range uint64(BlockhashLife) {
		hash := n.blockhashOf(slot - age)
		data = binary.LittleEndian.AppendUint64(append(data, hash[:]...), 5000)
	}
	return data
}

// decimalsAt is where a mint's account has its decimals.
const decimalsAt = 44

func (m Mint) data() []byte {
	data := make([]byte, 82)
	data[decimalsAt] = m.Decimals
	data[decimalsAt+1] = 1 // initialized
	if m.Program == TokenProgram {
		return data
	}
	// Token-2022 pads a mint to a token account's size, names its kind, and lists its extensions.
	padding := make([]byte, 165-len(data))
	fee := binary.LittleEndian.AppendUint16(make([]byte, 106), m.FeeBasisPoints)
	closeAuthority := make([]byte, 32)
	return slices.Concat(data, padding, []byte{1}, []byte{3, 0, 32, 0}, closeAuthority, []byte{1, 0, 108, 0}, fee)
}

func (h holding) data() []byte {
	data := make([]byte, 165)
	copy(data, h.mint[:])
	copy(data[32:], h.owner[:])
	binary.LittleEndian.PutUint64(data[64:], h.amount)
	data[108] = 1 // initialized
	if h.frozen {
		data[108] = 2
	}
	return data
}

// checkHistoryQuery refuses what a validator does for both of the methods that read its history.
func checkHistoryQuery(q query) *rpcError {
	if q.Commitment == "processed" {
		return invalidParams("Method does not support commitment below `confirmed`")
	}
	if q.Limit < 0 || q.Limit > 1000 {
		return invalidParams("Invalid limit; max 1000")
	}
	return nil
}

func (n *Node) has(record *Record, q query) bool {
	return record != nil && n.firstKept <= record.Slot && record.Slot <= q.slot
}

// failure returns the record's "err".
func (r *Record) failure() *string {
	if r.Err == nil {
		return nil
	}
	return new(r.Err.Error())
}

// memo renders the record's memos as a validator does, or returns nil.
func (r *Record) memo() *string {
	var memos []string
	for _, call := range r.Instructions {
		if call.Program == MemoProgram {
			memos = append(memos, fmt.Sprintf("[%d] %s", len(call.Data), call.Data))
		}
	}
	if memos == nil {
		return nil
	}
	return new(strings.Join(memos, "; "))
}

func (n *Node) getSignaturesForAddress(q query) (any, *rpcError) {
	address, failure := subject[Key](q)
	if failure = cmp.Or(failure, checkHistoryQuery(q)); failure != nil {
		return nil, failure
	}
	type entry struct {
		Signature string  `json:"signature"`
		Slot      uint64  `json:"slot"`
		Time      int64   `json:"blockTime"`
		Err       *string `json:"err"`
		Memo      *string `json:"memo"`
	}
	older := n.records
	if q.Before != "" {
		older = older[:max(slices.Index(older, n.byID[q.Before]), 0)]
	}
	page := []entry{}
	for _, record := range slices.Backward(older) {
		if len(page) < cmp.Or(q.Limit, 1000) && n.has(record, q) && slices.Contains(record.keys, address) {
			page = append(page, entry{record.ID(), record.Slot, n.timeOf(record.Slot).Unix(), record.failure(), record.memo()})
		}
	}
	return page, nil
}

type tokenBalance struct {
	Index  int `json:"accountIndex"`
	Mint   Key `json:"mint"`
	Owner  Key `json:"owner"`
	Amount struct {
		Amount uint64 `json:"amount,string"`
	} `json:"uiTokenAmount"`
}

func (r *Record) balances(holdings map[Key]holding) []tokenBalance {
	balances := []tokenBalance{}
	for i, key := range r.keys {
		if held, ok := holdings[key]; ok {
			balance := tokenBalance{Index: i, Mint: held.mint, Owner: held.owner}
			balance.Amount.Amount = held.amount
			balances = append(balances, balance)
		}
	}
	return balances
}

func (n *Node) getTransaction(q query) (any, *rpcError) {
	id, failure := subject[string](q)
	if failure = cmp.Or(failure, checkHistoryQuery(q)); failure != nil {
		return nil, failure
	}
	record := n.byID[id]
	switch {
	case q.Encoding != "base64":
		return nil, invalidParams("the sandbox encodes only in base64")
	case !n.has(record, q):
		return nil, nil
	case record.Version != Legacy && (q.MaxVersion == nil || *q.MaxVersion < record.Version):
		return nil, &rpcError{
			Code: -32015, Message: fmt.Sprintf("Transaction version (%d) is not supported by the requesting client", record.Version),
		}
	}
	type meta struct {
		Err    *string        `json:"err"`
		Before []tokenBalance `json:"preTokenBalances"`
		After  []tokenBalance `json:"postTokenBalances"`
	}
	return struct {
		Slot        uint64    `json:"slot"`
		Time        int64     `json:"blockTime"`
		Transaction [2]string `json:"transaction"`
		Meta        meta      `json:"meta"`
	}{
		Slot: record.Slot, Time: n.timeOf(record.Slot).Unix(), Transaction: inBase64(record.Bytes()),
		Meta: meta{Err: record.failure(), Before: record.balances(record.before), After: record.balances(record.after)},
	}, nil
}
