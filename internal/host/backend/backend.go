// Package backend makes sub-requests to the handlers that follow the gateway.
package backend

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strconv"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/host/private"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// CapabilityPlaceholder holds the id of the capability being called.
const CapabilityPlaceholder = "http.agent_commerce.capability"

// statusClientClosed is how reverse_proxy reports a cancelled request.
const statusClientClosed = 499

// Backend is the pipeline.Backend of one handler.
type Backend struct {
	Server *caddyhttp.Server
	// Gateway is the handler, by which the rest of its chain is found when there is no request.
	Gateway caddyhttp.MiddlewareHandler
	// Host is the Host of requests made in the background.
	Host string
	// Exempt returns the matchers of the requests for a capability that go to the backend unpaid.
	Exempt func(*pipeline.Capability) caddyhttp.MatcherSets
}

// Send implements pipeline.Backend.
func (b *Backend) Send(ctx context.Context, req *pipeline.BackendRequest, w http.ResponseWriter) (err error) {
	var next pipeline.Handler
	if req.Caller != nil {
		next = req.Caller.Next
	} else if next = chainAfter(b.Gateway, b.Server.Routes, nothing); next == nil {
		return fmt.Errorf("%w: agent_commerce is inside a named route", pipeline.ErrNotSent)
	}
	answer := &answer{ResponseWriter: w, decodes: !req.KeepEncoding}
	defer func() {
		if unfinished := answer.end(); err == nil {
			err = unfinished
		}
	}()
	r, err := b.prepare(ctx, req, answer)
	if err != nil {
		return fmt.Errorf("%w: %w", pipeline.ErrNotSent, err)
	}

	// reverse_proxy panics when a body breaks off, after its status was written.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the answer broke off: %v", cause)
		}
	}()
	return classify(next.ServeHTTP(answer, r), answer)
}

// prepare gives the sub-request Caddy state of its own. Sharing the outer
// request's would show its path and its proof to placeholders, and would skip
// handle blocks the second time.
func (b *Backend) prepare(ctx context.Context, req *pipeline.BackendRequest, w http.ResponseWriter) (*http.Request, error) {
	path, err := url.PathUnescape(req.Path)
	if err != nil {
		return nil, err
	}
	r := http.Request{
		Method: req.Method, URL: &url.URL{Path: path, RawPath: req.Path, RawQuery: req.Query}, Header: req.Header,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Host: b.Host, RemoteAddr: "127.0.0.1:0", Body: http.NoBody,
	}
	r.RequestURI = r.URL.RequestURI()
	if r.Header == nil {
		r.Header = http.Header{}
	}
	if req.Unread != nil {
		r.Body = req.Unread
		r.ContentLength = -1
	} else if len(req.Body) > 0 {
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(req.Body)), int64(len(req.Body))
		r.Header["Content-Length"] = []string{strconv.Itoa(len(req.Body))}
	} else if key, keyed := r.Header["Idempotency-Key"]; keyed && r.Method != http.MethodGet {
		// Go resends a bodiless request when it sees this header by its canonical name.
		delete(r.Header, "Idempotency-Key")
		r.Header["idempotency-key"] = key
	}

	replacer := caddy.NewReplacer()
	replacer.Set(CapabilityPlaceholder, req.Capability)
	if req.Caller == nil {
		return PrepareUnserved(ctx, &r, replacer, w, b.Server), nil
	}
	outer := req.Caller.HTTP
	prepared := PrepareFrom(ctx, outer, &r, replacer, w)
	private.CopyRouteGroups(prepared.Context(), outer.Context())
	return prepared, nil
}

// PrepareFrom is caddyhttp.PrepareRequest for a request that is made on behalf of
// another. It comes from the same caller, and has a copy of that one's variables.
func PrepareFrom(ctx context.Context, outer, r *http.Request, replacer *caddy.Replacer, w http.ResponseWriter) *http.Request {
	r.Host = outer.Host
	r.RemoteAddr = outer.RemoteAddr
	r.TLS = outer.TLS
	server := outer.Context().Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	prepared := caddyhttp.PrepareRequest(r.WithContext(ctx), replacer, w, server)
	maps.Copy(vars(prepared.Context()), vars(outer.Context()))
	replacer.Map(outer.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer).Get)
	return prepared
}

// PrepareUnserved is caddyhttp.PrepareRequest for a request that came from no connection. Caddy's
// placeholders panic without the local address, which its server sets.
func PrepareUnserved(ctx context.Context, r *http.Request, replacer *caddy.Replacer, w http.ResponseWriter, server *caddyhttp.Server) *http.Request {
	ctx = context.WithValue(ctx, http.LocalAddrContextKey, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	return caddyhttp.PrepareRequest(r.WithContext(ctx), replacer, w, server)
}

func vars(ctx context.Context) map[string]any {
	return ctx.Value(caddyhttp.VarsCtxKey).(map[string]any)
}

// classify turns a handler's error into what the pipeline needs to know.
func classify(err error, answer *answer) error {
	if err == nil {
		return nil
	}
	handlerErr, _ := errors.AsType[caddyhttp.HandlerError](err)
	_, undialled := errors.AsType[reverseproxy.DialError](err)
	switch status := handlerErr.StatusCode; {
	case answer.begun:
		return err
	case status/100 == 4 && status != statusClientClosed: // file_server's 404, for one
		clear(answer.Header())
		answer.WriteHeader(status)
		return nil
	case undialled || private.NoUpstreams(err):
		return fmt.Errorf("%w: %w", pipeline.ErrNotSent, handlerErr.Err)
	case status == http.StatusGatewayTimeout:
		return fmt.Errorf("%w: %w", pipeline.ErrTimeout, handlerErr.Err)
	case handlerErr.Err != nil:
		return handlerErr.Err
	}
	return err
}
