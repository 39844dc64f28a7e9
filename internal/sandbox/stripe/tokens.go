package stripe

import (
	"net/http"
	"slices"
	"time"
)

// The cards that a token can be granted for.
const (
	CardVisa          = "pm_card_visa"
	CardDeclined      = "pm_card_chargeDeclined"
	CardNeedsAction   = "pm_card_authenticationRequired"
	CardProcessing    = "pm_card_processing"    // stays processing until Finish
	CardRefundPending = "pm_card_pendingRefund" // its refunds stay pending until Finish
	CardRefundFails   = "pm_card_refundFail"    // its refunds succeed, and then fail at Finish
	CardDisputed      = "pm_card_createDispute" // is charged back at once
	CardNotReceived   = "pm_card_createDisputeProductNotReceived"
	CardInquiry       = "pm_card_createDisputeInquiry" // is questioned at once, which moves no money
)

var cards = []string{
	CardVisa, CardDeclined, CardNeedsAction, CardProcessing, CardRefundPending, CardRefundFails,
	CardDisputed, CardNotReceived, CardInquiry,
}

type grantedToken struct {
	ID                string  `json:"id"`
	Object            string  `json:"object"`
	Created           int64   `json:"created"`
	DeactivatedAt     *int64  `json:"deactivated_at"`
	DeactivatedReason *string `json:"deactivated_reason"`
	Limits            struct {
		Currency  string `json:"currency"`
		MaxAmount int64  `json:"max_amount"`
		ExpiresAt int64  `json:"expires_at"`
	} `json:"usage_limits"`

	card  string
	spent int64
}

func (s *Stripe) grantToken(r *http.Request) (any, *failure) {
	t := &grantedToken{ID: newID("spt"), Object: "shared_payment.granted_token", Created: time.Now().Unix(), card: r.Form.Get("payment_method")}
	t.Limits.Currency = r.Form.Get("usage_limits[currency]")
	t.Limits.MaxAmount = integer(r, "usage_limits[max_amount]", 0)
	t.Limits.ExpiresAt = integer(r, "usage_limits[expires_at]", t.Created+3600)
	switch {
	case !slices.Contains(cards, t.card):
		return nil, invalid("resource_missing", "payment_method", "No such PaymentMethod: '"+t.card+"'")
	case t.Limits.Currency == "" || t.Limits.MaxAmount <= 0:
		return nil, invalid("parameter_missing", "usage_limits", "A token needs a currency and a maximum amount.")
	}
	s.tokens[t.ID] = t
	return t, nil
}

func (s *Stripe) token(id string) (*grantedToken, *failure) {
	t, ok := s.tokens[id]
	if !ok {
		return nil, missing("shared payment token", id)
	}
	if t.Limits.ExpiresAt <= time.Now().Unix() {
		t.deactivate("expired")
	}
	return t, nil
}

func (s *Stripe) getToken(r *http.Request) (any, *failure) { return s.token(r.PathValue("id")) }

func (s *Stripe) revokeToken(r *http.Request) (any, *failure) {
	t, f := s.token(r.PathValue("id"))
	if f == nil {
		t.deactivate("revoked")
	}
	return t, f
}

func (t *grantedToken) deactivate(reason string) {
	if t.DeactivatedAt == nil {
		t.DeactivatedAt, t.DeactivatedReason = new(time.Now().Unix()), &reason
	}
}

// objection says why the token cannot pay an amount, if it cannot.
func (t *grantedToken) objection(amount int64, currency string) string {
	switch {
	case t.DeactivatedAt != nil:
		return "The shared payment token is " + *t.DeactivatedReason + "."
	case currency != t.Limits.Currency:
		return "The shared payment token is for another currency."
	case amount > t.Limits.MaxAmount-t.spent:
		return "The amount exceeds the shared payment token's limit."
	}
	return ""
}

// spend leaves a token usable until its limit is reached, so sellers must enforce single use.
func (t *grantedToken) spend(amount int64) {
	if t.spent += amount; t.spent >= t.Limits.MaxAmount {
		t.deactivate("consumed")
	}
}
