//go:debug x509usefallbackroots=1

package outbound

import (
	"context"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// TestMain trusts httptest's certificate, and names a proxy that takes every tunnel to the loopback port asked for.
// Calls to loopback itself never use a proxy.
func TestMain(m *testing.M) {
	sample, roots := httptest.NewTLSServer(nil), x509.NewCertPool()
	roots.AddCert(sample.Certificate())
	sample.Close()
	x509.SetFallbackRoots(roots)

	proxy := httptest.NewServer(http.HandlerFunc(connectToLoopback))
	defer proxy.Close()
	address := "http://" + proxyLogin + proxy.Listener.Addr().String() + "/"
	for name, value := range map[string]string{"HTTPS_PROXY": address, "https_proxy": address, "NO_PROXY": "", "no_proxy": ""} {
		_ = os.Setenv(name, value)
	}
	m.Run()
}

const proxyLogin = "corp%5Cann:p%40ss@"

// connectToLoopback is an HTTP proxy.
func connectToLoopback(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte(`corp\ann:p@ss`)) {
		w.WriteHeader(http.StatusProxyAuthRequired)
		return
	}
	_, port, _ := net.SplitHostPort(r.Host)
	client, _, _ := http.NewResponseController(w).Hijack()
	relay(client, port, "HTTP/1.1 200 OK\r\nVia: "+strings.Repeat("x", 2<<10)+"\r\n\r\n")
}

// relay greets a proxy's client, and joins it to a loopback port.
func relay(client net.Conn, port, greeting string) {
	defer client.Close()
	server, err := net.Dial("tcp", "127.0.0.1:"+port)
	if err != nil {
		return
	}
	defer server.Close()
	_, _ = io.WriteString(client, greeting)
	go func() { _, _ = io.Copy(server, client); _ = server.Close() }()
	_, _ = io.Copy(client, server)
}

// listen hands the first connection to a loopback port to handle.
func listen(t *testing.T, handle func(net.Conn)) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			handle(conn)
		}
	}()
	return listener.Addr().String()
}

// serve starts a server, and counts its connections.
func serve(t *testing.T, secure bool, handler http.HandlerFunc) (*httptest.Server, *atomic.Int32) {
	server, connections := httptest.NewUnstartedServer(handler), new(atomic.Int32)
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	if secure {
		server.StartTLS()
	} else {
		server.Start()
	}
	t.Cleanup(server.Close)
	return server, connections
}

// settlement is a call that must not be repeated. Like a card charge, it has the header that
// net/http takes for leave to repeat it.
func settlement(address string) Request {
	u, err := url.Parse(address)
	if err != nil {
		panic(err)
	}
	header := JSONHeader()
	header.Set("Idempotency-Key", "charge_1")
	return Request{Method: http.MethodPost, URL: u, Header: header, Body: []byte(`{}`)}
}

func post(t *testing.T, address string) (Answer, error) { return Do(t.Context(), settlement(address)) }

func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	user, password, _ := r.BasicAuth()
	w.WriteHeader(http.StatusEarlyHints)
	w.Header().Set("Retry-After", "7")
	w.Header().Set("Set-Cookie", strings.Repeat("x", 12<<10))
	_, _ = fmt.Fprintln(w, r.RequestURI, r.Header.Get("Content-Type"), r.UserAgent(), user, password)
	_ = http.NewResponseController(w).Flush() // which makes it chunked
	_, _ = w.Write(body)
}

func TestCallsArriveAsWrittenAndShareAConnection(t *testing.T) {
	for name, host := range map[string]string{"plain": "http://a:p%40ss@127.0.0.1", "TLS": "https://a:p%40ss@127.0.0.1", "proxied": "https://a:p%40ss@example.com"} {
		t.Run(name, func(t *testing.T) {
			server, connections := serve(t, name != "plain", echo)
			for range 3 {
				answer, err := post(t, fmt.Sprintf("%s:%d/a%%2Fb//c?key=%%26", host, server.Listener.Addr().(*net.TCPAddr).Port))
				if want := "/a%2Fb//c?key=%26 application/json " + UserAgent + " a p@ss\n{}"; err != nil || answer.Status != 200 || answer.RetryAfter != "7" || string(answer.Body) != want {
					t.Fatalf("got %d %q, %v", answer.Status, answer.Body, err)
				}
			}
			if connections.Load() != 1 {
				t.Errorf("three calls made %d connections", connections.Load())
			}
		})
	}
}

// A server with a short keep-alive hangs up while the backend works, between verify and settle.
func TestConnectionThatWasClosedWhileIdleCarriesNoCall(t *testing.T) {
	for _, secure := range []bool{false, true} {
		server, connections := serve(t, secure, echo)
		transport := newTransport(maxConnectionsPerHost)
		noticed := make(chan struct{})
		notice := sync.OnceFunc(func() { close(noticed) })
		transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			return &notifyingConn{Conn: conn, onClose: notice}, err
		}
		if _, err := settlement(server.URL).send(t.Context(), transport); err != nil {
			t.Fatal(err)
		}
		server.CloseClientConnections()
		<-noticed
		if _, err := settlement(server.URL).send(t.Context(), transport); err != nil || connections.Load() != 2 {
			t.Errorf("TLS %t: %v, on connection %d", secure, err, connections.Load())
		}
	}
}

func TestWrongCertificateMeansNotSent(t *testing.T) {
	server, _ := serve(t, true, func(http.ResponseWriter, *http.Request) { t.Error("the call arrived") })
	if _, err := post(t, strings.Replace(server.URL, "127.0.0.1", "localhost", 1)); !errors.Is(err, ErrNotSent) || !strings.Contains(err.Error(), "certificate") {
		t.Error(err)
	}
}

func TestUnreadableAnswerIsNeitherQuotedNorCalledUnsent(t *testing.T) {
	for name, reply := range map[string]string{
		"not HTTP":  "SECRET\r\n\r\n",
		"cut short": "HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nSECRET",
		"too large": fmt.Sprintf("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n", maxAnswerBytes+1) + strings.Repeat(" ", maxAnswerBytes+1),
	} {
		server, _ := serve(t, false, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			_, _ = io.WriteString(conn, reply)
		})
		if _, err := post(t, server.URL); !errors.Is(err, errUnreadable) || errors.Is(err, ErrNotSent) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// A reload waits for the reconciler, which may be connecting to a node that has gone silent.
func TestCancellingEndsTheConnecting(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	silent := listen(t, func(conn net.Conn) {
		cancel()
		_, _ = io.Copy(io.Discard, conn)
	})
	_, err := Do(ctx, Request{Method: http.MethodPost, URL: &url.URL{Scheme: "https", Host: silent}})
	if !errors.Is(err, ErrNotSent) || !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}

func TestEachKindOfProxy(t *testing.T) {
	server, _ := serve(t, true, echo)
	service, _ := url.Parse(server.URL)
	plain, _ := serve(t, false, connectToLoopback)
	secure, _ := serve(t, true, connectToLoopback)
	socks := listen(t, func(client net.Conn) {
		_, _ = io.CopyN(io.Discard, client, 3) // one way to log in: none
		_, _ = io.WriteString(client, "\x05\x00")
		_, _ = io.CopyN(io.Discard, client, 10) // connect to an IPv4 address
		relay(client, service.Port(), "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00")
	})
	for address, refusal := range map[string]string{
		"https://" + proxyLogin + secure.Listener.Addr().String(): "",
		"socks5://" + socks: "",
		"http://ann:SECRET@" + plain.Listener.Addr().String(): "it answered 407",
	} {
		via, _ := url.Parse(address)
		transport := newTransport(maxConnectionsPerHost)
		transport.Proxy = http.ProxyURL(via)
		answer, err := settlement(server.URL).send(t.Context(), transport)
		transport.CloseIdleConnections()
		if refusal == "" {
			if err != nil || answer.Status != 200 {
				t.Errorf("%s: got %d, %v", address, answer.Status, err)
			}
		} else if !errors.Is(err, ErrNotSent) || !strings.Contains(err.Error(), refusal) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s: %v", address, err)
		}
	}
}
