package a2a

import (
	"bytes"
	"strings"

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

// madePurchase identifies the buyer of a task that records no Owner, by its transaction's
// fingerprint. The fingerprint is spelled out here as it was when such tasks were written.
func (x *exchange) madePurchase(tx *journal.Transaction) bool {
	capability := x.pipeline.Capability(tx.Capability)
	if capability == nil {
		capability = new(pipeline.Capability)
	}
	sent := x.pipeline.Scrub(x.caller.HTTP.Header)
	for _, funds := range []string{tx.Payment.Funds, pipeline.NewBalance} {
		parts := []string{"purchase", x.pipeline.Scope(), tx.Capability, string(tx.InputDigest), x.caller.User, funds}
		for _, name := range capability.IdentityHeaders() {
			if values, ok := sent[name]; ok {
				parts = append(parts, name, strings.Join(values, "\n"))
			}
		}
		if bytes.Equal(journal.Key(parts...), tx.Fingerprint) {
			return true
		}
	}
	return false
}
