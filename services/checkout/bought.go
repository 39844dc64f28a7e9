package checkout

import (
	"context"
	"errors"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// OrderPaidBy returns the order that a transaction paid for, or journal.ErrNotFound if there is none on record.
// An order that has not been placed has its quote and no id.
func (s *Service) OrderPaidBy(ctx context.Context, tx *journal.Transaction) (*Order, error) {
	if tx.Capability != s.purchase.ID {
		return nil, journal.ErrNotFound
	}
	session, err := s.stored(ctx, tx.Subject)
	switch {
	case err == nil && session.Transaction == tx.ID:
		return session.Order(), nil
	case err == nil: // the session has moved on, and may hold another cart
		return nil, journal.ErrNotFound
	case !errors.Is(err, journal.ErrNotFound):
		return nil, err
	case !tx.Delivery.Written(): // a later payment may have placed the session's order
		return nil, journal.ErrNotFound
	}
	order := new(Order)
	_, err = s.read(ctx, orderKind, tx.Subject, order)
	return order, err
}
