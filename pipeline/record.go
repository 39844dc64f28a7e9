package pipeline

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// record is a call's hold on a transaction. Steps add to its pending change,
// and commit only when an intent must be on disk, so a sale needs few commits.
type record struct {
	site   *Pipeline
	ctx    context.Context
	report *Report

	tx      *journal.Transaction
	pending journal.Change
	// firstOfKey says that no run before this one has used the backend key.
	firstOfKey bool

	// release is nil unless this call owns the transaction.
	release func()
	// abandoned says that a commit failed, which leaves the transaction to recovery.
	abandoned bool
	// stopWatching ends watchConnection. It does nothing the second time.
	stopWatching func()
}

func (s *sale) newRecord(tx *journal.Transaction) *record {
	return &record{site: s.site, ctx: s.ctx, report: s.report, tx: tx, stopWatching: func() {}}
}

// own makes this call the transaction's owner, and commits what is pending.
func (s *sale) own(r *record) error {
	if r.tx.Version > 0 { // a doubt was about an earlier call's delivery
		r.pending.Unmarks = append(r.pending.Unmarks, doubtMark(r.tx.ID))
	}
	if key := s.req.CancelKey; key != nil {
		expires := s.site.Now().Add(s.req.Capability.Timeout + journal.RetryWindow)
		r.pending.Marks = append(r.pending.Marks, journal.Mark{Key: key, TransactionID: r.tx.ID, ExpiresAt: expires})
	}
	r.release = s.site.journal.Own(r.tx)
	if err := r.write(); err != nil {
		r.letGo()
		return err
	}
	s.record = r
	s.report.Transaction = r.tx
	r.watchConnection(s.req.Context())
	return nil
}

// owned reports whether the call is still working on a transaction.
func (r *record) owned() bool { return r != nil && r.release != nil }

func (r *record) letGo() {
	r.stopWatching()
	r.release()
	r.release = nil
}

// watchConnection marks the transaction as soon as the buyer's connection closes,
// so that a retry which comes before this call has ended finds it.
func (r *record) watchConnection(buyer context.Context) {
	mark := journal.Mark{Key: r.tx.RetryKey(), TransactionID: r.tx.ID}
	if mark.Key == nil {
		return
	}
	var stopped atomic.Bool
	written := make(chan struct{})
	stop := context.AfterFunc(buyer, func() {
		defer close(written)
		for {
			err := r.site.journal.Commit(r.ctx, journal.Change{Marks: []journal.Mark{mark}})
			if !errors.Is(err, journal.ErrAway) || stopped.Load() {
				return
			}
			time.Sleep(100 * time.Millisecond)
		}
	})
	r.stopWatching = func() {
		r.stopWatching = func() {}
		stopped.Store(true)
		if !stop() {
			<-written // so that no mark lands after the conclusion
		}
	}
}

// note adds an event to the transaction's timeline.
func (r *record) note(kind, detail string) {
	r.pending.Events = append(r.pending.Events, journal.Event{Kind: kind, Detail: detail})
}

// markForRetry lets the payer's retry find the transaction while it is still open, from the next commit.
func (r *record) markForRetry() {
	if key := r.tx.RetryKey(); key != nil {
		r.pending.Marks = append(r.pending.Marks, journal.Mark{Key: key, TransactionID: r.tx.ID})
	}
}

func (r *record) beginRun() { r.firstOfKey = r.tx.BeginRun() }

// write commits the transaction with whatever is pending.
func (r *record) write() error {
	change := r.pending
	change.Transaction = r.tx
	r.pending = journal.Change{}

	start := time.Now()
	err := r.site.journal.Commit(r.ctx, change)
	r.report.Journal += time.Since(start)
	return err
}

// commit is write, and abandons the transaction if that fails.
func (r *record) commit() *Problem {
	if err := r.write(); err != nil {
		return r.abandon(err)
	}
	return nil
}

// commitBeforeDelivery writes what must be on disk before any of the result
// leaves: the settlement, and guests' effects. The rest can wait for the conclusion.
func (r *record) commitBeforeDelivery() *Problem {
	if !r.tx.NewlySettled() && r.pending.Effects.Empty() {
		return nil
	}
	return r.commit()
}

// addConclusion notes, for the next commit, that this call is done with the transaction.
func (r *record) addConclusion() {
	r.stopWatching()
	end := r.tx.Conclude(r.site.Now())
	r.pending.Marks = append(r.pending.Marks, end.Marks...)
	r.pending.Unmarks = append(r.pending.Unmarks, end.Unmarks...)
}

// conclude ends the call's work on the transaction.
func (r *record) conclude() *Problem {
	r.addConclusion()
	if problem := r.commit(); problem != nil {
		return problem
	}
	r.letGo()
	return nil
}

// abandon leaves the transaction, as it is on disk, to recovery. It returns the buyer's answer.
func (r *record) abandon(cause error) *Problem {
	r.logUnrecorded(cause)
	r.letGo()
	r.abandoned = true
	r.report.Transaction = nil
	r.report.Charged = false
	r.report.Lost = false
	if r.tx.Payment.Status == journal.Settled || r.tx.Collecting() {
		return paymentUnknown()
	}
	return NewProblem(Unavailable, "The gateway cannot record payments at the moment. Send the same request again shortly.")
}

func (r *record) logUnrecorded(cause error) {
	r.site.Logger().Error("recording a transaction; recovery will take it up",
		zap.String("request_id", r.tx.RequestID), zap.String("payment", string(r.tx.Payment.Status)),
		zap.String("reference", r.tx.Payment.Reference), zap.Error(cause))
}
