package pipeline

import (
	"context"
	"io"
	"net/http"
)

// Backend is whatever handler follows the gateway in Caddy.
type Backend interface {
	// Send makes one request and writes the answer to w. Its errors are as an Executor's.
	Send(ctx context.Context, req *BackendRequest, w http.ResponseWriter) error
	// Decode writes the plain body of an answer that has kept its encoding.
	Decode(result *Result, to io.Writer) error
}

// BackendRequest is a request that the gateway makes of the backend.
type BackendRequest struct {
	// Caller is the request on whose behalf it is made, or nil in the background.
	Caller *Caller
	// Capability is its id, for {http.agent_commerce.capability}.
	Capability string
	Method     string
	// Path and Query are escaped.
	Path, Query string
	Header      http.Header
	Body        []byte
	// Unread, if set, is a body of unknown length that goes instead.
	Unread io.ReadCloser
	// KeepEncoding leaves a compressed answer as it is. Otherwise it is decoded.
	KeepEncoding bool

	contentType string // of an encoded input, until the run's headers are known
}

// BackendBody returns the valid input as the body of the backend's call, and its Content-Type. It must not be changed.
func (r *Request) BackendBody() (body []byte, contentType string) {
	return r.backend.Body, r.backend.contentType
}

// backendExecutor is the default Executor.
type backendExecutor struct{ backend Backend }

func (e backendExecutor) Execute(ctx context.Context, run *Run, w http.ResponseWriter) error {
	req := run.Request.backend
	req.Header = run.Header
	if run.Body != nil {
		req.Body = run.Body
	}
	req.KeepEncoding = keepsEncoding(run.Request)
	if req.contentType != "" {
		req.Header["Content-Type"] = []string{req.contentType}
	}
	return e.backend.Send(ctx, &req, w)
}

// keepsEncoding reports whether the answer goes out with its Content-Encoding, and with nobody having to read it.
func keepsEncoding(req *Request) bool {
	c := req.Capability
	isRead := c.Metered || len(c.FailureRules) > 0
	return req.Input.Verbatim != nil && (c.Free() || !isRead)
}
