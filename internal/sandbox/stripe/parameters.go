package stripe

import (
	"net/http"
	"slices"
	"strings"
)

// intentParameters are those of PaymentIntentCreateParams, which Stripe generates from its OpenAPI file, that a
// card charge can use: https://github.com/stripe/stripe-python/blob/master/stripe/params/_payment_intent_create_params.py
// The last is the preview's.
var intentParameters = []string{
	"amount", "automatic_payment_methods", "capture_method", "confirm", "currency", "customer", "description",
	"error_on_requires_action", "expand", "metadata", "off_session", "payment_method_data", "payment_method_options",
	"receipt_email", "return_url", "shared_payment_granted_token",
}

// maximum is the eight digits that the same file allows an amount.
const maximum = 99_999_999

// minimums are in minor units: https://docs.stripe.com/currencies#minimum-and-maximum-charge-amounts
var minimums = map[string]int64{"usd": 50, "eur": 50, "gbp": 30, "jpy": 50}

// dollarCents is what one minor unit of each currency is worth here.
var dollarCents = map[string]float64{"usd": 1, "eur": 1.1, "gbp": 1.3, "jpy": 0.65}

// checkIntentParameters refuses what Stripe refuses before it looks at the token.
func (s *Stripe) checkIntentParameters(r *http.Request) *failure {
	for name := range r.Form {
		root, _, _ := strings.Cut(name, "[")
		if !slices.Contains(intentParameters, root) {
			return invalid("parameter_unknown", root, "Received unknown parameter: "+root)
		}
	}
	// Automatic payment methods are on unless payment_method_types is given, and exclude this parameter:
	// https://docs.stripe.com/changelog/2023-08-16/automatic-payment-methods
	if r.Form.Get("error_on_requires_action") == "true" {
		return invalid("", "error_on_requires_action", "error_on_requires_action cannot be used with automatic_payment_methods.")
	}
	return s.checkAmount(integer(r, "amount", 0), r.Form.Get("currency"))
}

// checkAmount applies the minimum in the payout currency, after conversion: https://github.com/stripe/stripe-python/issues/643
func (s *Stripe) checkAmount(amount int64, currency string) *failure {
	worth, known := dollarCents[currency]
	switch {
	case amount > maximum:
		return invalid("amount_too_large", "amount", "The amount has more than eight digits.")
	case known && float64(amount)*worth/dollarCents[s.payoutCurrency] < float64(minimums[s.payoutCurrency]):
		return invalid("amount_too_small", "amount", "Amount must convert to at least the minimum of the payout currency.")
	}
	return nil
}

// PayOutIn sets the account's currency: usd, which is the default, eur, gbp or jpy.
func (s *Stripe) PayOutIn(currency string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.payoutCurrency = currency
}
