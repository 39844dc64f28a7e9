// Package journal is the durable record of every sale. It holds the records,
// their state machine, and the SQL that every Store shares.
package journal

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// Mode tells test money from real money.
type Mode string

// The two kinds of money.
const (
	Test Mode = "test"
	Live Mode = "live"
)

// Transaction is one attempt to pay for a purchase, with one proof. Payment,
// execution and delivery are separate facts; every status is derived from them.
type Transaction struct {
	// ID is the receipt id: unguessable, and ordered by time.
	ID string
	// Version counts commits. A commit fails with ErrStale unless it has read the last.
	Version int64

	Site       string
	Mode       Mode
	Capability string
	Channel    string
	RequestID  string
	// Fingerprint identifies what was bought and for whom; InputDigest covers the input alone.
	Fingerprint, InputDigest []byte
	// Subject is a guest's own reference, such as a checkout session or a mandate.
	Subject string

	Payment   Payment
	Execution Execution
	Delivery  Delivery

	// Owner is the node that is working on the transaction, and empty once none is.
	Owner string
	// ContinuedBy is the transaction that took over this unpaid purchase with a fresh proof.
	ContinuedBy string
	// CheckAt is when the reconciler should next look at it; zero for never.
	CheckAt time.Time
	// UpdatedAt stops at a refund, and so dates it.
	CreatedAt, UpdatedAt time.Time

	// These describe the row as it was last read or written.
	stored PaymentStatus // its status, to check transitions
	funded bool          // whether the payment was kept
	final  outcome       // how it had ended, to tell reports when that changes

	taken   bool // Own has been called since the last commit
	unsaved bool // a commit has failed, and may have left it open on disk
}

// Payment is what is known about the money.
type Payment struct {
	Status PaymentStatus
	Rail   string
	// Prepaid says that Payer names a Balance, whose money was counted when it was bought.
	Prepaid bool
	// Payer is the identity that the rail proved. A card token names nobody.
	Payer string
	// Funds names the Balance that the payment buys credit for, if any. The balance
	// gains the price in the commit that settles it, and loses it in the first that refunds it.
	Funds string
	// Price is what is to be captured, or was.
	Price money.Price
	// Authorized is the most that the payer has authorized, in Price's currency. It is
	// fixed at the reservation. A commit takes zero to mean the price.
	Authorized money.Amount
	Network    string
	// ProofKey is the proof's first replay key.
	ProofKey []byte
	// Evidence is what the rail needs to find the payment later. It cannot be used to pay.
	Evidence []byte
	// PayableUntil is how long whoever holds the proof can still move the money; zero if only we can.
	PayableUntil time.Time
	// Reference names the payment at the provider: a transaction hash, a PaymentIntent.
	Reference string
	SettledAt time.Time
	// Refunding is the intent to refund: the refund may or may not have happened.
	Refunding       bool
	RefundReference string
}

// PaymentStatus is the state of the money.
type PaymentStatus string

// The states of a payment.
const (
	// Reserved: verified, and not yet sent to settle.
	Reserved PaymentStatus = "reserved"
	// Unknown: possibly sent to settle, with no answer on disk. It is written
	// before settling, so a crash needs no guess.
	Unknown PaymentStatus = "unknown"
	// Settled: the merchant has the money.
	Settled PaymentStatus = "settled"
	// Released: never sent to settle.
	Released PaymentStatus = "released"
	// Refused: sent to settle, and declined or proved unpaid.
	Refused PaymentStatus = "refused"
	// Refunded: settled, then given back.
	Refunded PaymentStatus = "refunded"
)

// transitions lists where each state may lead. A released or refused proof can
// be tried again, or be submitted by someone else and land after all.
var transitions = map[PaymentStatus][]PaymentStatus{
	"":       {Reserved, Unknown, Settled},
	Reserved: {Unknown, Released},
	Unknown:  {Settled, Refused, Released},
	Released: {Reserved, Unknown, Settled},
	Refused:  {Reserved, Unknown, Settled},
	Settled:  {Refunded},
}

// Execution is what is known about the backend's work.
type Execution struct {
	Status ExecutionStatus
	// Runs counts the backend runs that this payment has started.
	Runs int
	// Key is the Idempotency-Key of the purchase's runs. It is empty before the
	// first, and after the backend has clearly declined.
	Key           string
	BackendStatus int
	Duration      time.Duration
	EndedAt       time.Time
	// ResultDigest is the SHA-256 of the successful answer's body.
	ResultDigest []byte
}

// ExecutionStatus is the state of the last backend run.
type ExecutionStatus string

// The states of an execution.
const (
	NotStarted ExecutionStatus = "pending"
	Running    ExecutionStatus = "running"
	Succeeded  ExecutionStatus = "succeeded"
	// Declined: the backend answered 4xx.
	Declined ExecutionStatus = "declined"
	// Failed: it answered 3xx or 5xx, or could not be reached.
	Failed ExecutionStatus = "failed"
	// Interrupted: it timed out or broke off, or we died, so it may have done the work.
	Interrupted ExecutionStatus = "unknown"
)

// Delivery is what is known about the buyer getting the result.
type Delivery struct {
	Status DeliveryStatus
	At     time.Time
}

// DeliveryStatus is the state of the delivery.
type DeliveryStatus string

// The states of a delivery.
const (
	Pending     DeliveryStatus = "pending"
	Delivered   DeliveryStatus = "delivered"
	Undelivered DeliveryStatus = "undelivered"
)

// Open reports whether a node is working on the transaction.
func (t *Transaction) Open() bool { return t.Owner != "" }

// Owed reports whether the buyer has paid and has not been served.
func (t *Transaction) Owed() bool {
	return !t.Open() && t.Payment.Status == Settled && t.Delivery.Status != Delivered
}

// Unresolved reports whether evidence or the operator must say where the money is.
func (t *Transaction) Unresolved() bool {
	return !t.Open() && (t.Payment.Status == Unknown || t.Payment.Refunding)
}

// Unpaid reports whether the transaction has ended with the buyer holding the money.
func (t *Transaction) Unpaid() bool {
	s := t.Payment.Status
	return !t.Open() && (s == Released || s == Refused || s == Refunded)
}

// unfinished selects the few transactions that anything still has to look at.
func (t *Transaction) unfinished() bool {
	return t.Open() || t.Owed() || t.Unresolved() || !t.CheckAt.IsZero()
}

// check enforces the state machine and the promises that follow from it.
func (t *Transaction) check() error {
	status := t.Payment.Status
	switch {
	case status != t.stored && !slices.Contains(transitions[t.stored], status):
		return fmt.Errorf("%w: payment cannot go from %q to %q", ErrInvariant, t.stored, status)
	case t.Delivery.Status == Delivered && status != Settled && status != Refunded:
		return fmt.Errorf("%w: delivered while the payment is %s", ErrInvariant, status)
	case t.Execution.Status == Running && !t.Open(), status == Reserved && !t.Open():
		return fmt.Errorf("%w: in progress without an owner", ErrInvariant)
	}
	return nil
}

// RetryKey is the key of the Mark by which the same payer's next identical
// request finds this transaction. It is nil when the rail proves no payer.
func (t *Transaction) RetryKey() []byte {
	if t.Payment.Payer == "" {
		return nil
	}
	return Key("retry", t.Payment.Payer, string(t.Fingerprint))
}

// unpaidRetryWindow is how long a retry continues an unpaid purchase whose
// execution is known to have ended.
const unpaidRetryWindow = 24 * time.Hour

// Conclude gives up ownership, classifies whatever was still in progress, and
// returns the change that records it. Live calls and crash recovery both end here.
func (t *Transaction) Conclude(now time.Time) Change {
	t.Owner = ""
	if t.Payment.Status == Reserved {
		t.Payment.Status = Released
	}
	if t.Execution.Status == Running {
		t.Execution.Status = Interrupted
	}
	t.CheckAt = time.Time{}
	stillPayable := t.Unpaid() && t.Payment.Status != Refunded && !t.Payment.PayableUntil.IsZero()
	if t.Unresolved() || stillPayable {
		t.CheckAt = now
	}

	change := Change{Transaction: t}
	if t.Delivery.Status == Delivered {
		return change
	}
	t.Delivery.Status = Undelivered
	mark := Mark{Key: t.RetryKey(), TransactionID: t.ID}
	if t.Unpaid() && t.Execution.Status != Interrupted {
		mark.ExpiresAt = now.Add(unpaidRetryWindow)
	}
	// A retry must find a backend key to continue, and a refusal that may have been paid all the same.
	matters := t.Execution.Key != "" || stillPayable && t.Payment.Status == Refused
	switch {
	case mark.Key == nil:
	case t.Unpaid() && (!matters || t.ContinuedBy != ""):
		change.Unmarks = []Mark{mark}
	default:
		change.Marks = []Mark{mark}
	}
	return change
}

var idEncoding = base32.NewEncoding("0123456789abcdefghijklmnopqrstuv").WithPadding(base32.NoPadding)

// NewID returns 48 bits of time and 112 random bits. Time comes first so that
// inserts touch the same few pages however large the journal grows.
func NewID(now time.Time) string {
	id := idFloor(now)
	_, _ = rand.Read(id[6:]) // never fails
	return idEncoding.EncodeToString(id[:])
}

func idFloor(t time.Time) (id [20]byte) {
	binary.BigEndian.PutUint64(id[:], uint64(max(t.UnixMilli(), 0))<<16)
	return id
}

// FirstID sorts before the id of every transaction created at or after t.
func FirstID(t time.Time) string {
	id := idFloor(t)
	return idEncoding.EncodeToString(id[:])
}

// Key digests its parts, unambiguously, into a key for a Claim or a Mark. The
// first part names the kind of key.
func Key(parts ...string) []byte {
	text := make([]byte, 0, 512)
	for _, part := range parts {
		text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
	}
	sum := sha256.Sum256(text)
	return sum[:]
}
