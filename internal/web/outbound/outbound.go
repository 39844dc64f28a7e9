// Package outbound makes the rails' HTTP calls to facilitators, chain nodes and Stripe, and sends webhooks.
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
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
)

// UserAgent names the gateway to the services that it calls.
const UserAgent = "caddy-agent-commerce"

const maxAnswerBytes = 8 << 20

// ErrNotSent marks a call that failed before the service was given it, such as while it waited
// for a connection. After any other error, the service may have acted.
var ErrNotSent = errors.New("could not connect")

var (
	errNoAnswer = errors.New("no answer")
	// errUnreadable stands in for net/http's errors, which quote the answer.
	errUnreadable = fmt.Errorf("the reply broke off, is not HTTP, or is over %d MiB", maxAnswerBytes>>20)
)

// Request is one call. Neither URL nor Header is modified, so calls may share them.
type Request struct {
	Method string
	URL    *url.URL
	Header http.Header
	Body   []byte
	// Repeatable lets a POST be sent again, as a GET is, when a kept-alive connection dies
	// under it. Set it only on calls that change nothing.
	Repeatable bool
	// Pool, if set, keeps the call's connections apart from those of other calls to the same host,
	// so that an endpoint that hangs cannot use up theirs.
	Pool string
}

// Answer is a complete response.
type Answer struct {
	Status int
	// RetryAfter and Location are the headers of those names.
	RetryAfter string
	Location   string
	Body       []byte
}

// JSONHeader returns the headers of a JSON call.
func JSONHeader() http.Header { return http.Header{"Content-Type": {"application/json"}} }

// Do sends the request and reads the whole answer, until ctx ends.
func Do(ctx context.Context, call Request) (Answer, error) {
	return call.send(ctx, transportFor(call.URL, call.Pool))
}

// send uses the transport directly, since http.Client follows redirects and quotes URLs.
func (call Request) send(ctx context.Context, transport http.RoundTripper) (Answer, error) {
	var progress progress
	resp, err := transport.RoundTrip(call.build(ctx, &progress))
	if err != nil {
		connected, sent := progress.abandon()
		if connected {
			err = safeToLog(ctx, err)
		}
		if !sent {
			return Answer{}, fmt.Errorf("%w: %w", ErrNotSent, err)
		}
		return Answer{}, fmt.Errorf("%w: %w", errNoAnswer, err)
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, maxAnswerBytes))
	if err != nil {
		return Answer{}, fmt.Errorf("%w: %w", errNoAnswer, safeToLog(ctx, err))
	}
	return Answer{
		Status: resp.StatusCode, RetryAfter: resp.Header.Get("Retry-After"), Location: resp.Header.Get("Location"), Body: body,
	}, nil
}

func (call Request) build(ctx context.Context, progress *progress) *http.Request {
	req := &http.Request{Method: call.Method, URL: call.URL, Header: http.Header{"User-Agent": {UserAgent}}}
	maps.Copy(req.Header, call.Header)
	if user := call.URL.User; user != nil {
		password, _ := user.Password()
		req.SetBasicAuth(user.Username(), password)
	}
	switch {
	case call.Method == http.MethodGet:
	case call.Repeatable:
		// net/http sends a body in one write with its headers only from a reader that it knows to be in memory.
		plain := func() io.ReadCloser { return io.NopCloser(bytes.NewReader(call.Body)) }
		req.Body = plain()
		req.GetBody = func() (io.ReadCloser, error) { return plain(), nil }
		req.ContentLength = int64(len(call.Body))
		// This tells net/http that the request is safe to repeat. Having no value, it is not sent.
		req.Header["X-Idempotency-Key"] = nil
	default:
		// net/http may resend a request that has GetBody or no body, so even an empty body gets a reader.
		req.Body = progress.watch(call.Body)
		req.ContentLength = int64(len(call.Body))
	}
	return req.WithContext(httptrace.WithClientTrace(ctx, progress.trace()))
}

// safeToLog returns the cause of a failed exchange, without anything that the service said.
func safeToLog(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if broken, ok := errors.AsType[*net.OpError](err); ok {
		return broken
	}
	return errUnreadable
}
