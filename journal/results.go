package journal

import (
	"context"
	"database/sql"
	"errors"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/db"
)

// MaxRuns is the number of backend runs that one payment allows.
const MaxRuns = 3

// The kinds of the events that record the loss of a result.
const (
	resultDropped = "result_dropped"
	runReturned   = "run_returned"
)

// Result returns a transaction's stored result, or ErrNotFound. The result of a transaction that is
// unresolved or owed does not expire, and an unconfirmed one lasts for at least RetryWindow from its
// delivery. ErrStale says that the result is gone, and that the transaction must be read again.
func (j *Journal) Result(ctx context.Context, t *Transaction) (*Result, error) {
	const query = "SELECT expires_at, status, header, body FROM results WHERE transaction_id = ?"
	r, err := db.One(ctx, j.store, scanResult, query, t.ID)
	if err != nil {
		return nil, j.explainMissing(ctx, t, err)
	}
	now := j.now()
	mayBeRetried := t.Unconfirmed() && now.Before(t.Delivery.At.Add(RetryWindow))
	if !t.Owed() && !t.Unresolved() && !mayBeRetried && now.After(r.ExpiresAt) {
		return nil, ErrNotFound
	}
	return r, nil
}

// ResultSize returns the length of a transaction's stored result, or the errors of Result.
// It lets a caller find room in memory before it reads the result.
func (j *Journal) ResultSize(ctx context.Context, t *Transaction) (int64, error) {
	const query = "SELECT coalesce(length(body), 0) FROM results WHERE transaction_id = ?"
	size, err := db.One(ctx, j.store, db.Value[int64], query, t.ID)
	return size, j.explainMissing(ctx, t, err)
}

// explainMissing turns ErrNotFound into ErrStale if the result was evicted after t was read.
// The caller would otherwise tell a buyer who has just been given a run that none is left.
func (j *Journal) explainMissing(ctx context.Context, t *Transaction, readErr error) error {
	if !errors.Is(readErr, ErrNotFound) || t.Execution.Runs != MaxRuns {
		return readErr
	}
	runs, err := db.One(ctx, j.store, db.Value[int], "SELECT runs FROM transactions WHERE id = ?", t.ID)
	if err != nil {
		return err
	}
	if runs < MaxRuns {
		return ErrStale
	}
	return ErrNotFound
}

func scanResult(rows *sql.Rows) (*Result, error) {
	r := new(Result)
	var header []byte
	if err := rows.Scan(instant{&r.ExpiresAt}, &r.Status, &header, &r.Body); err != nil {
		return nil, err
	}
	return r, json.Unmarshal(header, &r.Header, anyHeader)
}

var anyHeader = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

// commitWithResult commits a change with its result if there is room, and otherwise without it.
// The result only spares a retry its run, so the lack of room must not fail the sale.
func (j *Journal) commitWithResult(ctx context.Context, c Change) error {
	r, t := c.Result, c.Transaction
	header, _ := json.Marshal(r.Header, anyHeader) // strings always encode
	size := int64(len(header) + len(r.Body) + resultOverhead)
	if !j.admitResult(ctx, size) {
		return j.commitWithoutResult(ctx, c)
	}

	taken := t.taken
	err := j.commit(ctx, c, Statement{
		SQL: `INSERT INTO results (transaction_id, expires_at, status, header, body) VALUES (?, ?, ?, ?, ?)
			ON CONFLICT (transaction_id) DO UPDATE
			SET expires_at = excluded.expires_at, status = excluded.status, header = excluded.header, body = excluded.body`,
		Args: []any{t.ID, millis(r.ExpiresAt), int64(r.Status), header, r.Body},
	})
	if err != nil {
		j.budget.add(-size)
	}
	if !errors.Is(err, ErrFull) {
		return err
	}
	t.taken = taken
	if j.commitWithoutResult(ctx, c) != nil {
		return err // a refusal would claim that nothing was written, and the first attempt may have been
	}
	return nil
}

func (j *Journal) commitWithoutResult(ctx context.Context, c Change) error {
	t := c.Transaction
	// A result may never fit. If each such run were returned, a buyer who kept hanging up would have runs without end.
	returnedBefore := false
	if t.Execution.Runs == MaxRuns {
		const query = "SELECT count(*) > 0 FROM events WHERE transaction_id = ? AND kind = ?"
		var err error
		if returnedBefore, err = db.One(ctx, j.store, db.Value[bool], query, t.ID, runReturned); err != nil {
			return err
		}
	}
	return j.dropResult(ctx, c, "there was no room to store it", !returnedBefore)
}

// dropResult commits a change that leaves its transaction with no stored result. If the buyer
// has yet to be served and the payment has used all its runs, it can give the last one back.
func (j *Journal) dropResult(ctx context.Context, c Change, reason string, mayReturnRun bool) error {
	t := c.Transaction
	c.Result = nil
	c.Events = append(slices.Clip(c.Events), Event{Kind: resultDropped, Detail: reason})
	if mayReturnRun && t.Execution.Runs == MaxRuns && !t.Delivery.Written() {
		t.Execution.Runs--
		c.Events = append(c.Events, Event{Kind: runReturned, Detail: "the run whose result was dropped does not count"})
	}
	return j.commit(ctx, c, Statement{SQL: "DELETE FROM results WHERE transaction_id = ?", Args: []any{t.ID}})
}
