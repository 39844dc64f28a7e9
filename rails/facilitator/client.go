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
	"regexp"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/web/outbound"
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

func (c *Client) call(ctx context.Context, method string, endpoint *url.URL, body []byte) (outbound.Answer, error) {
	header := c.header
	if c.auth != nil {
		token, err := c.auth(method, endpoint)
		if err != nil {
			return outbound.Answer{}, fmt.Errorf("%w: signing the request: %w", outbound.ErrNotSent, err)
		}
		header = header.Clone()
		header.Set("Authorization", "Bearer "+token)
	}
	return outbound.Do(ctx, outbound.Request{
		Method: method, URL: endpoint, Header: header, Body: body, Repeatable: endpoint != c.settle,
	})
}

// Rejection is a facilitator's verdict that a payment is not valid.
type Rejection struct {
	// Reason is the facilitator's code, such as "insufficient_funds".
	Reason string
}

func (r *Rejection) Error() string { return "the facilitator rejected the payment: " + r.Reason }

// Verify asks whether the payment in body could be settled now. It returns nil, a *Rejection,
// or pipeline.ErrUnavailable when the facilitator could not tell.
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
	if err != nil || verdict.IsValid == nil || !carriesVerdict(answer.Status) {
		return unverified(unexpected(answer.Status))
	}
	if *verdict.IsValid {
		if answer.Status != http.StatusOK {
			return unverified(unexpected(answer.Status))
		}
		return nil
	}
	reason := reasonCode(verdict.Reason)
	if isFacilitatorsFault(reason) {
		return unverified(fmt.Errorf("it could not check the payment: %s", reason))
	}
	return &Rejection{Reason: reason}
}

func unverified(cause error) error {
	return fmt.Errorf("%w: facilitator verify: %w", pipeline.ErrUnavailable, cause)
}

// isFacilitatorsFault reports whether a rejection's reason is really a failure to check, as when its node is down.
func isFacilitatorsFault(reason string) bool {
	if strings.HasSuffix(reason, "parse_signature") {
		return false
	}
	return strings.Contains(reason, "failed_to_") || reason == "unexpected_verify_error"
}

// Kind is one combination that a facilitator can settle.
type Kind struct {
	Version int    `json:"x402Version"`
	Scheme  string `json:"scheme"`
	Network string `json:"network"`
}

// Supported lists what the facilitator can settle.
func (c *Client) Supported(ctx context.Context) ([]Kind, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	answer, err := c.call(ctx, http.MethodGet, c.supported, nil)
	if err != nil {
		return nil, err
	}
	var list struct {
		Kinds []Kind `json:"kinds"`
	}
	err = json.Unmarshal(answer.Body, &list)
	if err != nil || answer.Status != http.StatusOK {
		return nil, unexpected(answer.Status)
	}
	return list.Kinds, nil
}

// CheckCredentials sends /verify an empty payment, since many facilitators leave /supported
// open to all. It fails with ErrCredentials, or when the facilitator cannot be reached.
func (c *Client) CheckCredentials(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	answer, err := c.call(ctx, http.MethodPost, c.verify, []byte(`{"x402Version":2}`))
	if err == nil && turnedAway(answer.Status) {
		return unexpected(answer.Status)
	}
	return err
}

func carriesVerdict(status int) bool {
	return status == http.StatusOK || status == http.StatusBadRequest
}

// turnedAway includes 402, which is how Coinbase reports the merchant's unpaid bill.
func turnedAway(status int) bool {
	return status == http.StatusUnauthorized || status == http.StatusForbidden || status == http.StatusPaymentRequired
}

func unexpected(status int) error {
	if turnedAway(status) {
		return fmt.Errorf("%w (HTTP %d)", ErrCredentials, status)
	}
	return fmt.Errorf("HTTP %d without a usable answer", status)
}

var codeShape = regexp.MustCompile(`^[a-z][a-z0-9_]{0,99}$`)

// reasonCode keeps prose, which some facilitators put where the code belongs, out of logs and answers.
func reasonCode(reason string) string {
	if !codeShape.MatchString(reason) {
		return "unspecified"
	}
	return reason
}
