package x402

import (
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// RecallReceipt implements pipeline.ReceiptRecaller.
func (r *Rail) RecallReceipt(tx *journal.Transaction, to *pipeline.Wire) {
	if receipt := ReceiptOf(tx); receipt != nil {
		to.SetMeta(ReceiptKey, receipt)
	}
}

var _ pipeline.ReceiptRecaller = (*Rail)(nil)
