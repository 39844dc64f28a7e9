package pipeline

import (
	"bytes"
	"errors"
	"net/http"
	"slices"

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
		now: s.site.Now(), fingerprint: s.fingerprint, looseFingerprint: s.looseFingerprint,
		proofKey: s.proofKey(), ticket: s.identity.Ticket, payment: verified.payment, payer: s.payer(verified),
		keyed: s.req.IdempotencyKey != "", mayWait: look.mayWait,
		repeatable: capability.Repeatable, readsOnly: capability.Backend.Method == http.MethodGet,
	}}
	if verified.payment != nil {
		found.undated = verified.offer.way(s.req.Proof).Undated
	}
	var err error
	if !look.optimistic {
		err = s.readHistory(&found)
	}
	for err == nil {
		found.action = decide(found.facts)
		switch found.action {
		case checkEvidence:
			found.evidence, err = s.askEvidence(found.earlier())
		case settleAgain:
			found.resent = true
			err = s.settleAgain(found.earlier())
		default:
			return found, nil
		}
	}
	return finding{}, err
}

// payer names who is asking. A proof that cannot pay, as when the lost
// purchase took the wallet's last funds, still shows that by its signature.
func (s *sale) payer(verified verification) string {
	if verified.payment != nil {
		return verified.payment.Sender()
	}
	if s.proofKey() == nil || s.identity.Sender == nil {
		return ""
	}
	if payer, authentic := s.identity.Sender(s.ctx); authentic {
		return payer
	}
	return ""
}

// readHistory fills in what the journal has. It stops at the first match, since decide looks no further.
func (s *sale) readHistory(found *finding) (err error) {
	if found.byProof, err = s.matchClaim(found.proofKey); err != nil {
		return err
	}
	for _, key := range s.purchaseKeys(found.facts) {
		if !found.isUnnamed() {
			break
		}
		if found.byKey, err = s.matchClaim(key); err != nil {
			return err
		}
	}
	if found.isUnnamed() {
		if found.byPayer, err = s.undelivered(s.retryKeys(found.payer)); err != nil {
			return err
		}
	}

	_, refused := found.refusal()
	switch tx := found.earlier(); {
	case refused:
	case tx == nil:
		found.reusable, err = s.findReusable(found.payment)
	case !tx.Open() && !tx.Unresolved() && !tx.Unpaid():
		found.stored, err = s.site.storedResult(s.req, tx)
		found.hasResult = found.stored != nil
	}
	return err
}

// proofKey is the claim key that names the proof. It is nil for a standing credential.
func (s *sale) proofKey() []byte {
	if len(s.identity.ReplayKeys) == 0 {
		return nil
	}
	return s.identity.ReplayKeys[0]
}

// purchaseKeys are the claim keys for the buyer's names for the purchase: its key, or else its identifiers.
func (s *sale) purchaseKeys(f facts) [][]byte {
	if f.payer == "" {
		if f.payment == nil || !f.keyed {
			return nil
		}
		// Cards name no payer, and so share their keys. With the fingerprint in it, a key stops only the same request.
		return [][]byte{journal.Key("card idempotency", s.req.IdempotencyKey, string(s.looseFingerprint))}
	}
	names := []string{s.req.Identifier, s.identity.IdempotencyKey}
	if f.keyed { // two keys are two purchases, even from a client that repeats its identifiers
		names = []string{s.req.IdempotencyKey}
	}
	var keys [][]byte
	for _, name := range names {
		key := journal.Key("idempotency", s.site.scope, f.payer, name)
		if name != "" && !slices.ContainsFunc(keys, func(other []byte) bool { return bytes.Equal(key, other) }) {
			keys = append(keys, key)
		}
	}
	return keys
}

// retryKeys are the keys of the marks by which a request with no key finds its payer's
// identical purchases. The second finds those that were recorded without a loose fingerprint.
func (s *sale) retryKeys(payer string) [][]byte {
	payment := journal.Payment{Payer: payer}
	draft := s.draft(payment)
	key := draft.RetryKey()
	if key == nil {
		return nil
	}
	return [][]byte{key, (&journal.Transaction{Payment: payment, Fingerprint: s.fingerprint}).RetryKey()}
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

// undelivered returns the payer's identical purchase that the buyer may have missed. Of several,
// it prefers one that is owed, then one that is or may be paid.
func (s *sale) undelivered(keys [][]byte) (*journal.Transaction, error) {
	var best *journal.Transaction
	for _, key := range keys {
		missed, err := s.marked(key, func(tx *journal.Transaction) bool {
			return tx.Delivery.Status != journal.Delivered && (!tx.Unpaid() || tx.ContinuedBy == "")
		})
		if err != nil {
			return nil, err
		}
		for _, tx := range missed {
			if best == nil || tx.Owed() && !best.Owed() || best.Unpaid() && !tx.Unpaid() {
				best = tx
			}
		}
	}
	return best, nil
}

// marked returns the transactions that a key marks and that are still wanted. It deletes the marks of the others.
func (s *sale) marked(key []byte, wanted func(*journal.Transaction) bool) ([]*journal.Transaction, error) {
	ids, err := s.site.journal.Marked(s.ctx, key)
	if err != nil {
		return nil, err
	}
	var found []*journal.Transaction
	var outdated journal.Change
	for _, id := range ids {
		tx, err := s.site.journal.Transaction(s.ctx, id)
		switch {
		case err != nil:
			return nil, err
		case wanted(tx):
			found = append(found, tx)
		default:
			outdated.Unmarks = append(outdated.Unmarks, journal.Mark{Key: key, TransactionID: id})
		}
	}
	if outdated.Unmarks != nil {
		err = s.site.journal.Commit(s.ctx, outdated)
	}
	return found, err
}
