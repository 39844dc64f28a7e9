// Package operator holds what an operator can do to a site's transactions, for
// the command line and the console alike. Reconciling and auditing are in
// package reconciler, and health checks in package doctor.
package operator

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const (
	// evidenceTimeout bounds the look that precedes a resolution.
	evidenceTimeout = 20 * time.Second
	// maxRaces is how often an action starts again after the reconciler has rescheduled its transaction.
	maxRaces = 5
)

// Action is an operator's word on one transaction.
type Action struct {
	ID string
	// By names the operator, and Reason says why. Both are kept for good.
	By, Reason string
	// Reference names a payment or a refund at the provider.
	Reference string
	// Amount is how much to refund. Zero is all that is left.
	Amount money.Amount
	// Expect, if set, is the transaction as the operator saw it when deciding.
	Expect *Expected
}

// Expected is what must still be true of a transaction for an action to go ahead.
type Expected struct {
	State State `json:"state"`
	// Left is how much of the payment has not gone back.
	Left money.Amount `json:"left"`
}

// ErrChanged refuses an action whose transaction is not as its operator expects.
var ErrChanged = errors.New("nothing was done, since the transaction has changed")

// Resolution is what an operator has found out about a transaction.
type Resolution string

// The resolutions.
const (
	// Settled: the merchant has the money.
	Settled Resolution = "settled"
	// Refused: the money never moved, and no longer can.
	Refused Resolution = "refused"
	// Delivered: the buyer of an owed or unconfirmed purchase has been served some other way.
	Delivered Resolution = "delivered"
)

// Resolve records what evidence could not decide, and returns the transaction.
// It refuses a resolution that evidence contradicts, or may yet.
func Resolve(ctx context.Context, p *pipeline.Pipeline, as Resolution, a Action) (*journal.Transaction, error) {
	if as != Settled && as != Refused && as != Delivered {
		return nil, fmt.Errorf("%q is not a resolution: choose settled, refused or delivered", as)
	}
	if strings.TrimSpace(a.Reason) == "" {
		return nil, errors.New("a resolution needs a reason, which the journal keeps")
	}
	return act(ctx, p, a, func(tx *journal.Transaction) error {
		if as == Delivered {
			return markDelivered(ctx, p, tx, a)
		}
		return decide(ctx, p, tx, as, a)
	})
}

func decide(ctx context.Context, p *pipeline.Pipeline, tx *journal.Transaction, as Resolution, a Action) error {
	if status := tx.Payment.Status; status.WasSettled() {
		return fmt.Errorf("the payment is already %s", status)
	}
	looking, cancel := context.WithTimeout(ctx, evidenceTimeout)
	defer cancel()
	evidence, err := p.Investigate(looking, tx)
	if err != nil { // which is what resolving is for
		evidence = pipeline.Settlement{}
	}

	decision := pipeline.Settlement{Verdict: pipeline.Refused, Reference: a.Reference, Reason: a.Reason}
	switch until := tx.Payment.PayableUntil; {
	case as == Settled && evidence.Verdict == pipeline.Refused:
		return fmt.Errorf("evidence shows that it was not paid (%s): reconcile records that", evidence.Reason)
	case as == Settled && evidence.Reference != "" && a.Reference != "" && !strings.EqualFold(a.Reference, evidence.Reference):
		// A refund goes by the reference, so a slip here would refund someone else.
		return fmt.Errorf("evidence shows that the payment is %s, not %s: leave the reference out", evidence.Reference, a.Reference)
	case as == Settled && err == nil && evidence.Verdict != pipeline.Settled:
		return fmt.Errorf("the provider answers, and does not show the payment (%s): if it arrives, reconcile records it", evidence.Reason)
	case as == Settled:
		if decision.Verdict = pipeline.Settled; a.Reference == "" {
			decision.Reference = evidence.Reference
		}
	case evidence.Verdict == pipeline.Refused:
	case evidence.Verdict == pipeline.Settled:
		return fmt.Errorf("evidence shows that it was paid, in %s: reconcile records that", evidence.Reference)
	case evidence.Reference != "":
		return fmt.Errorf("payment %s may still complete (%s): wait for it, or cancel it at the provider", evidence.Reference, evidence.Reason)
	case err == nil && until.IsZero(): // with no expiry to go by, the rail knows best
		return fmt.Errorf("the payment may still complete (%s): the reconciler will decide it", evidence.Reason)
	case p.Now().Before(until):
		return fmt.Errorf("the proof can still be paid until %s: try again after that", until.UTC().Format(time.RFC3339))
	}
	unchecked := err != nil && !errors.Is(err, pipeline.ErrNoEvidence)
	return p.Decide(ctx, tx, pipeline.Decision{Settlement: decision, By: a.By, Unchecked: unchecked})
}

func markDelivered(ctx context.Context, p *pipeline.Pipeline, tx *journal.Transaction, a Action) error {
	if state := StateOf(tx, p.Now()); state != Owed && state != Reusable && state != Unconfirmed {
		return fmt.Errorf("only an owed purchase, or an unconfirmed one, can be marked as delivered, and this one is %s", state)
	}
	tx.EndReuse()
	tx.Deliver(p.Now())
	change := journal.Change{Transaction: tx, Events: []journal.Event{{Kind: "resolved", Detail: "delivered: " + a.Reason, By: a.By}}}
	change.Unmark(tx)
	return p.Journal().Commit(ctx, change)
}

// PrepareRefund is the step before the merchant sends a payment back from its own wallet. It checks that the
// payment can be refunded, and takes it out of reuse. Refund does as much before it asks for the transfer.
func PrepareRefund(ctx context.Context, p *pipeline.Pipeline, a Action) (*journal.Transaction, error) {
	return act(ctx, p, a, func(tx *journal.Transaction) error {
		if err := p.RefundablePart(ctx, tx, a.Amount); err != nil {
			return err
		}
		return p.EndReuse(ctx, tx, a.By)
	})
}

// Refund gives a payment, or a.Amount of it, back through its rail, or checks and records the
// transfer a.Reference that the merchant has made. It returns the transaction.
// A refund whose outcome is not known is an error, and the reconciler completes it.
func Refund(ctx context.Context, p *pipeline.Pipeline, a Action) (*journal.Transaction, error) {
	d := pipeline.Decision{Settlement: pipeline.Settlement{Reference: a.Reference, Reason: a.Reason}, By: a.By, Amount: a.Amount}
	return act(ctx, p, a, func(tx *journal.Transaction) error { return p.Refund(ctx, tx, d) })
}

// act runs a step on the transaction as it is now. If someone else writes
// first, the step runs again on what they wrote, and so overwrites nothing.
func act(ctx context.Context, p *pipeline.Pipeline, a Action, step func(*journal.Transaction) error) (*journal.Transaction, error) {
	if a.By == "" {
		return nil, errors.New("an action needs the operator's name")
	}
	if _, err := p.Journal().Recover(ctx); err != nil {
		return nil, err
	}
	for race := 0; ; race++ {
		tx, err := p.Transaction(ctx, a.ID)
		if err != nil {
			return nil, fmt.Errorf("transaction %q: %w", a.ID, err)
		}
		if tx.Open() {
			return nil, fmt.Errorf("%w: try again in a moment", pipeline.ErrOpen)
		}
		current := Expected{StateOf(tx, p.Now()), tx.Payment.Left()}
		if a.Expect != nil && *a.Expect != current {
			return nil, fmt.Errorf("%w: it is %s, with %s %s left", ErrChanged, current.State, current.Left, tx.Payment.Price.Currency)
		}
		if err := step(tx); err == nil {
			return tx, nil
		} else if !errors.Is(err, journal.ErrStale) || race == maxRaces {
			return nil, err
		}
	}
}
