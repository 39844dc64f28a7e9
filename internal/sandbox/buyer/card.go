package buyer

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/stripe"
)

// Card pays with shared payment tokens from the Stripe stand-in.
type Card struct {
	API           string // the stand-in's URL
	PaymentMethod string // one of the stand-in's cards; by default a good one
	Token         string // if set, sent instead of a new token for the exact price
}

// Using returns the same buyer with another of the stand-in's cards.
func (c Card) Using(paymentMethod string) Card {
	c.PaymentMethod = paymentMethod
	return c
}

// MPP pays the first stripe charge in an answer.
func (c Card) MPP(challenge *Response) (Proof, error) { return payMPP(challenge, "stripe", c.SignMPP) }

// SignMPP pays a stripe charge.
func (c Card) SignMPP(challenge MPPChallenge) (Proof, error) {
	terms := challenge.Terms()
	spt := c.Token
	if spt == "" {
		amount, err := strconv.ParseInt(terms.Get("amount"), 10, 64)
		if err != nil {
			return Proof{}, fmt.Errorf("reading the MPP request's amount: %w", err)
		}
		if spt, err = c.Grant(amount, terms.Get("currency"), time.Now().Add(time.Hour)); err != nil {
			return Proof{}, err
		}
	}
	payload := JSON(nil).Set("spt", spt)
	if id := terms.Get("externalId"); id != "" {
		payload = payload.Set("externalId", id)
	}
	return challenge.credential(payload, ""), nil
}

// Grant makes a shared payment token with these limits.
func (c Card) Grant(maxAmount int64, currency string, expires time.Time) (string, error) {
	form := url.Values{
		"payment_method":           {cmp.Or(c.PaymentMethod, stripe.CardVisa)},
		"usage_limits[currency]":   {currency},
		"usage_limits[max_amount]": {strconv.FormatInt(maxAmount, 10)},
		"usage_limits[expires_at]": {strconv.FormatInt(expires.Unix(), 10)},
	}
	res, err := NewRequest(http.MethodPost, c.API+"/v1/test_helpers/shared_payment/granted_tokens", form.Encode()).
		WithHeader("Content-Type", "application/x-www-form-urlencoded").
		WithHeader("Authorization", "Bearer "+stripe.SecretKey).
		Send(context.Background())
	if err != nil {
		return "", err
	}
	if res.Status != http.StatusOK {
		return "", fmt.Errorf("granting a token: %s", res)
	}
	return res.Body.Get("id"), nil
}
