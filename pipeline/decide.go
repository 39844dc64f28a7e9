package pipeline

import (
	"bytes"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// decide says which purchase a request is, and what it gets. It reads and changes nothing.
//
// Which purchase it is. The first row that matches decides:
//
//	The request brings                                       It is
//	a used proof, with its ticket and the same fingerprint   that proof's purchase
//	a used proof that had no ticket and is still unpaid,
//	  with the same fingerprint                              that proof's purchase
//	any other used proof, whose payment is undecided         refuseInFlight
//	any other used proof                                     refuseReplayed
//	a proof that did not verify                              refuseUnverified
//	a key that its payer used for another fingerprint        refuseConflict
//	a key that its payer has used                            that key's purchase
//	the payer and fingerprint of an undelivered purchase     that purchase
//	anything else                                            buyNew
//
// What it gets, if it is an earlier purchase:
//
//	The purchase is      And                                             It gets
//	still running        the request may wait                            wait
//	                     it has waited long enough                       reportInFlight
//	unresolved           the evidence has not been asked for             checkEvidence
//	                     the evidence decided nothing                    reportUnknown
//	unpaid, and this     it was refused, and may have been paid after
//	is a fresh proof       all; the evidence has not been asked for      checkEvidence
//	                     the evidence shows a payment on its way         refuseUnconfirmed
//	                     otherwise                                       payWithNewProof
//	unpaid, and this     it was refunded, or signed again on other terms refuseReplayed
//	is its own proof     the proof no longer verifies, and the evidence
//	                       has not been asked for                        checkEvidence
//	                       leaves open that it was paid                  refuseUnconfirmed
//	                       does not                                      refuseUnverified
//	                     it has used its runs                            refuseUsedUp
//	                     otherwise                                       payAgain
//	paid and delivered   its result is stored                            replay
//	                     it is not, and the work cannot be repeated      refuseNotKept
//	paid                 its result is stored and is not stale           deliverStored
//	                     it has used its runs, not long ago              reportExhausted
//	                     it has used its runs, and only payer and
//	                       fingerprint point to it                       forgetExhausted
//	                     otherwise                                       runAgain
func decide(f facts) action {
	if refusal, refused := f.refusal(); refused {
		return refusal
	}
	tx := f.earlier()
	switch {
	case tx == nil:
		return buyNew
	case tx.Open() && f.mayWait:
		return wait
	case tx.Open():
		return reportInFlight
	case tx.Unresolved() && f.evidence == notAsked:
		return checkEvidence
	case tx.Unresolved():
		return reportUnknown
	case tx.Unpaid() && f.isProofOf(tx):
		return f.retryOwnProof(tx)
	case tx.Unpaid():
		return f.retryNewProof(tx)
	}
	return f.retryPaid(tx)
}

// action is what a request gets.
type action string

// Actions that begin an attempt to pay.
const (
	buyNew action = "buy new"
	// payWithNewProof continues an unpaid purchase, under its backend key, in a new transaction.
	payWithNewProof action = "pay with the new proof"
	// payAgain reopens the proof's own transaction.
	payAgain action = "pay again"
)

func (a action) pays() bool { return a == buyNew || a == payWithNewProof || a == payAgain }

// Actions that serve or report an earlier purchase. A fresh proof is tied to that purchase, and never settled.
const (
	replay          action = "replay"
	deliverStored   action = "deliver the stored result"
	runAgain        action = "run again"
	reportInFlight  action = "report that it is in flight"
	reportUnknown   action = "report that it is unknown"
	reportExhausted action = "report that its runs are used"
	refuseNotKept   action = "refuse: the result is not kept"
)

// Actions that write nothing, and show nothing of any purchase.
const (
	refuseUnverified  action = "refuse: the proof did not verify"
	refuseInFlight    action = "refuse: the proof is in use"
	refuseReplayed    action = "refuse: the proof is spent"
	refuseConflict    action = "refuse: the key is another request's"
	refuseUnconfirmed action = "refuse: an earlier proof may have paid"
	refuseUsedUp      action = "refuse: the proof has used its runs"
)

// Actions after which the request is decided again.
const (
	wait          action = "wait"
	checkEvidence action = "check the evidence"
	// forgetExhausted leaves the purchase owed, and lets its payer buy afresh.
	forgetExhausted action = "forget the exhausted purchase"
)

const (
	// staleAfter is the age at which a stock client's retry of a GET is fetched again.
	staleAfter = time.Minute
	// exhaustedFor is how long a purchase that has used all its runs absorbs its payer's retries.
	exhaustedFor = 15 * time.Minute
)

// facts are everything that decide goes by.
type facts struct {
	now time.Time

	// About the request.
	fingerprint []byte
	proofKey    []byte // nil for a standing credential, such as a credit token
	ticket      Ticket
	payment     *journal.Payment // nil if the proof did not verify
	mayWait     bool

	// About the capability.
	repeatable bool
	readsOnly  bool // its backend call is a GET

	// What the journal has under the request's proof, its key, and its payer and fingerprint.
	byProof, byKey *match
	byPayer        *journal.Transaction
	// hasResult and evidence are about the purchase that earlier returns.
	hasResult bool
	evidence  evidence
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
	// nothingFound includes a rail that has no source to ask.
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
	}
	return f.byPayer
}

// refusal is the action for a request that has no right to the purchase that it points to, or cannot buy.
func (f facts) refusal() (action, bool) {
	switch {
	case f.byProof != nil && !f.isFirstUser():
		first := f.byProof.first
		// A settled proof is spent, even if its delivery is not on disk yet.
		if first.Payment.Status != journal.Settled && (first.Open() || first.Unresolved()) {
			return refuseInFlight, true
		}
		return refuseReplayed, true
	case f.byProof != nil:
		return refuseReplayed, f.isSuperseded(f.byProof)
	case f.payment == nil:
		return refuseUnverified, true
	case f.byKey != nil && !bytes.Equal(f.byKey.first.Fingerprint, f.fingerprint):
		return refuseConflict, true
	case f.byKey != nil:
		return refuseReplayed, f.isSuperseded(f.byKey)
	}
	return "", false
}

// isFirstUser reports whether a used proof has come back from whoever first sent it. A settled
// signature is public, so only the ticket can show that. A proof that had no ticket may
// still be paid with again, because its sender then gets only what they pay for.
func (f facts) isFirstUser() bool {
	claim, tx := f.byProof.claim, f.byProof.first
	switch {
	case !bytes.Equal(tx.Fingerprint, f.fingerprint):
		return false
	case len(claim.Ticket) == 0:
		return tx.Unpaid() && tx.ContinuedBy == ""
	}
	return f.ticket.CameWith(claim)
}

// isSuperseded reports whether the request's proof has been replaced by a later one that also ended unpaid.
// If it could pay again, a buyer could alternate two proofs and have the backend run without end.
func (f facts) isSuperseded(m *match) bool {
	return m.last == nil || m.last.ID != m.first.ID && m.last.Unpaid() && f.isProofOf(m.first)
}

func (f facts) isProofOf(tx *journal.Transaction) bool {
	return f.proofKey != nil && bytes.Equal(tx.Payment.ProofKey, f.proofKey)
}

func (f facts) isExhausted(tx *journal.Transaction) bool {
	return tx.Execution.Runs >= MaxRuns && !f.repeatable
}

// isWatched reports whether the reconciler still looks out for an unpaid transaction's proof.
func isWatched(tx *journal.Transaction) bool { return !tx.CheckAt.IsZero() }

func (f facts) retryNewProof(tx *journal.Transaction) action {
	// A provider may refuse a payment that it has carried out all the same.
	doubtful := tx.Payment.Status == journal.Refused && isWatched(tx)
	switch {
	case doubtful && f.evidence == notAsked:
		return checkEvidence
	case doubtful && f.evidence == unconfirmed:
		return refuseUnconfirmed
	case f.payment == nil:
		return refuseUnverified
	}
	return payWithNewProof
}

func (f facts) retryOwnProof(tx *journal.Transaction) action {
	switch {
	case tx.Payment.Status == journal.Refunded:
		return refuseReplayed
	case f.payment == nil:
		return f.retrySpentProof(tx)
	case !sameTerms(&tx.Payment, f.payment):
		return refuseReplayed
	case f.isExhausted(tx):
		return refuseUsedUp
	}
	return payAgain
}

// retrySpentProof is for a proof that no longer verifies. That may be because
// it was paid after all, and a new challenge would then make the buyer pay twice.
func (f facts) retrySpentProof(tx *journal.Transaction) action {
	switch {
	case f.evidence == notAsked:
		return checkEvidence
	case f.evidence == unconfirmed, f.evidence == sourceFailed && isWatched(tx):
		return refuseUnconfirmed
	}
	return refuseUnverified
}

// sameTerms reports whether two proofs with one nonce are the same authorization.
func sameTerms(was, is *journal.Payment) bool {
	return was.Rail == is.Rail && was.Authorized == is.Authorized && was.Price.Currency == is.Price.Currency &&
		was.PayableUntil.Unix() == is.PayableUntil.Unix()
}

func (f facts) retryPaid(tx *journal.Transaction) action {
	// A request that names no proof or key may well be a new wish for fresh data.
	unnamed := f.byProof == nil && f.byKey == nil
	// A result is also old if a later run has failed.
	old := f.now.Sub(tx.Execution.EndedAt) > staleAfter || tx.Execution.Status != journal.Succeeded
	stale := unnamed && f.readsOnly && old
	useStored := f.hasResult && (!stale || f.isExhausted(tx))

	delivered := tx.Delivery.Status == journal.Delivered
	switch {
	case delivered && useStored:
		return replay
	case delivered && !f.repeatable:
		return refuseNotKept
	case useStored:
		return deliverStored
	case f.isExhausted(tx) && unnamed && f.now.Sub(tx.UpdatedAt) > exhaustedFor:
		return forgetExhausted
	case f.isExhausted(tx):
		return reportExhausted
	}
	return runAgain
}
