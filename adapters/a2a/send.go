package a2a

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/host/backend"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/web/owner"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// send begins a task, or goes on with one.
func (x *exchange) send(ctx context.Context, message *sdk.Message) (sdk.SendMessageResult, error) {
	if message == nil || len(message.ContextID) > maxContextID {
		return nil, sdk.NewError(sdk.ErrInvalidParams, "The request needs a message, with a contextId of at most 256 bytes.")
	}
	o, err := x.body.order()
	switch {
	case err != nil:
		return nil, err
	case message.TaskID != "":
		return x.resume(ctx, message, o)
	case o.resource == "":
		return x.explain(message.ContextID), nil
	}

	t := x.newTask(message.ContextID)
	t.Resource = o.resource
	t.X402V1 = x.readsX402V1(o)
	req := x.request(t, o)
	if req == nil {
		return x.noSuchSkill(t), nil
	}
	t.Owner = owner.Of(x.pipeline, req.Capability, x.caller)
	if req.Input.Problem == nil {
		t.InputDigest = req.Input.Digest()
	}
	if t.InputLeftOut = len(o.input) > maxKeptInput; !t.InputLeftOut {
		t.Input = o.input
	}
	// A standing credential, such as credit, would pay again for a message that is sent twice.
	// An x402 payment is left its own identifier.
	byX402 := o.meta[railProofKey] != nil || req.Wire.Header.Get(railProofHeader) != ""
	if message.ID != "" && !byX402 {
		req.Identifier = "a2a message " + message.ID
		if message.ContextID != "" { // a client may number each conversation's messages from one
			req.Identifier += " in " + strconv.Quote(message.ContextID)
		}
	}
	return x.sell(ctx, t, nil, req)
}

// resume takes a message for a task, which is for the input that the task began with.
func (x *exchange) resume(ctx context.Context, message *sdk.Message, o order) (*sdk.Task, error) {
	t, tx, err := x.load(ctx, message.TaskID)
	switch {
	case err != nil:
		return nil, err
	case message.ContextID != "" && message.ContextID != t.ContextID:
		return nil, sdk.NewError(sdk.ErrInvalidParams, "The task belongs to another context.")
	case t.Canceled:
		return nil, sdk.NewError(sdk.ErrUnsupportedOperation, "The task was canceled. Send the data part again without a taskId.")
	case textOf(o.meta[x402StatusKey]) == paymentRejected:
		return x.end(ctx, t, tx)
	}
	repeated := o.resource != ""
	if !repeated {
		o.input = t.Input
	}
	req := x.request(t, o)
	switch {
	case req == nil:
		return x.standing(ctx, t, tx)
	case !repeated && t.InputLeftOut:
		req.Input.Problem = pipeline.NewProblem(pipeline.InputInvalid, "The input was too large to keep: repeat the data part beside the payment.")
	case repeated && req.Input.Problem == nil && (o.resource != t.Resource || !bytes.Equal(req.Input.Digest(), t.InputDigest)):
		return nil, sdk.NewError(sdk.ErrInvalidParams, "The task is for another skill or input. Send this one without a taskId.")
	}
	return x.sell(ctx, t, tx, req)
}

// request returns the call that a task stands for, or nil if the agent has no such skill.
func (x *exchange) request(t *task, o order) *pipeline.Request {
	capability := x.pipeline.Capability(t.Resource)
	if capability == nil || !capability.Exposed(channel) {
		return nil
	}
	r := x.caller.HTTP
	r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer).Set(backend.CapabilityPlaceholder, capability.ID)
	if proof := o.meta[x402PayloadKey]; proof != nil {
		o.meta[railProofKey] = proof
	}
	if t.X402V1 {
		o.meta[railVersionKey] = raw("1")
	}
	req := &pipeline.Request{
		Capability: capability, Channel: channel, Caller: x.caller, URL: x.caller.BaseURL + x.Path,
		Wire: pipeline.Wire{Header: r.Header, Meta: o.meta}, Carrier: pipeline.Metadata | pipeline.Headers,
	}
	req.ReadMessage(o.input)
	return req
}

func (x *exchange) call(req *pipeline.Request) *pipeline.Outcome {
	out := x.pipeline.Call(req)
	x.afterwards = append(x.afterwards, out.Finish)
	return out
}

// sell takes a task through the pipeline. tx is its earlier attempt to pay, if any.
func (x *exchange) sell(ctx context.Context, t *task, tx *journal.Transaction, req *pipeline.Request) (*sdk.Task, error) {
	expires := x.pipeline.Now().Add(max(req.Capability.KeepResults, paidLifetime))
	paying := sync.OnceValue(func() *task { return x.paying(ctx, *t, expires) })
	var paid task
	var reserved *journal.Document
	retryOnly := mayBePaid(tx)
	req.OnHold(func(held *journal.Transaction) (journal.Effects, *pipeline.Problem) {
		if retryOnly {
			return journal.Effects{}, pipeline.NewProblem(pipeline.PaymentReplayed, "This task has been paid for already.")
		}
		paid = *paying()
		x.tie(&paid, req, held.ID)
		reserved = paid.document()
		return journal.Effects{Documents: []*journal.Document{reserved}}, nil
	})
	out := x.call(req)

	switch {
	case reserved != nil && reserved.Version > t.doc.Version:
		x.waiting.leave(&t.doc)
		paid.doc = *reserved
		t = &paid
	case retryOnly && req.Rail == "" && tx.Delivery.Written(): // only a payment may be repeated
		return nil, sdk.NewError(sdk.ErrUnsupportedOperation, "The task is complete. GetTask has its result.")
	case retryOnly && out.Transaction == nil:
		return x.standing(ctx, t, tx) // whatever was wrong with this message, it gets no challenge
	case out.Transaction != nil && !retryOnly:
		x.adopt(ctx, t, req, out, expires)
	case t.stored() && req.Rail != "" && out.Transaction == nil: // another message may have paid or canceled meanwhile
		if t, tx, err := x.load(ctx, sdk.TaskID(t.doc.ID)); err == nil && (t.Canceled || mayBePaid(tx)) {
			return x.standing(ctx, t, tx)
		}
	case !t.stored() && wantsMore(out.Problem):
		if problem := x.keep(ctx, t); problem != nil {
			return x.present(t, &pipeline.Outcome{Problem: problem}), nil
		}
	}
	out.SetHeaders(x.header)
	return x.present(t, out), nil
}

// mayBePaid reports whether a task's transaction rules out another payment for it.
func mayBePaid(tx *journal.Transaction) bool {
	return tx != nil && (!tx.Unpaid() || wasServedUnpaid(tx))
}

// wasServedUnpaid reports whether a task was completed before its deferred payment was refused. It stays completed.
func wasServedUnpaid(tx *journal.Transaction) bool { return tx.Lost() && tx.Delivery.Written() }

// wantsMore reports whether the problem is one that the client answers on the same task.
func wantsMore(problem *pipeline.Problem) bool {
	return problem != nil && (problem.Status == http.StatusPaymentRequired || lacksConsent(problem))
}

// keep writes a task that no payment vouches for, if its client has room for another.
func (x *exchange) keep(ctx context.Context, t *task) *pipeline.Problem {
	admitted, err := t.stored(), error(nil)
	doc := t.document()
	if !admitted {
		doc.Group = clientOf(x.caller)
		admitted, err = x.waiting.enter(ctx, doc)
	}
	if admitted {
		err = x.pipeline.Journal().Save(ctx, doc)
		t.doc = *doc
	}
	switch {
	case errors.Is(err, journal.ErrStaleDocument):
		return pipeline.NewProblem(pipeline.PaymentInFlight, "Another message has just changed the task.")
	case err != nil:
		if ctx.Err() == nil {
			x.pipeline.Logger().Error("writing a task", zap.Error(err))
		}
		return pipeline.NewProblem(pipeline.Unavailable, "The gateway cannot keep tasks at the moment. Send the same request again shortly.")
	case !admitted:
		return pipeline.NewProblem(pipeline.RateLimited, "Too many of your tasks are waiting for payment. Pay for some, or let them expire.")
	}
	return nil
}

// adopt ties a task to the earlier purchase that its message turned out to repeat. The answer
// does not depend on it, since the pipeline would recognise the purchase again.
// A proof can be repeated without end, so the task keeps its place in the waiting room.
func (x *exchange) adopt(ctx context.Context, t *task, req *pipeline.Request, out *pipeline.Outcome, expires time.Time) {
	if t.Transaction == out.Transaction.ID {
		return
	}
	x.tie(t, req, out.Transaction.ID)
	if out.Problem != nil { // the client has yet to hear how it ends
		t.doc.ExpiresAt = expires
	}
	_ = x.keep(ctx, t)
}

// explain answers a message that selects no skill.
func (x *exchange) explain(contextID string) *sdk.Message {
	lines := []string{usage + " The card at " + x.caller.BaseURL + cardPath + " describes each skill. For example:"}
	const most = 20
	for _, skill := range x.card.Skills[:min(len(x.card.Skills), most)] {
		lines = append(lines, skill.Examples...)
	}
	message := sdk.NewMessage(sdk.MessageRoleAgent, sdk.NewTextPart(strings.Join(lines, "\n")))
	message.ContextID = cmp.Or(contextID, sdk.NewContextID())
	return message
}

func (x *exchange) noSuchSkill(t *task) *sdk.Task {
	problem := pipeline.NewProblem(pipeline.NotFound, "This agent has no skill %.64q; %s lists them.", t.Resource, cardPath)
	return x.present(t, &pipeline.Outcome{Problem: problem})
}
