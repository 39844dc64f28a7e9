package mechanism

import (
	"context"
	"iter"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
)

// TestPayer is a mechanism's offer that can pay itself with test money, as in pipeline.TestPayer.
type TestPayer interface {
	TestPayments(ctx context.Context, details facilitator.Details) iter.Seq[pipeline.TestPayment]
}

// TestPayments joins the test payments of those offers that can make any.
func TestPayments[O any](ctx context.Context, offers []O, details facilitator.Details) iter.Seq[pipeline.TestPayment] {
	return func(yield func(pipeline.TestPayment) bool) {
		for _, offer := range offers {
			payer, ok := any(offer).(TestPayer)
			if !ok {
				continue
			}
			for payment := range payer.TestPayments(ctx, details) {
				if !yield(payment) {
					return
				}
			}
		}
	}
}
