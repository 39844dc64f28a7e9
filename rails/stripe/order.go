package stripe

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

const (
	// orderKey is the metadata key under which a PaymentIntent has the shop's order.
	orderKey = "order_id"
	// longestMetadata is how many characters Stripe takes in a value.
	longestMetadata = 500
)

// NameOrder writes the id of the order that a payment bought into its PaymentIntent's metadata.
func (r *Rail) NameOrder(ctx context.Context, tx *journal.Transaction, orderID string) error {
	if !isIntentID(tx.Payment.Reference) { // an operator has resolved it without naming one
		return nil
	}
	const urgent = false
	if err := r.inquiries.Wait(ctx, urgent); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	form := url.Values{"metadata[" + orderKey + "]": {fmt.Sprintf("%.*s", longestMetadata, orderID)}}
	// Repeating it does no harm, and under one key Stripe would repeat a failure for a day.
	key := "order_" + rand.Text()
	if err := r.client.post(ctx, new(paymentIntent), "payment_intents/"+tx.Payment.Reference, key, form); err != nil {
		return fmt.Errorf("naming the order on its PaymentIntent: %w", err)
	}
	return nil
}
