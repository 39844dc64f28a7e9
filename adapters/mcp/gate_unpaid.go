package mcp

import (
	"context"
	"maps"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Many servers send a tool's requests (sampling, elicitation, roots) on the session's GET stream. Such a
// request does not say which call it belongs to, and the stream may be at another node than the call.
// So it is relayed only once every run that could have made it has been paid for.
//
// Each paid run keeps a document in its session until it is paid for. The stream's node writes that
// a request is waiting, the runs see that and capture their payments, and their documents go.

const (
	unpaidKind  = "mcp-unpaid"
	requestKind = "mcp-request"

	// unpaidLifetime is how long a run that was never paid for is remembered.
	unpaidLifetime = 24 * time.Hour
	// maxUnpaid is how many such runs a session may have before its requests are all declined.
	maxUnpaid = 256
	// requestPollInterval is how often a run looks for a waiting request.
	requestPollInterval = 200 * time.Millisecond
	// transitTime allows for a message's way from the server, and for the nodes' clocks.
	transitTime = time.Second
)

// unpaidRun is the document of a run that has not been paid for.
type unpaidRun struct {
	// Until is when the run was given up, or will have been. The tool may be running still.
	Until time.Time `json:"until"`
	// FailedAt, unless zero, is when the server answered that the tool had failed. It says nothing after that.
	FailedAt time.Time `json:"failedAt,omitzero"`
}

// enterSession takes the run's lease, and records that it is unpaid.
func (r *gatedRun) enterSession(ctx context.Context) error {
	g := r.gate
	sessionID := r.message.session.server
	timeout := r.run.Request.Capability.Timeout
	unpaid := g.sessionDocument(unpaidKind, sessionID, timeout+unpaidLifetime)
	unpaid.Data = encode(unpaidRun{Until: g.pipeline.Now().Add(timeout + leaseMargin)})
	lease, err := g.takeLease(ctx, runLease, sessionID, timeout, unpaid)
	if err != nil {
		return err
	}
	r.lease = lease
	r.unpaid = unpaid
	return nil
}

// leaveSession ends the run's lease, and records whether it was paid for.
func (r *gatedRun) leaveSession(ctx context.Context, out *pipeline.Outcome) {
	g := r.gate
	if r.lease == nil {
		return
	}
	if r.unpaid == nil {
		g.release(ctx, r.lease)
		return
	}
	if r.notSent || out.Problem == nil && !out.Result.Declined {
		g.release(ctx, r.lease, r.unpaid)
		return
	}
	ended := unpaidRun{Until: g.pipeline.Now()}
	if out.Problem == nil {
		ended.FailedAt = ended.Until
	}
	r.unpaid.Data = encode(ended)
	r.lease.Delete = true
	g.saveOrExpire(ctx, r.lease, r.unpaid)
}

// captureIfAsked captures the payment if a request is waiting on the session's stream.
func (r *gatedRun) captureIfAsked(ctx context.Context) {
	if r.isCaptured() {
		return
	}
	p := r.gate.pipeline
	waiting, err := p.Journal().Grouped(ctx, p.Scope(), requestKind, r.lease.Group, 1)
	if err == nil && len(waiting) > 0 {
		_ = r.capture(ctx) // exchange returns the error
	}
}

// settleSession has the session's running calls paid for. It reports whether the client
// may then see a request that the server sent at a time that is no earlier than sent.
func (g *Gate) settleSession(ctx context.Context, sessionID string, sent time.Time) bool {
	running, clean := g.unpaidRuns(ctx, sessionID, sent)
	if !clean || len(running) == 0 {
		return clean
	}
	request := g.sessionDocument(requestKind, sessionID, leaseMargin)
	if err := g.pipeline.Journal().Save(ctx, request); err != nil {
		return false
	}
	defer g.release(ctx, request)

	for {
		time.Sleep(pollInterval)
		still, clean := g.unpaidRuns(ctx, sessionID, sent)
		if !clean {
			return false
		}
		// A run that has begun since cannot have made the request.
		maps.DeleteFunc(running, func(id string, _ bool) bool { return !still[id] })
		if len(running) == 0 {
			return true
		}
	}
}

// unpaidRuns returns the ids of the session's runs that can still be paid for. clean
// says that no run that will never be paid for could have sent a message at or after sent.
func (g *Gate) unpaidRuns(ctx context.Context, sessionID string, sent time.Time) (running map[string]bool, clean bool) {
	p := g.pipeline
	docs, err := p.Journal().Grouped(ctx, p.Scope(), unpaidKind, sessionGroup(sessionID), maxUnpaid)
	if err != nil || len(docs) == maxUnpaid {
		return nil, false
	}
	running = map[string]bool{}
	for _, doc := range docs {
		var run unpaidRun
		if err := json.Unmarshal(doc.Data, &run); err != nil {
			return nil, false
		}
		switch {
		case !run.FailedAt.IsZero() && run.FailedAt.Add(transitTime).Before(sent):
		case run.Until.After(p.Now()):
			running[doc.ID] = true
		default:
			return nil, false
		}
	}
	return running, true
}
