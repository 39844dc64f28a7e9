package pipeline

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// maxContinuations bounds the walk from an unpaid purchase to its last retry.
const maxContinuations = 64

// finding is decide's answer, with the facts that it went by.
type finding struct {
	facts
	action action
	// stored is the earlier purchase's result, if it has one.
	stored *Result
}

// findEarlier gathers the facts about a request from the journal, and decides what it gets.
func (s *sale) findEarlier(verified verification, look lookup) (finding, error) {
	capability := s.req.Capability
	found := finding{facts: facts{
		now: s.site.Now(), fingerprint: s.fingerprint, proofKey: s.proofKey(), ticket: s.identity.Ticket,
		payment: verified.payment, mayWait: look.mayWait,
		repeatable: capability.Repeatable, readsOnly: capability.Backend.Method == http.MethodGet,
	}}
	if !look.optimistic {
		if err := s.readHistory(&found); err != nil {
			return finding{}, err
		}
	}
	found.action = decide(found.facts)
	if found.action != checkEvidence {
		return found, nil
	}
	var err error
	if found.evidence, err = s.askEvidence(found.earlier()); err != nil {
		return finding{}, err
	}
	found.action = decide(found.facts)
	return found, nil
}

// readHistory fills in what the journal has. It stops at the first match, since decide looks no further.
func (s *sale) readHistory(found *finding) (err error) {
	found.byProof, err = s.matchClaim(found.proofKey)
	if err == nil && found.byProof == nil {
		found.byKey, err = s.matchClaim(s.idempotencyKey(found.payment))
	}
	if err == nil && found.byProof == nil && found.byKey == nil && found.payment != nil {
		found.byPayer, err = s.undelivered(found.payment)
	}
	if err != nil {
		return err
	}

	_, refused := found.refusal()
	tx := found.earlier()
	if refused || tx == nil || tx.Open() || tx.Unresolved() || tx.Unpaid() {
		return nil
	}
	found.stored, err = s.site.storedResult(s.req, tx)
	found.hasResult = found.stored != nil
	return err
}

// proofKey is the claim key that names the proof. It is nil for a standing credential.
func (s *sale) proofKey() []byte {
	if len(s.identity.ReplayKeys) == 0 {
		return nil
	}
	return s.identity.ReplayKeys[0]
}

// idempotencyKey is the claim key for the buyer's name for the purchase. It is
// nil unless the proof has shown who the buyer is.
func (s *sale) idempotencyKey(payment *journal.Payment) []byte {
	name := cmp.Or(s.req.IdempotencyKey, s.identity.IdempotencyKey)
	if name == "" || payment == nil || payment.Payer == "" {
		return nil
	}
	return journal.Key("idempotency", s.site.scope, payment.Payer, name)
}

// claimant returns the claim on a key and its transaction, or nils.
func (s *sale) claimant(key []byte) (*journal.Claim, *journal.Transaction, error) {
	if key == nil {
		return nil, nil, nil
	}
	claim, err := s.site.journal.Claim(s.ctx, key)
	if errors.Is(err, journal.ErrNotFound) {
		return nil, nil, nil
	}
	if err != nil {
		return nil, nil, err
	}
	tx, err := s.site.journal.Transaction(s.ctx, claim.TransactionID)
	return claim, tx, err
}

// matchClaim finds a key's transaction, and follows it to the last retry that continued it.
func (s *sale) matchClaim(key []byte) (*match, error) {
	claim, tx, err := s.claimant(key)
	if claim == nil || err != nil {
		return nil, err
	}
	found := &match{claim: claim, first: tx}
	for range maxContinuations {
		if !tx.Unpaid() || tx.ContinuedBy == "" {
			found.last = tx
			break
		}
		if tx, err = s.site.journal.Transaction(s.ctx, tx.ContinuedBy); err != nil {
			return nil, err
		}
	}
	return found, nil
}

// undelivered returns the payer's identical purchase that ended without delivery. Of several, it
// prefers one that is paid, then one that may be. It deletes the marks that are no longer needed.
func (s *sale) undelivered(payment *journal.Payment) (*journal.Transaction, error) {
	key := (&journal.Transaction{Payment: *payment, Fingerprint: s.fingerprint}).RetryKey()
	if key == nil {
		return nil, nil
	}
	ids, err := s.site.journal.Marked(s.ctx, key)
	if err != nil {
		return nil, err
	}
	var best *journal.Transaction
	var outdated journal.Change
	for _, id := range ids {
		tx, err := s.site.journal.Transaction(s.ctx, id)
		switch {
		case err != nil:
			return nil, err
		case tx.Delivery.Status == journal.Delivered, tx.Unpaid() && tx.ContinuedBy != "":
			outdated.Unmark(tx)
		case best == nil, tx.Owed() && !best.Owed(), best.Unpaid() && !tx.Unpaid():
			best = tx
		}
	}
	if outdated.Unmarks != nil {
		err = s.site.journal.Commit(s.ctx, outdated)
	}
	return best, err
}

// askEvidence asks the rail what became of an earlier payment. If the answer
// decides it, askEvidence records that and returns errLookAgain.
func (s *sale) askEvidence(tx *journal.Transaction) (evidence, error) {
	ctx, cancel := context.WithTimeout(s.req.Context(), s.site.config.Patience)
	defer cancel()
	answer, err := s.site.Investigate(ctx, tx)
	paid := answer.Verdict == Settled && !tx.Payment.Refunding
	neverPaid := answer.Verdict == Refused && tx.Payment.Status == journal.Unknown
	switch {
	case errors.Is(err, ErrNoEvidence):
		return nothingFound, nil
	case err != nil:
		return sourceFailed, nil
	case answer.Verdict == Unknown && answer.Reference != "":
		return unconfirmed, nil
	case !paid && !neverPaid:
		return nothingFound, nil
	}
	if err := s.site.Decide(s.ctx, tx, Decision{Settlement: answer}); err != nil {
		return notAsked, err
	}
	return notAsked, errLookAgain
}
