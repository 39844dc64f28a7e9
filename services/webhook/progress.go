package webhook

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const progressKind = "webhook"

// progress is how far one receiver has come. It is all that webhooks add to the journal, and its
// size is bounded: what lies past the cursor is in the journal's own records already.
type progress struct {
	Cursor journal.Cursor `json:"cursor"`
	// Pending are the records behind the cursor that are not done with.
	Pending []*pending `json:"pending,omitempty"`

	// FailingSince is when the attempts began to fail, if none has succeeded since.
	FailingSince time.Time `json:"failing_since,omitzero"`
	LastError    string    `json:"last_error,omitzero"`
	// PausedUntil is set when the receiver asks for a pause.
	PausedUntil time.Time `json:"paused_until,omitzero"`
	// DroppedAt is when an event was last given up.
	DroppedAt time.Time `json:"dropped_at,omitzero"`

	Lease lease `json:"lease,omitzero"`

	doc *journal.Document
}

// pending is a record whose event has yet to be accepted.
type pending struct {
	ID string `json:"id"`
	// Open says that it is a call that had not ended, so nobody knows yet whether it has an event.
	Open     bool      `json:"open,omitzero"`
	Tries    int       `json:"tries,omitzero"`
	FirstTry time.Time `json:"first_try,omitzero"`

	// dueAt is not stored, so a restart or a reload tries everything at once.
	dueAt time.Time
	done  bool
}

// readProgress returns journal.ErrNotFound for a receiver that the journal does not know.
func readProgress(ctx context.Context, p *pipeline.Pipeline, receiver *Receiver) (*progress, error) {
	doc, err := p.Journal().Document(ctx, p.Scope(), progressKind, receiver.key)
	if err != nil {
		return nil, err
	}
	stored := &progress{doc: doc}
	return stored, json.Unmarshal(doc.Data, stored)
}

// openProgress reads a receiver's progress, or starts it at the present.
func openProgress(ctx context.Context, p *pipeline.Pipeline, receiver *Receiver) (*progress, error) {
	stored, err := readProgress(ctx, p, receiver)
	if !errors.Is(err, journal.ErrNotFound) {
		return stored, err
	}
	fresh := &progress{
		Cursor: journal.CursorAt(p.Now()),
		doc:    &journal.Document{Scope: p.Scope(), Kind: progressKind, ID: receiver.key},
	}
	err = fresh.save(ctx, p)
	if errors.Is(err, journal.ErrStaleDocument) { // another node was first
		return readProgress(ctx, p, receiver)
	}
	return fresh, err
}

// save fails with journal.ErrStaleDocument if another sender has taken over.
func (g *progress) save(ctx context.Context, p *pipeline.Pipeline) error {
	data, err := json.Marshal(g)
	if err != nil {
		return err
	}
	g.doc.Data = data
	// A receiver that has left the configuration is forgotten, once some of its events would be missing anyway.
	g.doc.ExpiresAt = p.Now().Add(journal.KeepNotices)
	return p.Journal().Save(ctx, g.doc)
}

// waiting counts the events that have been read and not accepted.
func (g *progress) waiting() (count int) {
	for _, record := range g.Pending {
		if !record.Open {
			count++
		}
	}
	return count
}

// hasFailures reports whether an event waits for another try.
func (g *progress) hasFailures() bool {
	return slices.ContainsFunc(g.Pending, func(record *pending) bool { return record.Tries > 0 })
}

// pendingLag is the age of the oldest event that has been read and not accepted, or zero.
func (g *progress) pendingLag(now time.Time) (lag time.Duration) {
	for _, record := range g.Pending {
		if !record.Open {
			lag = max(lag, now.Sub(journal.IDTime(record.ID)))
		}
	}
	return lag
}

// lag is pendingLag, counting too what has not been read.
func (g *progress) lag(ctx context.Context, p *pipeline.Pipeline) (time.Duration, error) {
	unread, err := feedOf(p).Unread(ctx, &g.Cursor)
	return max(unread, g.pendingLag(p.Now())), err
}

func feedOf(p *pipeline.Pipeline) journal.Feed { return p.Journal().Feed(p.Config().Site, p.Mode()) }
