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

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/x402"
)

const (
	taskKind = "a2a-task"
	// maxKeptInput bounds a task's size. The message that pays for a larger input must repeat it.
	maxKeptInput = 64 << 10
	maxContextID = 256
	maxReceipts  = 16
	// paidLifetime is the least time for which a task outlives an attempt to pay.
	paidLifetime = 24 * time.Hour
)

// task is one purchase in the making. It holds no message, and so no proof. Its state follows
// from its transaction, which is why paying writes it once, along with the reservation.
type task struct {
	ContextID string `json:"context"`
	// User is who Caddy authenticated when the task began; to anyone else it does not exist.
	User        string `json:"user,omitzero"`
	Resource    string `json:"resource"`
	Input       raw    `json:"input,omitzero"`
	InputDigest []byte `json:"digest"`
	// InputLeftOut says that the input was too large to keep.
	InputLeftOut bool `json:"leftOut,omitzero"`
	// Transaction is the last attempt to pay.
	Transaction string `json:"transaction,omitzero"`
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
	return &task{ContextID: contextID, User: x.caller.User, doc: journal.Document{
		Scope: x.pipeline.Scope(), Kind: taskKind, ID: journal.NewID(now), ExpiresAt: now.Add(time.Duration(x.TaskLifetime)),
	}}
}

func (t *task) stored() bool { return t.doc.Version > 0 }

// document returns the task as it is to be written.
func (t *task) document() *journal.Document {
	doc := t.doc
	doc.Data = encode(t)
	return &doc
}

// paidBy returns the task once a payment is reserved for it, when it no longer counts as waiting.
func (t task) paidBy(transactionID string, expires time.Time) *task {
	t.tie(transactionID)
	t.doc.Group, t.doc.ExpiresAt = "", expires
	return &t
}

// tie makes a transaction the task's last attempt to pay.
func (t *task) tie(transactionID string) {
	if receipt := x402.ReceiptOf(t.loaded); receipt != nil {
		t.Receipts = slices.Concat(t.Receipts[max(len(t.Receipts)+1-maxReceipts, 0):], []raw{receipt})
	}
	t.Transaction, t.loaded = transactionID, nil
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
	case errors.Is(err, journal.ErrNotFound), err == nil && t.User != x.caller.User:
		return nil, nil, sdk.NewError(sdk.ErrTaskNotFound, "There is no such task, or it has expired. Send the data part again without a taskId.")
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
