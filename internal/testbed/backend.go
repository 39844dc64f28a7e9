package testbed

import (
	"io"
	"net/http"
	"sync/atomic"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/loopback"
)

// Backend is a merchant's API that counts its runs, keeps their requests and takes faults.
// Until it is given a handler, it answers everything with 200 and an Echo.
type Backend struct {
	*loopback.Server
	fault.Point

	handler atomic.Pointer[http.HandlerFunc]
	echoes  atomic.Int64
}

// Echo describes a request. Run differs in every answer, which tells a stored result from a new one.
type Echo struct {
	Run    int64  `json:"run"`
	Method string `json:"method"`
	Path   string `json:"path"`
	Query  string `json:"query"`
	Body   string `json:"body"`
}

// NewBackend starts another backend. Give its Addr to Caddy with Setenv.
func (b *Bed) NewBackend() *Backend {
	b.t.Helper()
	backend := new(Backend)
	server, err := loopback.Serve(0, backend.Wrap(backend.serve))
	check(b.t, err)
	b.t.Cleanup(server.Close)
	backend.Server = server
	return backend
}

// Handle sets the handler. Nil brings the echo back.
func (b *Backend) Handle(handler http.HandlerFunc) { b.handler.Store(&handler) }

func (b *Backend) serve(w http.ResponseWriter, r *http.Request) {
	if handler := b.handler.Load(); handler != nil && *handler != nil {
		(*handler)(w, r)
		return
	}
	body, _ := io.ReadAll(r.Body) // already in memory
	loopback.WriteJSON(w, http.StatusOK, Echo{b.echoes.Add(1), r.Method, r.URL.EscapedPath(), r.URL.RawQuery, string(body)})
}
