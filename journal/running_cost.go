package journal

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

const (
	runningCostKind = "running cost"
	// runningCostLife is how long after a crash recovery still finds one.
	runningCostLife = 30 * 24 * time.Hour
)

// RunningCost is what a stream has used of its debit so far. Should its node die, recovery returns the rest.
// It is kept beside the transaction, so that a failure to write it need not end the stream, and is
// named after the transaction's version, so that any later commit supersedes it.
type RunningCost struct {
	journal  *Journal
	document Document
	// written is the amount on disk, unless unsure says that a write has failed since.
	written money.Amount
	unsure  bool
}

func runningCostID(t *Transaction) string { return t.ID + "-" + strconv.FormatInt(t.Version, 10) }

// RunningCost returns that of a transaction which the caller owns. It writes nothing yet.
func (j *Journal) RunningCost(t *Transaction) *RunningCost {
	return &RunningCost{journal: j, document: Document{Scope: t.Site, Kind: runningCostKind, ID: runningCostID(t)}}
}

// Write records the cost, if it has changed. After an error it can be called again.
func (r *RunningCost) Write(ctx context.Context, cost money.Amount) error {
	if cost == r.written && !r.unsure {
		return nil
	}
	if r.unsure { // the write that failed may have been committed
		stored, err := r.journal.Document(ctx, r.document.Scope, r.document.Kind, r.document.ID)
		if err == nil {
			r.document.Version = stored.Version
		} else if !errors.Is(err, ErrNotFound) {
			return err
		}
	}
	r.document.Data = []byte(cost.String())
	r.document.ExpiresAt = r.journal.now().Add(runningCostLife)
	err := r.journal.Save(ctx, &r.document)
	r.written = cost
	r.unsure = err != nil
	return err
}

// Removal returns what deletes it, in the transaction's next commit. One that is in doubt is left to expire.
func (r *RunningCost) Removal() Effects {
	if r.document.Version == 0 || r.unsure {
		return Effects{}
	}
	r.document.Delete = true
	return Effects{Documents: []*Document{&r.document}}
}

// lowerToRunningCost keeps only so much of an orphan's debit as its stream is known to have used.
// It returns the change that gives the rest back, if there is any.
func (j *Journal) lowerToRunningCost(ctx context.Context, t *Transaction) ([]BalanceChange, error) {
	debit := &t.Payment
	if !debit.Prepaid || debit.Status != Settled || debit.Refunded > 0 {
		return nil, nil
	}
	stored, err := j.Document(ctx, t.Site, runningCostKind, runningCostID(t))
	if errors.Is(err, ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var cost money.Amount
	if err := cost.UnmarshalText(stored.Data); err != nil {
		return nil, fmt.Errorf("the running cost of %s: %w", t.ID, err)
	}
	unused := debit.Price.Amount - cost
	if cost <= 0 || unused <= 0 {
		return nil, nil
	}
	t.Lower(cost)
	return []BalanceChange{t.BalanceChange(debit.Payer, unused)}, nil
}
