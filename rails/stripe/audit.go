package stripe

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Unrecorded implements pipeline.Auditor. Only PaymentIntents with the gateway's metadata count.
func (r *Rail) Unrecorded(ctx context.Context, since time.Time, books pipeline.Books, report func(pipeline.Received)) error {
	if !books.Claim(name + r.profile + string(r.Info().Mode)) {
		return nil
	}
	for intent, err := range r.intents(ctx, since, time.Now().Add(clockSlack)) {
		if err != nil {
			return fmt.Errorf("listing Stripe's payments: %w", err)
		}
		transaction := intent.Metadata[transactionKey]
		if transaction == "" || intent.Status != "succeeded" || books.Count(transaction)+books.Count(intent.ID) > 0 {
			continue
		}
		price, err := priceOf(intent.Amount, strings.ToUpper(intent.Currency))
		if err != nil {
			return fmt.Errorf("the PaymentIntent %s: %w", intent.ID, err)
		}
		report(pipeline.Received{Name: transaction, At: time.Unix(intent.Created, 0).UTC(), Price: price, Reference: intent.ID})
	}
	return nil
}

var _ pipeline.Auditor = (*Rail)(nil)
