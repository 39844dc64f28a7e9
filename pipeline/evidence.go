package pipeline

import (
	"context"
	"errors"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

type buyerWaitsKey struct{}

func withBuyerWaiting(ctx context.Context) context.Context {
	return context.WithValue(ctx, buyerWaitsKey{}, true)
}

// BuyerWaits reports whether a buyer is waiting for the answer of the Investigate call
// that has this context. An Investigator that limits its rate serves such calls first.
func BuyerWaits(ctx context.Context) bool { return ctx.Value(buyerWaitsKey{}) != nil }

// askEvidence asks the rail what became of an earlier payment. If the answer
// decides it, askEvidence records that and returns errLookAgain.
func (s *sale) askEvidence(tx *journal.Transaction) (evidence, error) {
	ctx, cancel := context.WithTimeout(withBuyerWaiting(s.req.Context()), s.site.config.Patience)
	defer cancel()
	answer, err := s.site.Investigate(ctx, tx)
	paid := answer.Verdict == Settled && !tx.Payment.Refunding
	neverPaid := answer.Verdict == Refused && tx.Payment.Status == journal.Unknown
	switch {
	case errors.Is(err, ErrNoEvidence):
		return noSource, nil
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

// settleAgain sends an unknown payment's own authorization to settle once more.
// It returns errLookAgain if that has settled it.
func (s *sale) settleAgain(tx *journal.Transaction) error {
	// Retries that come together share one settlement.
	verdict, err, _ := s.site.resending.Do(tx.ID, func() (any, error) {
		return s.site.SettleAgain(s.ctx, tx, Instrument{})
	})
	if err == nil && verdict != Unknown {
		return errLookAgain
	}
	return err
}
