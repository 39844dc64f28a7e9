package journal

import (
	"context"
	"errors"
	"slices"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/db"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// When a pack's payment goes back, its balance gives up only what it holds, and the rest is the pack's Overspent.
// Some of that may be with a call that fails, costs less than its hold or is refunded later. What such a call
// gives back is withdrawn in the same commit, so the balance ends as if the call had ended first.
// Calls that begin afterwards spend other credit, and keep what they give back.

// errOverspent refuses a commit that gives credit back, and has yet to read the packs that have a claim on it.
var errOverspent = errors.New("the credit is due to a payment that has gone back")

// overspentSince selects the ids of a balance's overspent packs whose payments have gone back since a time.
const overspentSince = `SELECT e.transaction_id FROM entries e JOIN transactions pack ON pack.id = e.transaction_id
	WHERE e.balance = ? AND e.balance <> '' AND e.at >= ? AND e.kind IN ('refund', 'chargeback', 'correction')
	AND pack.overspent > 0`

// givenBack is how much the change returns to the balance that paid for its transaction.
func (c *Change) givenBack() (amount money.Amount) {
	t := c.Transaction
	if t == nil || !t.Payment.Prepaid {
		return 0
	}
	for _, b := range c.Balances {
		if b.ID == t.Payment.Payer {
			amount += b.Amount
		}
	}
	return max(amount, 0)
}

// expectNoOtherPacks refuses a change that gives credit back, if a pack that it has not read is overspent.
func (c *Change) expectNoOtherPacks() Statement {
	t := c.Transaction
	s := Statement{
		SQL: overspentSince, Args: []any{t.Payment.Payer, millis(t.CreatedAt)},
		Row: t.Payment.Payer, Expect: FindsNothing, Refusal: errOverspent,
	}
	for _, pack := range c.packs {
		s.SQL += " AND NOT (pack.id = ? AND pack.version = ?)"
		s.Args = append(s.Args, pack.ID, pack.Version)
	}
	return s
}

// updatePack is pack.update, but that a lost race has the packs read again.
func updatePack(pack *Transaction) Statement {
	s := pack.update()
	s.Refusal = errOverspent
	return s
}

// withdrawForPacks has the change take what it gives back for the packs that have a claim on it, oldest first.
func (j *Journal) withdrawForPacks(ctx context.Context, c *Change) error {
	t := c.Transaction
	ids, err := db.All(ctx, j.store, db.Value[string], overspentSince+" ORDER BY 1", t.Payment.Payer, millis(t.CreatedAt))
	if err != nil {
		return err
	}
	c.packs = nil
	left := c.givenBack()
	for _, id := range slices.Compact(ids) {
		pack, err := j.Transaction(ctx, id)
		if err != nil {
			return err
		}
		taken := min(left, pack.Payment.Overspent)
		left -= taken
		pack.Payment.Overspent -= taken
		pack.UpdatedAt = t.UpdatedAt
		c.packs = append(c.packs, pack)
	}
	return nil
}

// expectEmptied refuses to count credit as overspent while the balance holds any, as when a call has just given some back.
func (t *Transaction) expectEmptied() Statement {
	return Statement{
		SQL: "SELECT 1 FROM balances WHERE id = ? AND amount > 0", Args: []any{t.Payment.Funds},
		Row: t.Payment.Funds, Expect: FindsNothing, Refusal: ErrStale,
	}
}
