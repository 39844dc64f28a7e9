package pipeline

import (
	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// abandon leaves the transaction, as it is on disk, to recovery.
func (s *sale) abandon(cause error) *Problem {
	tx := s.tx
	s.logUnrecorded(cause)
	s.unwatch()
	s.release()
	s.tx, s.known, s.report.Transaction, s.report.Charged = nil, nil, nil, false
	s.out.Transaction = nil
	if !s.out.Streamed {
		s.out.Result = nil
	}
	if tx.Payment.Status == journal.Settled {
		return paymentUnknown()
	}
	return NewProblem(Unavailable, "The gateway cannot record payments at the moment. Send the same request again shortly.")
}

func (s *sale) logUnrecorded(cause error) {
	s.config.Logger.Error("recording a transaction; recovery will take it up", zap.String("request_id", s.tx.RequestID),
		zap.String("payment", string(s.tx.Payment.Status)), zap.String("reference", s.tx.Payment.Reference), zap.Error(cause))
}

func (s *sale) markDelivered() {
	if s.tx.Delivery.Status != journal.Delivered {
		s.tx.Delivery = journal.Delivery{Status: journal.Delivered, At: s.Now()}
	}
}

// prepareConclusion notes, for the next commit, that this call is done with the transaction.
func (s *sale) prepareConclusion() {
	s.unwatch()
	end := s.tx.Conclude(s.Now())
	s.pending.Marks = append(s.pending.Marks, end.Marks...)
	s.pending.Unmarks = append(s.pending.Unmarks, end.Unmarks...)
}

// conclude ends the transaction before the buyer is answered, so that an
// immediate retry finds it.
func (s *sale) conclude() *Problem {
	tx := s.tx
	s.prepareConclusion()
	if problem := s.commit(); problem != nil {
		return problem
	}
	s.release()
	s.tx = nil
	if tx.Payment.Refunding {
		if err := s.Refund(s.ctx, tx, Decision{Settlement: Settlement{Reason: "the backend declined"}}); err != nil {
			s.config.Logger.Warn("refunding; the reconciler will take it up", zap.String("request_id", tx.RequestID), zap.Error(err))
		}
	}
	return nil
}

// answer tells the buyer of their transaction, and withholds a result that is not paid for.
func (s *sale) answer() {
	if s.out.Streamed {
		return
	}
	if s.out.Problem != nil {
		s.out.Result = nil
	}
	if s.known == nil {
		return
	}
	tx := *s.known
	s.out.Transaction = &tx
	if s.proof == nil {
		return
	}
	s.out.Wire = Wire{} // drops the receipt of a stream that never began
	delivering := s.out.Problem == nil && (s.out.Result == nil || !s.out.Result.Declined)
	if delivering {
		s.out.Wire = s.enclosed
	}
	if delivering || s.out.Problem != nil && s.out.Problem.Code == PaymentRefused {
		s.proof.Receipt(s.req, &tx, &s.out.Wire)
	}
	if authorizer := s.req.Capability.Authorizer; authorizer != nil {
		authorizer.Receipt(s.req, &tx, &s.out.Wire)
	}
	if problem := s.out.Problem; problem != nil && (problem.Code == BackendFailed || problem.Code == BackendTimeout) {
		if tx.Owed() {
			problem.Detail += " The payment stands, and the merchant owes the result or a refund."
		} else if tx.Unpaid() {
			problem.Detail += " Nothing was charged."
		}
	}
	// Read now: a buyer who has the whole answer may hang up before Finish.
	s.leftEarly = s.req.Context().Err() != nil
}

// finish records the delivery of a paid result. Nobody needs to wait for a
// successful one to reach the disk, so it is returned to run in the background.
func (s *sale) finish(err error) (record func()) {
	if s.tx == nil {
		return nil
	}
	if !s.out.Streamed && (err != nil || s.leftEarly) {
		s.note("undelivered", "the buyer's connection closed")
		_ = s.conclude() // it has logged any failure, and the buyer is gone
		return nil
	}
	if s.nameless() {
		s.pending.Result = nil
	}
	s.markDelivered()
	s.prepareConclusion()
	return func() {
		defer s.release()
		if err := s.write(); err != nil {
			s.logUnrecorded(err)
		}
	}
}
