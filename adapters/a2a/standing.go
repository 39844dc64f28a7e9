package a2a

import (
	"cmp"
	"context"
	"errors"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// get reports a task. One that waits for payment gets a fresh challenge, since none is stored.
func (x *exchange) get(ctx context.Context, id sdk.TaskID) (*sdk.Task, error) {
	t, tx, err := x.load(ctx, id)
	if err != nil {
		return nil, err
	}
	waiting := tx == nil || !mayBePaid(tx) && tx.Payment.Status == journal.Refused
	if waiting && !t.Canceled && !t.InputLeftOut {
		if req := x.request(t, t.order()); req != nil && !req.Capability.Free() {
			req.Wire.Header = nil // reading a task never pays for it, nor runs it on a grant
			out := x.call(req)
			if authorizer := req.Capability.Authorizer; authorizer != nil && tx != nil {
				authorizer.Receipt(req, tx, &out.Wire) // of the attempt that was refused
			}
			return x.present(t, out), nil
		}
	}
	return x.standing(ctx, t, tx)
}

// A2A's bounds on a page of tasks.
const (
	defaultPageSize = 50
	maxPageSize     = 100
)

// list shows no task, since a task's id is what opens its paid result and nothing says whose an anonymous
// caller's are. An authenticated user is refused instead, who could take an empty list for proof of no purchase.
func (x *exchange) list(req *sdk.ListTasksRequest) (*sdk.ListTasksResponse, error) {
	switch {
	case x.caller.User != "":
		return nil, sdk.NewError(sdk.ErrUnsupportedOperation, "Tasks are not listed: a task is found only by its id.")
	case req.PageSize < 0 || req.PageSize > maxPageSize:
		return nil, sdk.NewError(sdk.ErrInvalidParams, "pageSize must be from 1 to 100.")
	case req.HistoryLength != nil && *req.HistoryLength < 0:
		return nil, sdk.NewError(sdk.ErrInvalidParams, "historyLength must not be negative.")
	case req.PageToken != "":
		return nil, sdk.NewError(sdk.ErrInvalidParams, "The pageToken is not one that this agent gave.")
	}
	return &sdk.ListTasksResponse{Tasks: []*sdk.Task{}, PageSize: cmp.Or(req.PageSize, defaultPageSize)}, nil
}

// standing reports a task from its transaction alone, and never challenges.
func (x *exchange) standing(ctx context.Context, t *task, tx *journal.Transaction) (*sdk.Task, error) {
	switch {
	case t.Canceled:
		return t.in(sdk.TaskStateCanceled, "The task was canceled.", nil), nil
	case tx == nil:
		return t.in(sdk.TaskStateInputRequired, "The task has not been paid for. Send its data part again.", nil), nil
	}
	req := x.request(t, t.order())
	if req == nil { // the skill is no longer offered, but what was bought is still the buyer's
		req = &pipeline.Request{Capability: &pipeline.Capability{ID: t.Resource, Timeout: pipeline.DefaultTimeout}, Channel: channel, Caller: x.caller}
	}
	out, err := x.pipeline.Collect(req, tx)
	if err != nil {
		return nil, x.internal("reading a task's result", err)
	}
	x.afterwards = append(x.afterwards, out.Finish)

	switch {
	case tx.Collecting() && tx.Delivery.Written(), wasServedUnpaid(tx):
	case tx.Open():
		out.Problem = pipeline.NewProblem(pipeline.PaymentInFlight, "The payment is being processed.")
	case tx.Unresolved():
		out.Problem = pipeline.NewProblem(pipeline.PaymentUnknown, "It is not yet known whether the payment went through. Do not pay again; ask again shortly.")
	case tx.Unpaid():
		out.Problem = pipeline.NewProblem(pipeline.BackendFailed, "The call did not succeed, and its payment is %s.", tx.Payment.Status)
	case tx.Owed() && out.Result == nil:
		out.Problem = pipeline.NewProblem(pipeline.BackendFailed, "The payment stands, and the result is owed. Send the same payment again to get it.")
	}
	return x.present(t, out), nil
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
