package a2a

import (
	"bytes"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// owns reports whether the caller may see a task. tx is the task's last attempt to pay, if any.
func (x *exchange) owns(t *task, tx *journal.Transaction) bool {
	switch {
	case t.Owner != nil && mayBePaid(tx):
		return t.Owner.Is(x.pipeline, x.caller)
	case t.Owner != nil:
		return t.Owner.Became(x.pipeline, x.caller)
	case t.User != x.caller.User:
		return false
	}
	return tx == nil || x.madePurchase(tx)
}

// madePurchase identifies the buyer of a task that records no Owner, by its transaction's fingerprint.
func (x *exchange) madePurchase(tx *journal.Transaction) bool {
	capability := x.pipeline.Capability(tx.Capability)
	if capability == nil {
		capability = &pipeline.Capability{ID: tx.Capability}
	}
	// A purchase of credit selects the balance that it funds, or a new one.
	for _, selector := range []string{tx.Payment.Funds, journal.NewBalance} {
		req := &pipeline.Request{Capability: capability, Caller: x.caller, Selector: selector}
		if bytes.Equal(x.pipeline.Fingerprint(req, tx.InputDigest), tx.Fingerprint) {
			return true
		}
	}
	return false
}
