package mcp

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"net/http"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// A server that ends a session lets its tools run on and drops their results, so nothing would
// be charged. A session's paid runs and its end therefore exclude each other, on all nodes. Each
// first writes a lease to the journal and then looks for one of the other kind, so of two that
// begin together, at least one gives way.

// lease is what a request does in a session, as a kind of document.
type lease struct{ kind, excludes string }

var (
	runLease = lease{kind: "mcp-run", excludes: "mcp-end"}
	endLease = lease{kind: "mcp-end", excludes: "mcp-run"}
)

// leaseMargin is how long a lease outlasts its work's time-out, since the nodes' clocks differ.
const leaseMargin = time.Minute

var errSessionBusy = errors.New("the MCP session is in use")

// sessionDocument returns a new document in the group of a server's session.
func (g *Gate) sessionDocument(kind, sessionID string, lifetime time.Duration) *journal.Document {
	return &journal.Document{
		Scope:     g.pipeline.Scope(),
		Kind:      kind,
		ID:        rand.Text(),
		Group:     sessionGroup(sessionID),
		ExpiresAt: g.pipeline.Now().Add(lifetime),
	}
}

func sessionGroup(sessionID string) string {
	return hex.EncodeToString(journal.Key("mcp session", sessionID))
}

// takeLease returns the lease, or errSessionBusy. A dead node's lease expires.
// The documents beside it are written in the same commit, and remain only if it is taken.
func (g *Gate) takeLease(
	ctx context.Context, l lease, sessionID string, timeout time.Duration, beside ...*journal.Document,
) (*journal.Document, error) {
	p := g.pipeline
	doc := g.sessionDocument(l.kind, sessionID, timeout+leaseMargin)
	all := append([]*journal.Document{doc}, beside...)
	if err := p.Journal().Save(ctx, all...); err != nil {
		return nil, err
	}
	rivals, err := p.Journal().Grouped(ctx, p.Scope(), l.excludes, doc.Group, 1)
	if err == nil && len(rivals) > 0 {
		err = errSessionBusy
	}
	if err != nil {
		g.release(ctx, all...)
		return nil, err
	}
	return doc, nil
}

// release deletes documents of a session's.
func (g *Gate) release(ctx context.Context, docs ...*journal.Document) {
	for _, doc := range docs {
		doc.Delete = true
	}
	g.saveOrExpire(ctx, docs...)
}

// saveOrExpire writes a change to a session's documents that is safe to lose.
func (g *Gate) saveOrExpire(ctx context.Context, docs ...*journal.Document) {
	if err := g.pipeline.Journal().Save(context.WithoutCancel(ctx), docs...); err != nil {
		g.pipeline.Logger().Warn("ending a lease on an MCP session; it will expire", zap.Error(err))
	}
}

// endSession passes a DELETE on, unless a paid tool is running in the session.
func (g *Gate) endSession(w http.ResponseWriter, caller *pipeline.Caller) *refusal {
	id := caller.HTTP.Header.Get(sessionHeader)
	if id == "" { // a server without sessions could close the one transport that all its clients share
		return refuseToEnd(w, "There is no session to end.")
	}
	// The lease must last until the server has acted, even if the client leaves.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(caller.HTTP.Context()), g.other.Timeout)
	defer cancel()
	held, err := g.takeLease(ctx, endLease, id, g.other.Timeout)
	if errors.Is(err, errSessionBusy) {
		return refuseToEnd(w, "A paid call is running in this session. End the session once that has its answer.")
	}
	if err != nil {
		g.pipeline.Logger().Error("ending an MCP session", zap.Error(err))
		return refuseForNow()
	}

	req := g.request(caller, g.freeHeader(caller), nil)
	req.Method = http.MethodDelete
	answer := &heldAnswer{recorder: recorder{header: http.Header{}}}
	answer.events.handle = func([]byte) {}
	err = g.pipeline.Backend().Send(ctx, req, answer)
	if err != nil || ctx.Err() != nil || answer.status == 0 {
		g.failed(w, caller, nil, err) // the server may yet act, so the lease is left to expire
		return nil
	}
	g.release(ctx, held)
	_ = sendAsItCame(w, &pipeline.Result{Status: answer.status, Header: answer.header, Body: answer.body})
	return nil
}

// refuseToEnd answers 405, which is how MCP says that a client may not end its session.
func refuseToEnd(w http.ResponseWriter, why string) *refusal {
	w.Header().Set("Allow", "GET, POST")
	refused := refuse(jsonrpc.CodeInvalidRequest, "%s", why)
	refused.status = http.StatusMethodNotAllowed
	return refused
}
