package stripe

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const (
	// lateCharge is how long Stripe is given to complete a request that it answered with an error, or not at all.
	lateCharge = time.Hour
	// clockSlack is how far our clock may be from Stripe's.
	clockSlack = 5 * time.Minute
)

func isIntentID(reference string) bool {
	return strings.HasPrefix(reference, "pi_") && tokenSyntax.MatchString(reference)
}

func (r *Rail) inquire(ctx context.Context, result any, path string, query url.Values) error {
	if err := r.inquiries.Wait(ctx, pipeline.BuyerWaits(ctx)); err != nil {
		return err
	}
	err := r.client.get(ctx, result, path, query)
	if answer, ok := errors.AsType[*apiError](err); ok && answer.Status == http.StatusTooManyRequests {
		r.inquiries.Throttled(0)
	} else if err == nil {
		r.inquiries.Accepted()
	}
	return err
}

// Investigate implements pipeline.Investigator. It never repeats the charge, which would make
// one if the first had not arrived.
func (r *Rail) Investigate(ctx context.Context, tx *journal.Transaction) (pipeline.Settlement, error) {
	if tx.Mode != r.Info().Mode {
		return pipeline.Settlement{}, fmt.Errorf("%w: the Stripe key cannot see %s payments", pipeline.ErrNoEvidence, tx.Mode)
	}
	due, err := sumOf(tx.Payment.Price)
	if err != nil {
		return pipeline.Settlement{}, err
	}
	deadline := lastCharge(tx).Add(lateCharge)
	overdue := time.Now().After(deadline) // before looking, so that the look covers all of the time
	intent, err := r.findIntent(ctx, tx, deadline)
	switch {
	case err != nil:
		return pipeline.Settlement{}, err
	case intent != nil:
		return r.classifyFound(ctx, tx, intent, due), nil
	case overdue:
		return pipeline.Settlement{Verdict: pipeline.Refused, Reason: "Stripe has no record of the charge"}, nil
	}
	return pipeline.Settlement{Reason: "Stripe has no record of the charge so far; it has until " + deadline.UTC().Format(time.RFC3339)}, nil
}

// findIntent lists, because Stripe's search can lag by an hour. It returns nil if there is none.
func (r *Rail) findIntent(ctx context.Context, tx *journal.Transaction, deadline time.Time) (*paymentIntent, error) {
	if isIntentID(tx.Payment.Reference) {
		intent := new(paymentIntent)
		return intent, r.inquire(ctx, intent, "payment_intents/"+tx.Payment.Reference, nil)
	}
	earliest := tx.CreatedAt.Add(-clockSlack)
	if tx.Payment.Key != "" { // a lost transaction may have made the charge
		earliest = earliest.Add(-keyLifetime)
	}
	for intent, err := range r.intents(ctx, earliest, deadline.Add(clockSlack)) {
		if err != nil {
			return nil, err
		}
		if intent.isFor(tx) {
			return intent, nil
		}
	}
	return nil, nil
}

func (i *paymentIntent) isFor(tx *journal.Transaction) bool {
	if tx.Payment.Key != "" {
		return i.Metadata[paymentKey] == tx.Payment.Key
	}
	return i.Metadata[transactionKey] == tx.ID
}

// intents lists the account's PaymentIntents of a period, newest first. An error ends the list.
func (r *Rail) intents(ctx context.Context, from, to time.Time) iter.Seq2[*paymentIntent, error] {
	return list[paymentIntent](ctx, r, "payment_intents", url.Values{"created[gte]": unix(from), "created[lte]": unix(to)})
}

// Link implements pipeline.Linker.
func (*Rail) Link(tx *journal.Transaction) string {
	switch {
	case !isIntentID(tx.Payment.Reference):
		return ""
	case tx.Mode == journal.Live:
		return "https://dashboard.stripe.com/payments/" + tx.Payment.Reference
	}
	return "https://dashboard.stripe.com/test/payments/" + tx.Payment.Reference
}
