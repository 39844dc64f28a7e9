package e2e

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
	"golang.org/x/sys/unix"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

var httpVersions = []int{1, 2, 3}

// secureShop is a gateway that speaks one version of HTTP with its buyer, over TLS.
type secureShop struct {
	*testbed.Bed
	t       *testing.T
	version int
	address string
	roots   *x509.CertPool
	journal *journal.Journal
}

// startSecureShop starts a site with these directives, and these lines in its agent_commerce block.
func startSecureShop(t *testing.T, version int, directives, lines string) secureShop {
	t.Parallel()
	bed := testbed.New(t)
	s := secureShop{Bed: bed, t: t, version: version, address: bed.FreeAddr(), roots: x509.NewCertPool()}

	lender := httptest.NewTLSServer(nil) // of a certificate for 127.0.0.1
	lender.Close()
	s.roots.AddCert(lender.Certificate())
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	s.check(err)
	bed.WriteFile("cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw})))
	bed.WriteFile("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))

	bed.Start("https://" + s.address + ` {
		tls cert.pem key.pem
		` + directives + `
		agent_commerce {
			journal sqlite {$JOURNAL}
			` + lines + `
		}
		reverse_proxy {$BACKEND}
	}`)
	s.journal = bed.OpenJournal()
	t.Cleanup(func() { _ = s.journal.Close() })
	return s
}

func (s secureShop) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s secureShop) request(method, path string) buyer.Request {
	return buyer.NewRequest(method, "https://"+s.address+path, "")
}

// send makes a call over a sound link of its own.
func (s secureShop) send(call buyer.Request) *buyer.Response {
	s.t.Helper()
	l := s.connect()
	defer l.close()
	res, err := l.send(call)
	s.check(err)
	return res
}

func (s secureShop) paid(call buyer.Request) buyer.Request {
	s.t.Helper()
	proof, err := s.Wallet.X402(s.send(call))
	s.check(err)
	return call.With(proof)
}

func (s secureShop) buyCredit() creditAccount {
	s.t.Helper()
	res := s.send(s.paid(s.request(http.MethodPost, creditPath+"/starter")))
	s.Expect(res, http.StatusOK, "")
	return creditAccount{token: res.Body.Get("token")}
}

func (s secureShop) transactions() []*journal.Transaction {
	s.t.Helper()
	all, err := s.journal.Transactions(s.t.Context(), journal.Filter{})
	s.check(err)
	return all
}

// hasSign reports whether the retry of some purchase would find it.
func (s secureShop) hasSign() bool {
	s.t.Helper()
	return slices.ContainsFunc(s.transactions(), func(tx *journal.Transaction) bool {
		marked, err := s.journal.Marked(s.t.Context(), tx.RetryKey())
		s.check(err)
		return marked != nil
	})
}

func (s secureShop) awaitSign() {
	s.t.Helper()
	s.Eventually("a sign that the buyer missed the result", s.hasSign)
}

func (s secureShop) awaitNoSign() {
	s.t.Helper()
	s.Eventually("the delivery's record", func() bool { return !s.hasSign() })
}

// expectAllDelivered stops the gateway, which ends every watch, and reads the journal.
func (s secureShop) expectAllDelivered() {
	s.t.Helper()
	s.Stop()
	for _, tx := range s.transactions() {
		if tx.Delivery.Status != journal.Delivered {
			s.t.Errorf("%s is %s", tx.Capability, tx.Delivery.Status)
		}
	}
}

// buyerLink is one connection to the gateway, which can stop in mid-answer.
type buyerLink struct {
	transport http.RoundTripper
	version   int
	tcp       *net.TCPConn
	quic      *quic.Conn

	// allowance is how many more bytes the buyer takes in. stopped is closed when it has run out.
	allowance atomic.Int64
	stopped   chan struct{}
	stop      func()
	resumed   chan struct{}
	resume    func()
	// muted drops a QUIC link's packets, both ways.
	muted atomic.Bool
}

func (s secureShop) connect() *buyerLink {
	s.t.Helper()
	l := &buyerLink{version: s.version, stopped: make(chan struct{}), resumed: make(chan struct{})}
	l.allowance.Store(math.MaxInt64)
	l.stop = sync.OnceFunc(func() { close(l.stopped) })
	l.resume = sync.OnceFunc(func() { close(l.resumed) })
	config := &tls.Config{RootCAs: s.roots, ServerName: "127.0.0.1"}

	if s.version == 3 {
		socket, err := net.ListenPacket("udp", "127.0.0.1:0")
		s.check(err)
		s.t.Cleanup(func() { _ = socket.Close() })
		remote, err := net.ResolveUDPAddr("udp", s.address)
		s.check(err)
		config.NextProtos = []string{http3.NextProtoH3}
		l.quic, err = quic.Dial(s.t.Context(), linkPackets{socket, l}, remote, config, nil)
		s.check(err)
		l.transport = new(http3.Transport).NewClientConn(l.quic)
	} else {
		conn, err := net.Dial("tcp", s.address)
		s.check(err)
		l.tcp = conn.(*net.TCPConn)
		s.check(l.tcp.SetReadBuffer(128 << 10)) // or the kernel could take in a whole result for a buyer who has stopped
		protocols := new(http.Protocols)
		protocols.SetHTTP1(s.version == 1)
		protocols.SetHTTP2(s.version == 2)
		l.transport = &http.Transport{
			TLSClientConfig: config, Protocols: protocols,
			DialContext: func(context.Context, string, string) (net.Conn, error) { return linkStream{conn, l}, nil },
		}
	}
	s.t.Cleanup(l.close)
	return l
}

func (l *buyerLink) send(call buyer.Request) (*buyer.Response, error) {
	req, err := http.NewRequest(call.Method, call.URL, bytes.NewReader(call.Body))
	if err != nil {
		return nil, err
	}
	req.Header = call.Header
	res, err := l.transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer res.Body.Close()
	if res.ProtoMajor != l.version {
		return nil, errors.New("the answer came over " + res.Proto)
	}
	body, err := io.ReadAll(res.Body)
	return &buyer.Response{Status: res.StatusCode, Header: res.Header, Body: body}, err
}

// begin sends a call in the background. The channel gets the error of reading its answer.
func (l *buyerLink) begin(call buyer.Request) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := l.send(call)
		done <- err
	}()
	return done
}

// goSilent has the buyer's end drop every packet, as a dead link does.
func (l *buyerLink) goSilent() error {
	if l.tcp == nil {
		l.muted.Store(true)
		return nil
	}
	raw, err := l.tcp.SyscallConn()
	if err != nil {
		return err
	}
	dropAll := &unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
	closed := raw.Control(func(socket uintptr) {
		err = unix.SetsockoptSockFprog(int(socket), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, dropAll)
	})
	return errors.Join(closed, err)
}

// close is a TCP reset if anything is unread.
func (l *buyerLink) close() {
	if l.tcp != nil {
		_ = l.tcp.Close()
		l.resume()
		return
	}
	l.muted.Store(false)
	l.resume()
	_ = l.quic.CloseWithError(quic.ApplicationErrorCode(http3.ErrCodeNoError), "")
}

// reset closes without a FIN, as some proxies always do.
func (l *buyerLink) reset() {
	if l.tcp != nil {
		_ = l.tcp.SetLinger(0)
	}
	l.close()
}

// awaitAllowance stops the buyer, if its allowance has run out, until it is resumed.
func (l *buyerLink) awaitAllowance() {
	if l.allowance.Load() <= 0 {
		l.stop()
		<-l.resumed
	}
}

type linkStream struct {
	net.Conn
	link *buyerLink
}

func (c linkStream) Read(into []byte) (int, error) {
	c.link.awaitAllowance()
	n, err := c.Conn.Read(into)
	c.link.allowance.Add(int64(-n))
	return n, err
}

type linkPackets struct {
	net.PacketConn
	link *buyerLink
}

func (c linkPackets) ReadFrom(into []byte) (int, net.Addr, error) {
	for {
		c.link.awaitAllowance()
		n, from, err := c.PacketConn.ReadFrom(into)
		if err != nil || !c.link.muted.Load() {
			c.link.allowance.Add(int64(-n))
			return n, from, err
		}
	}
}

func (c linkPackets) WriteTo(packet []byte, to net.Addr) (int, error) {
	if c.link.muted.Load() {
		return len(packet), nil
	}
	return c.PacketConn.WriteTo(packet, to)
}
