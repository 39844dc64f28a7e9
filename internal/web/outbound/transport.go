package outbound

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// maxConnectionsPerHost is under the 100 that facilitators are known to allow one address.
	// Further calls wait for a connection.
	maxConnectionsPerHost = 90
	// maxPlainConnections is for an http:// service. That is the merchant's own, with no edge to limit
	// it, and each call takes a whole connection for as long as the chain takes to mine a block.
	maxPlainConnections = 4096
	maxConnectTime      = 10 * time.Second
	// maxIdleTime is below the minute at which load balancers commonly hang up: a settlement
	// written to a closing connection would have an unknown outcome.
	maxIdleTime = 50 * time.Second
	// maxSilence is how long an HTTP/2 connection may be quiet before a ping tests it. Many calls
	// share that connection, so a dead one must be noticed.
	maxSilence     = 20 * time.Second
	maxHeaderBytes = 64 << 10
)

// transports holds one for each origin and pool. They belong to the process, so connections outlive a reload
// of the configuration.
var transports sync.Map

type transportKey struct{ scheme, host, pool string }

func transportFor(service *url.URL, pool string) *http.Transport {
	key := transportKey{service.Scheme, service.Host, pool}
	transport, found := transports.Load(key)
	if !found {
		limit := maxConnectionsPerHost
		if service.Scheme == "http" {
			limit = maxPlainConnections
		}
		transport, _ = transports.LoadOrStore(key, newTransport(limit))
	}
	return transport.(*http.Transport)
}

func newTransport(maxConnections int) *http.Transport {
	dialer := &limitedDialer{slots: semaphore.NewWeighted(int64(maxConnections))}
	return &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		OnProxyConnectResponse: checkTunnel,
		DialContext:            dialer.DialContext,
		TLSHandshakeTimeout:    maxConnectTime,
		MaxConnsPerHost:        maxConnections,
		MaxIdleConnsPerHost:    maxConnections,
		IdleConnTimeout:        maxIdleTime,
		MaxResponseHeaderBytes: maxHeaderBytes,
		DisableCompression:     true,
		ForceAttemptHTTP2:      true,
		HTTP2:                  &http.HTTP2Config{SendPingTimeout: maxSilence},
	}
}

// limitedDialer bounds HTTP/2 connections too, which MaxConnsPerHost stops counting once they are
// full. HTTP2Config.StrictMaxConcurrentRequests is no help: in Go 1.26 it deadlocks as soon as more
// calls wait than a connection can carry.
type limitedDialer struct{ slots *semaphore.Weighted }

func (d *limitedDialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, maxConnectTime)
	defer cancel()
	if err := d.slots.Acquire(ctx, 1); err != nil {
		return nil, fmt.Errorf("every connection to %s is busy: %w", address, err)
	}
	release := sync.OnceFunc(func() { d.slots.Release(1) })
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		release()
		return nil, err
	}
	return &notifyingConn{Conn: conn, onClose: release}, nil
}

type notifyingConn struct {
	net.Conn
	onClose func()
}

func (c *notifyingConn) Close() error {
	defer c.onClose()
	return c.Conn.Close()
}

// checkTunnel names the proxy in its refusal, which would otherwise read like the service's own.
func checkTunnel(_ context.Context, proxy *url.URL, _ *http.Request, answer *http.Response) error {
	if answer.StatusCode != http.StatusOK {
		return fmt.Errorf("the proxy %s: it answered %d", proxy.Host, answer.StatusCode)
	}
	return nil
}
