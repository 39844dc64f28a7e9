package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// This file records money that has moved without the gateway: at the provider, or on a shop's word.

// Movement is something that has happened to a payment at its provider.
type Movement struct {
	// Kind is journal.Refund, RefundReversed, Chargeback or ChargebackReversed.
	Kind   journal.EntryKind
	Amount money.Amount
	// Reference is the provider's id of the refund or the dispute. A reversal has that of what it reverses.
	Reference string
	Reason    string
	// By names the operator who caused it, if one is known.
	By string
}

// MovementFinder is a rail that can list what has happened to one payment at its provider.
type MovementFinder interface {
	// Movements returns them in the order in which they happened.
	Movements(ctx context.Context, tx *journal.Transaction) ([]Movement, error)
}

func (p *Pipeline) movementsOf(ctx context.Context, tx *journal.Transaction) ([]Movement, error) {
	if finder, ok := railAs[MovementFinder](p, tx); ok {
		return finder.Movements(ctx, tx)
	}
	return nil, ErrNoEvidence
}

// findTimeout bounds a look at the provider that its caller can do without.
const findTimeout = 10 * time.Second

// recordFound records the movements that the payment's provider shows, if it can be asked.
func (p *Pipeline) recordFound(ctx context.Context, tx *journal.Transaction) error {
	looking, cancel := context.WithTimeout(ctx, findTimeout)
	defer cancel()
	movements, _ := p.movementsOf(looking, tx) // whatever is missed here is recorded when the rail next sees it
	for _, m := range movements {
		if err := p.recordMovement(ctx, tx, m); err != nil && !errors.Is(err, ErrOverRefund) {
			return err
		}
	}
	return nil
}

// ErrOverRefund refuses a refund that would take the sum of a payment's refunds past its amount. That
// happens if an earlier one has failed and this is not recorded yet, or if one entry stands for several.
var ErrOverRefund = errors.New("the refunds would add up to more than the payment")

// ErrNotSettled refuses a movement of a payment that the journal does not have as settled, or not yet.
var ErrNotSettled = errors.New("the payment is not recorded as settled")

// reverses maps each reversal to the kind that it undoes.
var reverses = map[journal.EntryKind]journal.EntryKind{
	journal.RefundReversed:     journal.Refund,
	journal.ChargebackReversed: journal.Chargeback,
}

// movementEvents names each kind of movement in a timeline, and to observers.
var movementEvents = map[journal.EntryKind]string{
	journal.Refund:             "refunded",
	journal.RefundReversed:     "refund_reversed",
	journal.Chargeback:         "charged_back",
	journal.ChargebackReversed: "chargeback_reversed",
}

// RecordMovement records what has happened at the provider to the payment of the transaction with the id.
// It takes back as much of the credit that the payment bought as is unspent, and gives that back on a
// reversal. It does nothing for a movement that is recorded already, or for the reversal of one that
// never was, so it can be repeated. After ErrOpen or ErrNotSettled, call it again later.
func (p *Pipeline) RecordMovement(ctx context.Context, id string, m Movement) error {
	if movementEvents[m.Kind] == "" || m.Amount <= 0 || m.Reference == "" {
		return fmt.Errorf("a movement needs a known kind, an amount and a reference: got %q, %s and %q", m.Kind, m.Amount, m.Reference)
	}
	tx, err := p.Transaction(ctx, id)
	if err != nil {
		return err
	}
	err = p.untilRecorded(ctx, tx, func() error { return p.recordMovement(ctx, tx, m) })
	if errors.Is(err, ErrNotSettled) && tx.Payment.ReusedBy != "" {
		return p.RecordMovement(ctx, tx.Payment.ReusedBy, m)
	}
	return err
}

func (p *Pipeline) recordMovement(ctx context.Context, tx *journal.Transaction, m Movement) error {
	if err := checkMovable(tx); err != nil {
		return err
	}
	if isNew, err := p.isNewMovement(ctx, tx, m); err != nil || !isNew {
		return err
	}

	payment := &tx.Payment
	var effects journal.Effects
	switch m.Kind {
	case journal.Refund:
		// The shop may have reported this very refund, and then it has its entry.
		named := min(m.Amount, payment.Unnamed)
		m.Amount -= named
		if payment.Refunded+m.Amount > payment.Price.Amount {
			return ErrOverRefund
		}
		if named > 0 {
			payment.Unnamed -= named
			payment.RefundReference = m.Reference
			effects.Claims = []journal.Claim{{Key: namedRefundKey(tx, m.Reference), TransactionID: tx.ID}}
		}
	case journal.RefundReversed:
		m.Amount = min(m.Amount, payment.Refunded)
	case journal.Chargeback:
		m.Amount = min(m.Amount, payment.Price.Amount-payment.ChargedBack)
	case journal.ChargebackReversed:
		m.Amount = min(m.Amount, payment.ChargedBack)
	}

	event := journal.Event{Kind: movementEvents[m.Kind], Detail: m.Reason, By: m.By}
	switch {
	case m.Amount > 0:
		tx.Move(m.Kind, m.Amount, m.Reference)
	case effects.Empty():
		return nil
	default:
		event = journal.Event{Kind: "refund_confirmed", Detail: m.Reference}
	}
	return p.commitReturn(ctx, tx, effects, event)
}

func checkMovable(tx *journal.Transaction) error {
	switch status := tx.Payment.Status; {
	case tx.Open():
		return ErrOpen
	case status != journal.Settled && status != journal.Refunded:
		return fmt.Errorf("%w: it is %s", ErrNotSettled, status)
	}
	return nil
}

// namedRefundKey is claimed for a refund whose entry was made on the shop's word, and so lacks its reference.
func namedRefundKey(tx *journal.Transaction, reference string) []byte {
	return journal.Key("named refund", tx.ID, reference)
}

// isNewMovement reports whether the books lack a movement and, if it is a reversal, have what it reverses.
func (p *Pipeline) isNewMovement(ctx context.Context, tx *journal.Transaction, m Movement) (bool, error) {
	entries, err := p.journal.EntriesOf(ctx, tx)
	if err != nil || findEntry(entries, m.Kind, m.Reference) != nil {
		return false, err
	}
	_, err = p.journal.Claim(ctx, namedRefundKey(tx, m.Reference))
	named := err == nil
	if err != nil && !errors.Is(err, journal.ErrNotFound) {
		return false, err
	}
	if original, isReversal := reverses[m.Kind]; isReversal {
		return named || findEntry(uncorrected(entries), original, m.Reference) != nil, nil
	}
	return !named, nil
}

func findEntry(entries []*journal.Entry, kind journal.EntryKind, reference string) *journal.Entry {
	for _, e := range entries {
		if e.Kind == kind && e.Reference == reference && reference != "" {
			return e
		}
	}
	return nil
}

// uncorrected returns the entries that no correction among them has cancelled.
func uncorrected(entries []*journal.Entry) []*journal.Entry {
	corrected := map[string]bool{}
	for _, e := range entries {
		corrected[e.Corrects] = true
	}
	return slices.DeleteFunc(slices.Clone(entries), func(e *journal.Entry) bool { return corrected[e.ID] })
}

// commitReturn commits a change in how much of a payment the merchant has. The money has moved
// whether or not its credit is spent, so the balance gives up only what it still holds.
func (p *Pipeline) commitReturn(ctx context.Context, tx *journal.Transaction, effects journal.Effects, event journal.Event) error {
	if tx.Payment.Refunding && tx.Payment.Left() == 0 {
		tx.CancelRefund() // if the provider makes it all the same, that is a movement like any other
	}
	if funds := tx.Payment.Funds; funds != "" {
		balance, err := p.journal.Balance(ctx, funds)
		if err != nil {
			return err
		}
		tx.WithdrawAtMost(balance.Amount)
	}
	change := tx.Conclude(p.Now())
	change.Effects = effects
	return p.commitDecision(ctx, change, event)
}

// RecordReportedRefunds records a shop's word that its refunds of a payment add up to a total. It makes an entry
// only for what the books lack, so a refund that is also made or seen in another way counts once.
func (p *Pipeline) RecordReportedRefunds(ctx context.Context, id string, total money.Amount, reason string) error {
	tx, err := p.Transaction(ctx, id)
	if err != nil {
		return err
	}
	return p.untilRecorded(ctx, tx, func() error {
		if err := checkMovable(tx); err != nil {
			return err
		}
		if err := p.recordFound(ctx, tx); err != nil {
			return err
		}
		entries, err := p.journal.EntriesOf(ctx, tx)
		if err != nil {
			return err
		}
		// A shop never takes its word back, so refunds that have since been reversed or corrected still count.
		payment := &tx.Payment
		missing := total - payment.RefundAmount
		for _, e := range entries {
			if e.Kind == journal.Refund {
				missing -= e.Amount
			}
		}
		missing = min(missing, payment.Price.Amount-payment.Refunded-payment.RefundAmount)
		if missing <= 0 {
			return nil
		}
		tx.Move(journal.Refund, missing, "")
		payment.Unnamed += missing
		return p.commitReturn(ctx, tx, journal.Effects{}, journal.Event{Kind: "refunded", Detail: reason})
	})
}
