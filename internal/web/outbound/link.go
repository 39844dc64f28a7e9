package outbound

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"golang.org/x/net/proxy"
)

const maxConnectTime = 10 * time.Second

// link is a connection to a service, through whatever proxy and TLS that takes.
type link struct {
	net.Conn
	// socket is beneath them all. It is nil until the link is opened.
	socket net.Conn
}

func (l *link) Close() error {
	if l.socket == nil {
		return nil
	}
	return l.Conn.Close()
}

// open includes the handshakes, so that a bad certificate or a proxy's refusal counts as ErrNotSent.
func (l *link) open(ctx context.Context, service *url.URL, proxyFor func(*http.Request) (*url.URL, error)) error {
	via, err := proxyFor(&http.Request{URL: service})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, maxConnectTime)
	defer cancel()
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", address(cmp.Or(via, service)))
	if err != nil {
		return err
	}
	l.Conn, l.socket = socket, socket
	keep := context.AfterFunc(ctx, func() { _ = socket.Close() })
	if via != nil {
		if err = l.tunnel(via, address(service)); err != nil {
			err = fmt.Errorf("the proxy %s: %w", via.Host, err)
		}
	}
	if err == nil {
		err = l.secure(service)
	}
	if !keep() {
		return context.Cause(ctx)
	}
	return err
}

func address(u *url.URL) string {
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPorts[u.Scheme]))
}

var defaultPorts = map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}

// secure begins TLS with the peer, if its URL asks for that.
func (l *link) secure(peer *url.URL) error {
	if peer.Scheme != "https" {
		return nil
	}
	secured := tls.Client(l.Conn, &tls.Config{ServerName: peer.Hostname(), ClientSessionCache: sessions})
	l.Conn = secured
	return secured.Handshake()
}

// sessions spare a burst of new connections the full handshake.
var sessions = tls.NewLRUClientSessionCache(0)

// tunnel has the proxy at the link's other end join it to an address. fasthttpproxy would
// misread a proxy's URL that ends in a slash, has no port, or has an escape in its password.
func (l *link) tunnel(via *url.URL, to string) error {
	if via.Scheme != "http" && via.Scheme != "https" {
		socks, err := proxy.FromURL(via, dialled{l.Conn})
		if err == nil {
			_, err = socks.Dial("tcp", to)
		}
		return err
	}
	if err := l.secure(via); err != nil {
		return err
	}
	connect := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: to}, Host: to, Header: http.Header{"User-Agent": {UserAgent}}}
	if via.User != nil {
		connect.Header.Set("Proxy-Authorization", basicAuth(via.User))
	}
	if err := connect.Write(l); err != nil {
		return err
	}
	// The service says nothing until we have, so the reader takes nothing of its. The "body" is the tunnel.
	answer, err := http.ReadResponse(bufio.NewReader(io.LimitReader(l, maxHeaderBytes)), connect)
	switch {
	case err != nil:
		return errors.New("its reply broke off, or is not HTTP")
	case answer.StatusCode/100 != 2:
		return fmt.Errorf("it answered %d", answer.StatusCode)
	}
	return nil
}

// dialled is a proxy.Dialer whose connection is already made.
type dialled struct{ conn net.Conn }

func (d dialled) Dial(string, string) (net.Conn, error) { return d.conn, nil }
