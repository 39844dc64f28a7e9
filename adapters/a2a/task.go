package a2a

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json"
	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/web/owner"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const (
	taskKind = "a2a-task"
	// maxKeptInput bounds a task's size. The message that pays for a larger input must repeat it.
	maxKeptInput = 64 << 10
	// smallInput is the size of input that a paid task may always keep, being no larger than its transaction.
	smallInput   = 1 << 10
	maxContextID = 256
	maxReceipts  = 16
	// paidLifetime is the least time for which a task outlives an attempt to pay.
	paidLifetime = 24 * time.Hour
)

// task is one purchase in the making. It holds no message, and so no proof. Its state follows
// from its transaction, which is why paying writes it once, along with the reservation.
type task struct {
	ContextID string `json:"context"`
	// Owner is who began the task, and then who paid for it. To anyone else it does not exist.
	Owner *owner.Owner `json:"owner,omitzero"`
	// User is who Caddy authenticated. An older journal's tasks have it in place of Owner.
	User string `json:"user,omitzero"`

	Resource    string `json:"resource"`
	Input       raw    `json:"input,omitzero"`
	InputDigest []byte `json:"digest"`
	// InputLeftOut says that the input was too large to keep.
	InputLeftOut bool `json:"leftOut,omitzero"`
	// Transaction is the last attempt to pay.
	Transaction string `json:"transaction,omitzero"`
	// X402V1 says that the client reads x402's terms in version 1.
	X402V1 bool `json:"x402v1,omitzero"`
	// Receipts are x402's, for the attempts before that.
	Receipts []raw `json:"receipts,omitzero"`
	Canceled bool  `json:"canceled,omitzero"`

	doc journal.Document
	// loaded is Transaction as it was when the task was read.
	loaded *journal.Transaction
}

func (x *exchange) newTask(contextID string) *task {
	if contextID == "" {
		contextID = rand.Text()
	}
	now := x.pipeline.Now()
	return &task{ContextID: contextID, doc: journal.Document{
		Scope: x.pipeline.Scope(), Kind: taskKind, ID: journal.NewID(now), ExpiresAt: now.Add(time.Duration(x.TaskLifetime)),
	}}
}

func (t *task) stored() bool { return t.doc.Version > 0 }

// order is what the task asks for, with no payment.
func (t *task) order() order { return order{input: t.Input, meta: object{}} }

// document returns the task as it is to be written.
func (t *task) document() *journal.Document {
	doc := t.doc
	doc.Data = encode(t)
	return &doc
}

// paying returns the task as it is once a payment is reserved for it, when it no longer counts
// as waiting. If paid tasks have used up their room, a large input is left out.
func (x *exchange) paying(ctx context.Context, t task, expires time.Time) *task {
	t.doc.ExpiresAt = expires
	switch {
	case t.doc.Group == paidGroup: // an earlier attempt has found room
	case len(t.Input) <= smallInput:
		t.doc.Group = ""
	case x.waiting.keepPaid(ctx, t.Input):
		t.doc.Group = paidGroup
	default:
		t.doc.Group = ""
		t.Input = nil
		t.InputLeftOut = true
	}
	return &t
}

// tie makes a transaction the task's last attempt to pay, and the caller its owner.
func (x *exchange) tie(t *task, req *pipeline.Request, transactionID string) {
	if receipt := x.pastReceipt(t.loaded); receipt != nil {
		t.Receipts = slices.Concat(t.Receipts[max(len(t.Receipts)+1-maxReceipts, 0):], []raw{receipt})
	}
	t.Transaction, t.loaded = transactionID, nil
	t.Owner = owner.Of(x.pipeline, req.Capability, x.caller)
}

// load returns a task, and its transaction if it has one.
func (x *exchange) load(ctx context.Context, id sdk.TaskID) (t *task, tx *journal.Transaction, err error) {
	doc, err := x.pipeline.Journal().Document(ctx, x.pipeline.Scope(), taskKind, string(id))
	if err == nil {
		t = &task{doc: *doc}
		err = json.Unmarshal(doc.Data, t)
	}
	if err == nil && t.Transaction != "" {
		tx, err = x.pipeline.Transaction(ctx, t.Transaction)
		t.loaded = tx
	}
	switch {
	case errors.Is(err, journal.ErrNotFound), err == nil && !x.owns(t, tx):
		return nil, nil, sdk.NewError(sdk.ErrTaskNotFound,
			"There is no such task for these credentials, or it has expired. Send the data part again without a taskId.")
	case err != nil:
		return nil, nil, x.internal("reading a task", err)
	}
	return t, tx, nil
}

// internal logs a failure of ours, and tells the client nothing of its cause.
func (x *exchange) internal(step string, err error) error {
	if x.caller.HTTP.Context().Err() == nil {
		x.pipeline.Logger().Error(step, zap.Error(err))
	}
	return sdk.NewError(sdk.ErrInternalError, "The gateway cannot reach its records at the moment. Send the same request again shortly.").
		WithErrorInfoMeta(map[string]string{"code": string(pipeline.Unavailable)})
}
