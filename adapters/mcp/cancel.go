package mcp

import (
	"context"
	"encoding/hex"
	"errors"
	"hash/maphash"
	"net/netip"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// A client that gives up on a call sends a cancellation, leaves its request open, and ignores the answer.
// The run goes on and is charged, but the sale is unconfirmed, so the client's retry gets the stored result.
//
// A cancellation can also come before its call holds a payment, and at another node. It then leaves
// a note in the journal. The call looks for one before it holds anything, and again before it answers.

const (
	noteKind = "mcp-cancel"
	// noteLifetime covers a wallet that waits for its owner, and then sends the call under the same id.
	noteLifetime = 5 * time.Minute

	// Anyone can open a session and cancel, so notes are rationed. Clients share a fixed number of allowances.
	noteAllowances = 64
	notesPerSecond = 2
	noteBurst      = 256

	// commitTime is how long a call that has just missed a note may take to hold its payment.
	commitTime = 100 * time.Millisecond
)

// cancellations connects notifications/cancelled with the paid calls that they name.
type cancellations struct {
	pipeline   *pipeline.Pipeline
	seed       maphash.Seed
	allowances [noteAllowances]*rate.Limiter
}

func newCancellations(p *pipeline.Pipeline) *cancellations {
	c := &cancellations{pipeline: p, seed: maphash.MakeSeed()}
	for i := range c.allowances {
		c.allowances[i] = rate.NewLimiter(notesPerSecond, noteBurst)
	}
	return c
}

// key names a request. It is nil outside a session, since every client's ids begin at the same number.
func (c *cancellations) key(session openSession, id raw) []byte {
	if session.client == "" || !isID(id) {
		return nil
	}
	name := string(id)
	if text, err := jsontext.AppendUnquote(nil, id); err == nil { // however it was escaped
		name = `"` + string(text)
	}
	return journal.Key("mcp request", c.pipeline.Scope(), session.client, name)
}

// receive acts on a cancellation.
func (c *cancellations) receive(caller *pipeline.Caller, m *message) {
	key := c.key(m.session, m.params["requestId"])
	if key == nil {
		return
	}
	ctx := context.WithoutCancel(caller.HTTP.Context()) // a client may hang up once it has sent it
	if err := c.cancel(ctx, key, caller.Client()); err != nil {
		c.pipeline.Logger().Warn("recording an MCP cancellation", zap.Error(err))
	}
}

func (c *cancellations) cancel(ctx context.Context, key []byte, client netip.Addr) error {
	p := c.pipeline
	found, err := p.Cancel(ctx, key)
	if found || err != nil {
		return err
	}
	allowance := c.allowances[maphash.Comparable(c.seed, client)%noteAllowances]
	if !allowance.Allow() {
		return nil
	}
	note := &journal.Document{
		Scope: p.Scope(), Kind: noteKind, ID: hex.EncodeToString(key), ExpiresAt: p.Now().Add(noteLifetime),
	}
	err = p.Journal().Save(ctx, note)
	if errors.Is(err, journal.ErrStaleDocument) { // it was cancelled before
		return nil
	}
	if err != nil {
		return err
	}
	time.Sleep(commitTime)
	_, err = p.Cancel(ctx, key)
	return err
}

// noted reports whether a call was cancelled before it held a payment.
func (c *cancellations) noted(req *pipeline.Request) bool {
	p := c.pipeline
	_, err := p.Journal().Document(req.Context(), p.Scope(), noteKind, hex.EncodeToString(req.CancelKey))
	return err == nil
}

// watch lets a request be cancelled.
func (c *cancellations) watch(req *pipeline.Request, key []byte) {
	req.CancelKey = key
	closed := req.Caller.Gone
	req.Caller.Gone = func() bool {
		return closed != nil && closed() || c.noted(req)
	}
}

// catchUp applies a cancellation that came just as the call was holding its payment.
func (c *cancellations) catchUp(req *pipeline.Request, out *pipeline.Outcome) {
	if out.Transaction == nil || out.Problem != nil || !c.noted(req) {
		return
	}
	if _, err := c.pipeline.Cancel(context.WithoutCancel(req.Context()), req.CancelKey); err != nil {
		c.pipeline.Logger().Warn("recording an MCP cancellation", zap.Error(err))
	}
}
