package journal

import (
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// Reports read a summary of the transactions, for which a sale writes nothing.
// The transactions are cut, in order of id, into blocks. A block keeps the terms
// that Search looks for, and its share of the totals that Revenue reads. It is
// always built whole from the transactions, in one versioned write, so neither a
// crash nor a second node can count anything twice. It is built again when:
//
//   - a transaction changes after its call has ended, which Commit notes in summary_changes;
//   - a transaction that was open has ended, which the block itself noted there;
//   - a recount finds that one has arrived late, from a slow commit or a wrong clock.

const (
	blockSize = 1000
	// firstRecount is how soon a block is counted again.
	firstRecount = 5 * time.Second
	// recountGrowth multiplies, in SQL, a block's age at one recount to give its age at the next.
	recountGrowth = "8"
	// recountsPerStep keeps a step about as short as building one block.
	recountsPerStep = 8
	// summaryRow stands for all of the summary's rows, so nodes write to it in turn.
	summaryRow = "summary"
)

// block covers the ids above after, up to last. Only the newest can be short of
// blockSize, and only a short one's last id moves.
type block struct {
	after, last   string
	version, size int64
	share         []byte
}

const selectBlock = "SELECT after_id, last_id, version, size, share FROM summary_blocks "

func scanBlock(rows *sql.Rows) (b block, err error) {
	err = rows.Scan(&b.after, &b.last, &b.version, &b.size, &b.share)
	return b, err
}

// revision is one version of a transaction that its block must not be left at.
type revision struct {
	id      string
	version int64
}

func (r revision) note() Statement {
	return Statement{SQL: "INSERT INTO summary_changes (transaction_id, version) VALUES (?, ?) ON CONFLICT DO NOTHING", Args: []any{r.id, r.version}}
}

// outcome is all that can change in what the summary reads. It is zero while the transaction is open.
type outcome struct {
	status                              PaymentStatus
	amount                              money.Amount
	reference, refundReference, subject string
}

func (t *Transaction) outcome() outcome {
	if t.Open() {
		return outcome{}
	}
	p := &t.Payment
	return outcome{p.Status, p.Price.Amount, p.Reference, p.RefundReference, t.Subject}
}

// revised reports whether committing the transaction changes or reopens one that had ended.
func (t *Transaction) revised() bool { return t.final != outcome{} && t.final != t.outcome() }

// Summarize takes one short step towards a summary of the whole journal, and
// reports whether more are needed. Any number of processes may call it.
func (j *Journal) Summarize(ctx context.Context) (more bool, err error) {
	return j.summarize(ctx, true)
}

// SummarizeOld is Summarize for when nobody is waiting. It leaves out the newest
// transactions until they fill a block and have had time to end, and so reads most only once.
func (j *Journal) SummarizeOld(ctx context.Context) (more bool, err error) {
	return j.summarize(ctx, false)
}

// CatchUp repeats SummarizeOld until it is done, and rests for as long as each step took.
func (j *Journal) CatchUp(ctx context.Context) error {
	for {
		start := time.Now()
		if more, err := j.SummarizeOld(ctx); !more {
			return err
		}
		if err := rest(ctx, start); err != nil {
			return err
		}
	}
}

func (j *Journal) summarize(ctx context.Context, newest bool) (more bool, err error) {
	j.summarizing.Lock()
	defer j.summarizing.Unlock()
	grew, err := j.growSummary(ctx, newest)
	if err == nil {
		more, err = j.reviseSummary(ctx)
	}
	if err == nil && !grew && !more {
		more, err = j.recountSummary(ctx)
	}
	if errors.Is(err, ErrStale) { // another process built the block
		return true, nil
	}
	return (grew || more) && err == nil, err
}

// SummarizedUntil returns when the newest transaction in the summary was created.
func (j *Journal) SummarizedUntil(ctx context.Context) (time.Time, error) {
	last, err := j.lastSummarized(ctx)
	return idTime(last), err
}

func (j *Journal) lastSummarized(ctx context.Context) (string, error) {
	return queryOne(ctx, j, scanValue[string], "SELECT coalesce((SELECT last_id FROM summary_blocks ORDER BY after_id DESC LIMIT 1), '')")
}

// growSummary takes in new transactions, and reports whether they filled a block.
func (j *Journal) growSummary(ctx context.Context, newest bool) (filled bool, err error) {
	b, err := queryOne(ctx, j, scanBlock, selectBlock+"ORDER BY after_id DESC LIMIT 1")
	if err != nil && !errors.Is(err, ErrNotFound) {
		return false, err
	}
	if b.size >= blockSize {
		b = block{after: b.last, last: b.last}
	}
	before, wanted := "~", int64(1) // "~" sorts after every id
	if !newest {
		before, wanted = FirstID(j.now().Add(-firstRecount)), blockSize-b.size
	}
	_, err = queryOne(ctx, j, scanValue[string], "SELECT id FROM transactions WHERE id > ? AND id < ? ORDER BY id LIMIT 1 OFFSET ?", b.last, before, wanted-1)
	if errors.Is(err, ErrNotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	err = j.build(ctx, &b)
	return b.size >= blockSize, err
}

// reviseSummary builds again the oldest block with a change, if there is one.
func (j *Journal) reviseSummary(ctx context.Context) (found bool, err error) {
	changed, err := queryOne(ctx, j, scanValue[string], `SELECT transaction_id FROM summary_changes c
		WHERE (SELECT owner FROM transactions t WHERE t.id = c.transaction_id) = '' ORDER BY transaction_id LIMIT 1`)
	var b block
	if err == nil {
		b, err = queryOne(ctx, j, scanBlock, selectBlock+"WHERE after_id < ? ORDER BY after_id DESC LIMIT 1", changed)
	}
	switch {
	case errors.Is(err, ErrNotFound), err == nil && b.last < changed:
		return false, nil
	case err != nil:
		return false, err
	}
	return true, j.build(ctx, &b)
}

// recountSummary looks for transactions that arrived after their block was built.
func (j *Journal) recountSummary(ctx context.Context) (more bool, err error) {
	type recount struct {
		after  string
		intact bool
	}
	now := millis(j.now())
	due, err := queryAll(ctx, j, func(rows *sql.Rows) (r recount, err error) {
		err = rows.Scan(&r.after, &r.intact)
		return r, err
	}, `SELECT after_id, size = (SELECT count(*) FROM transactions WHERE id > b.after_id AND id <= b.last_id)
		FROM summary_blocks b WHERE recount_at <= ? ORDER BY recount_at LIMIT ?`, now, int64(recountsPerStep))
	if len(due) == 0 {
		return false, err
	}
	var postpone []Statement
	for _, r := range due {
		if !r.intact {
			b, err := queryOne(ctx, j, scanBlock, selectBlock+"WHERE after_id = ?", r.after)
			if err != nil {
				return false, err
			}
			return true, j.build(ctx, &b)
		}
		postpone = append(postpone, Statement{
			SQL:  "UPDATE summary_blocks SET recount_at = built_at + " + recountGrowth + " * (? - built_at) WHERE after_id = ? AND recount_at <= ?",
			Args: []any{now, r.after, now}, Row: summaryRow,
		})
	}
	return len(due) == recountsPerStep, j.store.Write(ctx, postpone)
}

// summarized is what the summary reads of a transaction.
type summarized struct {
	revision
	site, mode, payment, currency string
	amount, prepaid, open         int64
	searchable                    [len(searchColumns)]string
}

var selectSummarized = "SELECT id, version, site, mode, payment, currency, amount, prepaid, length(owner), " + strings.Join(searchColumns[:], ", ") + " FROM transactions "

func scanSummarized(rows *sql.Rows) (*summarized, error) {
	s := new(summarized)
	into := append(make([]any, 0, 9+len(searchColumns)), &s.id, &s.version, &s.site, &s.mode, &s.payment, &s.currency, &s.amount, &s.prepaid, &s.open)
	for i := range s.searchable {
		into = append(into, &s.searchable[i])
	}
	return s, rows.Scan(into...)
}

// build writes a block from its transactions as they are now. It fails with
// ErrStale if someone else has written the block since it was read.
func (j *Journal) build(ctx context.Context, b *block) error {
	// Changes are read first, so the transactions are at least as new as any that this clears.
	changes, err := queryAll(ctx, j, func(rows *sql.Rows) (r revision, err error) {
		err = rows.Scan(&r.id, &r.version)
		return r, err
	}, "SELECT transaction_id, version FROM summary_changes WHERE transaction_id > ? ORDER BY transaction_id LIMIT ?", b.after, int64(blockSize))
	if err != nil {
		return err
	}
	extent, bound := "WHERE id > ? AND id <= ? ORDER BY id", any(b.last)
	if b.size < blockSize {
		extent, bound = "WHERE id > ? ORDER BY id LIMIT ?", int64(blockSize)
	}
	rows, err := queryAll(ctx, j, scanSummarized, selectSummarized+extent, b.after, bound)
	if len(rows) == 0 || err != nil {
		return err
	}
	b.last, b.size = rows[len(rows)-1].id, int64(len(rows))

	var before []tally
	if b.version > 0 {
		if err := json.Unmarshal(b.share, &before); err != nil {
			return err
		}
	}
	after := tallies(rows)
	if b.share, err = json.Marshal(after); err != nil {
		return err
	}
	now := j.now()
	write := []Statement{{
		SQL: `INSERT INTO summary_blocks (after_id, last_id, version, size, built_at, recount_at, terms, share) VALUES (?, ?, ?, ?, ?, ?, ?, ?)
			ON CONFLICT (after_id) DO UPDATE SET last_id = excluded.last_id, version = excluded.version, size = excluded.size,
			built_at = excluded.built_at, recount_at = excluded.recount_at, terms = excluded.terms, share = excluded.share
			WHERE summary_blocks.version = excluded.version - 1`,
		Args:   []any{b.after, b.last, b.version + 1, b.size, millis(now), millis(now.Add(firstRecount)), []byte(termsOf(rows)), b.share},
		Expect: ChangesARow, Refusal: ErrStale, Row: summaryRow,
	}}
	write = append(write, adjustTotals(before, after)...)
	for _, c := range changes {
		if c.id <= b.last {
			write = append(write, Statement{SQL: "DELETE FROM summary_changes WHERE transaction_id = ? AND version = ?", Args: []any{c.id, c.version}})
		}
	}
	for _, row := range rows {
		if row.open > 0 {
			write = append(write, row.note())
		}
	}
	return j.store.Write(ctx, write)
}

// idTime returns when an id was made, or the zero time for text that is no id.
func idTime(id string) time.Time {
	raw, err := idEncoding.DecodeString(id)
	if err != nil || len(raw) < 8 {
		return time.Time{}
	}
	return time.UnixMilli(int64(binary.BigEndian.Uint64(raw) >> 16)).UTC()
}
