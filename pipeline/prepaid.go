package pipeline

import (
	"context"
	"errors"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// This file holds what is particular to payments from a balance, and into one.

var errSpent = errors.New(`some of the credit that it bought is spent: pay back what is left with "credit refund"`)

// balanceChange adds an amount to the balance that pays for tx.
func balanceChange(tx *journal.Transaction, amount money.Amount) journal.BalanceChange {
	return tx.BalanceChange(tx.Payment.Payer, amount)
}

// noteBalance keeps what a commit has left the payer.
func (s *sale) noteBalance(committed []journal.BalanceChange) {
	for _, change := range committed {
		if change.ID == s.tx.Payment.Payer {
			s.req.Balance = &money.Price{Amount: change.After, Currency: change.Currency}
		}
	}
}

// readBalance is for a call whose debit was refused. A revoked balance gets no
// earlier purchase's result either.
func (s *sale) readBalance() error {
	balance, err := s.journal.Balance(s.ctx, s.payment.Payer)
	switch {
	case errors.Is(err, journal.ErrNotFound):
		return nil
	case err != nil:
		return err
	case balance.Revoked:
		return invalidPayment(errors.New("the balance has been revoked"))
	}
	s.req.Balance = &money.Price{Amount: balance.Amount, Currency: balance.Currency}
	return nil
}

// nameless reports whether no later request can name the purchase once it is
// delivered, as it has no proof or key of its own. Its result is then not stored.
func (s *sale) nameless() bool {
	tx := s.tx
	guestKnows := tx.Subject != "" || !s.req.Effects.Empty() || s.req.EffectsFor != nil // as a task does
	return tx.Payment.Prepaid && tx.Version == 1 && !guestKnows && tx.Payment.ProofKey == nil && s.idempotencyKey() == nil
}

// checkUnspent refuses a refund of credit that is no longer there, before the
// operator sends any money. The refund's commit is what enforces it.
func (p *Pipeline) checkUnspent(ctx context.Context, payment *journal.Payment) error {
	if payment.Funds == "" || payment.Refunding {
		return nil
	}
	balance, err := p.journal.Balance(ctx, payment.Funds)
	if err == nil && balance.Amount < payment.Price.Amount {
		return errSpent
	}
	return err
}
