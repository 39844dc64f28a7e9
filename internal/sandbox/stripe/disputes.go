package stripe

import (
	"net/http"
	"slices"
)

// Dispute is a cardholder's complaint about a payment. An inquiry is one whose status begins with
// "warning_", and it moves no money: https://docs.stripe.com/disputes/how-disputes-work
type Dispute struct {
	Header
	PaymentIntent string `json:"payment_intent"`
	Reason        string `json:"reason"`
	Refundable    bool   `json:"is_charge_refundable"`
	// Movements are the withdrawal of the funds and their return, as far as those have happened.
	Movements []movement `json:"balance_transactions"`
}

type movement struct {
	Identity
	Amount   int64  `json:"amount"`
	Currency string `json:"currency"`
}

// Disputes returns every dispute, oldest first.
func (s *Stripe) Disputes() []Dispute {
	s.mu.Lock()
	defer s.mu.Unlock()
	return snapshot(s.disputes, func(*Dispute) bool { return true })
}

// ChargeBack has the cardholder dispute an amount of a payment, in minor units, and returns the
// dispute's id. If the payment has an open inquiry, that becomes the chargeback.
func (s *Stripe) ChargeBack(intentID string, amount int64) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	intent, f := find(s.intents, "payment_intent", intentID)
	if f != nil {
		return "", f
	}
	for _, dispute := range s.disputes {
		if dispute.PaymentIntent == intentID && dispute.Status == "warning_needs_response" {
			dispute.Amount = amount
			s.withdraw(dispute, "charge.dispute.updated")
			return dispute.ID, nil
		}
	}
	dispute := s.newDispute(intent, amount, "fraudulent")
	s.withdraw(dispute, "charge.dispute.created")
	return dispute.ID, nil
}

// CloseDispute has the card's issuer decide a dispute, for the merchant or against.
func (s *Stripe) CloseDispute(id string, won bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	dispute, f := s.openDispute(id)
	if f != nil {
		return f
	}
	s.decide(dispute, won)
	return nil
}

// disputeTestCharge opens the dispute that a test card promises, once its charge has succeeded.
func (s *Stripe) disputeTestCharge(intent *PaymentIntent) {
	switch intent.card {
	case CardDisputed:
		s.withdraw(s.newDispute(intent, intent.Amount, "fraudulent"), "charge.dispute.created")
	case CardNotReceived:
		s.withdraw(s.newDispute(intent, intent.Amount, "product_not_received"), "charge.dispute.created")
	case CardInquiry:
		s.emit(s.newDispute(intent, intent.Amount, "fraudulent"), "charge.dispute.created")
	}
}

// newDispute adds an inquiry.
func (s *Stripe) newDispute(intent *PaymentIntent, amount int64, reason string) *Dispute {
	dispute := &Dispute{PaymentIntent: intent.ID, Reason: reason, Refundable: true, Movements: []movement{}}
	dispute.Header = Header{
		Identity: newIdentity("du", "dispute"), Amount: amount, Currency: intent.Currency, Status: "warning_needs_response",
	}
	s.disputes = append(s.disputes, dispute)
	return dispute
}

// withdraw makes an inquiry a chargeback.
func (s *Stripe) withdraw(dispute *Dispute, eventType string) {
	dispute.Status = "needs_response"
	dispute.Refundable = false
	dispute.move(-dispute.Amount)
	s.emit(dispute, eventType, "charge.dispute.funds_withdrawn")
}

func (d *Dispute) move(amount int64) {
	moved := movement{Identity: newIdentity("txn", "balance_transaction"), Amount: amount, Currency: d.Currency}
	d.Movements = append(slices.Clip(d.Movements), moved)
}

func (s *Stripe) decide(dispute *Dispute, won bool) {
	switch {
	case len(dispute.Movements) == 0:
		dispute.Status = "warning_closed"
		s.emit(dispute, "charge.dispute.closed")
	case won:
		dispute.Status = "won"
		dispute.Refundable = true
		dispute.move(dispute.Amount)
		s.emit(dispute, "charge.dispute.closed", "charge.dispute.funds_reinstated")
	default:
		dispute.Status = "lost"
		s.emit(dispute, "charge.dispute.closed")
	}
}

// withdrawn is what disputes now keep of a payment.
func (s *Stripe) withdrawn(intent *PaymentIntent) (total int64) {
	for _, dispute := range s.disputes {
		if dispute.PaymentIntent != intent.ID {
			continue
		}
		for _, moved := range dispute.Movements {
			total -= moved.Amount
		}
	}
	return total
}

func (s *Stripe) openDispute(id string) (*Dispute, *failure) {
	dispute, f := find(s.disputes, "dispute", id)
	if f == nil && slices.Contains([]string{"won", "lost", "warning_closed"}, dispute.Status) {
		return nil, invalid("", "", "This dispute is already closed.")
	}
	return dispute, f
}

// answerDispute takes evidence. Two texts decide the dispute, as in Stripe's test mode.
func (s *Stripe) answerDispute(r *http.Request) (any, *failure) {
	dispute, f := s.openDispute(r.PathValue("id"))
	if f != nil {
		return nil, f
	}
	switch r.Form.Get("evidence[uncategorized_text]") {
	case "winning_evidence":
		s.decide(dispute, true)
	case "losing_evidence":
		s.decide(dispute, false)
	}
	return dispute, nil
}

func (s *Stripe) listDisputes(r *http.Request) (any, *failure) {
	intent := r.Form.Get("payment_intent")
	return list(r, s.disputes, func(d *Dispute) bool { return intent == "" || d.PaymentIntent == intent })
}
