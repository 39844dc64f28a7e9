package mechanism

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Set is a rail's mechanisms, the preferred first. It passes each question about a recorded payment
// to the mechanism that took it. A rail that embeds one has the interfaces at the end of this file.
type Set[M Mechanism] []M

// CanCharge implements part of pipeline.Rail. The price must suit every mechanism that takes its currency.
func (s Set[M]) CanCharge(price money.Price) error {
	var taken []string
	for _, m := range s {
		currencies := m.Currencies()
		taken = append(taken, currencies...)
		if !slices.Contains(currencies, price.Currency) {
			continue
		}
		if err := m.CanCharge(price); err != nil {
			return err
		}
	}
	if slices.Contains(taken, price.Currency) {
		return nil
	}
	slices.Sort(taken)
	choice := strings.Join(slices.Compact(taken), " or ")
	return fmt.Errorf("it takes %s, not %s: add a price in that currency", choice, price.Currency)
}

// Destinations implements pipeline.Payee.
func (s Set[M]) Destinations(currency string) []pipeline.Destination {
	var all []pipeline.Destination
	for _, m := range s {
		for _, destination := range m.Destinations(currency) {
			if !slices.Contains(all, destination) {
				all = append(all, destination)
			}
		}
	}
	return all
}

// Check implements pipeline.Checker.
func (s Set[M]) Check(ctx context.Context) []pipeline.Check {
	var checks []pipeline.Check
	for _, m := range s {
		checks = append(checks, m.Check(ctx)...)
	}
	return checks
}

// Run implements pipeline.Runner. It watches the facilitators of each Learner.
func (s Set[M]) Run(ctx context.Context) {
	var watchers sync.WaitGroup
	for _, m := range s {
		learner, ok := Mechanism(m).(Learner)
		if !ok {
			continue
		}
		for _, client := range learner.Facilitators() {
			watchers.Go(func() { client.Watch(ctx) })
		}
	}
	watchers.Wait()
}

// Unrecorded implements pipeline.Auditor, for the mechanisms that do.
func (s Set[M]) Unrecorded(ctx context.Context, since time.Time, books pipeline.Books, report func(pipeline.Received)) error {
	var failures []error
	for _, m := range s {
		if auditor, ok := Mechanism(m).(pipeline.Auditor); ok {
			failures = append(failures, auditor.Unrecorded(ctx, since, books, report))
		}
	}
	return errors.Join(failures...)
}

// taker finds the mechanism that took a payment. It may have left the configuration since.
func (s Set[M]) taker(payment *journal.Payment) (Mechanism, error) {
	for _, m := range s {
		if m.Took(payment) {
			return m, nil
		}
	}
	return nil, fmt.Errorf("%w: it no longer takes this kind of payment on %s", pipeline.ErrNoEvidence, payment.Network)
}

// Investigate implements pipeline.Investigator.
func (s Set[M]) Investigate(ctx context.Context, tx *journal.Transaction) (pipeline.Settlement, error) {
	m, err := s.taker(&tx.Payment)
	if err != nil {
		return pipeline.Settlement{}, err
	}
	return m.Investigate(ctx, tx)
}

// Knows implements pipeline.PaymentKnower.
func (s Set[M]) Knows(payment *journal.Payment) bool {
	return slices.ContainsFunc(s, func(m M) bool { return m.Took(payment) })
}

// Resend implements pipeline.Resender.
func (s Set[M]) Resend(ctx context.Context, tx *journal.Transaction, token string) pipeline.Settlement {
	m, err := s.taker(&tx.Payment)
	if err != nil {
		return pipeline.Settlement{}
	}
	return m.Resend(ctx, tx, token)
}

// CheckRefund implements pipeline.RefundChecker.
func (s Set[M]) CheckRefund(ctx context.Context, tx *journal.Transaction, reference string) error {
	m, err := s.taker(&tx.Payment)
	if err != nil {
		return err
	}
	return m.CheckRefund(ctx, tx, tx.Payment.RefundDue(), reference)
}

// Funds implements pipeline.FundsChecker.
func (s Set[M]) Funds(ctx context.Context, payment *journal.Payment) (money.Amount, error) {
	m, err := s.taker(payment)
	if err != nil {
		return 0, err
	}
	return m.Funds(ctx, payment)
}

// Link implements pipeline.Linker.
func (s Set[M]) Link(tx *journal.Transaction) string {
	m, err := s.taker(&tx.Payment)
	if err != nil {
		return ""
	}
	return m.Link(tx)
}

// Asset implements pipeline.AssetNamer, for the mechanisms that do.
func (s Set[M]) Asset(payment *journal.Payment) pipeline.Asset {
	m, _ := s.taker(payment) // nil if it has left the configuration
	if namer, ok := m.(pipeline.AssetNamer); ok {
		return namer.Asset(payment)
	}
	return pipeline.Asset{}
}

// Interface guards.
var (
	_ pipeline.Payee         = Set[Mechanism]{}
	_ pipeline.Checker       = Set[Mechanism]{}
	_ pipeline.Investigator  = Set[Mechanism]{}
	_ pipeline.RefundChecker = Set[Mechanism]{}
	_ pipeline.FundsChecker  = Set[Mechanism]{}
	_ pipeline.PaymentKnower = Set[Mechanism]{}
	_ pipeline.Resender      = Set[Mechanism]{}
	_ pipeline.Auditor       = Set[Mechanism]{}
	_ pipeline.Runner        = Set[Mechanism]{}
	_ pipeline.AssetNamer    = Set[Mechanism]{}
	_ pipeline.Linker        = Set[Mechanism]{}
)
