package pipeline

import (
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// facts are everything that decide goes by.
type facts struct {
	now time.Time

	// About the request.
	fingerprint, looseFingerprint []byte
	proofKey                      []byte // nil for a standing credential, such as a credit token
	ticket                        Ticket
	payment                       *journal.Payment // nil if the proof did not verify
	// undated is as in Way.
	undated bool
	// payer is the payment's, or else whoever is known to have signed the proof. A card names none.
	payer   string
	keyed   bool
	mayWait bool

	// About the capability.
	repeatable bool
	readsOnly  bool // its backend call is a GET

	// What the journal has under the request's proof, its key or identifier, and its payer and fingerprint.
	byProof, byKey *match
	byPayer        *journal.Transaction
	// reusable is a declined call whose payment could pay for this one.
	reusable *journal.Transaction

	// These are about the purchase that earlier returns.
	hasResult bool
	evidence  evidence
	resent    bool
}

// match is a claim that the request has run into.
type match struct {
	claim *journal.Claim
	// first is the claim's transaction. last is where the retries that continued
	// it have got to, and is nil if they are too many to follow.
	first, last *journal.Transaction
}

// evidence is what a rail has said about an earlier payment, when it has not decided it.
type evidence int

const (
	notAsked evidence = iota
	noSource
	nothingFound
	// unconfirmed is a payment that has been found, and is not final yet.
	unconfirmed
	sourceFailed
)

// earlier returns the purchase that the request points to, or nil.
func (f facts) earlier() *journal.Transaction {
	switch {
	case f.byProof != nil:
		return f.byProof.last
	case f.byKey != nil:
		return f.byKey.last
	case f.keyed:
		return nil
	}
	return f.byPayer
}
