package mcp

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/go-json-experiment/json/jsontext"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// server is the official SDK's, which answers the handshake and protocol
// errors. It runs no tool: its session for each request costs more than the
// rest of a free call, and it could not tell us whether an answer was sent.
type server struct {
	sdk       *sdk.Server
	withTools http.Handler
	// withoutTools answers tools/list, since the SDK would encode every tool each time.
	withoutTools http.Handler
	// info is its name and version, which a result carries in the stateless era.
	info raw
}

func newServer(p *pipeline.Pipeline) *server {
	info := &sdk.Implementation{Name: p.Config().Site, Title: p.Config().Merchant, Version: "1"}
	options := &sdk.ServerOptions{
		Instructions: "Each tool's description ends with its price, if it has one. Such a tool answers an unpaid call with " +
			"the ways to pay, and does nothing else; repeat the call with a payment.",
		// Without listChanged, no client keeps a stream open. The SDK answers
		// for prompts and resources with empty lists, so they must be declared too.
		Capabilities: &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{}, Prompts: &sdk.PromptCapabilities{}, Resources: &sdk.ResourceCapabilities{}},
	}
	s := &server{info: encode(info), sdk: sdk.NewServer(info, options)}
	s.withTools = newHandler(s.sdk)
	s.withoutTools = newHandler(sdk.NewServer(info, options))
	return s
}

func newHandler(s *sdk.Server) http.Handler {
	return sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return s }, &sdk.StreamableHTTPOptions{
		Stateless: true, JSONResponse: true,
		DisableLocalhostProtection: true, // it would refuse every request through a local tunnel; see origins
		MaxRequestBodyBytes:        -1,   // the body has been read within our own limit
	})
}

func (s *server) add(name string, listing sdk.Tool) (err error) {
	defer func() {
		if cause := recover(); cause != nil { // how the SDK reports a schema that it cannot list
			err = fmt.Errorf("it cannot be an MCP tool: %v", cause)
		}
	}()
	listing.Name = name
	s.sdk.AddTool(&listing, func(ctx context.Context, _ *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		if admitted, ok := ctx.Value(admission{}).(*atomic.Bool); ok {
			admitted.Store(true)
		}
		return &sdk.CallToolResult{IsError: true}, nil
	})
	return nil
}

type admission struct{}

// admits has the SDK judge an unusual tools/call, and sends its refusal if it has one.
func (s *server) admits(w http.ResponseWriter, r *http.Request, m *message) bool {
	var admitted atomic.Bool
	verdict := &recorder{header: http.Header{}, status: http.StatusOK}
	m.serveBy(s.withTools, verdict, r.WithContext(context.WithValue(r.Context(), admission{}, &admitted)))
	if admitted.Load() {
		return true
	}
	maps.Copy(w.Header(), verdict.header)
	_ = send(w, verdict.status, verdict.body) // nothing is owed to a buyer who misses a refusal
	return false
}

// recorder holds an answer.
type recorder struct {
	header http.Header
	status int
	body   []byte
}

func (r *recorder) Header() http.Header    { return r.header }
func (r *recorder) WriteHeader(status int) { r.status = status }
func (r *recorder) Flush()                 {}

func (r *recorder) Write(data []byte) (int, error) {
	r.body = append(r.body, data...)
	return len(data), nil
}

var versions = sdk.SupportedProtocolVersions()

// wellFormed recognises a tools/call as stock clients write it, which needs no judging.
func (m *message) wellFormed(r *http.Request, t *tool) bool {
	version := r.Header.Get(versionHeader)
	switch {
	case mediaType(r.Header) != pipeline.JSONBody, version != "" && !slices.Contains(versions, version):
		return false
	case version < statelessEra:
		return m.meta[sdk.MetaKeyProtocolVersion] == nil
	}
	return m.meta.text(sdk.MetaKeyProtocolVersion) == version && jsontext.Value(m.meta[sdk.MetaKeyClientCapabilities]).Kind() == '{' &&
		r.Header.Get(methodHeader) == methodCall && r.Header.Get(nameHeader) == m.tool && !t.mirrorsArguments
}
