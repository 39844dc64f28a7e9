package pipeline

import (
	"errors"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/memory"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// This file records a delivery. Only this process knows that the buyer has been served, and
// without the record the sale would be listed as owed. So it is the one write that is repeated.

// deliveryRetryPause is the wait between attempts while the journal is away.
const deliveryRetryPause = 250 * time.Millisecond

// recordDelivery commits the conclusion of a call whose result was written whole, and then lets go of it.
func (r *record) recordDelivery() {
	result := r.pending.Result
	if result == nil || len(result.Body) <= memory.Negligible {
		go r.keepRecordingDelivery() // nobody needs to wait for this to reach the disk
		return
	}
	// A large result can be stored only while the request still has room for it.
	if err := r.tryRecordingDelivery(); !errors.Is(err, journal.ErrAway) {
		r.endDelivery(err)
		return
	}
	r.pending.Result = nil
	go r.keepRecordingDelivery()
}

// keepRecordingDelivery tries until the journal is back, or the process is stopping. No new
// sale begins in the meantime, so the calls that wait here are those that were in flight.
func (r *record) keepRecordingDelivery() {
	err := r.tryRecordingDelivery()
	for errors.Is(err, journal.ErrAway) && !r.site.journal.Closing() {
		time.Sleep(deliveryRetryPause)
		err = r.tryRecordingDelivery()
	}
	r.endDelivery(err)
}

// tryRecordingDelivery leaves the change pending if it fails. The transaction's version makes a repeat safe.
func (r *record) tryRecordingDelivery() error {
	pending := r.pending
	err := r.writeDelivery()
	if errors.Is(err, journal.ErrStale) {
		err = r.deliverRecovered()
	}
	if err != nil {
		r.pending = pending
	}
	return err
}

// deliverRecovered corrects a transaction that another node has recovered as owed. It
// changes nothing if an earlier attempt was committed after all.
func (r *record) deliverRecovered() error {
	tx, err := r.site.journal.Transaction(r.ctx, r.tx.ID)
	if err != nil {
		return err
	}
	if tx.Delivery.Written() {
		return nil
	}
	if !tx.Owed() || tx.Payment.Refunding {
		return journal.ErrStale
	}
	doubts, err := r.site.journal.Marked(r.ctx, doubtMark(tx.ID).Key)
	if err != nil {
		return err
	}
	tx.Execution = r.tx.Execution
	tx.Deliver(r.tx.Delivery.At)
	if len(doubts) > 0 {
		tx.Doubt()
	}
	change := tx.Conclude(r.site.Now())
	if len(doubts) == 0 {
		change.Unmark(tx)
	}
	return r.site.commitDecision(r.ctx, change, journal.Event{Kind: "delivered", Detail: "recorded late, by the node that served it"})
}

func (r *record) endDelivery(err error) {
	if err != nil {
		r.logUnrecorded(err)
	}
	r.letGo()
}
