package stripe

import (
	"context"
	"crypto/rand"
	"fmt"
	"iter"
	"net/url"
	"strconv"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// testCard is Stripe's payment method that always pays in test mode.
const testCard = "pm_card_visa"

// TestPayments implements pipeline.TestPayer.
func (o *offer) TestPayments(ctx context.Context, req *pipeline.Request) iter.Seq[pipeline.TestPayment] {
	return func(yield func(pipeline.TestPayment) bool) {
		for _, due := range o.sums {
			if !yield(o.testPayment(ctx, req, due)) {
				return
			}
		}
	}
}

// testPayment has Stripe's test helper grant a token, and verifies it as a buyer's would be.
func (o *offer) testPayment(ctx context.Context, req *pipeline.Request, due sum) pipeline.TestPayment {
	test := pipeline.TestPayment{
		Name:   "card",
		Remedy: "see that the account has shared payment tokens, that the key may write them, and that api_version is a preview",
	}
	form := url.Values{
		"payment_method":           {testCard},
		"usage_limits[currency]":   {due.currency},
		"usage_limits[max_amount]": {strconv.FormatInt(due.minorUnits, 10)},
		"usage_limits[expires_at]": {strconv.FormatInt(time.Now().Add(o.terms.Lifetime).Unix(), 10)},
	}
	var token struct {
		ID string `json:"id"`
	}
	err := o.rail.client.post(ctx, &token, "test_helpers/shared_payment/granted_tokens", "grant_"+rand.Text(), form)
	if err != nil {
		test.Err = fmt.Errorf("making a test token: %w", err)
		return test
	}
	p := &proof{rail: o.rail, Token: token.ID}
	test.Payment, test.Err = o.Verify(ctx, req, p)
	test.Settle = p.Settle
	return test
}

var _ pipeline.TestPayer = (*offer)(nil)
