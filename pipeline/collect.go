package pipeline

import (
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// collector settles a deferred payment, with no buyer waiting. The transaction stays open until
// it has an answer, so an exit waits for it, and after a crash the reconciler takes it up.
type collector struct {
	record *record
	proof  Proof
	// sent says that an earlier attempt may have reached the provider.
	sent bool
	// underWay is an attempt that askAside has begun, and whose answer ask has yet to take.
	underWay *attempt
}

// attempt is a settlement that runs by itself. Its other fields may be read once done is closed.
type attempt struct {
	done       chan struct{}
	collector  collector
	settlement Settlement
}

// collectLater ends a deferred sale's call, and goes on with its payment in the background.
func (s *sale) collectLater(delivered bool) {
	c, record := s.collector, s.record
	if delivered && !s.req.streaming { // a stream's delivery is noted already
		record.tx.Deliver(s.site.Now())
	}
	s.report.Transaction = snapshot(record.tx)
	s.site.observe(s.report)

	record.stopWatching()
	record.report = new(Report) // the call's own holds its request
	s.site.collecting.Add(1)
	go func() {
		defer record.site.collecting.Add(-1)
		defer record.letGo()
		if err := c.collect(); err != nil {
			record.logUnrecorded(err)
		}
	}()
}

// collect records how far the delivery came, settles the payment, and concludes the transaction.
func (c *collector) collect() error {
	r := c.record
	delivery := r.tx.Delivery
	if !delivery.Written() {
		r.note("undelivered", "the result was not written whole")
		r.markForRetry()
	}
	// The payment must not wait for a journal that is away. The conclusion makes up for this write.
	_ = c.write()

	settlement := c.ask()
	err := c.conclude(settlement)
	for races := 0; races < maxRaces; {
		switch {
		case errors.Is(err, journal.ErrStale):
			races++
		case errors.Is(err, journal.ErrAway) && !r.site.journal.Closing():
			time.Sleep(deliveryRetryPause)
		default:
			return err
		}
		err = c.concludeAfresh(delivery, settlement)
	}
	return err
}

// askAside sends the payment to its provider, and returns a channel that is closed once ask need not wait.
// The attempt works on a copy of the record, so the call may go on meanwhile, and even end.
func (c *collector) askAside() <-chan struct{} {
	aside := &record{site: c.record.site, ctx: c.record.ctx, tx: snapshot(c.record.tx)}
	a := &attempt{done: make(chan struct{}), collector: collector{record: aside, proof: c.proof, sent: c.sent}}
	c.underWay = a
	go func() {
		defer close(a.done)
		a.settlement = a.collector.ask()
	}()
	return a.done
}

// ask returns the provider's answer to the attempt that is under way, or else to a new one.
func (c *collector) ask() (settlement Settlement) {
	r := c.record
	if a := c.underWay; a != nil {
		<-a.done
		c.underWay = nil
		c.sent = a.collector.sent
		r.pending.Events = append(r.pending.Events, a.collector.record.pending.Events...)
		return a.settlement
	}
	defer func() {
		if cause := recover(); cause != nil { // no request's handler stands between it and the process
			r.site.Logger().Error("settling stopped by a panic", zap.Any("cause", cause), zap.Stack("stack"))
			c.sent = true
		}
	}()
	if c.sent {
		return r.site.resend(r.ctx, r.tx, Instrument{})
	}
	settlement = r.settle(c.proof)
	r.site.breakerOf(&r.tx.Payment).observe(settlement, r.site.Now())
	c.sent = settlement.Verdict != NotSent
	return settlement
}

// apply makes the transition that the provider's answer calls for. The result has
// left, so a payment that was not sent stays unknown, and is sent again.
func (c *collector) apply(settlement Settlement) {
	r, tx := c.record, c.record.tx
	switch {
	case tx.Payment.Status.WasSettled():
	case settlement.Verdict == Settled:
		tx.Settle(settlement.Reference, r.site.Now())
	case tx.Lost():
	case settlement.Verdict == Refused:
		tx.Refuse(settlement.Reference)
		r.note(lost, settlement.Reason)
	default:
		if settlement.Reference != "" {
			tx.Payment.Reference = settlement.Reference
		}
		r.note("unknown", settlement.Reason)
	}
}

// lost is the kind of event, and the change, by which a deferred payment is refused.
const lost = "lost"

func (c *collector) conclude(settlement Settlement) error {
	r, tx := c.record, c.record.tx
	c.apply(settlement)
	report := &Report{Transaction: tx, Charged: tx.NewlySettled(), Lost: tx.NewlyLost(), Change: string(tx.Payment.Status)}
	if tx.Lost() {
		report.Change = lost
	}

	r.addConclusion()
	if err := c.write(); err != nil {
		return err
	}
	r.site.observe(report)
	return nil
}

func (c *collector) write() error {
	if c.record.tx.Delivery.Status == journal.Delivered {
		return c.record.writeDelivery()
	}
	return c.record.write()
}

// concludeAfresh starts from what is on disk. A write may have failed, a doubt
// may have been recorded, or another node may have recovered the sale.
func (c *collector) concludeAfresh(delivery journal.Delivery, settlement Settlement) error {
	r := c.record
	tx, err := r.site.journal.Transaction(r.ctx, r.tx.ID)
	if err != nil {
		return err
	}
	if tx.Open() && !tx.Collecting() { // it has been decided, and the buyer's retry is being served
		return nil
	}
	r.tx = tx
	r.pending = journal.Change{}
	if delivery.Written() && !tx.Delivery.Written() {
		tx.Deliver(delivery.At)
		r.pending.Unmark(tx)
	}
	return c.conclude(settlement)
}
