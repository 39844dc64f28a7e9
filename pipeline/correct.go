package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// Correct cancels one of a transaction's entries by a new one, and puts the payment back as it was
// without it. d gives the reason and the operator. It refuses what the provider shows to be no mistake.
func (p *Pipeline) Correct(ctx context.Context, tx *journal.Transaction, entryID string, d Decision) error {
	entries, err := p.journal.EntriesOf(ctx, tx)
	if err != nil {
		return err
	}
	standing := uncorrected(entries)
	at := slices.IndexFunc(standing, func(e *journal.Entry) bool { return e.ID == entryID })
	if at < 0 {
		return errors.New("that entry has been corrected already")
	}
	mistake := standing[at]
	if err := p.checkCorrection(ctx, tx, mistake, standing); err != nil {
		return err
	}

	var effects journal.Effects
	if mistake.Kind == journal.CreditReturned {
		effects.Balances = []journal.BalanceChange{tx.BalanceChange(tx.Payment.Payer, -mistake.Amount)}
	}
	tx.Correct(mistake, d.Reason, d.By)
	return p.commitReturn(ctx, tx, effects, journal.Event{Kind: "corrected", Detail: d.Reason, By: d.By})
}

func (p *Pipeline) checkCorrection(ctx context.Context, tx *journal.Transaction, mistake *journal.Entry, standing []*journal.Entry) error {
	payment := &tx.Payment
	switch {
	case payment.ReusedBy != "":
		return fmt.Errorf("the payment has paid for the payer's next call, %s, and cannot be corrected", payment.ReusedBy)
	case payment.Refunding:
		return errors.New("a refund is under way: try again once it has ended")
	}
	if err := checkMovable(tx); err != nil {
		return err
	}
	switch mistake.Kind {
	case journal.Sale, journal.CreditBought:
		return p.checkUnpaid(ctx, tx)
	case journal.Refund, journal.Chargeback:
		return p.checkNotReturned(ctx, tx, mistake, standing)
	case journal.CreditReturned:
		if mistake.Amount > payment.Refunded {
			return errors.New("that credit returned because its call failed or cost less, and was no refund")
		}
		return nil
	case journal.CreditSpent:
		return errors.New("to give spent credit back, refund it")
	}
	return fmt.Errorf("a %s entry follows from another entry or from the provider's record, and cannot be corrected by itself", mistake.Kind)
}

// checkUnpaid says why a payment cannot be called unpaid.
func (p *Pipeline) checkUnpaid(ctx context.Context, tx *journal.Transaction) error {
	if tx.Payment.Refunded > 0 || tx.Payment.ChargedBack > 0 {
		return errors.New("some of the payment has gone back: correct that entry first")
	}
	evidence, err := p.Investigate(ctx, tx)
	switch {
	case errors.Is(err, ErrNoEvidence):
		return nil
	case err != nil:
		return fmt.Errorf("the provider must be asked first, and cannot be: %w", err)
	case evidence.Verdict == Settled:
		return fmt.Errorf("evidence shows that it was paid, in %s: to give the money back, refund it", evidence.Reference)
	}
	return nil
}

// checkNotReturned says why a refund or a chargeback cannot be called a mistake.
func (p *Pipeline) checkNotReturned(ctx context.Context, tx *journal.Transaction, mistake *journal.Entry, standing []*journal.Entry) error {
	undoes := func(kind journal.EntryKind, reference string) bool {
		return reverses[kind] == mistake.Kind && reference == mistake.Reference
	}
	if slices.ContainsFunc(standing, func(e *journal.Entry) bool { return undoes(e.Kind, e.Reference) }) {
		return errors.New("that entry has been reversed already")
	}
	movements, err := p.movementsOf(ctx, tx)
	if err != nil && !errors.Is(err, ErrNoEvidence) {
		return fmt.Errorf("the provider must be asked first, and cannot be: %w", err)
	}
	shown := false
	for _, m := range movements {
		if m.Kind == mistake.Kind && m.Reference == mistake.Reference {
			shown = true
		} else if undoes(m.Kind, m.Reference) {
			shown = false
		}
	}
	confirmed := mistake.Kind == journal.Refund && mistake.Reference == "" && mistake.Amount > tx.Payment.Unnamed
	if shown || confirmed {
		return errors.New("the provider shows that this money did go back")
	}
	return nil
}
