package outbound

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const streamsPerConnection = 100

// serveVersion starts a TLS server that speaks one major version of HTTP, and counts its connections.
func serveVersion(t *testing.T, version int, handler http.HandlerFunc) (*httptest.Server, *atomic.Int32) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor != version {
			t.Errorf("the call came by %s", r.Proto)
		}
		_, _ = io.Copy(io.Discard, r.Body)
		handler(w, r)
	}))
	connections := new(atomic.Int32)
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	server.EnableHTTP2 = version == 2
	server.Config.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: streamsPerConnection}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server, connections
}

func TestSettlementThatIsDroppedIsNeitherRepeatedNorCalledUnsent(t *testing.T) {
	for _, version := range []int{1, 2} {
		for _, body := range []string{`{}`, ``} {
			var calls atomic.Int32
			server, _ := serveVersion(t, version, func(http.ResponseWriter, *http.Request) {
				if calls.Add(1) == 2 { // net/http repeats only on a connection that has been used
					panic(http.ErrAbortHandler)
				}
			})
			call := settlement(server.URL)
			call.Body = []byte(body)
			if _, err := Do(t.Context(), call); err != nil {
				t.Fatal(err)
			}
			if _, err := Do(t.Context(), call); err == nil || errors.Is(err, ErrNotSent) || calls.Load() != 2 {
				t.Errorf("HTTP/%d with the body %q: %v, after %d calls", version, body, err, calls.Load())
			}
		}
	}
}

func TestCallPastTheLimitWaitsAndIsNotSent(t *testing.T) {
	const limit = 2
	for version, capacity := range map[int]int{1: limit, 2: limit * streamsPerConnection} {
		arrived, release := make(chan struct{}, capacity+1), make(chan struct{})
		server, connections := serveVersion(t, version, func(http.ResponseWriter, *http.Request) {
			arrived <- struct{}{}
			<-release
		})
		transport := newTransport(limit)
		var crowd sync.WaitGroup
		for range capacity {
			crowd.Go(func() {
				if _, err := settlement(server.URL).send(t.Context(), transport); err != nil {
					t.Errorf("HTTP/%d: %v", version, err)
				}
			})
			<-arrived
		}

		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		_, err := settlement(server.URL).send(ctx, transport)
		cancel()
		if !errors.Is(err, ErrNotSent) || connections.Load() != limit {
			t.Errorf("HTTP/%d: the call that waited got %v, with %d connections", version, err, connections.Load())
		}
		close(release)
		crowd.Wait()
		if len(arrived) != 0 {
			t.Errorf("HTTP/%d: the call that had given up arrived", version)
		}
	}
}

func TestCrowdIsServedOnceEach(t *testing.T) {
	const size = 5 * streamsPerConnection
	for _, version := range []int{1, 2} {
		var calls atomic.Int32
		server, _ := serveVersion(t, version, func(http.ResponseWriter, *http.Request) { calls.Add(1) })
		var crowd sync.WaitGroup
		for range size {
			crowd.Go(func() {
				if _, err := post(t, server.URL); err != nil {
					t.Errorf("HTTP/%d: %v", version, err)
				}
			})
		}
		crowd.Wait()
		if calls.Load() != size {
			t.Errorf("HTTP/%d: %d of %d calls arrived", version, calls.Load(), size)
		}
	}
}

// lateTransport fails at once, and keeps the request, as net/http's writer does for a moment.
type lateTransport struct{ kept *http.Request }

func (l *lateTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	l.kept = req
	return nil, context.DeadlineExceeded
}

func TestCallThatWasReportedUnsentCannotLeaveLater(t *testing.T) {
	transport := new(lateTransport)
	if _, err := settlement("http://127.0.0.1:1").send(t.Context(), transport); !errors.Is(err, ErrNotSent) {
		t.Fatal(err)
	}
	if body, err := io.ReadAll(transport.kept.Body); len(body) != 0 || err == nil {
		t.Errorf("the transport could still read %q, %v", body, err)
	}
}
