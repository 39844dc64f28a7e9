package pipeline

import "github.com/caddyagentcommerce/caddy-agent-commerce/journal"

// ReceiptRecaller is a Rail that can report a payment without its proof, for a channel whose
// buyers ask about a purchase later.
type ReceiptRecaller interface {
	// RecallReceipt adds to the Metadata what Proof.Receipt would for one of the rail's own
	// transactions. It adds nothing unless the payment was settled or refused.
	RecallReceipt(tx *journal.Transaction, to *Wire)
}
