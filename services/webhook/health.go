package webhook

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// This file shows the merchant that a receiver is behind. It reads the journal, so every
// node and command gives the same answer, whichever of them sends.

const (
	scrapeTimeout = 3 * time.Second
	// rememberDrops is for how long the doctor mentions that events were given up.
	rememberDrops = 7 * 24 * time.Hour
)

// What becomes of an attempt, or of an event that is given up.
const (
	outcomeAccepted = "accepted"
	outcomeFailed   = "failed"
	outcomeDropped  = "dropped"
)

// outcomes belongs to the process, because each reload has a new registry.
var outcomes = prometheus.NewCounterVec(prometheus.CounterOpts{
	Name: "caddy_agent_commerce_webhooks_total",
	Help: "Webhook attempts that were accepted or failed, and events that were dropped.",
}, []string{"site", "mode", "receiver", "outcome"})

func (s *sender) count(outcome string, n int) {
	p := s.pipeline
	outcomes.WithLabelValues(p.Config().Site, string(p.Mode()), s.receiver.label, outcome).Add(float64(n))
}

// registerMetrics allows for what another site, or another port of this one, has registered.
func (s *Service) registerMetrics() error {
	p := s.pipeline
	collectors := []prometheus.Collector{outcomes}
	for _, receiver := range s.Receivers {
		labels := prometheus.Labels{"site": p.Config().Site, "mode": string(p.Mode()), "receiver": receiver.label}
		desc := prometheus.NewDesc("caddy_agent_commerce_webhook_lag_seconds",
			"The age of the oldest event that the receiver has not accepted.", nil, labels)
		collectors = append(collectors, &lagGauge{desc: desc, pipeline: p, receiver: receiver})
	}
	for _, collector := range collectors {
		err := s.registry.Register(collector)
		if err != nil && !errors.As(err, new(prometheus.AlreadyRegisteredError)) {
			return err
		}
	}
	return nil
}

type lagGauge struct {
	desc     *prometheus.Desc
	pipeline *pipeline.Pipeline
	receiver *Receiver
}

func (g *lagGauge) Describe(to chan<- *prometheus.Desc) { to <- g.desc }

// Collect leaves out a lag that it cannot read, as an error would fail all of Caddy's metrics.
func (g *lagGauge) Collect(to chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	_, lag, err := readLag(ctx, g.pipeline, g.receiver)
	if err != nil {
		g.pipeline.Logger().Warn("reading a webhook's lag for metrics", zap.Error(err))
		return
	}
	to <- prometheus.MustNewConstMetric(g.desc, prometheus.GaugeValue, lag.Seconds())
}

func readLag(ctx context.Context, p *pipeline.Pipeline, receiver *Receiver) (*progress, time.Duration, error) {
	stored, err := readProgress(ctx, p, receiver)
	if err != nil {
		return nil, 0, err
	}
	lag, err := stored.lag(ctx, p)
	return stored, lag, err
}

// Check implements pipeline.Checker. It sends nothing.
func (s *Service) Check(ctx context.Context) []pipeline.Check {
	var checks []pipeline.Check
	for _, receiver := range s.Receivers {
		checks = append(checks, s.check(ctx, receiver))
	}
	return checks
}

// check only warns, since the site sells just as well without its receiver.
func (s *Service) check(ctx context.Context, receiver *Receiver) pipeline.Check {
	check := pipeline.Check{Name: "webhook " + receiver.label, Result: pipeline.Warn}
	stored, lag, err := readLag(ctx, s.pipeline, receiver)
	switch {
	case err != nil:
		check.Detail = "its progress cannot be read: " + err.Error()
		check.Remedy = "see that the journal can be read"
	case stored.hasFailures():
		check.Detail = fmt.Sprintf("it is %s behind: %s", lag.Round(time.Second), stored.LastError)
		check.Remedy = "see that the receiver is up, has the same secret, and answers 2xx; events are tried for three days"
	case lag >= warnEvery:
		check.Detail = fmt.Sprintf("it is %s behind", lag.Round(time.Second))
		check.Remedy = "see that the gateway is running, and have the receiver answer before it does its work"
	case s.pipeline.Now().Sub(stored.DroppedAt) < rememberDrops:
		check.Detail = "events were given up on " + stored.DroppedAt.UTC().Format(time.DateOnly)
		check.Remedy = "take what the receiver has missed from the export"
	default:
		check.Result = pipeline.Pass
		check.Detail = "no event is overdue"
	}
	return check
}
