package webhook

import (
	"context"
	"slices"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const (
	// leaseTerm matters only when a sender stops and its node lives on. A dead node's lease is free at once.
	leaseTerm = 2 * time.Minute
	// renewWithin leaves a round time to end before the lease does.
	renewWithin = time.Minute
)

// lease lets one sender at a time serve a receiver, among all nodes and across a reload.
type lease struct {
	Node   string    `json:"node"`
	Sender string    `json:"sender"`
	Until  time.Time `json:"until"`
}

// isFreeFor reports whether a sender may take the lease.
func (l lease) isFreeFor(ctx context.Context, p *pipeline.Pipeline, sender string) (bool, error) {
	if l.Sender == sender || p.Now().After(l.Until) {
		return true, nil
	}
	alive, err := p.Journal().Store().Serving(ctx)
	if err != nil {
		return false, err
	}
	return !slices.Contains(alive, l.Node), nil
}
