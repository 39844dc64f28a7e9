package mcp

import (
	"encoding/base64"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/schema"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

var (
	freeMethod = regexp.MustCompile(`^(initialize|server/discover|ping|subscriptions/listen|(notifications|prompts|resources|logging|completion)(/[A-Za-z_]+)+)$`)
	toolSyntax = regexp.MustCompile(`^[A-Za-z0-9_./:-]{1,128}$`)
)

// serveGate sorts a message for the merchant's server: free, priced or refused.
func (a *Adapter) serveGate(w http.ResponseWriter, caller *pipeline.Caller, m *message) {
	refused := m.checkHeaders(caller.HTTP.Header)
	switch {
	case refused != nil:
	case m.method == methodCall:
		refused = a.callGated(w, caller, m)
	case m.method == methodList && m.id != nil:
		a.listGated(w, caller, m)
	case m.method == "" || freeMethod.MatchString(m.method): // without a method, it answers the server's own request
		a.Gate.relay(w, caller, m.id, a.Gate.restate(m, m.id, true))
	default:
		refused = &refusal{code: jsonrpc.CodeMethodNotFound, problem: pipeline.NewProblem(pipeline.NotFound, "The method %.80q is not offered.", m.method)}
		if !stateless(caller.HTTP.Header) { // these clients take a 404 for a lost session
			refused.status = http.StatusOK
		}
	}
	if refused != nil {
		refused.write(w, m.id)
	}
}

// checkHeaders refuses a message that a server which routes by headers would take for another.
func (m *message) checkHeaders(h http.Header) *refusal {
	for _, value := range h[methodHeader] {
		if value != m.method {
			return refuse(sdk.CodeHeaderMismatch, "The %s header differs from the body's method.", methodHeader)
		}
	}
	for _, value := range h[nameHeader] {
		if m.tool != "" && value != m.tool && value != "=?base64?"+base64.StdEncoding.EncodeToString([]byte(m.tool))+"?=" {
			return refuse(sdk.CodeHeaderMismatch, "The %s header differs from the body's tool.", nameHeader)
		}
	}
	return nil
}

// capabilityFor returns what a tool is sold as. It is nil for a name that a
// lenient server could take for a listed, and perhaps dearer, tool's.
func (g *Gate) capabilityFor(name string) *pipeline.Capability {
	if c := g.listed[name]; c != nil {
		return c
	}
	if g.folded[schema.Fold(name)] || !toolSyntax.MatchString(name) {
		return nil
	}
	return g.other
}

// restate writes the message as we read it, so that the server cannot read it
// otherwise. Of _meta it keeps only what is known to be no payment.
func (g *Gate) restate(m *message, id raw, withProgress bool) raw {
	root := object{"jsonrpc": m.root["jsonrpc"]}
	if id != nil {
		root["id"] = id
	}
	members := []string{"method", "params"}
	if m.method == "" {
		members = []string{"result", "error"}
	}
	for _, name := range members {
		if m.root.has(name) {
			root[name] = m.root[name]
		}
	}
	if root["params"] == nil || len(m.meta) == 0 {
		return encode(root)
	}
	meta := g.ownMeta(m)
	for key, value := range m.meta {
		if strings.HasPrefix(key, "io.modelcontextprotocol/") || slices.Contains(tracingKeys, key) || withProgress && key == "progressToken" {
			meta[key] = value
		}
	}
	params := maps.Clone(m.params)
	params["_meta"] = encode(meta)
	root["params"] = encode(params)
	return encode(root)
}

var tracingKeys = []string{"traceparent", "tracestate", "baggage"}

// ownMeta returns the keys of _meta that the merchant has asked for.
func (g *Gate) ownMeta(m *message) object {
	meta := object{}
	for _, key := range g.ForwardMeta {
		if value := m.meta[key]; value != nil {
			meta[key] = value
		}
	}
	return meta
}

// relay passes a free request on, and its answer back as it comes.
func (g *Gate) relay(w http.ResponseWriter, caller *pipeline.Caller, id, body raw) {
	answer := &relayed{ResponseWriter: w}
	req := g.request(caller, g.freeHeader(caller), body)
	req.Method = caller.HTTP.Method
	err := g.pipeline.Backend().Send(caller.HTTP.Context(), req, answer)
	switch {
	case !answer.begun:
		g.failed(w, caller, id, err)
	case err != nil:
		panic(http.ErrAbortHandler) // the only way to show that the body is incomplete
	}
}

func (g *Gate) failed(w http.ResponseWriter, caller *pipeline.Caller, id raw, cause error) {
	if caller.HTTP.Context().Err() == nil {
		g.pipeline.Logger().Warn("the MCP server gave no answer", zap.Error(cause))
	}
	(&refusal{code: jsonrpc.CodeInternalError, problem: pipeline.NewProblem(pipeline.BackendFailed, "The backend failed.")}).write(w, id)
}

// freeHeader is the caller's headers, less those that could make the request
// something other than what was judged. With Last-Event-ID, a server would send
// again a result that the gateway has withheld.
func (g *Gate) freeHeader(caller *pipeline.Caller) http.Header {
	h := maps.Clone(g.pipeline.Scrub(caller.HTTP.Header))
	maps.DeleteFunc(h, func(name string, _ []string) bool {
		read := http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-")) // as CGI and its heirs do
		return strings.HasPrefix(read, "Content-") || strings.HasPrefix(read, "Mcp-") && read != name ||
			slices.Contains([]string{"Last-Event-Id", "Upgrade", "Connection", "Expect", "Accept-Encoding", "Origin"}, read)
	})
	maps.Copy(h, g.other.BackendHeader)
	return h
}

// request addresses the server. The caller's query stays behind, since it was not judged.
func (g *Gate) request(caller *pipeline.Caller, header http.Header, body raw) *pipeline.BackendRequest {
	if body != nil {
		header["Content-Type"] = []string{pipeline.JSONBody}
	}
	return &pipeline.BackendRequest{Caller: caller, Capability: otherTools, Method: http.MethodPost, Path: g.path, Header: header, Body: body}
}

// relayed notes whether the server has begun to answer.
type relayed struct {
	http.ResponseWriter
	begun bool
}

func (r *relayed) WriteHeader(status int) {
	r.begun = r.begun || status >= http.StatusOK
	r.ResponseWriter.WriteHeader(status)
}

func (r *relayed) Write(data []byte) (int, error) {
	r.begun = true
	return r.ResponseWriter.Write(data)
}

func (r *relayed) Unwrap() http.ResponseWriter { return r.ResponseWriter }
