package pipeline

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// settle asks the rail for the money, with the intent already on disk, and
// notes the verdict for the next commit.
func (s *sale) settle() *Problem {
	start := time.Now()
	settlement := s.awaitSettlement()
	s.report.Settle = time.Since(start)

	payment := &s.tx.Payment
	payment.Reference = settlement.Reference
	switch settlement.Verdict {
	case Settled:
		payment.Status, payment.SettledAt = journal.Settled, s.Now()
		s.report.Charged = true
		return nil
	case Refused:
		payment.Status = journal.Refused
		s.note("refused", settlement.Reason)
		return NewProblem(PaymentRefused, "The payment was refused: %.300s.", settlement.Reason)
	case NotSent:
		payment.Status = journal.Released
		s.note("not_sent", settlement.Reason)
		return s.unavailable("settling a payment", errors.New(settlement.Reason))
	default:
		s.note("unknown", settlement.Reason)
		s.config.Logger.Warn("settlement is unknown", zap.String("request_id", s.tx.RequestID), zap.String("reason", settlement.Reason))
		return paymentUnknown()
	}
}

func paymentUnknown() *Problem {
	return NewProblem(PaymentUnknown, "It is not known yet whether the payment went through. Send the same request again: it will not be charged twice.")
}

// awaitSettlement waits for the provider's answer. When that is slow it looks
// for evidence too, and takes whichever comes first.
func (s *sale) awaitSettlement() Settlement {
	r := s.terms.rail
	ctx, cancel := context.WithTimeout(s.ctx, r.SettleTimeout)
	defer cancel()

	var evidence atomic.Pointer[Settlement]
	if investigator, ok := r.Rail.(Investigator); ok {
		patience, snapshot := s.config.Patience, sync.OnceValue(func() *journal.Transaction { return new(*s.tx) })
		search := time.AfterFunc(patience, func() {
			for {
				finding, err := investigator.Investigate(ctx, snapshot())
				if err == nil && finding.Verdict == Settled {
					evidence.Store(&finding)
					cancel()
				}
				if errors.Is(err, ErrNoEvidence) || !pause(ctx, patience/2) {
					return
				}
			}
		})
		defer func() {
			if !search.Stop() {
				snapshot() // before the transaction changes
			}
		}()
	}

	settlement := s.proof.Settle(ctx, s.tx)
	if finding := evidence.Load(); finding != nil && settlement.Verdict != Settled {
		s.note("evidence", "the payment was found while the provider had not answered")
		return *finding
	}
	return settlement
}

// pause waits, and reports whether ctx is still alive.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
