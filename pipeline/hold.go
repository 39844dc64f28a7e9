package pipeline

import (
	"cmp"
	"crypto/rand"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// hold claims the proof, holds its payment and records the next step's intent, all in one commit.
func (s *sale) hold(verified verification, found finding, consent *Consent, look lookup) (purchase, error) {
	tx := found.earlier()
	if found.action != payAgain {
		tx = s.newTransaction(verified.payment)
	}
	tx.Subject = cmp.Or(s.req.Subject, consent.Subject)
	tx.BeginAttempt()
	record := s.newRecord(tx)
	s.linkToEarlier(record, found, look)

	for _, addEffects := range s.req.onHold {
		effects, problem := addEffects(tx)
		if problem != nil {
			return purchase{}, problem
		}
		record.pending.Add(effects)
	}
	record.pending.Add(consent.Effects)

	tender, flow := verified.offer.rail.Tender, verified.offer.terms.Flow
	record.pending.Add(tender.Hold(s.req, tx))
	if flow == Upfront {
		record.pending.Add(tender.Capture(s.req, tx, tx.Payment.Authorized))
	}
	if tx.Payment.Status != journal.Unknown { // otherwise the settlement comes first
		record.beginRun()
	}

	if err := s.claimAll(record, found, consent, look); err != nil {
		return purchase{}, err
	}
	if tx.Payment.Status == journal.Reserved {
		if problem := s.limits.takeUnpaidRun(&tx.Payment); problem != nil {
			return purchase{}, problem
		}
	}
	if err := s.own(record); err != nil {
		return purchase{}, err
	}
	s.report.Charged = tx.Payment.Status == journal.Settled
	return purchase{tx: tx, record: record, flow: flow}, nil
}

func (s *sale) newTransaction(payment *journal.Payment) *journal.Transaction {
	now := s.site.Now()
	tx := &journal.Transaction{
		ID: journal.NewID(now), Site: s.site.config.Site, Mode: s.site.mode, CreatedAt: now,
		Capability: s.req.Capability.ID, Channel: s.req.Channel, RequestID: rand.Text(),
		Fingerprint: s.fingerprint, InputDigest: s.req.Input.Digest(), Payment: *payment,
	}
	tx.Payment.ProofKey = s.proofKey()
	return tx
}

// linkToEarlier ties an attempt to the purchase that it continues. If there is
// none, the commit must fail should one have appeared in the meantime.
func (s *sale) linkToEarlier(record *record, found finding, look lookup) {
	tx, earlier := record.tx, found.earlier()
	if earlier == nil {
		if key := tx.RetryKey(); key != nil {
			record.pending.Unmarked = append(record.pending.Unmarked, key)
			record.pending.Alone = !look.duplicatesChecked
		}
		return
	}
	record.pending.Unmark(earlier)
	record.note("retried", "continues "+earlier.ID)
	if found.action == payWithNewProof {
		earlier.ContinuedBy = tx.ID
		tx.Execution.Key = earlier.Execution.Key
		record.pending.Continued = earlier
	}
}
