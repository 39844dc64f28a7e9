package pipeline

import (
	"net/http"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// The gateway's own response headers.
const (
	ReceiptHeader  = "Agent-Receipt"
	ModeHeader     = "Agent-Payment-Mode"
	ReplayedHeader = "Idempotent-Replayed"
)

// Outcome is the answer to a Request. The adapter sends it, then calls Finish.
type Outcome struct {
	// Problem is set when the buyer does not get the backend's answer.
	Problem *Problem
	// Result is the backend's answer otherwise. It must not be changed.
	Result *Result
	// Wire holds challenges or receipts, for the request's Carrier.
	Wire Wire
	// Transaction is a snapshot, or nil if there is none that the caller may know of.
	Transaction *journal.Transaction
	// Replayed says that the result is an earlier purchase's.
	Replayed bool
	// Streamed says that the answer has gone to Request.Stream already. If
	// Problem is set too, it broke off, and the adapter must not end it cleanly.
	Streamed bool

	// test says that the site takes test money.
	test   bool
	finish func(error)
}

// Result is a backend's answer.
type Result struct {
	Status int
	Header http.Header
	Body   []byte
	// Declined says that it is an error of the backend's, not what was being bought.
	Declined bool
}

// Finish records whether the answer reached the buyer; err is from sending it.
// An adapter calls it for every outcome, before its HTTP handler returns. Only the first call counts.
func (o *Outcome) Finish(err error) {
	if finish := o.finish; finish != nil {
		o.finish = nil
		finish(err)
	}
}

// SetHeaders adds the outcome's challenges, receipts and own headers to an HTTP answer.
func (o *Outcome) SetHeaders(h http.Header) {
	for name, values := range o.Wire.Header {
		h[name] = values
	}
	if o.Transaction != nil {
		h[ReceiptHeader] = []string{o.Transaction.ID}
	}
	if o.Replayed {
		h[ReplayedHeader] = []string{"true"}
	}
	if o.Problem != nil && o.Problem.Status == http.StatusPaymentRequired && o.test {
		h[ModeHeader] = []string{string(journal.Test)}
	}
}

// KeepFlowing asks a proxy in front, such as nginx, not to hold back an answer whose length is not known.
func KeepFlowing(h http.Header) {
	if h["Content-Length"] == nil {
		h["X-Accel-Buffering"] = []string{"no"}
	}
}
