package solana

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"
)

// Allowance is what the faucet gives: 1,000 tokens of six decimals.
const Allowance = 1_000_000_000

const (
	// BlockhashLife is for how many blocks a transaction can be made after its blockhash.
	BlockhashLife = 150
	// firstSlot leaves room for blocks before the ledger began.
	firstSlot = 1_000_000
)

// Pace is how fast a ledger's blocks come and become final.
type Pace struct {
	SlotTime time.Duration
	// FinalityLag is in slots.
	FinalityLag uint64
	// Behind is how far the blocks' times are behind the real clock, until Advance makes up for it.
	Behind time.Duration
}

var (
	// RealPace is the real cluster's, at which a transaction lives 30 seconds.
	RealPace = Pace{SlotTime: 200 * time.Millisecond, FinalityLag: 32}
	// TestPace lets no transaction expire, and keeps none waiting, unless the test says so.
	TestPace = Pace{SlotTime: 2 * time.Second}
)

// The reasons why a transaction is not made, in a validator's words.
var (
	ErrSignature         = errors.New("SignatureFailure")
	ErrBlockhashNotFound = errors.New("BlockhashNotFound")
	ErrAlreadyProcessed  = errors.New("AlreadyProcessed")
	ErrProgramNotFound   = errors.New("ProgramAccountNotFound")
	ErrAccountData       = errors.New("InvalidAccountData")
	ErrOwnerMismatch     = errors.New("OwnerMismatch")
	ErrAccountFrozen     = errors.New("AccountFrozen")
	ErrInsufficientFunds = errors.New("InsufficientFunds")
)

// Ledger is the cluster's state. Its slots follow from the clock, and none is skipped.
type Ledger struct {
	start time.Time

	mu   sync.Mutex
	pace Pace
	// ahead is how far Advance has put the ledger's clock forward.
	ahead    time.Duration
	mints    map[Key]Mint
	holdings map[Key]holding
	records  []*Record
	// processed has the records by the hash of their message, and byID by their signature.
	processed map[Key]*Record
	byID      map[string]*Record
}

// holding is a token account.
type holding struct {
	mint, owner Key
	amount      uint64
	frozen      bool
}

// Record is a transaction that is on the chain.
type Record struct {
	*Transaction
	Slot uint64
	// Err is why it changed nothing, or nil.
	Err error
	// before and after are the token accounts that it names.
	before, after map[Key]holding
}

// NewLedger returns a ledger at TestPace, with USDC and PYUSD, for both of which ExampleMerchant has an account.
func NewLedger() *Ledger {
	l := &Ledger{
		start: time.Now(), pace: TestPace,
		mints: map[Key]Mint{}, holdings: map[Key]holding{}, processed: map[Key]*Record{}, byID: map[string]*Record{},
	}
	for _, mint := range []Mint{USDC, PYUSD} {
		l.AddMint(mint)
		l.Fund(ExampleMerchant, mint, 0)
	}
	return l
}

// AddMint makes a token, or replaces one.
func (l *Ledger) AddMint(mint Mint) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mints[mint.Address] = mint
}

// Mint implements Reader.
func (l *Ledger) Mint(address Key) (Mint, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	mint, ok := l.mints[address]
	if !ok {
		return mint, ErrAccountData
	}
	return mint, nil
}

// Fund opens a wallet's token account if it has none, and adds to it.
func (l *Ledger) Fund(wallet Key, mint Mint, amount uint64) {
	account := mint.AccountOf(wallet)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holdings[account] = holding{mint: mint.Address, owner: wallet, amount: l.holdings[account].amount + amount}
}

// Freeze stops a wallet's token account until it is funded again.
func (l *Ledger) Freeze(wallet Key, mint Mint) {
	account := mint.AccountOf(wallet)
	l.mu.Lock()
	defer l.mu.Unlock()
	held := l.holdings[account]
	held.frozen = true
	l.holdings[account] = held
}

// Balance returns a wallet's tokens, and whether it has an account for them.
func (l *Ledger) Balance(wallet Key, mint Mint) (uint64, bool) {
	account := mint.AccountOf(wallet)
	l.mu.Lock()
	defer l.mu.Unlock()
	held, ok := l.holdings[account]
	return held.amount, ok
}

// SetPace is for a ledger that has not been used yet.
func (l *Ledger) SetPace(pace Pace) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pace = pace
}

// SetFinalityLag sets how many of the newest slots are not final.
func (l *Ledger) SetFinalityLag(slots uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pace.FinalityLag = slots
}

// Advance lets so many slots pass at once. The ledger's clock goes forward with them.
func (l *Ledger) Advance(slots uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ahead += time.Duration(slots) * l.pace.SlotTime
}

// slot returns the newest slot. Like the methods that follow it, it needs the lock.
func (l *Ledger) slot() uint64 {
	return firstSlot + uint64((time.Since(l.start)+l.ahead)/l.pace.SlotTime)
}

func (l *Ledger) timeOf(slot uint64) time.Time {
	return l.start.Add(time.Duration(int64(slot)-firstSlot)*l.pace.SlotTime - l.pace.Behind)
}

// blockhashOf begins with the slot, so that none has to be remembered.
func (l *Ledger) blockhashOf(slot uint64) Key {
	hash := sha256.Sum256(binary.BigEndian.AppendUint64(nil, slot^uint64(l.start.UnixNano())))
	binary.BigEndian.PutUint32(hash[:], uint32(slot))
	return hash
}

// isLive reports whether a blockhash is one of the recent ones at a slot.
func (l *Ledger) isLive(blockhash Key, at uint64) bool {
	made := uint64(binary.BigEndian.Uint32(blockhash[:]))
	return blockhash == l.blockhashOf(made) && made <= at && at <= made+BlockhashLife
}

// LatestBlockhash implements Reader.
func (l *Ledger) LatestBlockhash() (Key, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.blockhashOf(l.slot()), nil
}

// Simulate returns why a transaction would fail now, if it would. It checks no signature.
func (l *Ledger) Simulate(tx *Transaction) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	record, err := l.run(tx)
	if err != nil {
		return err
	}
	return record.Err
}

// Send puts a transaction on the chain without simulating it, so one that fails is recorded too.
func (l *Ledger) Send(tx *Transaction) error {
	if !tx.IsSignedFrom(0) {
		return ErrSignature
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	record, err := l.run(tx)
	if err != nil {
		return err
	}
	maps.Copy(l.holdings, record.after)
	l.records = append(l.records, record)
	l.processed[sha256.Sum256(tx.Signed)] = record
	l.byID[tx.ID()] = record
	return record.Err
}

// Transfer makes an ordinary transfer, whose sender pays the fee, and returns its signature.
func (l *Ledger) Transfer(from Keypair, to Key, mint Mint, amount uint64) (string, error) {
	recent, _ := l.LatestBlockhash() // a ledger's never fails
	tx := Message{
		Version: Legacy, Signers: []Key{from.Address}, Blockhash: recent,
		Instructions: []Instruction{mint.Transfer(from.Address, to, amount).Instruction(), Memo(rand.Text())},
	}.Compile().Sign(from)
	return tx.ID(), l.Send(tx)
}

// run returns what a transaction would record, or why it cannot be part of a block.
func (l *Ledger) run(tx *Transaction) (*Record, error) {
	slot := l.slot()
	if !l.isLive(tx.Blockhash, slot) {
		return nil, ErrBlockhashNotFound
	}
	if l.processed[sha256.Sum256(tx.Signed)] != nil {
		return nil, ErrAlreadyProcessed
	}
	record := &Record{Transaction: tx, Slot: slot, before: map[Key]holding{}}
	for _, key := range tx.keys {
		if held, ok := l.holdings[key]; ok {
			record.before[key] = held
		}
	}
	record.after = maps.Clone(record.before)
	for _, call := range tx.Instructions {
		if record.Err = l.execute(call, tx.Signers, record.after); record.Err != nil {
			record.after = record.before
			break
		}
	}
	return record, nil
}

func (l *Ledger) execute(call Instruction, signers []Key, holdings map[Key]holding) error {
	if call.Program == ComputeBudget || call.Program == MemoProgram || call.Program == Lighthouse {
		return nil
	}
	transfer, ok := call.AsTransfer()
	if !ok {
		return ErrProgramNotFound
	}
	mint := l.mints[transfer.Mint.Address]
	source := holdings[transfer.Source]
	destination := holdings[transfer.Destination]
	switch {
	case mint.Program != call.Program, mint.Decimals != transfer.Mint.Decimals,
		source.mint != mint.Address, destination.mint != mint.Address:
		return ErrAccountData
	case source.owner != transfer.Owner || !slices.Contains(signers, transfer.Owner):
		return ErrOwnerMismatch
	case source.frozen || destination.frozen:
		return ErrAccountFrozen
	case source.amount < transfer.Amount:
		return ErrInsufficientFunds
	case transfer.Source == transfer.Destination:
		return nil
	}
	source.amount -= transfer.Amount
	destination.amount += transfer.Amount
	holdings[transfer.Source] = source
	holdings[transfer.Destination] = destination
	return nil
}

// Paid is a transfer that has been made.
type Paid struct {
	Transfer
	// ID is the signature of its transaction, and Message the hash of what was signed.
	ID      string
	Message Key
}

// TransfersTo returns every transfer that a wallet has received, oldest first.
func (l *Ledger) TransfersTo(wallet Key) []Paid {
	l.mu.Lock()
	defer l.mu.Unlock()
	var received []Paid
	for _, record := range l.records {
		for _, call := range record.Instructions {
			transfer, ok := call.AsTransfer()
			if ok && record.Err == nil && record.after[transfer.Destination].owner == wallet {
				received = append(received, Paid{Transfer: transfer, ID: record.ID(), Message: sha256.Sum256(record.Signed)})
			}
		}
	}
	return received
}
