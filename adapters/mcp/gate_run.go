package mcp

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// gatedRun is a paid call's run at the merchant's server. It relays what the tool says to the buyer on
// the way. A log or a request could carry the result, so the payment is captured before the first of those.
type gatedRun struct {
	gate    *Gate
	message *message
	stream  *callStream

	// The rest is set by exchange.
	run *pipeline.Run
	// abort ends the exchange.
	abort func()
	// lease and unpaid are the run's documents, if the server keeps a session.
	lease, unpaid *journal.Document
	// notSent says that the request never reached the server.
	notSent bool

	mu         sync.Mutex
	captured   bool
	captureErr error
}

// exchange sends the call to the server, and holds its response.
func (r *gatedRun) exchange(ctx context.Context, run *pipeline.Run, req *pipeline.BackendRequest) (*pipeline.Result, error) {
	ctx, abort := context.WithCancel(ctx)
	defer abort()
	r.run = run
	r.abort = abort

	stopWatching := func() {}
	if r.message.session.server != "" {
		// Clients do not wait for their stream to open, so a first call could overtake it.
		time.Sleep(min(time.Until(r.message.session.listensBy), openingTime))
		if err := r.enterSession(ctx); err != nil {
			return nil, fmt.Errorf("%w: %w", pipeline.ErrNotSent, err)
		}
		stopWatching = every(requestPollInterval, func() { r.captureIfAsked(ctx) })
	}
	r.stream.setServerReports(true)
	answer, err := r.gate.exchange(ctx, req, r.message, func(event object) bool { return r.relay(ctx, event) })
	r.stream.setServerReports(false)
	stopWatching()

	r.notSent = errors.Is(err, pipeline.ErrNotSent)
	if r.captureErr != nil {
		return nil, r.captureErr
	}
	return answer, err
}

// relay passes on a message from the call's own stream, if it may, and reports whether it has.
func (r *gatedRun) relay(ctx context.Context, event object) bool {
	method := event.text("method")
	switch {
	case !r.stream.accepted, method == "ping": // the gate answers a ping itself
		return false
	case method == methodProgress:
		return r.relayProgress(event)
	case r.gate.isHarmless(event) && !event.has("id"), r.isCaptured():
		return r.stream.send(encode(event))
	case method != methodLog && !event.has("id"): // nothing else is worth an early charge
		return false
	case r.run.Request.Context().Err() != nil: // and nor is a message that nobody will get
		return false
	}
	if err := r.capture(ctx); err != nil {
		return false
	}
	return r.stream.send(encode(event))
}

func (r *gatedRun) relayProgress(event object) bool {
	p, err := readProgress(event)
	if err != nil {
		return false
	}
	if !r.isCaptured() {
		p.Message = ""
	}
	r.stream.sendProgress(p)
	return true
}

func (r *gatedRun) isCaptured() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.captured
}

// capture settles the payment, once. If that fails, the run is given up.
func (r *gatedRun) capture(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.captured || r.captureErr != nil {
		return r.captureErr
	}
	r.stream.setServerReports(false)
	r.captureErr = r.run.CaptureNow()
	r.stream.setServerReports(true)
	if r.captureErr != nil {
		r.abort()
		return r.captureErr
	}
	r.captured = true
	if r.unpaid != nil {
		r.gate.release(ctx, r.unpaid)
		r.unpaid = nil
	}
	return nil
}
