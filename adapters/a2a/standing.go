package a2a

import (
	"context"
	"errors"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"
	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// get reports a task. One that waits for payment gets a fresh challenge, since none is stored.
func (x *exchange) get(ctx context.Context, id sdk.TaskID) (*sdk.Task, error) {
	t, tx, err := x.load(ctx, id)
	if err != nil {
		return nil, err
	}
	if waiting := tx == nil || tx.Unpaid() && tx.Payment.Status == journal.Refused; waiting && !t.Canceled && !t.InputLeftOut {
		if req := x.request(t, order{input: t.Input}); req != nil && !req.Capability.Free() {
			req.Wire.Header = nil // reading a task never pays for it, nor runs it on a grant
			return x.report(t, tx, x.call(req))
		}
	}
	return x.standing(ctx, t, tx)
}

// standing reports a task from its transaction alone, and never challenges.
func (x *exchange) standing(ctx context.Context, t *task, tx *journal.Transaction) (*sdk.Task, error) {
	out := &pipeline.Outcome{Transaction: tx}
	switch {
	case t.Canceled:
		return t.in(sdk.TaskStateCanceled, "The task was canceled.", nil), nil
	case tx == nil:
		return t.in(sdk.TaskStateInputRequired, "The task has not been paid for. Send its data part again.", nil), nil
	case tx.Open():
		out.Problem = pipeline.NewProblem(pipeline.PaymentInFlight, "The payment is being processed.")
	case tx.Unresolved():
		out.Problem = pipeline.NewProblem(pipeline.PaymentUnknown, "It is not yet known whether the payment went through. Do not pay again; ask again shortly.")
	case tx.Unpaid():
		out.Problem = pipeline.NewProblem(pipeline.BackendFailed, "The call did not succeed, and its payment is %s.", tx.Payment.Status)
	default:
		if err := x.collect(ctx, out); err != nil {
			return nil, x.internal("reading a task's result", err)
		}
	}
	answer, err := x.report(t, tx, out)
	if err == nil && out.Result != nil {
		x.recordDelivery(ctx, tx)
	}
	return answer, err
}

// report presents a task with what its earlier attempt to pay, if any, has earned: AP2 receipts, a grant.
func (x *exchange) report(t *task, tx *journal.Transaction, out *pipeline.Outcome) (*sdk.Task, error) {
	if req := x.request(t, order{input: t.Input}); req != nil && tx != nil {
		if err := x.pipeline.Accompany(req, tx, out.Result, &out.Wire); err != nil {
			return nil, x.internal("completing a task's result", err)
		}
	}
	return x.present(t, out), nil
}

// collect fills in a paid task's stored result.
func (x *exchange) collect(ctx context.Context, out *pipeline.Outcome) error {
	tx := out.Transaction
	stored, err := x.pipeline.Journal().Result(ctx, tx)
	switch {
	case errors.Is(err, journal.ErrNotFound) && tx.Owed():
		out.Problem = pipeline.NewProblem(pipeline.BackendFailed, "The payment stands, and the result is owed. Send the same payment again to get it.")
	case errors.Is(err, journal.ErrNotFound): // delivered, and not kept
	case err != nil:
		return err
	default:
		out.Result, out.Replayed = &pipeline.Result{Status: stored.Status, Header: stored.Header, Body: stored.Body}, true
	}
	return nil
}

// recordDelivery does so once the answer has been sent.
func (x *exchange) recordDelivery(ctx context.Context, tx *journal.Transaction) {
	x.afterwards = append(x.afterwards, func(err error) {
		if err != nil {
			return
		}
		if err := x.pipeline.Collected(context.WithoutCancel(ctx), tx, channel); err != nil && !errors.Is(err, journal.ErrStale) {
			x.pipeline.Logger().Error("recording a delivery", zap.String("request_id", tx.RequestID), zap.Error(err))
		}
	})
}

func (x *exchange) cancel(ctx context.Context, id sdk.TaskID) (*sdk.Task, error) {
	t, tx, err := x.load(ctx, id)
	if err != nil {
		return nil, err
	}
	return x.end(ctx, t, tx)
}

// end cancels a task. The write fails if a payment has been reserved since the task was read.
func (x *exchange) end(ctx context.Context, t *task, tx *journal.Transaction) (*sdk.Task, error) {
	tooLate := sdk.NewError(sdk.ErrTaskNotCancelable, "The task has ended, or a payment for it has been or may have been made.")
	if t.Canceled || mayBePaid(tx) {
		return nil, tooLate
	}
	t.Canceled, t.Input = true, nil
	switch err := x.pipeline.Journal().Save(ctx, t.document()); {
	case errors.Is(err, journal.ErrStaleDocument):
		return nil, tooLate
	case err != nil:
		return nil, x.internal("canceling a task", err)
	}
	return x.standing(ctx, t, tx)
}
