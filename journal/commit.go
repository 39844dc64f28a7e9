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
	script := scripts.Get().(*script)
	defer script.recycle()
	c.compose(script, now)
	err := j.write(ctx, &c, script.statements)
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

// compose lists the change's SQL. What can be refused comes first, so that a
// store seldom has anything to undo.
func (c *Change) compose(s *script, now time.Time) {
	require := func(refusal error, row any, sql string, args ...any) {
		s.add(Statement{SQL: sql, Row: row, Expect: ChangesARow, Refusal: refusal}, args...)
	}

	for _, key := range c.Unmarked {
		s.add(Statement{SQL: "SELECT 1 FROM marks WHERE key = ? AND " + live, Expect: FindsNothing, Refusal: ErrMarked}, key, millis(now))
	}
	for _, claim := range c.Claims {
		if claim.ReplacesVersion > 0 {
			s.add(Statement{SQL: "SELECT 1 FROM transactions WHERE id = ? AND version <> ?", Row: claim.Replaces, Expect: FindsNothing, Refusal: ErrClaimed},
				claim.Replaces, claim.ReplacesVersion)
		}
		require(ErrClaimed, claim.Key, `INSERT INTO claims (key, transaction_id, ticket, expires_at) VALUES (?, ?, ?, ?)
			ON CONFLICT (key) DO UPDATE SET transaction_id = excluded.transaction_id, ticket = excluded.ticket, expires_at = excluded.expires_at
			WHERE claims.transaction_id = ?`, claim.Key, claim.TransactionID, claim.Ticket, millis(claim.ExpiresAt), claim.Replaces)
	}
	for _, t := range []*Transaction{c.Continued, c.Transaction} {
		if t != nil && t.Version > 0 {
			require(ErrStale, t.ID, t.addProgress(s).writes().update, t.ID, t.Version)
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
		s.add(funding.statement())
	}
	for i := range c.Balances {
		b := &c.Balances[i]
		s.add(b.statement())
		s.add(Statement{SQL: "SELECT amount FROM balances WHERE id = ?", Into: (*int64)(&b.After)}, b.ID) // RETURNING costs SQLite more
		if record, repays := b.repayment(now); repays {
			s.add(record)
		}
	}

	t := c.Transaction
	if t != nil && t.Version == 0 {
		t.addFixed(s)
		s.add(Statement{SQL: t.addProgress(s).writes().insert})
	}
	for _, t := range []*Transaction{c.Continued, t} {
		if t != nil && t.revised() {
			s.add(revision{t.ID, t.Version + 1}.note())
		}
	}
	if r := c.Result; r != nil {
		header, _ := json.Marshal(r.Header, anyHeader) // strings always encode
		s.add(Statement{SQL: `INSERT INTO results (transaction_id, expires_at, status, header, body) VALUES (?, ?, ?, ?, ?)
			ON CONFLICT (transaction_id) DO UPDATE SET expires_at = excluded.expires_at, status = excluded.status, header = excluded.header, body = excluded.body`},
			t.ID, millis(r.ExpiresAt), int64(r.Status), header, r.Body)
	}
	for i, e := range c.Events {
		s.add(Statement{SQL: "INSERT INTO events (transaction_id, version, position, at, kind, detail, actor) VALUES (?, ?, ?, ?, ?, ?, ?)"},
			t.ID, t.Version+1, int64(i), millis(now), e.Kind, storable(e.Detail), storable(e.By))
	}
	for _, m := range c.Unmarks {
		s.add(Statement{SQL: "DELETE FROM marks WHERE key = ? AND transaction_id = ?", Row: m.TransactionID}, m.Key, m.TransactionID)
	}
	for _, m := range c.Marks {
		s.add(Statement{SQL: `INSERT INTO marks (key, transaction_id, expires_at) VALUES (?, ?, ?)
			ON CONFLICT (key, transaction_id) DO UPDATE SET expires_at = excluded.expires_at`, Row: m.TransactionID}, m.Key, m.TransactionID, millis(m.ExpiresAt))
	}
}

var anyHeader = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

// storable makes someone else's words valid text for any store.
func storable(text string) string {
	return strings.ToValidUTF8(strings.ReplaceAll(text, "\x00", ""), "\uFFFD")
}
