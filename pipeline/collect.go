package pipeline

import (
	"context"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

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
