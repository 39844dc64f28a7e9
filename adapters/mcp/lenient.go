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
