// Package webhook tells the merchant's own systems of sales, refunds, orders and whatever needs
// attention, as Standard Webhooks specifies. It follows the journal, so an event survives a crash,
// and it does not matter which process or command made it.
package webhook

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/settings"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

func init() { caddy.RegisterModule(Service{}) }

// Service sends one site's events to its receivers.
type Service struct {
	// Receivers are sent events independently of each other.
	Receivers []*Receiver `json:"receivers,omitempty"`

	pipeline *pipeline.Pipeline
	registry *prometheus.Registry
}

// CaddyModule implements caddy.Module.
func (Service) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.agent_commerce.services.webhook", New: func() caddy.Module { return new(Service) }}
}

// Repeatable lets a site block have the directive many times. Each adds a receiver.
func (*Service) Repeatable() {}

// UnmarshalCaddyfile reads:
//
//	webhook <url> <secret>... {
//		name   <name>
//		events <type>...
//	}
func (s *Service) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	args := d.RemainingArgs()
	if len(args) < 2 {
		return d.Err("write: webhook URL SECRET, such as webhook https://example.com/hooks {env.WEBHOOK_SECRET}")
	}
	receiver := &Receiver{URL: args[0], Secrets: args[1:]}
	s.Receivers = append(s.Receivers, receiver)
	return settings.Block{
		"name":   settings.Strings(&receiver.Name),
		"events": settings.List(&receiver.Events),
	}.Parse(d)
}

// Provision implements caddy.Provisioner.
func (s *Service) Provision(ctx caddy.Context) error {
	if len(s.Receivers) == 0 {
		return errors.New("there is no receiver; write: webhook URL SECRET")
	}
	s.registry = ctx.GetMetricsRegistry()
	labels := map[string]bool{}
	keys := map[string]bool{}
	for i, receiver := range s.Receivers {
		if receiver == nil {
			return fmt.Errorf("receiver %d is empty", i+1)
		}
		if err := receiver.provision(); err != nil {
			return fmt.Errorf("receiver %d: %w", i+1, err)
		}
		if keys[receiver.key] {
			return fmt.Errorf("receiver %d has the URL or the name of an earlier one; remove it, or give it a name of its own", i+1)
		}
		if labels[receiver.label] {
			receiver.label += "-" + receiver.key[:6]
		}
		keys[receiver.key] = true
		labels[receiver.label] = true
	}
	return nil
}

// Bind implements pipeline.Binder.
func (s *Service) Bind(p *pipeline.Pipeline) error {
	s.pipeline = p
	return nil
}

// Start implements pipeline.Starter. A new receiver's events begin here, before the site's first call.
func (s *Service) Start(ctx context.Context) error {
	for _, receiver := range s.Receivers {
		if _, err := openProgress(ctx, s.pipeline, receiver); err != nil {
			return err
		}
	}
	return s.registerMetrics()
}

// Run implements pipeline.Runner.
func (s *Service) Run(ctx context.Context) {
	var senders sync.WaitGroup
	for _, receiver := range s.Receivers {
		senders.Go(func() { newSender(s.pipeline, receiver).run(ctx) })
	}
	senders.Wait()
}

// Interface guards.
var (
	_ caddy.Provisioner     = (*Service)(nil)
	_ caddyfile.Unmarshaler = (*Service)(nil)
	_ pipeline.Binder       = (*Service)(nil)
	_ pipeline.Starter      = (*Service)(nil)
	_ pipeline.Runner       = (*Service)(nil)
	_ pipeline.Checker      = (*Service)(nil)
)
