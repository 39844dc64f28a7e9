// Package outbound makes the rails' HTTP calls to facilitators, chain nodes and Stripe.
//
// It differs from http.Client where money is at stake: it follows no redirect, repeats no
// request that can move money, tells a request that never left from one that may have
// arrived, and keeps URLs, which often hold keys, out of its errors.
package outbound

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/wire"
)

const (
	maxAnswerBytes = 8 << 20
	// maxIdlePerHost lets a burst of thousands of calls keep its connections for the next one.
	maxIdlePerHost = 8192
)

// ErrNotSent marks a failure that came before any connection was had, so the peer saw nothing.
var ErrNotSent = errors.New("could not connect")

// transport belongs to the process, so connections outlive a reload of the configuration.
var transport = &http.Transport{
	Proxy:               http.ProxyFromEnvironment,
	DialContext:         (&net.Dialer{Timeout: 10 * time.Second, KeepAlive: 30 * time.Second}).DialContext,
	TLSHandshakeTimeout: 10 * time.Second,
	ForceAttemptHTTP2:   true,
	MaxIdleConnsPerHost: maxIdlePerHost,
	// Below the minute at which load balancers commonly hang up: a settlement written to a
	// closing connection would have an unknown outcome.
	IdleConnTimeout:    50 * time.Second,
	DisableCompression: true,
}

// Request is one call. Neither URL nor Header is modified, so calls may share them.
type Request struct {
	Method string
	URL    *url.URL
	Header http.Header
	Body   []byte
	// Repeatable lets the transport send a POST again when a kept-alive connection turns out
	// to be dead. Set it only on calls that change nothing.
	Repeatable bool
}

// Answer is a complete response.
type Answer struct {
	Status int
	Header http.Header
	Body   []byte
}

// Do sends the request and reads the whole answer, within ctx's deadline.
func Do(ctx context.Context, call Request) (Answer, error) {
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	})
	resp, err := transport.RoundTrip(call.build().WithContext(ctx))
	if err != nil {
		if !connected.Load() {
			return Answer{}, fmt.Errorf("%w: %w", ErrNotSent, err)
		}
		return Answer{}, fmt.Errorf("no answer: %w", err)
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := wire.ReadAll(http.MaxBytesReader(nil, resp.Body, maxAnswerBytes), resp.ContentLength)
	if err != nil {
		return Answer{}, fmt.Errorf("reading the answer: %w", err)
	}
	return Answer{Status: resp.StatusCode, Header: resp.Header, Body: body}, nil
}

func (call Request) build() *http.Request {
	req := &http.Request{Method: call.Method, URL: call.URL, Header: call.Header}
	if user := call.URL.User; user != nil {
		password, _ := user.Password()
		req.Header = call.Header.Clone()
		req.SetBasicAuth(user.Username(), password)
	}
	if call.Method == http.MethodGet {
		return req
	}
	// net/http can resend a request only when it has GetBody or no body at all, so even an
	// empty body is given a reader.
	body := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(call.Body)), nil }
	req.Body, _ = body()
	req.ContentLength = int64(len(call.Body))
	if call.Repeatable {
		req.GetBody = body
	}
	return req
}

// JSONHeader returns the headers of a JSON call.
func JSONHeader() http.Header {
	return http.Header{
		"Content-Type": {"application/json"},
		"User-Agent":   {UserAgent},
		// Never sent, being empty. Together with Repeatable it is how net/http is told that
		// a POST is safe to repeat.
		"Idempotency-Key": nil,
	}
}

// UserAgent names the gateway to the services that it calls.
const UserAgent = "caddy-agent-commerce"
