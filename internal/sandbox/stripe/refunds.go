package stripe

import (
	"net/http"
	"time"
)

// Refund returns money of a PaymentIntent.
type Refund struct {
	Header
	PaymentIntent string `json:"payment_intent"`
	FailureReason string `json:"failure_reason,omitempty"`

	// doomed says that it fails at the next Finish.
	doomed bool
}

// Refunds returns every refund, oldest first.
func (s *Stripe) Refunds() []Refund {
	s.mu.Lock()
	defer s.mu.Unlock()
	return snapshot(s.refunds, func(*Refund) bool { return true })
}

// RefundInDashboard returns an amount of a payment, in minor units, as a merchant does by hand. It returns the refund's id.
func (s *Stripe) RefundInDashboard(intentID string, amount int64) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	intent, f := find(s.intents, "payment_intent", intentID)
	if f != nil {
		return "", f
	}
	refund, f := s.refund(intent, amount, map[string]string{})
	if f != nil {
		return "", f
	}
	return refund.ID, nil
}

func (s *Stripe) createRefund(r *http.Request) (any, *failure) {
	intent, f := find(s.intents, "payment_intent", r.Form.Get("payment_intent"))
	if f != nil {
		return nil, invalid(f.Code, "payment_intent", f.Message)
	}
	left := intent.Received - s.refunded(intent)
	return s.refund(intent, integer(r, "amount", left), metadata(r))
}

func (s *Stripe) refund(intent *PaymentIntent, amount int64, metadata map[string]string) (*Refund, *failure) {
	left := intent.Received - s.refunded(intent)
	switch {
	case intent.Status != "succeeded":
		return nil, intent.unexpectedState()
	case s.withdrawn(intent) > 0:
		return nil, invalid("charge_disputed", "", "The charge has been charged back; cannot issue a refund.")
	case left == 0:
		return nil, invalid("charge_already_refunded", "", "The charge has already been refunded.")
	case amount <= 0 || amount > left:
		return nil, invalid("amount_too_large", "amount", "The amount must be positive, and at most what is left of the charge.")
	}
	refund := &Refund{PaymentIntent: intent.ID, doomed: intent.card == CardRefundFails, Header: Header{
		Identity: newIdentity("re", "refund"), Amount: amount, Currency: intent.Currency, Status: "succeeded", Metadata: metadata,
	}}
	if intent.card == CardRefundPending {
		refund.Status = "pending"
	}
	s.refunds = append(s.refunds, refund)
	s.emit(refund, "refund.created")
	if s.bankDelay > 0 {
		time.AfterFunc(s.bankDelay, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.finishRefund(refund)
		})
	}
	return refund, nil
}

// FinishRefundsAfter has each new refund get its late answer by itself, for whoever cannot call Finish.
func (s *Stripe) FinishRefundsAfter(delay time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bankDelay = delay
}

// finishRefund is the bank's late answer: https://docs.stripe.com/refunds#failed-refunds
func (s *Stripe) finishRefund(refund *Refund) {
	switch {
	case refund.Status == "pending":
		refund.Status = "succeeded"
		s.emit(refund, "refund.updated", "charge.refund.updated")
	case refund.Status == "succeeded" && refund.doomed:
		refund.Status = "failed"
		refund.FailureReason = "expired_or_canceled_card"
		s.emit(refund, "refund.updated", "charge.refund.updated", "refund.failed")
	}
}

func (s *Stripe) refunded(intent *PaymentIntent) (total int64) {
	for _, refund := range s.refunds {
		if refund.PaymentIntent == intent.ID && refund.Status != "failed" {
			total += refund.Amount
		}
	}
	return total
}

func (s *Stripe) getRefund(r *http.Request) (any, *failure) {
	return find(s.refunds, "refund", r.PathValue("id"))
}

func (s *Stripe) listRefunds(r *http.Request) (any, *failure) {
	intent := r.Form.Get("payment_intent")
	return list(r, s.refunds, func(refund *Refund) bool { return intent == "" || refund.PaymentIntent == intent })
}
