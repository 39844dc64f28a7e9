package pipeline

import (
	"context"
	"slices"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// When the backend declines a call that has been charged already, the payment pays for the payer's
// next purchase of that capability. A buyer who asks for something that does not exist thus loses nothing.

// reuseWindow is for how long it can.
const reuseWindow = time.Hour

// reuseEnded is the kind of the event that records that it no longer can.
const reuseEnded = "reuse_ended"

// reuseKey marks the declined calls whose payments could stand in for this one: those of the same payer,
// capability, price, network and credentials. It is nil if no call like this is charged before it runs.
func (s *sale) reuseKey(payment *journal.Payment) []byte {
	if payment.Payer == "" || s.proofKey() == nil || !slices.ContainsFunc(s.offers, s.chargesFirst) {
		return nil
	}
	return journal.Key("reuse", payment.Sender(), payment.Network, payment.Price.String(), string(s.callerDigest()))
}

// chargesFirst reports whether an offer takes this payer's money before the call runs.
func (s *sale) chargesFirst(o railOffer) bool {
	switch {
	case o.rail.Standing:
		return false
	case o.terms.Flow == Upfront:
		return true
	}
	// The proof's own mechanism may, although its rail does not.
	return o.rail.Name == s.req.Rail && o.way(s.req.Proof).Flow == Upfront
}

// offerReuse makes a declined call's payment available, if it has runs left. One
// that bought credit is not, since its balance has had the money already.
func (s *sale) offerReuse(record *record) {
	tx := record.tx
	key := s.reuseKey(&tx.Payment)
	if key == nil || tx.Execution.Runs >= MaxRuns || tx.Payment.ReuseBarred || tx.Payment.Funds != "" {
		return
	}
	until := s.site.Now().Add(reuseWindow)
	tx.OfferReuse(until)
	record.pending.Marks = append(record.pending.Marks, journal.Mark{Key: key, TransactionID: tx.ID, ExpiresAt: until})
}

func (s *sale) findReusable(payment *journal.Payment) (*journal.Transaction, error) {
	key := s.reuseKey(payment)
	if key == nil {
		return nil, nil
	}
	// One that is open is being retried, and is offered again if it is declined again.
	declined, err := s.marked(key, func(tx *journal.Transaction) bool { return tx.Open() || tx.Reusable(s.site.Now()) })
	for _, tx := range declined {
		if !tx.Open() {
			return tx, err
		}
	}
	return nil, err
}

// reuse moves a declined call's payment to a new transaction.
func (s *sale) reuse(record *record, declined *journal.Transaction) {
	offer := journal.Mark{Key: s.reuseKey(&declined.Payment), TransactionID: declined.ID}
	record.pending.Unmarks = append(record.pending.Unmarks, offer)
	record.pending.Unmark(declined)
	record.pending.Continued = declined
	record.tx.Reuse(declined)
	record.note("reused", "paid by the payment of "+declined.ID+", whose call was declined")
}

// EndReuse takes a payment out of reuse for good. The merchant must do so before sending
// the money back, or it could pay for another purchase in the meantime. by names the operator.
func (p *Pipeline) EndReuse(ctx context.Context, tx *journal.Transaction, by string) error {
	// One that is not on offer now would be, if its buyer's retry were declined.
	payment := &tx.Payment
	couldBeOffered := tx.Owed() && payment.Payer != "" && !payment.Prepaid && !payment.Refunding
	if !couldBeOffered || payment.ReuseBarred {
		return nil
	}
	change := journal.Change{Transaction: tx}
	if tx.Reusable(p.Now()) {
		change.Events = []journal.Event{{Kind: reuseEnded, Detail: "it is to be refunded", By: by}}
	}
	tx.BarReuse()
	return p.journal.Commit(ctx, change)
}

// ExpireReuse records that a payment was not reused in time, and tells the observers that it is now simply owed.
func (p *Pipeline) ExpireReuse(ctx context.Context, tx *journal.Transaction) error {
	if tx.Payment.ReusableUntil.IsZero() || tx.Reusable(p.Now()) {
		return nil
	}
	tx.EndReuse()
	event := journal.Event{Kind: reuseEnded, Detail: "the payer made no other call in time"}
	return p.commitDecision(ctx, journal.Change{Transaction: tx}, event)
}
