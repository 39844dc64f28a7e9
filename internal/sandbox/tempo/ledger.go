package tempo

import (
	"crypto/rand"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"
)

const blockTime = 500 * time.Millisecond

// Ledger is the chain's state. A block begins every half second, takes each transaction as it comes, and is final.
type Ledger struct {
	mu       sync.Mutex
	genesis  time.Time
	advanced time.Duration
	balances map[common.Address]int64
	blocked  map[common.Address]bool
	keys     map[keyOf]keyInfo
	nonces   map[nonceOf]uint64
	// executed holds the signed hash and sender of each transaction with an expiring nonce.
	executed map[common.Hash]bool
	receipts map[common.Hash]*receipt
	logs     []event
}

type keyOf struct{ account, key common.Address }

type keyInfo struct {
	expiry  uint64
	revoked bool
}

type nonceOf struct {
	account common.Address
	key     common.Hash
}

type receipt struct {
	Hash   common.Hash    `json:"transactionHash"`
	Block  hexutil.Uint64 `json:"blockNumber"`
	Status hexutil.Uint64 `json:"status"`
	Logs   []event        `json:"logs"`
}

type event struct {
	Address     common.Address `json:"address"`
	Topics      []common.Hash  `json:"topics"`
	Data        common.Hash    `json:"data"`
	Transaction common.Hash    `json:"transactionHash"`
	Block       hexutil.Uint64 `json:"blockNumber"`
}

func newLedger() *Ledger {
	return &Ledger{
		genesis:  time.Now().Add(-time.Minute),
		balances: map[common.Address]int64{}, blocked: map[common.Address]bool{},
		keys: map[keyOf]keyInfo{}, nonces: map[nonceOf]uint64{},
		executed: map[common.Hash]bool{}, receipts: map[common.Hash]*receipt{},
	}
}

func (l *Ledger) head() uint64 { return uint64((time.Since(l.genesis) + l.advanced) / blockTime) }

func (l *Ledger) timeOf(block uint64) uint64 {
	return uint64(l.genesis.Add(time.Duration(block) * blockTime).Unix())
}

func (l *Ledger) now() uint64 { return l.timeOf(l.head()) }

// record adds a mined transaction. Its events get their place in the chain.
func (l *Ledger) record(hash common.Hash, succeeded bool, events []event) *receipt {
	mined := &receipt{Hash: hash, Block: hexutil.Uint64(l.head()), Logs: events}
	if succeeded {
		mined.Status = 1
	}
	for i := range events {
		events[i].Transaction = hash
		events[i].Block = mined.Block
	}
	l.receipts[hash] = mined
	l.logs = append(l.logs, events...)
	return mined
}

// Advance moves the chain's clock ahead, so that a test need not wait for a transaction to expire.
func (l *Ledger) Advance(d time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.advanced += d
}

// SetBalance gives an account so much pathUSD, in millionths.
func (l *Ledger) SetBalance(account common.Address, amount int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.balances[account] = amount
}

// Balance returns an account's pathUSD.
func (l *Ledger) Balance(account common.Address) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.balances[account]
}

// Block has the token's policy forbid transfers from and to an account.
func (l *Ledger) Block(account common.Address) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.blocked[account] = true
}

// Authorize lets an access key spend until a time.
func (l *Ledger) Authorize(key AccessKey, until time.Time) {
	l.setKey(key, keyInfo{expiry: uint64(until.Unix())})
}

// Revoke ends an access key for good.
func (l *Ledger) Revoke(key AccessKey) { l.setKey(key, keyInfo{revoked: true}) }

func (l *Ledger) setKey(key AccessKey, info keyInfo) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.keys[keyOf{key.Owner, key.Key.Account()}] = info
}

// Transfer makes a plain transfer with no signature or fee, as a merchant's wallet would for a refund.
func (l *Ledger) Transfer(from, to common.Address, amount int64) (common.Hash, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	balances := maps.Clone(l.balances)
	moved, err := l.move(balances, from, to, amount)
	if err != nil {
		return common.Hash{}, err
	}
	l.balances = balances
	return l.record(crypto.Keccak256Hash([]byte(rand.Text())), true, []event{moved}).Hash, nil
}

// Payment is a transfer with a memo.
type Payment struct {
	From   common.Address
	Amount int64
	Memo   common.Hash
	Tx     common.Hash
}

// PaymentsTo returns those that an account has received, oldest first.
func (l *Ledger) PaymentsTo(account common.Address) []Payment {
	l.mu.Lock()
	defer l.mu.Unlock()
	var payments []Payment
	for _, e := range l.logs {
		if e.matches([][]common.Hash{{memoEvent}, nil, {word(account)}}) {
			payments = append(payments, Payment{
				From: common.BytesToAddress(e.Topics[1][:]), Amount: e.Data.Big().Int64(), Memo: e.Topics[3], Tx: e.Transaction,
			})
		}
	}
	return payments
}

// matches applies a filter, which lists the values that are accepted in each position.
func (e event) matches(topics [][]common.Hash) bool {
	for i, accepted := range topics {
		if i >= len(e.Topics) || len(accepted) > 0 && !slices.Contains(accepted, e.Topics[i]) {
			return false
		}
	}
	return true
}
