package mcp

import (
	"bytes"
	"io"
	"net/http"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// serveBy has a handler of the SDK's answer the message, and mends two habits of the SDK's. It refuses a client
// that does not accept events, although it is to answer in JSON. And it words some faults in plain text,
// which clients take for a broken connection.
func (m *message) serveBy(handler http.Handler, w http.ResponseWriter, r *http.Request) {
	again := *r
	again.Body = io.NopCloser(bytes.NewReader(m.body))
	again.Header = r.Header.Clone()
	again.Header.Set("Accept", acceptBoth)

	answer := &faultCatcher{ResponseWriter: w}
	handler.ServeHTTP(answer, &again)
	if answer.faultStatus != 0 {
		m.refusalFor(answer.faultStatus, strings.TrimSpace(answer.fault.String())).write(w, m.id)
	}
}

// refusalFor restates a fault that the SDK has worded in plain text.
func (m *message) refusalFor(status int, text string) *refusal {
	refused := refuse(jsonrpc.CodeInvalidRequest, "%.300s", text)
	refused.problem.Status = status
	switch {
	case status >= http.StatusInternalServerError:
		refused.code = jsonrpc.CodeInternalError
	case strings.HasPrefix(text, "JSON RPC not handled"):
		refused = refuse(jsonrpc.CodeMethodNotFound, "The method %.80q is not offered.", m.method)
		if m.id != nil { // the client is waiting for a response, and reads none from an HTTP error
			refused.status = http.StatusOK
		}
	case strings.HasSuffix(text, `missing required "params"`):
		refused.code = jsonrpc.CodeInvalidParams
	}
	return refused
}

// faultCatcher holds back an error that is not JSON, and passes any other answer on.
type faultCatcher struct {
	http.ResponseWriter
	faultStatus int
	fault       bytes.Buffer
}

func (c *faultCatcher) WriteHeader(status int) {
	if status >= http.StatusBadRequest && mediaType(c.Header()) != pipeline.JSONBody {
		c.faultStatus = status
		return
	}
	c.ResponseWriter.WriteHeader(status)
}

func (c *faultCatcher) Write(data []byte) (int, error) {
	if c.faultStatus != 0 {
		return c.fault.Write(data)
	}
	return c.ResponseWriter.Write(data)
}

func (c *faultCatcher) Unwrap() http.ResponseWriter { return c.ResponseWriter }

// forClient returns a writer that answers in JSON if the client cannot read events, which a gated server may send.
func forClient(w http.ResponseWriter, request http.Header) http.ResponseWriter {
	if acceptsEvents(request) {
		return w
	}
	return &responseOnly{eventFilter: eventFilter{ResponseWriter: w}}
}

func acceptsEvents(request http.Header) bool {
	accept := strings.Join(request["Accept"], ",")
	return strings.Contains(accept, eventStream) || strings.Contains(accept, "*/*")
}

// responseOnly turns a stream of events into the one response among them. It passes any other answer on.
type responseOnly struct {
	eventFilter
	answered bool
}

func (r *responseOnly) WriteHeader(status int) {
	r.events = &eventReader{handle: r.writeIfResponse}
	if r.begin() {
		r.Header().Set("Content-Type", pipeline.JSONBody)
	}
	r.ResponseWriter.WriteHeader(status)
}

func (r *responseOnly) writeIfResponse(data []byte) {
	event, err := parseObject(data)
	if err != nil || event.has("method") || r.answered {
		return
	}
	r.answered = true
	_, r.err = r.ResponseWriter.Write(data)
}
