package pipeline

import (
	"bytes"
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"net/http"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

const (
	// staleAfter is the age at which a stock client's retry of a GET is fetched again.
	staleAfter = time.Minute
	// exhaustedFor is how long a purchase that has used all its runs absorbs the
	// payer's retries. After that it stays owed, and they buy afresh.
	exhaustedFor = 15 * time.Minute
	// maxContinuations bounds the walk from an unpaid purchase to its last retry.
	maxContinuations = 64
	// maxRaces is how often a call looks again after losing a race.
	maxRaces = 64
)

var (
	errLookAgain = errors.New("the journal has history that matters")
	errStillOpen = errors.New("the purchase is still running")
)

// begin gives the call a transaction of its own, or answers it from an earlier
// purchase. An ordinary sale reads nothing: its commit is refused if the proof,
// the key or the request has any history, and only then is that looked up.
func (s *sale) begin() *Problem {
	err := errLookAgain
	if s.payment != nil {
		if err = s.reserve(reservation{hopeful: true}); err != nil && s.payment.Prepaid {
			err = cmp.Or(s.readBalance(), err)
		}
	}
	deadline := time.Now().Add(s.config.Patience)
	for races, wait := 0, 2*time.Millisecond; ; {
		switch {
		case err == nil:
			return nil
		case errors.Is(err, errStillOpen):
			if wait = min(2*wait, 200*time.Millisecond); !pause(s.req.Context(), wait) {
				return inFlight()
			}
		case errors.Is(err, journal.ErrTwin):
			if problem := s.awaitTwins(deadline); problem != nil {
				return problem
			}
		case errors.Is(err, errLookAgain), errors.Is(err, journal.ErrClaimed), errors.Is(err, journal.ErrMarked), errors.Is(err, journal.ErrStale):
			if races++; races > maxRaces {
				return inFlight()
			}
		case errors.Is(err, journal.ErrInsufficient):
			return NewProblem(PaymentRequired, "The balance is too low for this call.")
		case errors.Is(err, journal.ErrStaleDocument):
			return inFlight()
		default:
			if problem, ok := errors.AsType[*Problem](err); ok {
				return problem
			}
			return s.unavailable("reserving a payment", err)
		}
		s.pending, s.known, s.out.Result, s.out.Replayed = journal.Change{}, nil, nil, false
		err = s.retry(time.Now().Before(deadline))
	}
}

// awaitTwins holds a request that may be the retry of a purchase whose node has
// died, until that purchase is recovered or is shown to be another.
func (s *sale) awaitTwins(deadline time.Time) *Problem {
	ctx, cancel := context.WithDeadline(s.req.Context(), deadline)
	defer cancel()
	err := s.journal.AwaitTwins(ctx, &journal.Transaction{Payment: *s.payment, Fingerprint: s.fingerprint})
	switch s.twinsLive = err == nil; {
	case s.twinsLive:
		return nil
	case ctx.Err() != nil:
		return inFlight()
	}
	return s.unavailable("reserving a payment", err)
}

func inFlight() *Problem {
	return NewProblem(PaymentInFlight, "This payment is being processed. Send the same request again shortly.")
}

func replayed() *Problem {
	return NewProblem(PaymentReplayed, "This payment has been used already.")
}

// earlier is the purchase that a request repeats, and how it was recognised.
type earlier struct {
	tx *journal.Transaction
	reservation
	// byMark says that only the payer and the fingerprint connect them.
	byMark bool
}

// retry finds the purchase that the request repeats, if any, and acts on its state.
func (s *sale) retry(mayWait bool) error {
	found, err := s.recognise()
	tx := found.tx
	switch {
	case err != nil:
		return err
	case tx == nil:
		return s.reserve(found.reservation)
	case tx.Open() && mayWait:
		return errStillOpen
	case tx.Open():
		return s.aliasAnd(found, inFlight())
	case tx.Unresolved():
		s.known = tx
		return s.aliasAnd(found, cmp.Or(s.lookAtEvidence(tx, true), error(paymentUnknown())))
	case tx.Unpaid():
		return s.payAgain(found)
	}
	return s.redeliver(found)
}

// recognise tries the three ways in which a request is the same purchase: the
// same proof and ticket; the same key from the same payer; the same payer and
// fingerprint as a request that ended without delivery.
func (s *sale) recognise() (found earlier, err error) {
	if len(s.identity.ReplayKeys) > 0 {
		if found.own, found.tx, err = s.claimant(s.identity.ReplayKeys[0]); err != nil {
			return found, err
		}
	}
	if found.own != nil {
		if !s.isSameBuyer(found.own, found.tx) {
			// A settled proof is spent, though its delivery may not be on disk yet.
			if found.tx.Payment.Status != journal.Settled && (found.tx.Open() || found.tx.Unresolved()) {
				return found, inFlight()
			}
			return found, replayed()
		}
		return found, s.followRetries(&found)
	}
	if s.payment == nil {
		return found, s.unverified
	}
	if key := s.idempotencyKey(); key != nil {
		if found.idempotent, found.tx, err = s.claimant(key); err != nil {
			return found, err
		}
	}
	if found.idempotent != nil {
		if !bytes.Equal(found.tx.Fingerprint, s.fingerprint) {
			return found, NewProblem(IdempotencyConflict, "This idempotency key was used for a different request. Nothing was charged.")
		}
		return found, s.followRetries(&found)
	}
	found.byMark = true
	found.tx, err = s.undelivered()
	return found, err
}

// isSameBuyer reports whether a claimed proof is in its first user's hands. A
// proof that came without a ticket can only be paid with again, since that
// shows its holder nothing that they do not pay for.
func (s *sale) isSameBuyer(claim *journal.Claim, tx *journal.Transaction) bool {
	switch {
	case !bytes.Equal(tx.Fingerprint, s.fingerprint):
		return false
	case len(claim.Ticket) == 0:
		return tx.Unpaid() && tx.ContinuedBy == ""
	}
	return subtle.ConstantTimeCompare(claim.Ticket, s.identity.Ticket.digest()) == 1
}

// followRetries moves from an unpaid transaction to the one that continues it.
func (s *sale) followRetries(found *earlier) (err error) {
	first := found.tx
	for range maxContinuations {
		if !found.tx.Unpaid() || found.tx.ContinuedBy == "" {
			if found.tx != first && found.tx.Unpaid() && s.isOwnProof(first) {
				break // two proofs taking turns would have runs without end
			}
			return nil
		}
		if found.tx, err = s.journal.Transaction(s.ctx, found.tx.ContinuedBy); err != nil {
			return err
		}
	}
	return replayed()
}

func (s *sale) isOwnProof(tx *journal.Transaction) bool {
	return len(s.identity.ReplayKeys) > 0 && bytes.Equal(tx.Payment.ProofKey, s.identity.ReplayKeys[0])
}

// undelivered returns the payer's identical purchase that ended without
// delivery. Of several, it prefers one that is paid, then one that may be.
func (s *sale) undelivered() (best *journal.Transaction, err error) {
	key := (&journal.Transaction{Payment: *s.payment, Fingerprint: s.fingerprint}).RetryKey()
	if key == nil {
		return nil, nil
	}
	ids, err := s.journal.Marked(s.ctx, key)
	if err != nil {
		return nil, err
	}
	var spent []journal.Mark
	for _, id := range ids {
		tx, err := s.journal.Transaction(s.ctx, id)
		switch {
		case err != nil:
			return nil, err
		case tx.Delivery.Status == journal.Delivered, tx.Unpaid() && tx.ContinuedBy != "":
			spent = append(spent, journal.Mark{Key: key, TransactionID: id})
		case best == nil, tx.Owed() && !best.Owed(), best.Unpaid() && !tx.Unpaid():
			best = tx
		}
	}
	if spent != nil {
		err = s.journal.Commit(s.ctx, journal.Change{Unmarks: spent})
	}
	return best, err
}

func (s *sale) exhausted(tx *journal.Transaction) bool {
	return tx.Execution.Runs >= MaxRuns && !s.req.Capability.Repeatable
}

// aliasAnd ties a fresh proof, which is never settled, to the earlier purchase,
// and then gives the answer.
func (s *sale) aliasAnd(found earlier, answer error) error {
	s.claimIdentity(found.tx, found.reservation, false)
	if len(s.pending.Claims) > 0 && !errors.Is(answer, errLookAgain) {
		if err := s.journal.Commit(s.ctx, s.pending); err != nil {
			return err
		}
	}
	return answer
}

// lookAtEvidence returns errLookAgain if evidence has changed the payment's
// state, payment_unknown if it may be about to, and otherwise nil. If the look
// is needed, its failure leaves the payment unknown too.
func (s *sale) lookAtEvidence(tx *journal.Transaction, needed bool) error {
	ctx, cancel := context.WithTimeout(s.req.Context(), s.config.Patience)
	defer cancel()
	finding, err := s.Investigate(ctx, tx)
	unknown := tx.Payment.Status == journal.Unknown
	switch news := finding.Verdict == Settled && !tx.Payment.Refunding || finding.Verdict == Refused && unknown; {
	case err != nil && needed && !errors.Is(err, ErrNoEvidence):
		return paymentUnknown()
	case err == nil && finding.Verdict == Unknown && finding.Reference != "": // found, and not yet confirmed
		return paymentUnknown()
	case err != nil || !news:
		return nil
	}
	s.known = nil
	if err := s.Decide(s.ctx, tx, Decision{Settlement: finding}); err != nil {
		return err
	}
	return errLookAgain
}

// payAgain continues a purchase that ended with nothing paid.
func (s *sale) payAgain(found earlier) error {
	tx, plan := found.tx, found.reservation
	watched := !tx.CheckAt.IsZero()
	if !s.isOwnProof(tx) {
		if watched && tx.Payment.Status == journal.Refused { // a provider may refuse what it has carried out
			if err := s.lookAtEvidence(tx, false); err != nil {
				return err
			}
		}
		plan.continued = tx
		return s.reserve(plan)
	}
	was, is := &tx.Payment, s.payment
	switch {
	case was.Status == journal.Refunded:
		return replayed()
	case is == nil: // perhaps because it was paid after all, and a challenge would make the buyer pay twice
		return cmp.Or(s.lookAtEvidence(tx, watched), error(s.unverified))
	case is.Rail != was.Rail || is.Price != was.Price || is.PayableUntil.Unix() != was.PayableUntil.Unix():
		return replayed() // its nonce, signed again on other terms
	case s.exhausted(tx):
		return invalidPayment(errors.New("it has been used for three backend runs, so make a new one"))
	}
	plan.reopen = tx
	return s.reserve(plan)
}

// redeliver serves a settled purchase again, from its stored result or by another run.
func (s *sale) redeliver(found earlier) error {
	tx, capability := found.tx, s.req.Capability
	stored, err := s.journal.Result(s.ctx, tx)
	if err != nil && !errors.Is(err, journal.ErrNotFound) {
		return err
	}
	// A result that outlives a run which did not succeed is older than that run.
	old := s.Now().Sub(tx.Execution.EndedAt) > staleAfter || tx.Execution.Status != journal.Succeeded
	stale := found.byMark && capability.Backend.Method == http.MethodGet && old
	if stored != nil && (!stale || s.exhausted(tx)) {
		s.out.Result, s.out.Replayed = &Result{Status: stored.Status, Header: stored.Header, Body: stored.Body}, true
	}
	replaying := s.out.Result != nil
	switch delivered := tx.Delivery.Status == journal.Delivered; {
	case delivered && replaying:
		s.known = tx
		return s.aliasAnd(found, nil)
	case delivered && !capability.Repeatable:
		return s.aliasAnd(found, NewProblem(PaymentReplayed, "This purchase has been delivered, and its result is not kept."))
	case !replaying && s.exhausted(tx):
		s.known = tx
		if found.byMark && s.Now().Sub(tx.UpdatedAt) > exhaustedFor {
			s.unmark(tx)
			return cmp.Or(s.journal.Commit(s.ctx, s.pending), errLookAgain)
		}
		return s.aliasAnd(found, NewProblem(BackendFailed, "This purchase has used its %d backend runs.", MaxRuns))
	}

	s.claimIdentity(tx, found.reservation, false)
	s.unmark(tx)
	s.note("retried", "by "+s.req.Channel)
	return s.own(tx, func() {
		if !replaying {
			s.intendRun()
		}
	})
}
