package outbound

import (
	"cmp"
	"context"
	"crypto/tls"
	"math"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/valyala/fasthttp"
	"github.com/valyala/fasthttp/fasthttpproxy"
)

const (
	maxConnectTime = 10 * time.Second
	// maxIdleTime is below the minute at which load balancers commonly hang up: a settlement
	// written to a closing connection would have an unknown outcome.
	maxIdleTime = 50 * time.Second
)

type origin struct{ scheme, host string }

// pools belong to the process, so connections outlive a reload of the configuration.
var pools sync.Map

// poolFor returns the connections to a URL's origin.
func poolFor(u *url.URL) *fasthttp.HostClient {
	key := origin{u.Scheme, u.Host}
	pool, found := pools.Load(key)
	if !found {
		pool, _ = pools.LoadOrStore(key, &fasthttp.HostClient{
			Addr:        net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPorts[u.Scheme])),
			DialTimeout: func(addr string, timeout time.Duration) (net.Conn, error) { return connect(u, addr, timeout) },
			MaxConns:    math.MaxInt, MaxIdleConnDuration: maxIdleTime, ConnPoolStrategy: fasthttp.LIFO, ReadBufferSize: 512,
		})
	}
	return pool.(*fasthttp.HostClient)
}

var defaultPorts = map[string]string{"http": "80", "https": "443"}

func connectTimeout(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return max(1, min(time.Until(deadline), maxConnectTime))
	}
	return maxConnectTime
}

// connect includes the handshake, so that a bad certificate counts as ErrNotSent.
func connect(u *url.URL, addr string, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	conn, err := dial(u, addr, timeout)
	if err != nil || u.Scheme != "https" {
		return conn, err
	}
	secured := tls.Client(conn, &tls.Config{ServerName: u.Hostname(), ClientSessionCache: sessions})
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return secured, nil
}

// sessions spare a burst of new connections the full handshake.
var sessions = tls.NewLRUClientSessionCache(0)

func dial(u *url.URL, addr string, timeout time.Duration) (net.Conn, error) {
	proxy, err := http.ProxyFromEnvironment(&http.Request{URL: u})
	if err != nil {
		return nil, err
	}
	if proxy == nil {
		return net.DialTimeout("tcp", addr, timeout)
	}
	tunnels := fasthttpproxy.Dialer{DialDualStack: true, Timeout: timeout, ConnectTimeout: timeout}
	tunnel, err := tunnels.GetDialFuncForTLS(true, u.Scheme == "https")
	if err != nil {
		return nil, err
	}
	return tunnel(addr)
}
