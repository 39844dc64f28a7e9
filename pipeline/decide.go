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
//	a proof that did not verify, and whose signature
//	  points to no purchase that is or may be paid           refuseUnverified
//	a key or identifier that its payer has used,
//	  for another fingerprint                                refuseConflict
//	  for this fingerprint                                   that purchase
//	a new card token, with the key and fingerprint of a
//	  purchase that is undecided                             refuseInFlight
//	  that is paid                                           refuseReplayed
//	  that ended unpaid                                      that purchase
//	a key that its payer has not used                        a new purchase
//	no key, and the payer and fingerprint of a purchase
//	  that had none and is undelivered or unconfirmed,
//	  for an hour, or at any time for an owed GET
//	    with runs left                                       that purchase
//	  after that                                             forget
//	anything else                                            a new purchase
//
// What a new purchase gets:
//
//	the payer has a declined call's payment left             reusePayment
//	otherwise                                                buyNew
//
// What an earlier purchase gets. It is unresolved while the outcome of its payment or refund is
// unknown, and unpaid if its payment was released, refused, refunded or reused:
//
//	The purchase is      And                                             It gets
//	still running        the request may wait                            wait
//	                     it has waited long enough                       reportInFlight
//	unresolved           the evidence has not been asked for             checkEvidence
//	                     its authorization can be sent again             settleAgain
//	                     no rail can look for evidence, only payer and
//	                       fingerprint point to it, and its proof
//	                       expired over an hour ago                      forget
//	                     otherwise                                       reportUnknown
//	unpaid, and this     it was refused, and may have been paid after
//	is a fresh proof       all; the evidence has not been asked for      checkEvidence
//	                     the evidence shows a payment on its way         refuseUnconfirmed
//	                     otherwise                                       payWithNewProof
//	unpaid, and this     it was refunded, reused or lost, or is signed
//	is its own proof       again on other terms                          refuseReplayed
//	                     the proof no longer verifies, and the evidence
//	                       has not been asked for                        checkEvidence
//	                       leaves open that it was paid                  refuseUnconfirmed
//	                       does not                                      refuseUnverified
//	                     it has used its runs                            refuseUsedUp
//	                     otherwise                                       payAgain
//	paid                 it is delivered, and its result is stored       replay
//	                     its result is stored, and is not stale          deliverStored
//	                     its result was written whole, and is neither
//	                       repeatable nor a download with runs left      refuseNotKept
//	                     it has used its runs, and only payer and
//	                       fingerprint have pointed to it for a while    forget
//	                     it has used its runs                            reportExhausted
//	                     otherwise                                       runAgain
//
// A payment allows MaxRuns runs, or any number if its capability is repeatable. A result is stale if it is
// an owed GET's, is older than staleAfter, and the request names neither its proof nor its key.
func decide(f facts) action {
	if refusal, refused := f.refusal(); refused {
		return refusal
	}
	tx := f.earlier()
	switch {
	case tx == nil && f.reusable != nil:
		return reusePayment
	case tx == nil:
		return buyNew
	case tx.Open() && f.mayWait:
		return wait
	case tx.Open():
		return reportInFlight
	case tx.Unresolved():
		return f.retryUnresolved(tx)
	case f.isUnnamed() && f.isPastWindow(tx):
		return forget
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
	// reusePayment has a declined call's payment pay for this one. The fresh proof is never settled.
	reusePayment action = "reuse a payment"
	// payWithNewProof continues an unpaid purchase, under its backend key, in a new transaction.
	payWithNewProof action = "pay with the new proof"
	// payAgain reopens the proof's own transaction.
	payAgain action = "pay again"
)

func (a action) pays() bool {
	return a == buyNew || a == reusePayment || a == payWithNewProof || a == payAgain
}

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
	settleAgain   action = "settle again"
	// forget leaves the purchase listed as it is, and lets its payer buy afresh.
	forget action = "forget the purchase"
)

const (
	// staleAfter is the age at which a stock client's retry of a GET is fetched again.
	staleAfter = time.Minute
	// exhaustedFor is how long a purchase that has used all its runs absorbs its payer's retries.
	exhaustedFor = 15 * time.Minute
)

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
		tx := f.earlier()
		return refuseUnverified, tx == nil || tx.Unpaid() || !f.isRequestOf(tx)
	case f.byKey == nil:
		return "", false
	case !f.isRequestOf(f.byKey.first):
		return refuseConflict, true
	case f.isSuperseded(f.byKey):
		return refuseReplayed, true
	case f.payer == "": // a key alone does not show that the purchase is this caller's
		tx := f.byKey.last
		if tx.Open() || tx.Unresolved() {
			return refuseInFlight, true
		}
		return refuseReplayed, !tx.Unpaid()
	}
	return "", false
}

func (f facts) isRequestOf(tx *journal.Transaction) bool {
	return bytes.Equal(tx.Fingerprint, f.fingerprint) ||
		len(tx.LooseFingerprint) > 0 && bytes.Equal(tx.LooseFingerprint, f.looseFingerprint)
}

// isUnnamed reports whether only its payer and fingerprint point to the earlier purchase.
func (f facts) isUnnamed() bool { return f.byProof == nil && f.byKey == nil }

// isPastWindow reports whether an identical request has come too late to be taken for a retry.
func (f facts) isPastWindow(tx *journal.Transaction) bool {
	var since time.Time
	switch {
	case tx.Owed() && f.readsOnly && !f.isExhausted(tx): // fetching it again is as good as a new purchase
		return false
	case tx.Owed(): // it could not be collected before its last attempt
		since = tx.UpdatedAt
	case tx.Delivery.Written():
		since = tx.Delivery.At
	default:
		since = latest(tx.CreatedAt, tx.Execution.EndedAt)
	}
	return f.now.Sub(since) > journal.RetryWindow
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// isFirstUser reports whether a used proof has come back from whoever first sent it. A settled
// signature is public, so only the ticket can show that. A proof that had no ticket may
// still be paid with again, because its sender then gets only what they pay for.
func (f facts) isFirstUser() bool {
	claim, tx := f.byProof.claim, f.byProof.first
	switch {
	case !f.isRequestOf(tx):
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

func (f facts) retryUnresolved(tx *journal.Transaction) action {
	payable := f.now.Before(tx.Payment.PayableUntil)
	// With no source of evidence, only the operator can decide it, and its payer would be kept out until then.
	undecidable := f.evidence == noSource && f.now.Sub(latest(tx.CreatedAt, tx.Payment.PayableUntil)) > journal.RetryWindow
	switch {
	case f.evidence == notAsked:
		return checkEvidence
	case len(tx.Payment.Authorization) > 0 && payable && f.evidence != unconfirmed && !f.resent:
		return settleAgain
	case undecidable && f.isUnnamed():
		return forget
	}
	return reportUnknown
}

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
	case tx.Payment.Status == journal.Refunded, tx.Payment.Status == journal.Reused, tx.Lost():
		return refuseReplayed
	case f.payment == nil:
		return f.retrySpentProof(tx)
	case !f.hasTermsOf(&tx.Payment):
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

// hasTermsOf reports whether the request's proof is the same authorization as an earlier one with its nonce.
func (f facts) hasTermsOf(was *journal.Payment) bool {
	is := f.payment
	sameExpiry := f.undated || was.PayableUntil.Unix() == is.PayableUntil.Unix()
	return sameExpiry && was.Rail == is.Rail && was.Authorized == is.Authorized && was.Price.Currency == is.Price.Currency
}

func (f facts) retryPaid(tx *journal.Transaction) action {
	// A result is also old if a later run has failed.
	old := f.now.Sub(tx.Execution.EndedAt) > staleAfter || tx.Execution.Status != journal.Succeeded
	// A GET that names no proof or key may well be a wish for fresh data. But a buyer can
	// make any delivery unconfirmed, so that gets them nothing but the same result.
	stale := f.isUnnamed() && f.readsOnly && old && !tx.Delivery.Written()
	useStored := f.hasResult && (!stale || f.isExhausted(tx))
	download := tx.Delivery.Begun && f.readsOnly && !f.isExhausted(tx)

	switch {
	case useStored && tx.Delivery.Status == journal.Delivered:
		return replay
	case useStored:
		return deliverStored
	case tx.Delivery.Written() && !f.repeatable && !download:
		return refuseNotKept
	case f.isExhausted(tx) && f.isUnnamed() && f.now.Sub(tx.UpdatedAt) > exhaustedFor:
		return forget
	case f.isExhausted(tx):
		return reportExhausted
	}
	return runAgain
}
