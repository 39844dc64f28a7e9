package stripe

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// A merchant may pay unspent credit back by a refund in Stripe's dashboard, and record that with
// "credit refund" before a poll has seen it. The money has then its entry, and must not get a second.

// repaymentDelay is how long after such a refund its record is looked for, if that does not name it.
const repaymentDelay = 7 * 24 * time.Hour

// withoutRepaid drops the refunds that the books have as repaid credit.
func (r *Rail) withoutRepaid(ctx context.Context, tx *journal.Transaction, refunds []*refund) ([]*refund, error) {
	if tx.Payment.Funds == "" || len(refunds) == 0 {
		return refunds, nil
	}
	repayments, refunded, err := r.returnsOf(ctx, tx)
	if err != nil {
		return nil, err
	}
	refunds = slices.Clone(refunds)
	for _, repayment := range repayments {
		i := slices.IndexFunc(refunds, func(f *refund) bool { return !refunded[f.ID] && f.isRecordedBy(repayment) })
		if i >= 0 {
			refunds = slices.Delete(refunds, i, i+1)
		}
	}
	return refunds, nil
}

// returnsOf reads the repayments that stand of the balance that a payment funds, and the ids of its recorded refunds.
func (r *Rail) returnsOf(
	ctx context.Context, tx *journal.Transaction,
) (repayments []*journal.Entry, refunded map[string]bool, err error) {
	entries, err := r.pipeline.Journal().TableEntries(ctx, journal.EntryFilter{Balance: tx.Payment.Funds, Since: tx.CreatedAt})
	refunded = map[string]bool{}
	for _, entry := range entries {
		switch entry.Kind {
		case journal.CreditRepaid:
			repayments = append(repayments, entry)
		case journal.Correction:
			repayments = slices.DeleteFunc(repayments, func(e *journal.Entry) bool { return e.ID == entry.Corrects })
		case journal.Refund:
			refunded[entry.Reference] = true
		}
	}
	return repayments, refunded, err
}

// isRecordedBy reports whether a repayment stands for the refund. An operator's reference is free text.
func (f *refund) isRecordedBy(repayment *journal.Entry) bool {
	switch {
	case f.Metadata[transactionKey] != "", f.classify().Verdict == pipeline.Refused:
		return false
	case strings.HasPrefix(repayment.Reference, "re_"):
		return repayment.Reference == f.ID
	}
	price, err := priceOf(f.Amount, repayment.Currency)
	delay := repayment.At.Sub(time.Unix(f.Created, 0))
	return err == nil && price.Amount == repayment.Amount && delay > -clockSlack && delay < repaymentDelay
}
