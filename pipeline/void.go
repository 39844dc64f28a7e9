package pipeline

import (
	"fmt"
	"net/http"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// void ends a sale whose run did not succeed. It lets go of the payment, if that is still possible.
func (s *sale) void(p purchase, done work) Outcome {
	if !p.record.abandoned {
		s.noteFailure(p.record, done)
		if p.tx.Collecting() && p.way.PartialCapture { // a metered stream is sent to settle only at its end
			p.tx.Release()
		}
		s.voidPayment(p.record, done)
	}
	out := s.fail(p, done.problem)
	out.Streamed = done.streamed
	if out.Problem == nil || done.streamed {
		out.Result = done.result // the backend's own refusal, or the head of a stream that broke off
	}
	return out
}

func (s *sale) noteFailure(record *record, done work) {
	switch {
	case done.cause != nil:
		record.note("backend_failed", done.cause.Error())
	case done.status == journal.Declined:
		record.note("backend_declined", fmt.Sprintf("the backend answered %d", done.backendStatus))
		// A backend that remembers its answers would decline for ever under the old key.
		if record.firstOfKey && !inconclusive(done.backendStatus) {
			record.tx.Execution.Key = ""
		}
	}
}

// inconclusive reports whether a 4xx status leaves open that the work was, or is being, done.
func inconclusive(status int) bool {
	switch status {
	case http.StatusRequestTimeout, http.StatusConflict, http.StatusTooEarly, http.StatusTooManyRequests:
		return true
	}
	return false
}

func (s *sale) voidPayment(record *record, done work) {
	tx := record.tx
	if tx.Delivery.Written() || tx.Delivery.Begun { // the buyer may have had a result
		return
	}
	record.pending.Add(s.site.tenderOf(tx).Void(s.req, tx))
	switch {
	case tx.Payment.Prepaid && tx.Payment.Status != journal.Settled:
		record.note("released", "the hold has returned to the balance")
	case tx.Payment.Status == journal.Settled && done.refund:
		tx.BeginRefund()
	case tx.Payment.Status == journal.Settled && done.status == journal.Declined && tx.Execution.Key == "": // no work was done
		s.offerReuse(record)
	}
}
