package meter

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/modifiers/meter/llm"
	"github.com/caddyagentcommerce/caddy-agent-commerce/modifiers/meter/tally"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// bill prices one call, at any point of its answer.
type bill interface {
	// Cost fails if neither the backend nor the gateway has a figure.
	Cost(*tally.Tally) (money.Amount, error)
	// Usage is what a Cost is for.
	Usage(*tally.Tally) *journal.Usage
	// Overran reports whether the backend is doing more than it was asked to.
	Overran(*tally.Tally) bool
}

var errOverran = errors.New("the backend ignores the limit on its output")

// Execute implements pipeline.Executor.
func (m *Modifier) Execute(ctx context.Context, run *pipeline.Run, w http.ResponseWriter) error {
	reading, bill, err := m.prepare(run)
	if err != nil {
		return fmt.Errorf("%w: %w", pipeline.ErrNotSent, err)
	}
	if bill == nil {
		return m.next.Execute(ctx, run, w)
	}

	overran := false
	reading.Grown = func(answer *tally.Tally) error {
		overran = bill.Overran(answer)
		if overran {
			return errOverran
		}
		if answer.Streamed() && answer.Output().Pieces == 0 { // a crash now would be a failure before any output
			return nil
		}
		if cost, err := bill.Cost(answer); err == nil {
			run.Progress(cost)
		}
		return nil
	}
	answer := tally.New(w, reading)
	defer answer.Close()

	err = m.next.Execute(ctx, run, answer)
	complete := err == nil && ctx.Err() == nil && !overran
	answer.End(complete)
	m.charge(run, bill, answer, complete)

	switch {
	case overran: // the buyer has had all that they asked for, so the run has not failed
		m.logger.Warn(`stopped a stream; check "limit_field"`, zap.String("capability", run.Request.Capability.ID), zap.Error(errOverran))
		answer.Append("error", llm.ErrorEvent("The stream was stopped, since it went past its limit of tokens."))
		return nil
	case err != nil && m.models != nil && !answer.Ended() && !answer.Failed():
		answer.Append("error", llm.ErrorEvent("The backend failed."))
	}
	return err
}

// prepare readies a run. It returns no bill for one that needs no reading.
func (m *Modifier) prepare(run *pipeline.Run) (tally.Options, bill, error) {
	var currency string
	if run.Transaction != nil {
		currency = run.Transaction.Payment.Price.Currency
	}
	if m.models != nil { // even a call that nobody pays for keeps within the price
		call, err := m.models.Prepare(run.Request, currency)
		if err != nil {
			return tally.Options{}, nil, err
		}
		run.Body = call.Body
		return call.Reading, call, nil
	}
	rates := m.tariff[currency]
	if rates == nil {
		return tally.Options{}, nil, nil
	}
	reading, bill := rates.prepare(run)
	return reading, bill, nil
}

// charge sets what the run costs. Without any figure, the charge stays at what was held.
func (m *Modifier) charge(run *pipeline.Run, bill bill, answer *tally.Tally, complete bool) {
	cost, unknown := bill.Cost(answer)
	buyerLeft := !complete && run.Request.Context().Err() != nil
	switch {
	case failedWithoutOutput(answer, buyerLeft) && (answer.Streamed() || unknown == nil):
		cost = 0
	case unknown == nil:
		run.Usage = bill.Usage(answer)
		if answer.Failed() || !complete && answer.Streamed() && !answer.Ended() {
			run.Usage.Estimated = true // its last counts were only running totals
		}
	case answer.Streamed() && answer.Failed():
		cost = 0
	default:
		if complete && answer.Status()/100 == 2 {
			m.logger.Warn("charging the maximum", zap.String("capability", run.Request.Capability.ID), zap.Error(unknown))
		}
		return
	}
	run.Charge = &cost
	run.Partial = answer.Streamed()
}

// failedWithoutOutput reports whether an answer with a successful status brought nothing but a failure.
func failedWithoutOutput(answer *tally.Tally, buyerLeft bool) bool {
	switch {
	case answer.Output().Pieces > 0:
		return false
	case !answer.Streamed():
		return answer.Failed() && !answer.Reported()
	}
	return answer.Failed() || !answer.Ended() && !buyerLeft
}
