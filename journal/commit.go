package journal

import (
	"context"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Commit writes a change, and returns once it is on disk. An error other than
// the refusals leaves it unknown whether it was written.
func (j *Journal) Commit(ctx context.Context, c Change) error {
	now := j.now()
	transactions := []*Transaction{c.Continued, c.Transaction}
	for _, t := range transactions {
		if t != nil {
			if err := t.check(); err != nil {
				return err
			}
			if t.stored != Refunded {
				t.UpdatedAt = now
			}
		}
	}
	err := j.write(ctx, &c, c.statements(now))
	if t := c.Transaction; t != nil {
		t.unsaved = err != nil && (t.Version > 0 || !isRefusal(err))
	}
	if err != nil {
		return err
	}
	for _, t := range transactions {
		if t != nil {
			t.Version++
			t.synced()
		}
	}
	for _, d := range c.Documents {
		d.Version++
	}
	return nil
}

// Save commits documents alone.
func (j *Journal) Save(ctx context.Context, documents ...*Document) error {
	return j.Commit(ctx, Change{Effects: Effects{Documents: documents}})
}

// statements lists the change's SQL. What can be refused comes first, so that a
// store seldom has anything to undo.
func (c *Change) statements(now time.Time) []Statement {
	all := make([]Statement, 0, 1+len(c.Unmarked)+len(c.Claims)+len(c.Balances))
	add := func(sql string, args ...any) { all = append(all, Statement{SQL: sql, Args: args}) }
	require := func(refusal error, row any, sql string, args ...any) {
		all = append(all, Statement{SQL: sql, Args: args, Row: row, Expect: ChangesARow, Refusal: refusal})
	}

	if len(c.Unmarked) > 0 {
		args := make([]any, 0, len(c.Unmarked)+1)
		for _, key := range c.Unmarked {
			args = append(args, key)
		}
		all = append(all, Statement{
			SQL:  "SELECT 1 FROM marks WHERE key IN (" + placeholders(len(args)) + ") AND " + live,
			Args: append(args, millis(now)), Expect: FindsNothing, Refusal: ErrMarked,
		})
	}
	for _, claim := range c.Claims {
		if claim.ReplacesVersion > 0 {
			all = append(all, Statement{
				SQL:  "SELECT 1 FROM transactions WHERE id = ? AND version <> ?",
				Args: []any{claim.Replaces, claim.ReplacesVersion}, Row: claim.Replaces, Expect: FindsNothing, Refusal: ErrClaimed,
			})
		}
		require(ErrClaimed, claim.Key, `INSERT INTO claims (key, transaction_id, ticket, expires_at) VALUES (?, ?, ?, ?)
			ON CONFLICT (key) DO UPDATE SET transaction_id = excluded.transaction_id, ticket = excluded.ticket, expires_at = excluded.expires_at
			WHERE claims.transaction_id = ?`, claim.Key, claim.TransactionID, claim.Ticket, millis(claim.ExpiresAt), claim.Replaces)
	}
	for _, t := range []*Transaction{c.Continued, c.Transaction} {
		if t != nil && t.Version > 0 {
			args, changed := t.appendProgress(make([]any, 0, 12))
			require(ErrStale, t.ID, changed.update(), append(args, t.ID, t.Version)...)
		}
	}
	for _, d := range c.Documents {
		const named = "scope = ? AND kind = ? AND id = ? AND version = ?"
		switch {
		case d.Delete:
			require(ErrStaleDocument, d.ID, "DELETE FROM documents WHERE "+named, d.Scope, d.Kind, d.ID, d.Version)
		case d.Version > 0:
			require(ErrStaleDocument, d.ID, "UPDATE documents SET version = version + 1, group_key = ?, due_at = ?, expires_at = ?, data = ? WHERE "+named,
				d.Group, millis(d.DueAt), millis(d.ExpiresAt), d.Data, d.Scope, d.Kind, d.ID, d.Version)
		default: // an expired document that has not been pruned yet does not keep its name
			require(ErrStaleDocument, d.ID, `INSERT INTO documents (scope, kind, id, version, group_key, due_at, expires_at, data) VALUES (?, ?, ?, 1, ?, ?, ?, ?)
				ON CONFLICT (scope, kind, id) DO UPDATE SET version = 1, group_key = excluded.group_key, due_at = excluded.due_at, expires_at = excluded.expires_at, data = excluded.data
				WHERE documents.expires_at BETWEEN 1 AND ?`, d.Scope, d.Kind, d.ID, d.Group, millis(d.DueAt), millis(d.ExpiresAt), d.Data, millis(now))
		}
	}
	if funding, changed := c.Transaction.funding(); changed {
		all = append(all, funding.statement())
	}
	for i := range c.Balances {
		all = append(all, c.Balances[i].statement())
		if record, repays := c.Balances[i].repayment(now); repays {
			all = append(all, record)
		}
	}

	t := c.Transaction
	if t != nil && t.Version == 0 {
		args, _ := t.appendProgress(t.appendFixed(make([]any, 0, len(fixedColumns)+len(progressColumns))))
		add(insertTransaction, args...)
	}
	for _, t := range []*Transaction{c.Continued, t} {
		if t != nil && t.revised() {
			all = append(all, revision{t.ID, t.Version + 1}.note())
		}
	}
	if r := c.Result; r != nil {
		header, _ := json.Marshal(r.Header, jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true)) // strings always encode
		add(`INSERT INTO results (transaction_id, expires_at, status, header, body) VALUES (?, ?, ?, ?, ?)
			ON CONFLICT (transaction_id) DO UPDATE SET expires_at = excluded.expires_at, status = excluded.status, header = excluded.header, body = excluded.body`,
			t.ID, millis(r.ExpiresAt), int64(r.Status), header, r.Body)
	}
	for i, e := range c.Events {
		add("INSERT INTO events (transaction_id, version, position, at, kind, detail, actor) VALUES (?, ?, ?, ?, ?, ?, ?)",
			t.ID, t.Version+1, int64(i), millis(now), e.Kind, storable(e.Detail), storable(e.By))
	}
	for _, m := range c.Unmarks {
		all = append(all, Statement{SQL: "DELETE FROM marks WHERE key = ? AND transaction_id = ?", Args: []any{m.Key, m.TransactionID}, Row: m.TransactionID})
	}
	for _, m := range c.Marks {
		all = append(all, Statement{
			SQL: `INSERT INTO marks (key, transaction_id, expires_at) VALUES (?, ?, ?)
				ON CONFLICT (key, transaction_id) DO UPDATE SET expires_at = excluded.expires_at`,
			Args: []any{m.Key, m.TransactionID, millis(m.ExpiresAt)}, Row: m.TransactionID,
		})
	}
	return all
}

// storable makes someone else's words valid text for any store.
func storable(text string) string {
	return strings.ToValidUTF8(strings.ReplaceAll(text, "\x00", ""), "\uFFFD")
}
