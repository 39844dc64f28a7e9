package main

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"time"
)

// The receivers share the facilitator's listener.
const (
	livePath   = "/webhooks/live"
	silentPath = "/webhooks/silent"
	// catchUpTime is how long a receiver may take, after a run, to have every event.
	catchUpTime = time.Minute
)

// withReceiver is the x402 shop with a webhook.
func withReceiver(path string) gateway {
	secret := "whsec_" + base64.StdEncoding.EncodeToString([]byte(filler[:32]))
	return shop("x402", "webhook ${FACILITATOR}"+path+" "+secret)
}

// withReceivers adds two receivers to a handler: one that counts distinct events, and one that never answers.
func (s *services) withReceivers(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case livePath:
			_, _ = io.Copy(io.Discard, r.Body)
			if _, again := s.announced.LoadOrStore(r.Header.Get("Webhook-Id"), true); !again {
				s.events.Add(1)
			}
		case silentPath:
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// awaitEvents returns an error unless the receiver gets so many events.
func (s *services) awaitEvents(ctx context.Context, want int64) error {
	deadline := time.Now().Add(catchUpTime)
	for s.events.Load() < want && time.Now().Before(deadline) && ctx.Err() == nil {
		time.Sleep(50 * time.Millisecond)
	}
	if got := s.events.Load(); got != want {
		return fmt.Errorf("the receiver got %d events of %d", got, want)
	}
	return nil
}
