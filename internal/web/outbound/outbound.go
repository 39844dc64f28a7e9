// Package outbound makes the rails' HTTP calls to facilitators, chain nodes and Stripe.
//
// It differs from http.Client where money is at stake: it follows no redirect, repeats no
// request that can move money, tells a request that never left from one that may have
// arrived, and keeps URLs, which often hold keys, out of its errors.
//
// It speaks HTTP/1.1 through fasthttp. Every paid call makes two of these calls, and
// net/http would spend two goroutines on each connection and twice the CPU on each call.
package outbound

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync"

	"github.com/valyala/fasthttp"
)

// UserAgent names the gateway to the services that it calls.
const UserAgent = "caddy-agent-commerce"

const (
	maxAnswerBytes = 8 << 20
	// maxHeaderBytes is Node's limit, which services keep within.
	maxHeaderBytes = 16 << 10
)

// ErrNotSent marks a failure that came before any connection was had, so the peer saw nothing.
var ErrNotSent = errors.New("could not connect")

// Request is one call. Neither URL nor Header is modified, so calls may share them.
type Request struct {
	Method string
	URL    *url.URL
	Header http.Header
	Body   []byte
	// Repeatable lets a POST be sent again, as a GET is, when a kept-alive connection dies
	// under it. Set it only on calls that change nothing.
	Repeatable bool
}

// Answer is a complete response.
type Answer struct {
	Status int
	// RetryAfter is the header of that name.
	RetryAfter string
	Body       []byte
}

// JSONHeader returns the headers of a JSON call.
func JSONHeader() http.Header { return http.Header{"Content-Type": {"application/json"}} }

// Do sends the request and reads the whole answer, until ctx ends.
func Do(ctx context.Context, call Request) (Answer, error) {
	pool, resp := poolFor(call.URL), fasthttp.AcquireResponse()
	defer fasthttp.ReleaseResponse(resp)
	for failure := ErrNotSent; ; {
		if ctx.Err() != nil {
			return Answer{}, fmt.Errorf("%w: %w", failure, context.Cause(ctx))
		}
		conn, err := pool.AcquireConn(0, false)
		if err != nil {
			return Answer{}, fmt.Errorf("%w: %w", failure, err)
		}
		link := conn.Conn().(*link)
		reused := link.socket != nil
		if !reused {
			if err := link.open(ctx, call.URL, http.ProxyFromEnvironment); err != nil {
				pool.CloseConn(conn)
				return Answer{}, fmt.Errorf("%w: %w", failure, err)
			}
		} else if hungUp(link.socket) {
			pool.CloseConn(conn)
			continue
		}

		failure = errNoAnswer
		reusable, err := call.exchange(ctx, pool, link, resp)
		if reusable {
			pool.ReleaseConn(conn)
		} else {
			pool.CloseConn(conn)
		}
		switch repeatable := call.Repeatable || call.Method == http.MethodGet; {
		case err == nil:
			return Answer{resp.StatusCode(), string(resp.Header.Peek("Retry-After")), bytes.Clone(resp.Body())}, nil
		case !reused || !repeatable || ctx.Err() != nil || errors.Is(err, errUnreadable):
			return Answer{}, fmt.Errorf("%w: %w", failure, cmp.Or(context.Cause(ctx), err))
		}
	}
}

var (
	errNoAnswer = errors.New("no answer")
	// errUnreadable stands in for fasthttp's errors, which quote the answer.
	errUnreadable = fmt.Errorf("the reply broke off, is not HTTP, or is over %d MiB", maxAnswerBytes>>20)
)

// exchange sends the call on one connection, and reports whether that can carry another.
func (call *Request) exchange(ctx context.Context, pool *fasthttp.HostClient, conn net.Conn, resp *fasthttp.Response) (reusable bool, err error) {
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer func() { reusable = keep() && reusable }()
	if err := call.send(pool, conn); err != nil {
		return false, err
	}
	waiting := pool.AcquireReader(conn)
	defer pool.ReleaseReader(waiting)
	if _, err := waiting.Peek(1); err != nil {
		return false, err
	}
	reader := headerReaders.Get().(*bufio.Reader)
	defer headerReaders.Put(reader)
	if reader.Reset(waiting); resp.ReadLimitBody(reader, maxAnswerBytes) != nil {
		return false, errUnreadable
	}
	return !resp.ConnectionClose() && reader.Buffered()+waiting.Buffered() == 0, nil
}

// headerReaders hold a whole header. A call takes one only once its answer has begun,
// as thousands may be waiting.
var headerReaders = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, maxHeaderBytes) }}

func (call *Request) send(pool *fasthttp.HostClient, conn net.Conn) error {
	req, writer := fasthttp.AcquireRequest(), pool.AcquireWriter(conn)
	defer fasthttp.ReleaseRequest(req)
	defer pool.ReleaseWriter(writer)
	req.Header.SetMethod(call.Method)
	req.Header.SetHost(call.URL.Host)
	req.Header.SetRequestURI(call.URL.RequestURI())
	req.Header.SetUserAgent(UserAgent)
	for name, values := range call.Header {
		for _, value := range values {
			req.Header.Add(name, value)
		}
	}
	if call.URL.User != nil {
		req.Header.Set("Authorization", basicAuth(call.URL.User))
	}
	req.SetBodyRaw(call.Body)
	if err := req.Write(writer); err != nil {
		return err
	}
	return writer.Flush()
}

func basicAuth(user *url.Userinfo) string {
	password, _ := user.Password()
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password))
}
