package journal

import (
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/db"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// Reports take a transaction that has ended to be final, so an ordinary sale writes nothing for them.
// A commit that changes such a transaction after all, or reopens it, leaves them a note.

// outcome is how a transaction ended. It is zero while the transaction is open.
type outcome struct {
	status                                     PaymentStatus
	amount, left                               money.Amount
	reference, refundReference, subject, order string
}

func (t *Transaction) outcome() outcome {
	if t.Open() {
		return outcome{}
	}
	p := &t.Payment
	return outcome{p.Status, p.Price.Amount, p.Left(), p.Reference, p.RefundReference, t.Subject, t.Order}
}

// revised reports whether committing the transaction changes or reopens one that had ended.
func (t *Transaction) revised() bool { return t.final != outcome{} && t.final != t.outcome() }

func (t *Transaction) noteRevision() Statement {
	return Statement{SQL: db.NoteRevision, Args: []any{t.ID, t.Version + 1}}
}
