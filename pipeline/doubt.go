package pipeline

import (
	"context"
	"errors"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// A result that was written whole can still be missed. This file records the signs of that. The buyer
// controls most of them, so a sign never voids a charge: it only lets the buyer's retry have the stored result.

// cancelGrace is how long after its answer a call's cancellation may still be on its way.
const cancelGrace = 2 * time.Second

// doubtMark tells the call that owns a transaction, at whatever node, to record its delivery as unconfirmed.
func doubtMark(transactionID string) journal.Mark {
	return journal.Mark{Key: journal.Key("doubt", transactionID), TransactionID: transactionID}
}

// Doubt records a sign that the buyer has missed, or will miss, a transaction's result.
// It may come from any goroutine or node, before or after the outcome is finished.
func (p *Pipeline) Doubt(ctx context.Context, transactionID, reason string) error {
	return p.reviseDelivery(ctx, transactionID,
		func(open *journal.Transaction) journal.Change {
			doubt := doubtMark(open.ID)
			doubt.ExpiresAt = p.Now().Add(journal.RetryWindow)
			change := journal.Change{Marks: []journal.Mark{doubt}}
			if key := open.RetryKey(); key != nil { // so that a retry which comes first waits for it
				change.Marks = append(change.Marks, journal.Mark{Key: key, TransactionID: open.ID})
			}
			return change
		},
		func(tx *journal.Transaction) error {
			if tx.Delivery.Status != journal.Delivered {
				return nil
			}
			tx.Doubt()
			return p.commitDecision(ctx, tx.Revise(p.Now()), journal.Event{Kind: string(journal.Unconfirmed), Detail: reason})
		})
}

// Confirm withdraws a Doubt, because the result has arrived after all.
func (p *Pipeline) Confirm(ctx context.Context, transactionID string) error {
	return p.reviseDelivery(ctx, transactionID,
		func(open *journal.Transaction) journal.Change {
			return journal.Change{Unmarks: []journal.Mark{doubtMark(open.ID)}}
		},
		func(tx *journal.Transaction) error {
			doubted := tx.Unconfirmed() || tx.Collecting() && tx.Delivery.Status == journal.Unconfirmed
			if !doubted {
				return nil
			}
			tx.Deliver(p.Now())
			change := tx.Revise(p.Now())
			change.Unmark(tx)
			return p.commitDecision(ctx, change, journal.Event{Kind: "confirmed", Detail: "the result has arrived"})
		})
}

// reviseDelivery changes a transaction that has ended. One that is open is its owner's to change, so it leaves
// word for the owner instead, and then looks again in case the owner has ended it in the meantime.
func (p *Pipeline) reviseDelivery(
	ctx context.Context, id string, word func(open *journal.Transaction) journal.Change, revise func(*journal.Transaction) error,
) error {
	leftWord := false
	for range maxRaces {
		tx, err := p.journal.Transaction(ctx, id)
		if err != nil {
			return err
		}
		// A deferred sale is still open after its delivery, but its collector allows for changes.
		inCall := tx.Open() && (!tx.Collecting() || !tx.Delivery.Written())
		switch {
		case inCall && leftWord:
			return nil
		case inCall:
			leftWord = true
			if err := p.journal.Commit(ctx, word(tx)); err != nil {
				return err
			}
		default:
			if err := revise(tx); !errors.Is(err, journal.ErrStale) {
				return err
			}
		}
	}
	return journal.ErrStale
}

// Cancel doubts the paid call that had this Request.CancelKey, if it is still running or has only just been
// answered. It reports whether there is a call with that key. A call has one from its first commit.
func (p *Pipeline) Cancel(ctx context.Context, key []byte) (found bool, err error) {
	ids, err := p.journal.Marked(ctx, key)
	if err != nil {
		return false, err
	}
	for _, id := range ids {
		tx, err := p.journal.Transaction(ctx, id)
		if err == nil && (tx.Open() || p.Now().Sub(tx.UpdatedAt) <= cancelGrace) {
			err = p.Doubt(ctx, id, "the buyer cancelled the call")
		}
		if err != nil {
			return true, err
		}
	}
	return ids != nil, nil
}

// writeDelivery commits the delivery of a result that was written whole, as unconfirmed if it has been doubted.
func (r *record) writeDelivery() error {
	doubt := doubtMark(r.tx.ID)
	pending := r.pending
	r.pending.Unmarked = [][]byte{doubt.Key}
	if err := r.write(); !errors.Is(err, journal.ErrMarked) {
		return err
	}

	r.pending = pending
	r.pending.Unmarks = append(r.pending.Unmarks, doubt)
	r.tx.Doubt()
	r.note(string(journal.Unconfirmed), "the buyer may have missed the result")
	r.pending.Marks = append(r.pending.Marks, r.tx.Revise(r.site.Now()).Marks...)
	if err := r.write(); err != nil {
		return err
	}
	r.site.observe(&Report{Transaction: r.tx, Change: string(journal.Unconfirmed)})
	return nil
}
