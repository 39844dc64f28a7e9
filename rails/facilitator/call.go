package facilitator

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/web/outbound"
)

const maxRedirects = 3

// call sends a request to one of the client's endpoints, and follows it if it has moved.
func (c *Client) call(ctx context.Context, method string, endpoint *url.URL, body []byte) (outbound.Answer, error) {
	request := outbound.Request{Method: method, URL: endpoint, Body: body, Repeatable: endpoint != c.settle}
	for redirects := 0; ; redirects++ {
		answer, err := c.send(ctx, request)
		if err != nil || !hasMoved(answer.Status) {
			return answer, err
		}
		if redirects == maxRedirects {
			return answer, errors.New("the facilitator redirects too many times; check its URL")
		}
		request.URL, err = redirectTarget(request.URL, answer.Location)
		if err != nil {
			return answer, err
		}
	}
}

// send adds the merchant's credentials, but only for the host that the merchant named.
func (c *Client) send(ctx context.Context, request outbound.Request) (outbound.Answer, error) {
	request.Header = c.header
	if c.auth != nil && sameOrigin(request.URL, c.verify) {
		token, err := c.auth(request.Method, request.URL)
		if err != nil {
			return outbound.Answer{}, fmt.Errorf("%w: signing the request: %w", outbound.ErrNotSent, err)
		}
		request.Header = c.header.Clone()
		request.Header.Set("Authorization", "Bearer "+token)
	}
	return outbound.Do(ctx, request)
}

// hasMoved leaves out 302 and 303, which may be the answer to a POST that was carried out.
func hasMoved(status int) bool {
	return status == http.StatusMovedPermanently ||
		status == http.StatusTemporaryRedirect ||
		status == http.StatusPermanentRedirect
}

func redirectTarget(from *url.URL, location string) (*url.URL, error) {
	target, err := from.Parse(location)
	if err != nil || location == "" || target.Host == "" {
		return nil, errors.New("the facilitator redirects to no valid address")
	}
	if target.Scheme != "https" && target.Scheme != from.Scheme {
		return nil, fmt.Errorf("the facilitator redirects to %s without https", target.Host)
	}
	// A user and password in the facilitator's URL are credentials too.
	target.User = nil
	if sameOrigin(target, from) {
		target.User = from.User
	}
	return target, nil
}

func sameOrigin(a, b *url.URL) bool { return a.Scheme == b.Scheme && a.Host == b.Host }
