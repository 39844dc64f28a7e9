package telemetry

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyevents"
	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const (
	// maxQueued is how many events of one name may wait for their handlers.
	maxQueued = 10_000
	// flushWait is how long an exiting process waits for them.
	flushWait = 5 * time.Second
)

// events has a queue for each name, so that a rush of sales cannot crowd out an alert.
type events struct{ sale, refund, attention queue }

func newEvents(ctx caddy.Context) (*events, error) {
	app, err := ctx.App("events")
	if err != nil {
		return nil, fmt.Errorf("loading the events app: %w", err)
	}
	// Calls that outlive a reload still have their events handled.
	ctx.Context = context.WithoutCancel(ctx.Context)
	named := func(name string) queue {
		return queue{name: "agent_commerce_" + name, app: app.(*caddyevents.App), ctx: ctx, logger: ctx.Logger()}
	}
	return &events{named("sale"), named("refund"), named("attention")}, nil
}

func (e *events) announce(report *pipeline.Report) {
	if sold(report) {
		e.sale.add(report)
	}
	if refunded(report) {
		e.refund.add(report)
	}
	if attention(report) != "" {
		e.attention.add(report)
	}
}

func (e *events) flush() {
	deadline := time.Now().Add(flushWait)
	for (e.sale.busy() || e.refund.busy() || e.attention.busy()) && time.Now().Before(deadline) {
		time.Sleep(10 * time.Millisecond)
	}
}

// queue emits events in order and off the payment path, since Caddy runs their
// handlers on the emitter's goroutine. It has one only while events wait.
type queue struct {
	name   string
	app    *caddyevents.App
	ctx    caddy.Context
	logger *zap.Logger

	mu      sync.Mutex
	waiting []map[string]any // the first is being emitted
}

func (q *queue) add(report *pipeline.Report) {
	if !q.app.ShouldEmit(q.name) {
		return
	}
	data := make(map[string]any, 18)
	data["prepaid"] = report.Transaction.Payment.Prepaid
	data["from_earlier_call"] = report.Transaction.Payment.ReusedFrom != ""
	for _, fact := range facts(report) {
		if fact.value != "" {
			data[fact.name] = fact.value
		}
	}
	if payment := &report.Transaction.Payment; payment.Refunded > 0 {
		data["refunded"] = payment.Refunded.String()
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) >= maxQueued {
		eventsDropped.WithLabelValues(q.name).Inc()
		return
	}
	if q.waiting = append(q.waiting, data); len(q.waiting) == 1 {
		go q.drain(data)
	}
}

func (q *queue) drain(next map[string]any) {
	for next != nil {
		q.emit(next)
		q.mu.Lock()
		q.waiting[0], next = nil, nil
		if q.waiting = q.waiting[1:]; len(q.waiting) > 0 {
			next = q.waiting[0]
		}
		q.mu.Unlock()
	}
}

// emit keeps a handler's panic from stopping the process.
func (q *queue) emit(data map[string]any) {
	defer func() {
		if cause := recover(); cause != nil {
			q.logger.Error("an event's handler panicked", zap.String("event", q.name), zap.Any("cause", cause), zap.Stack("stack"))
		}
	}()
	q.app.Emit(q.ctx, q.name, data)
}

func (q *queue) busy() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.waiting) > 0
}
