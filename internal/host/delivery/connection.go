package delivery

import (
	"context"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/host/private"
)

// connection is a TCP connection that one of Caddy's servers has accepted.
type connection struct {
	raw syscall.RawConn
	// reuses counts the times that a request has found it idle.
	reuses atomic.Int64

	mu         sync.Mutex
	deliveries []*delivery
}

type connectionKey struct{}

// servers has the servers that are tracked, since many sites can share one.
var servers sync.Map

// Track lets the requests of a server find their connections. It must be called while the server is
// being provisioned, with a context that ends with its configuration.
func Track(ctx context.Context, server *caddyhttp.Server) {
	if _, tracked := servers.LoadOrStore(server, true); tracked {
		return
	}
	context.AfterFunc(ctx, func() { servers.Delete(server) })
	t := new(tracker)
	server.RegisterConnContext(t.accept)
	server.RegisterConnState(t.change)
}

// tracker maps a server's open net.Conns to their connections.
type tracker struct{ open sync.Map }

func (t *tracker) accept(ctx context.Context, accepted net.Conn) context.Context {
	tcp := private.TCPConn(accepted)
	if tcp == nil {
		return ctx
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return ctx
	}
	conn := &connection{raw: raw}
	t.open.Store(tcp, conn)
	return context.WithValue(ctx, connectionKey{}, conn)
}

func (t *tracker) change(accepted net.Conn, state http.ConnState) {
	if state == http.StateNew || state == http.StateIdle {
		return
	}
	tcp := private.TCPConn(accepted)
	found, ok := t.open.Load(tcp)
	if !ok {
		return
	}
	conn := found.(*connection)
	if state == http.StateActive {
		conn.reuses.Add(1)
		return
	}
	t.open.Delete(tcp)
	if state == http.StateClosed {
		for _, d := range conn.watched() {
			d.connectionClosed()
		}
	}
}

// connectionOf returns nil unless the request came over TCP.
func connectionOf(r *http.Request) *connection {
	conn, _ := r.Context().Value(connectionKey{}).(*connection)
	return conn
}

// Gone reports whether the peer has closed the request's connection. The request's context
// shows that only later, and so not in time for a request that has waited in the kernel.
func Gone(r *http.Request) bool {
	conn := connectionOf(r)
	if conn == nil {
		return false
	}
	gone := false
	closed := conn.raw.Control(func(descriptor uintptr) {
		state, err := socket(descriptor).state()
		gone = err == nil && (state.peerClosed || state.over)
	})
	return gone || closed != nil
}

func (c *connection) watch(d *delivery) (*tcpLink, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := &tcpLink{conn: c, delivery: d, reuses: c.reuses.Load()}
	var err error
	closed := c.raw.Control(func(descriptor uintptr) { l.socket, err = socket(descriptor).duplicate() })
	if closed != nil {
		return nil, closed
	}
	if err != nil {
		return nil, err
	}
	c.deliveries = append(c.deliveries, d)
	return l, nil
}

func (c *connection) watched() []*delivery {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.deliveries)
}

func (c *connection) forget(d *delivery) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deliveries = slices.DeleteFunc(c.deliveries, func(other *delivery) bool { return other == d })
}
