package stripe

import (
	"strings"
	"testing"
)

// Commit 4363682 wrote no Payment.Key. A repeat of its charge must be the same request, or Stripe would refuse the key.
func TestAPaymentWithoutAKeyIsNamedByItsTransaction(t *testing.T) {
	s := newShop(t)
	tx, _ := s.charge("")
	sent := s.stripe.Charge.Last()
	if key := sent.Header.Get("Idempotency-Key"); key != "charge_"+tx.ID || strings.Contains(string(sent.Body), paymentKey) {
		t.Errorf("sent %s under the key %s", sent.Body, key)
	}
}
