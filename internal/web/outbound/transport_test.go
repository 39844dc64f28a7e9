package outbound

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
)

func TestPlainServiceTakesMoreCallsAtOnceThanAHostedOne(t *testing.T) {
	const calls = 2 * maxConnectionsPerHost
	var arrived atomic.Int32
	allArrived := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		if arrived.Add(1) == calls {
			close(allArrived)
		}
		<-allArrived
	}))
	defer server.Close()
	plain, _ := url.Parse(server.URL)

	var callers sync.WaitGroup
	for range calls {
		callers.Go(func() {
			if _, err := Do(t.Context(), Request{Method: http.MethodPost, URL: plain, Body: []byte("{}")}); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()

	hosted := &url.URL{Scheme: "https", Host: plain.Host}
	if limit := transportFor(hosted, "").MaxConnsPerHost; limit != maxConnectionsPerHost {
		t.Errorf("a hosted service gets %d connections", limit)
	}
}
