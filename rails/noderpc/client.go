// Package noderpc calls a chain's node over JSON-RPC, no faster than its provider allows.
package noderpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/web/outbound"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/web/pace"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const (
	defaultRate = 20
	timeout     = 15 * time.Second
	// maxAttempts is how often a request is sent to a node that answers that we are too fast.
	maxAttempts = 4
)

// Client talks to one node. It is safe for concurrent use.
type Client struct {
	url   *url.URL
	pacer *pace.Pacer
}

// New returns a client that sends at most so many requests a second, or 20 if that is zero.
func New(node *url.URL, perSecond int) *Client {
	return &Client{url: node, pacer: pace.New(cmp.Or(perSecond, defaultRate))}
}

// URL returns the node's address, which may hold a key.
func (c *Client) URL() *url.URL { return c.url }

// isSend reports whether a method submits a transaction, and so is not repeated when its connection dies.
func isSend(method string) bool { return strings.HasPrefix(method, "eth_send") }

// Error is a node's refusal. Its message is left out, because providers quote the API key there.
type Error struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return fmt.Sprintf("the node answered with error %d", e.Code) }

// codeQuickNodeRate is QuickNode's code for "15/second request limit reached". Alchemy's is 429.
const codeQuickNodeRate = -32007

func (e *Error) throttled() bool {
	if e.Code == http.StatusTooManyRequests || e.Code == codeQuickNodeRate {
		return true
	}
	message := strings.ToLower(e.Message)
	return strings.Contains(message, "rate limit") || strings.Contains(message, "too many requests")
}

// Call decodes the result of a method into result.
func (c *Client) Call(ctx context.Context, result any, method string, params ...any) error {
	raw, err := c.exchange(ctx, method, params)
	return decode(method, raw, err, result)
}

// CallOnce is Call for a step of a sale. It does not try again when it is throttled. Nor does it wait
// for the rate that is set for evidence, which would then be a limit on sales.
func (c *Client) CallOnce(ctx context.Context, result any, method string, params ...any) error {
	raw, err := c.send(ctx, method, params)
	return decode(method, raw, err, result)
}

// decode reads what a call has returned.
func decode(method string, raw jsontext.Value, err error, result any) error {
	if err != nil {
		return fmt.Errorf("rpc %s: %w", method, err)
	}
	if err := json.Unmarshal(raw, result); err != nil {
		return fmt.Errorf("rpc %s: the result is unreadable", method)
	}
	return nil
}

// exchange sends a request at the node's pace, and again if the node finds that too fast.
func (c *Client) exchange(ctx context.Context, method string, params []any) (jsontext.Value, error) {
	for range maxAttempts {
		if err := c.pacer.Wait(ctx, pipeline.BuyerWaits(ctx)); err != nil {
			return nil, err
		}
		result, err := c.send(ctx, method, params)
		if !errors.Is(err, pace.ErrThrottled) {
			return result, err
		}
	}
	return nil, pace.ErrThrottled
}

func (c *Client) send(ctx context.Context, method string, params []any) (jsontext.Value, error) {
	body, err := json.Marshal(struct {
		Version string `json:"jsonrpc"`
		ID      int    `json:"id"`
		Method  string `json:"method"`
		Params  []any  `json:"params"`
	}{"2.0", 1, method, params})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	answer, err := outbound.Do(ctx, outbound.Request{
		Method: http.MethodPost, URL: c.url, Header: outbound.JSONHeader(), Body: body, Repeatable: !isSend(method),
	})
	if err != nil {
		return nil, err
	}
	var reply struct {
		Result jsontext.Value `json:"result"`
		Error  *Error         `json:"error"`
	}
	err = json.Unmarshal(answer.Body, &reply)
	switch {
	case answer.Status == http.StatusTooManyRequests || reply.Error != nil && reply.Error.throttled():
		seconds, _ := strconv.ParseInt(answer.RetryAfter, 10, 32)
		c.pacer.Throttled(time.Duration(seconds) * time.Second)
		return nil, pace.ErrThrottled
	case reply.Error != nil:
		return nil, reply.Error
	case err != nil || answer.Status != http.StatusOK || reply.Result == nil:
		return nil, fmt.Errorf("HTTP %d without a result", answer.Status)
	}
	c.pacer.Accepted()
	return reply.Result, nil
}
