package stripe

import (
	"net/http"
	"slices"
	"time"
)

// Refund returns money of a PaymentIntent.
type Refund struct {
	Header
	PaymentIntent string `json:"payment_intent"`
}

// Refunds returns every refund, oldest first.
func (s *Stripe) Refunds() []Refund {
	s.mu.Lock()
	defer s.mu.Unlock()
	return snapshot(s.refunds, func(*Refund) bool { return true })
}

func (s *Stripe) createRefund(r *http.Request) (any, *failure) {
	intent, f := find(s.intents, "payment_intent", r.Form.Get("payment_intent"))
	if f != nil {
		return nil, invalid(f.Code, "payment_intent", f.Message)
	}
	left := intent.Received - s.refunded(intent)
	amount := integer(r, "amount", left)
	switch {
	case intent.Status != "succeeded":
		return nil, intent.unexpectedState()
	case left == 0:
		return nil, invalid("charge_already_refunded", "", "The charge has already been refunded.")
	case amount <= 0 || amount > left:
		return nil, invalid("amount_too_large", "amount", "The amount must be positive, and at most what is left of the charge.")
	}
	refund := &Refund{PaymentIntent: intent.ID, Header: Header{
		ID: newID("re"), Object: "refund", Created: time.Now().Unix(), Amount: amount, Currency: intent.Currency, Status: "succeeded", Metadata: metadata(r),
	}}
	switch intent.card {
	case CardRefundPending:
		refund.Status = "pending"
	case CardRefundFails:
		refund.Status = "failed"
	}
	s.refunds = append(s.refunds, refund)
	return refund, nil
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
	return list(r, slices.DeleteFunc(slices.Clone(s.refunds), func(refund *Refund) bool {
		return intent != "" && refund.PaymentIntent != intent
	})), nil
}
