package checkout

import (
	"context"
	"errors"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/web/outbound"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// This file writes an order's id on its card payment. The shop gives the id only after the charge,
// so that takes a second request, for which no buyer waits.

const (
	labelKind    = "order-label"
	labelWorkers = 4
	// labelLease is how long other nodes leave a label to the one that took it.
	labelLease        = time.Minute
	longestLabelPause = time.Hour
	labelPatience     = 30 * 24 * time.Hour
)

// label is an order's id that has yet to reach its payment.
type label struct {
	Order string `json:"order"`
	Tries int    `json:"tries,omitzero"`
}

// newLabel returns the write that queues the label of a paid order.
func (s *Service) newLabel(order *Order) *journal.Document {
	now := s.pipeline.Now()
	return &journal.Document{
		Scope: s.pipeline.Scope(), Kind: labelKind, ID: order.Transaction,
		DueAt: now, ExpiresAt: now.Add(labelPatience), Data: Encode(label{Order: order.ID}),
	}
}

func (s *Service) applyLabel(ctx context.Context, doc *journal.Document) error {
	var l label
	if err := json.Unmarshal(doc.Data, &l); err != nil {
		return err
	}
	j := s.pipeline.Journal()
	doc.DueAt = s.pipeline.Now().Add(labelLease)
	if err := j.Save(ctx, doc); err != nil {
		return err
	}
	tx, err := j.Transaction(ctx, doc.ID)
	if err == nil {
		err = s.cards.NameOrder(ctx, tx, l.Order)
	}
	l.Tries++
	doc.Data = Encode(l)
	doc.DueAt = s.pipeline.Now().Add(outbound.Backoff(l.Tries, longestLabelPause))
	doc.Delete = err == nil
	return errors.Join(err, j.Save(context.WithoutCancel(ctx), doc))
}
