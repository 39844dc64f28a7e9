package a2a

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	"github.com/a2aproject/a2a-go/v2/a2asrv"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// maxRequest bounds a request's body, all of which the SDK turns into Go values.
const maxRequest = 4 << 20

// transports are the SDK's two bindings, in the current version and in 0.3.
type transports struct{ rpc, rest, legacyRPC, legacyREST http.Handler }

func newTransports(path string) transports {
	return transports{
		rpc: a2asrv.NewJSONRPCHandler(operations{}), rest: http.StripPrefix(path, a2asrv.NewRESTHandler(operations{})),
		legacyRPC: a2av0.NewJSONRPCHandler(operations{}), legacyREST: http.StripPrefix(path, a2av0.NewRESTHandler(operations{})),
	}
}

// exchange is one HTTP request to the agent. It reaches the operations through the SDK in the context.
type exchange struct {
	*Adapter
	caller *pipeline.Caller
	header http.Header // the answer's
	body   envelope
	legacy bool
	// activated are the extensions that the client has asked for.
	activated []string
	// refusal, if set, answers any operation.
	refusal error
	// afterwards hear whether the answer was sent.
	afterwards []func(error)
}

type exchangeKey struct{}

var errNotSent = errors.New("the answer was not sent")

func (a *Adapter) serve(w http.ResponseWriter, caller *pipeline.Caller) {
	r := caller.HTTP
	body, problem := caller.ReadBody(w, maxRequest)
	// A page on another site can post any other type, with the visitor's cookies.
	if len(body) > 0 && !pipeline.IsJSON(pipeline.MediaType(r.Header.Get("Content-Type"))) {
		problem = pipeline.NewProblem(pipeline.InputInvalid, "Send the request as Content-Type: application/json.")
		problem.Status = http.StatusUnsupportedMediaType
	}
	if problem != nil {
		problem.Write(w)
		return
	}
	body = bytes.TrimPrefix(body, byteOrderMark)

	x := &exchange{Adapter: a, caller: caller, header: w.Header()}
	x.refusal = x.body.read(body)
	transport := x.chooseTransport()
	x.acknowledgeExtensions()

	err := errNotSent
	defer func() {
		for _, tell := range x.afterwards {
			tell(err)
		}
	}()
	inner := r.WithContext(context.WithValue(r.Context(), exchangeKey{}, x))
	inner.Body = io.NopCloser(bytes.NewReader(body))
	answer := &heldAnswer{header: x.header, status: http.StatusOK}
	transport.ServeHTTP(answer, inner)
	if answer.header.Get("Content-Type") == eventStream {
		x.refuseStream(answer)
	}
	err = answer.send(w)
}

func (x *exchange) isRPC() bool { return x.caller.Parameters["operation"] == "" }

// chooseTransport goes by the version that the client names, and otherwise by its spelling.
func (x *exchange) chooseTransport() http.Handler {
	r, operation := x.caller.HTTP, "/"+x.caller.Parameters["operation"]
	rpc := x.isRPC()
	version := r.Header.Get(sdk.SvcParamVersion)
	if version == "" {
		version = r.URL.Query().Get(sdk.SvcParamVersion)
	}
	is := func(v sdk.ProtocolVersion) bool {
		return version == string(v) || strings.HasPrefix(version, string(v)+".")
	}
	x.legacy = strings.Contains(x.body.Method, "/") || strings.HasPrefix(operation, a2av0.RESTPathPrefix+"/")
	switch {
	case is(sdk.Version) || is(a2av0.Version):
		x.legacy = is(a2av0.Version)
	case version != "":
		x.refusal = sdk.NewError(sdk.ErrVersionNotSupported, "This agent speaks A2A 1.0 and 0.3.")
	}
	switch {
	case rpc && x.legacy:
		return x.transports.legacyRPC
	case rpc:
		return x.transports.rpc
	case x.legacy:
		return x.transports.legacyREST
	}
	return x.transports.rest
}

var extensionHeaders = []string{http.CanonicalHeaderKey(sdk.SvcParamExtensions), http.CanonicalHeaderKey("X-" + sdk.SvcParamExtensions)}

// acknowledgeExtensions echoes those that the client asked for and the agent has. They are on whether asked for or not.
func (x *exchange) acknowledgeExtensions() {
	for _, name := range extensionHeaders {
		var active []string
		for uri := range strings.SplitSeq(strings.Join(x.caller.HTTP.Header[name], ","), ",") {
			if uri = strings.TrimSpace(uri); slices.Contains(x402Extensions, uri) && !slices.Contains(active, uri) {
				active = append(active, uri)
			}
		}
		x.activated = append(x.activated, active...)
		if active != nil {
			x.header.Set(name, strings.Join(active, ", "))
		}
	}
}

// heldAnswer keeps what the SDK writes, since the SDK does not say whether a write failed.
type heldAnswer struct {
	bytes.Buffer
	header http.Header
	status int
}

func (h *heldAnswer) Header() http.Header    { return h.header }
func (h *heldAnswer) WriteHeader(status int) { h.status = status }

// Flush lets the SDK refuse a streaming request in a stream.
func (*heldAnswer) Flush() {}

const eventStream = "text/event-stream"

// refuseStream mends the SDK's answer to a streaming request, which is a stream of one error. HTTP+JSON
// reports an error by its status, and a JSON-RPC client that has not asked for events cannot read them.
func (x *exchange) refuseStream(answer *heldAnswer) {
	if x.isRPC() && strings.Contains(x.caller.HTTP.Header.Get("Accept"), eventStream) {
		return
	}
	if before, _, found := bytes.Cut(answer.Bytes(), []byte("data: ")); found {
		answer.Next(len(before) + len("data: "))
		answer.header.Set("Content-Type", "application/json")
	}
	if !x.isRPC() {
		answer.status = http.StatusBadRequest
	}
}

func (h *heldAnswer) send(w http.ResponseWriter) error {
	h.header["Cache-Control"] = []string{"no-store"}
	h.header["Content-Length"] = []string{strconv.Itoa(h.Len())}
	w.WriteHeader(h.status)
	if h.Len() == 0 {
		return errNotSent
	}
	_, err := w.Write(h.Bytes())
	return cmp.Or(err, http.NewResponseController(w).Flush())
}
