package console

import (
	"context"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/doctor"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/operator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/reconciler"
)

const maxOrder = 16 << 10

// order is the body of a resolution or a refund.
type order struct {
	Status    operator.Resolution `json:"status"`
	Reason    string              `json:"reason"`
	Reference string              `json:"reference"`
	By        string              `json:"by"`
}

func resolve(r *request) (*detail, error) {
	return r.act(func(ctx context.Context, o order, a operator.Action) (*journal.Transaction, error) {
		return operator.Resolve(ctx, r.pipeline, o.Status, a)
	})
}

func prepareRefund(r *request) (*detail, error) {
	return r.act(func(ctx context.Context, _ order, a operator.Action) (*journal.Transaction, error) {
		return operator.PrepareRefund(ctx, r.pipeline, a)
	})
}

func refund(r *request) (*detail, error) {
	return r.act(func(ctx context.Context, _ order, a operator.Action) (*journal.Transaction, error) {
		return operator.Refund(ctx, r.pipeline, a)
	})
}

// act carries out the request's order to its end, even if the browser leaves.
func (r *request) act(do func(context.Context, order, operator.Action) (*journal.Transaction, error)) (*detail, error) {
	var o order
	if err := json.UnmarshalRead(http.MaxBytesReader(nil, r.Body, maxOrder), &o, json.RejectUnknownMembers(true)); err != nil {
		return nil, refuse(http.StatusBadRequest, "send a JSON object of at most %d bytes with status, reason, reference and by: %v", maxOrder, err)
	}
	tx, err := r.transaction()
	if err != nil {
		return nil, err
	}
	// The name is the caller's own word, so the record says where it came from.
	by := strings.TrimSpace(o.By + " (console)")
	tx, err = do(context.WithoutCancel(r.ctx), o, operator.Action{ID: tx.ID, By: by, Reason: o.Reason, Reference: strings.TrimSpace(o.Reference)})
	if err != nil {
		return nil, refuse(http.StatusConflict, "%v", err)
	}
	return r.describe(tx)
}

// reconciliation counts the transactions looked at, those whose status changed, and those still not in order.
type reconciliation struct {
	Checked   int `json:"checked"`
	Changed   int `json:"changed"`
	Attention int `json:"attention"`
}

func reconcile(r *request) (done reconciliation, err error) {
	err = reconciler.Reconcile(r.ctx, r.pipeline, false, func(f reconciler.Finding) {
		if done.Checked++; f.Now != f.Was {
			done.Changed++
		}
		if f.Attention {
			done.Attention++
		}
	})
	return done, err
}

func reconcileOne(r *request) (none reconciler.Finding, err error) {
	tx, err := r.transaction()
	if err != nil {
		return none, err
	}
	if !tx.Unresolved() {
		state := operator.StateOf(tx, r.pipeline.Now())
		return none, refuse(http.StatusConflict, "there is nothing to find out: the transaction is %s", state)
	}
	return reconciler.Look(r.ctx, r.pipeline, tx, false), nil
}

func examine(r *request) ([]pipeline.Check, error) {
	return doctor.Examine(r.ctx, r.pipeline, doctor.Options{Neighbours: r.neighbours}), nil
}
