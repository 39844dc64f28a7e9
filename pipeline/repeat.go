package pipeline

import (
	"errors"
	"fmt"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// repeat carries out each of decide's actions that begins no attempt to pay.
func (s *sale) repeat(verified verification, found finding) (purchase, error) {
	tx := found.earlier()
	switch found.action {
	case replay:
		return purchase{tx: tx, stored: found.stored}, s.tie(found, nil)
	case deliverStored, runAgain:
		return s.takeOver(found)

	case reportInFlight:
		return purchase{}, s.tie(found, inFlight())
	case reportUnknown:
		return purchase{tx: tx}, s.tie(found, paymentUnknown())
	case reportExhausted:
		return purchase{tx: tx}, s.tie(found, NewProblem(BackendFailed, "This purchase has used its %d backend runs.", MaxRuns))
	case refuseNotKept:
		return purchase{}, s.tie(found, NewProblem(PaymentReplayed,
			"This purchase has been delivered, and its result is not kept. To buy again, send a new Idempotency-Key."))

	case refuseUnverified:
		return purchase{}, verified.problem
	case refuseInFlight:
		return purchase{}, inFlight()
	case refuseReplayed:
		return purchase{}, replayed()
	case refuseConflict:
		return purchase{}, NewProblem(IdempotencyConflict, "This idempotency key was used for a different request. Nothing was charged.")
	case refuseUnconfirmed:
		return purchase{}, paymentUnknown()
	case refuseUsedUp:
		return purchase{}, invalidPayment(errors.New("it has been used for three backend runs, so make a new one"))

	case wait:
		return purchase{}, errStillOpen
	case forget:
		var change journal.Change
		change.Unmark(tx)
		if err := s.site.journal.Commit(s.ctx, change); err != nil {
			return purchase{}, err
		}
		return purchase{}, errLookAgain
	}
	return purchase{}, fmt.Errorf("no step for the action %q", found.action)
}

// tie points a fresh proof or key at the earlier purchase, so that it can buy
// nothing else. Once that is on disk, it returns the answer that it was given.
func (s *sale) tie(found finding, answer error) error {
	claims := s.newClaims(found, found.earlier())
	if claims == nil {
		return answer
	}
	if err := s.site.journal.Commit(s.ctx, journal.Change{Effects: journal.Effects{Claims: claims}}); err != nil {
		return err
	}
	return answer
}

// takeOver makes this call the owner of a paid purchase that is to be delivered or run again.
func (s *sale) takeOver(found finding) (purchase, error) {
	if s.req.buyerLeft() { // their next retry must still find the purchase
		return purchase{}, inFlight()
	}
	tx := found.earlier()
	record := s.newRecord(tx)
	record.pending.Claims = s.newClaims(found, tx)
	record.pending.Unmark(tx)
	record.note("retried", "by "+s.req.Channel)

	taken := purchase{tx: tx, record: record}
	if rail := s.site.railOf(tx); rail != nil {
		taken.way.PartialCapture = rail.PartialCapture
	}
	if found.action == deliverStored {
		taken.stored = found.stored
	} else {
		record.beginRun()
	}
	if err := s.own(record); err != nil {
		return purchase{}, err
	}
	return taken, nil
}

func inFlight() *Problem {
	return NewProblem(PaymentInFlight, "This payment is being processed. Send the same request again shortly.")
}

func replayed() *Problem {
	return NewProblem(PaymentReplayed, "This payment has been used already.")
}

func paymentUnknown() *Problem {
	return NewProblem(PaymentUnknown,
		"It is not known yet whether the payment went through. Send the same request again: it will not be charged twice.")
}
