package reconciler

import (
	"context"
	"errors"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// expireReuse ends the reuse of the payments whose time is up, so that each raises its alert, at one node.
func (s *Service) expireReuse(ctx context.Context) error {
	p := s.pipeline
	due := ofSite(p, journal.Filter{Owed: true, DueBy: p.Now()})
	for tx, err := range p.Journal().Each(ctx, due) {
		if err == nil {
			err = p.ExpireReuse(ctx, tx)
		}
		if err != nil && !errors.Is(err, journal.ErrStale) {
			return err
		}
	}
	return nil
}
