// Package facilitator is a client for x402 facilitators. Unlike the official ones, it keeps
// apart the four things that a settlement can come to, and never repeats one.
//
// A facilitator's free-text messages can quote the buyer's signature, so only reason codes
// leave this package.
package facilitator

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/web/outbound"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// readTimeout bounds the checks. Verify and Settle take their deadlines from the sale.
const readTimeout = 15 * time.Second

// ErrCredentials means that the facilitator turned the merchant away, whatever the payment.
var ErrCredentials = errors.New("the facilitator refused our credentials")

// Client talks to one facilitator. It is safe for concurrent use.
type Client struct {
	verify, settle, supported *url.URL
	header                    http.Header
	auth                      Auth
	knowledge                 knowledge

	// minimum is the least that it is known to settle. Zero stands for no limit.
	minimum money.Price
	// namesLowPrices says that it blames a price under its minimum on the price, so none is ruled out ahead.
	namesLowPrices bool
}

// New returns a client for the facilitator at base. auth may be nil.
func New(base *url.URL, auth Auth) *Client {
	return &Client{
		verify:    base.JoinPath("verify"),
		settle:    base.JoinPath("settle"),
		supported: base.JoinPath("supported"),
		header:    outbound.JSONHeader(),
		auth:      auth,
	}
}

// Host names the facilitator in messages. The rest of its URL may hold a key.
func (c *Client) Host() string { return c.verify.Host }

// Minimum returns the least amount of a currency that the facilitator settles, or zero if it has no known limit.
func (c *Client) Minimum(currency string) money.Amount {
	if currency != c.minimum.Currency {
		return 0
	}
	return c.minimum.Amount
}

// CanSettle returns nil, or why the facilitator is known to refuse every payment of a price.
func (c *Client) CanSettle(price money.Price) error {
	if price.Amount < c.Minimum(price.Currency) && !c.namesLowPrices {
		return fmt.Errorf("%s is under the facilitator's minimum of %s: raise it, or sell smaller amounts through prepaid credit",
			price, c.minimum)
	}
	return nil
}

// Rejection is a facilitator's verdict that a payment is not valid.
type Rejection struct {
	// Reason is the facilitator's code, such as "insufficient_funds".
	Reason string
}

func (r *Rejection) Error() string { return "the facilitator rejected the payment: " + r.Reason }

// Verify asks whether the payment in body could be settled now. It returns nil, a *Rejection,
// or pipeline.ErrUnavailable when the fault is the merchant's or the facilitator's.
func (c *Client) Verify(ctx context.Context, body []byte) error {
	answer, err := c.call(ctx, http.MethodPost, c.verify, body)
	if err != nil {
		return unverified(err)
	}
	var verdict struct {
		IsValid *bool  `json:"isValid"`
		Reason  string `json:"invalidReason"`
	}
	err = json.Unmarshal(answer.Body, &verdict)
	readable := err == nil && verdict.IsValid != nil
	switch {
	case readable && *verdict.IsValid && answer.Status == http.StatusOK:
		return nil
	case readable && !*verdict.IsValid && carriesVerdict(answer.Status):
		return rejection(reasonCode(verdict.Reason))
	}
	reason := readErrorBody(answer.Body).paymentReason()
	if answer.Status == http.StatusInternalServerError && reason != "" {
		return rejection(reason)
	}
	return unverified(unexpected(answer))
}

// rejection blames the buyer, unless the reason is the merchant's fault or the facilitator's.
func rejection(reason string) error {
	if fault, ours := merchantFaults[reason]; ours {
		return unverified(errors.New(fault.explain(reason)))
	}
	if isFailureToCheck(reason) {
		return unverified(fmt.Errorf("it could not check the payment: %s", reason))
	}
	return &Rejection{Reason: reason}
}

func unverified(cause error) error {
	return fmt.Errorf("%w: facilitator verify: %w", pipeline.ErrUnavailable, cause)
}

// CheckCredentials sends an empty payment to /verify, since many facilitators leave /supported open
// to all, and to /settle, which alone reports an unpaid bill at Coinbase. It fails with
// ErrCredentials, or when the facilitator cannot be reached.
func (c *Client) CheckCredentials(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	for _, endpoint := range []*url.URL{c.verify, c.settle} {
		answer, err := c.call(ctx, http.MethodPost, endpoint, []byte(`{"x402Version":2}`))
		if err != nil {
			return err
		}
		if turnedAway(answer.Status) {
			return unexpected(answer)
		}
	}
	return nil
}

func carriesVerdict(status int) bool {
	return status == http.StatusOK || status == http.StatusBadRequest
}

// turnedAway includes 402, which is how Coinbase reports the merchant's unpaid bill.
func turnedAway(status int) bool {
	return status == http.StatusUnauthorized || status == http.StatusForbidden || status == http.StatusPaymentRequired
}
