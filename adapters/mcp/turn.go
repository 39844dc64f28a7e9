package mcp

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"time"

	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// A client does not wait for its cancellation to arrive, so its retry can get here first. That
// retry looks just like a second purchase. So a paid call waits a little if an identical one in its
// session is running, or has only just been answered. If that one is cancelled meanwhile, the
// pipeline takes this call for its retry. If not, both are wanted, and each is charged.

const (
	callKind = "mcp-call"
	// overtakeTime is how long after a call's answer an identical one waits for its cancellation.
	overtakeTime = 500 * time.Millisecond
	// pollInterval is how often the journal is asked for what another node may have written.
	pollInterval = 50 * time.Millisecond
	// maxIdentical is how many identical calls are looked at.
	maxIdentical = 32
	// settlingTime is how long a call may outlast its time-out, while it is being settled.
	settlingTime = 5 * time.Minute
)

// turn is a paid call's place among the identical ones in its session.
type turn struct {
	call *call
	// group names those calls. It and deadline are set by the first wait.
	group    string
	deadline time.Time
}

// await is a step before each attempt to hold a payment. Its effect lets later calls find this one.
func (t *turn) await(tx *journal.Transaction) (journal.Effects, *pipeline.Problem) {
	retryKey := tx.RetryKey()
	if retryKey == nil { // the call has a key of its own, or no retry could find it
		return journal.Effects{}, nil
	}
	c := t.call
	p := c.pipeline
	if t.group == "" {
		t.group = hex.EncodeToString(journal.Key("mcp call", c.message.session.client, string(retryKey)))
		t.deadline = time.Now().Add(p.Config().Patience)
	}

	ctx := c.req.Context()
	for time.Now().Before(t.deadline) {
		wait, err := t.mustWait(ctx, retryKey)
		if err != nil {
			p.Logger().Debug("looking for identical MCP calls", zap.Error(err))
			return journal.Effects{}, refuseForNow().problem
		}
		if !wait {
			break
		}
		time.Sleep(pollInterval)
		if c.req.Caller.Gone() {
			return journal.Effects{}, pipeline.NewProblem(pipeline.Unavailable, "The call was cancelled. Nothing was charged.")
		}
	}

	entry := &journal.Document{
		Scope: p.Scope(), Kind: callKind, ID: rand.Text(), Group: t.group, Data: []byte(tx.ID),
		ExpiresAt: p.Now().Add(c.req.Capability.Timeout + settlingTime),
	}
	return journal.Effects{Documents: []*journal.Document{entry}}, nil
}

// mustWait reports whether an identical call may yet be cancelled, and none has been.
func (t *turn) mustWait(ctx context.Context, retryKey []byte) (bool, error) {
	// The journal does not show a call that came at the same moment, and is about to commit.
	first, _ := t.call.calling.LoadOrStore(t.group, t)
	if first == t {
		if recent, err := t.hasRecent(ctx); !recent {
			return false, err
		}
	}
	missed, err := t.call.pipeline.Journal().Marked(ctx, retryKey)
	return len(missed) == 0, err
}

// hasRecent reports whether an identical call is running or has only just been answered, at any node.
// It deletes the entries of those that are over.
func (t *turn) hasRecent(ctx context.Context) (bool, error) {
	p := t.call.pipeline
	entries, err := p.Journal().Grouped(ctx, p.Scope(), callKind, t.group, maxIdentical)
	if err != nil || len(entries) == 0 {
		return false, err
	}
	for _, entry := range entries {
		tx, err := p.Journal().Transaction(ctx, string(entry.Data))
		if err != nil {
			return false, err
		}
		justAnswered := tx.Delivery.Status == journal.Delivered && p.Now().Sub(tx.UpdatedAt) < overtakeTime
		running := tx.Open() && !tx.Delivery.Written()
		if running || justAnswered {
			return true, nil
		}
		entry.Delete = true
	}
	_ = p.Journal().Save(ctx, entries...)    // another node may have been first, and they expire anyway
	return len(entries) == maxIdentical, nil // there may be more
}

func (t *turn) leave() { t.call.calling.CompareAndDelete(t.group, t) }
