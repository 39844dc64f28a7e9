package pipeline

import (
	"bytes"
	"context"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// Accompany adds what a repeat of the call would get beside the rail's receipt, to an answer that
// a channel gives from its own records: the authorizer's receipt and, with a result, whatever
// the capability encloses. req must be the purchase's own for that, down to its forwarded headers.
func (p *Pipeline) Accompany(req *Request, tx *journal.Transaction, result *Result, to *Wire) error {
	if authorizer := req.Capability.Authorizer; authorizer != nil {
		authorizer.Receipt(req, tx, to)
	}
	if result == nil || req.Capability.Encloser == nil {
		return nil
	}
	if _, fingerprint := p.forwarded(req); !bytes.Equal(fingerprint, tx.Fingerprint) {
		return nil
	}
	return req.Capability.Encloser.Enclose(req, tx, result, to)
}

// Collected records that the buyer has fetched an owed purchase's stored result
// by the channel's own means, such as a task's id, instead of repeating the call.
func (p *Pipeline) Collected(ctx context.Context, tx *journal.Transaction, channel string) error {
	if !tx.Owed() {
		return nil
	}
	tx.Delivery = journal.Delivery{Status: journal.Delivered, At: p.Now()}
	change := tx.Conclude(p.Now())
	if key := tx.RetryKey(); key != nil {
		change.Unmarks = append(change.Unmarks, journal.Mark{Key: key, TransactionID: tx.ID})
	}
	return p.record(ctx, change, journal.Event{Kind: "collected", Detail: "by " + channel}, false)
}
