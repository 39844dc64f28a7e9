// Package report totals and searches a journal's transactions, for the console and the commands.
package report

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/db"
)

// Reports read a summary of the transactions, for which a sale writes nothing.
// The transactions are cut, in order of id, into blocks. A block keeps the terms
// that Search looks for. (The totals are kept apart: see tally.go.) It is
// always built whole from the transactions, in one versioned write, so neither a
// crash nor a second node can leave anything out. It is built again when:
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
	// aboveAll sorts after every id.
	aboveAll = "~"
)

// Summary keeps and reads a journal's summary. It is safe for concurrent use.
type Summary struct {
	journal *journal.Journal
	store   journal.Store
	now     func() time.Time
	// building keeps two callers from doing the same work. The summary is right without it, as it is among processes.
	building sync.Mutex
}

// New returns the summary of a journal.
func New(j *journal.Journal, now func() time.Time) *Summary {
	return &Summary{journal: j, store: j.Store(), now: now}
}

// block covers the ids above after, up to last. Only the newest can be short of
// blockSize, and only a short one's last id moves.
type block struct {
	after, last   string
	version, size int64
}

const selectBlock = "SELECT after_id, last_id, version, size FROM summary_blocks "

func scanBlock(rows *sql.Rows) (b block, err error) {
	err = rows.Scan(&b.after, &b.last, &b.version, &b.size)
	return b, err
}

// revision is a note that a transaction has changed, or was open, so that its block must be built again.
type revision struct {
	id      string
	version int64
}

func (r revision) note() journal.Statement {
	return journal.Statement{SQL: db.NoteRevision, Args: []any{r.id, r.version}}
}

// Summarize takes one short step towards a summary of the whole journal, and
// reports whether more are needed. Any number of processes may call it.
func (s *Summary) Summarize(ctx context.Context) (more bool, err error) {
	return s.summarize(ctx, everything)
}

// SummarizeOld is Summarize for when nobody is waiting. It leaves out the newest
// transactions until they fill a block and have had time to end, and so reads most only once.
func (s *Summary) SummarizeOld(ctx context.Context) (more bool, err error) {
	return s.summarize(ctx, oldOnly)
}

// CatchUp repeats SummarizeOld until it is done, and rests for as long as each step took.
func (s *Summary) CatchUp(ctx context.Context) error {
	for {
		start := time.Now()
		if more, err := s.SummarizeOld(ctx); !more {
			return err
		}
		if err := db.Rest(ctx, start); err != nil {
			return err
		}
	}
}

// reach is how new a transaction the summary takes in.
type reach int

const (
	everything reach = iota
	oldOnly
)

func (s *Summary) summarize(ctx context.Context, reach reach) (more bool, err error) {
	s.building.Lock()
	defer s.building.Unlock()
	grew, err := s.grow(ctx, reach)
	if err == nil {
		more, err = s.revise(ctx)
	}
	if err == nil && !grew && !more {
		more, err = s.recount(ctx)
	}
	var tallied bool
	if err == nil {
		tallied, err = s.tally(ctx, reach)
	}
	if errors.Is(err, journal.ErrStale) { // another process has taken the step
		return true, nil
	}
	return (grew || more || tallied) && err == nil, err
}

func (s *Summary) lastSummarized(ctx context.Context) (string, error) {
	return db.One(ctx, s.store, db.Value[string], "SELECT coalesce((SELECT last_id FROM summary_blocks ORDER BY after_id DESC LIMIT 1), '')")
}

// grow takes in new transactions, and reports whether they filled a block.
func (s *Summary) grow(ctx context.Context, reach reach) (filled bool, err error) {
	b, err := db.One(ctx, s.store, scanBlock, selectBlock+"ORDER BY after_id DESC LIMIT 1")
	if err != nil && !errors.Is(err, journal.ErrNotFound) {
		return false, err
	}
	if b.size >= blockSize {
		b = block{after: b.last, last: b.last}
	}
	// There is work if so many wanted transactions lie between the block's last and this id.
	before, wanted := aboveAll, int64(1)
	if reach == oldOnly {
		before = journal.FirstID(s.now().Add(-firstRecount))
		wanted = blockSize - b.size
	}
	_, err = db.One(ctx, s.store, db.Value[string], "SELECT id FROM transactions WHERE id > ? AND id < ? ORDER BY id LIMIT 1 OFFSET ?", b.last, before, wanted-1)
	if errors.Is(err, journal.ErrNotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	err = s.build(ctx, &b)
	return b.size >= blockSize, err
}

// revise builds again the oldest block with a change, if there is one.
func (s *Summary) revise(ctx context.Context) (found bool, err error) {
	changed, err := db.One(ctx, s.store, db.Value[string], `SELECT transaction_id FROM summary_changes c
		WHERE (SELECT owner FROM transactions t WHERE t.id = c.transaction_id) = '' ORDER BY transaction_id LIMIT 1`)
	var b block
	if err == nil {
		b, err = db.One(ctx, s.store, scanBlock, selectBlock+"WHERE after_id < ? ORDER BY after_id DESC LIMIT 1", changed)
	}
	switch {
	case errors.Is(err, journal.ErrNotFound), err == nil && b.last < changed:
		return false, nil
	case err != nil:
		return false, err
	}
	return true, s.build(ctx, &b)
}

// recount looks for transactions that arrived after their block was built.
func (s *Summary) recount(ctx context.Context) (more bool, err error) {
	type count struct {
		after  string
		intact bool
	}
	now := s.now().UnixMilli()
	due, err := db.All(ctx, s.store, func(rows *sql.Rows) (r count, err error) {
		err = rows.Scan(&r.after, &r.intact)
		return r, err
	}, `SELECT after_id, size = (SELECT count(*) FROM transactions WHERE id > b.after_id AND id <= b.last_id)
		FROM summary_blocks b WHERE recount_at <= ? ORDER BY recount_at LIMIT ?`, now, int64(recountsPerStep))
	if len(due) == 0 {
		return false, err
	}
	var postpone []journal.Statement
	for _, r := range due {
		if !r.intact {
			b, err := db.One(ctx, s.store, scanBlock, selectBlock+"WHERE after_id = ?", r.after)
			if err != nil {
				return false, err
			}
			return true, s.build(ctx, &b)
		}
		postpone = append(postpone, journal.Statement{
			SQL:  "UPDATE summary_blocks SET recount_at = built_at + " + recountGrowth + " * (? - built_at) WHERE after_id = ? AND recount_at <= ?",
			Args: []any{now, r.after, now}, Row: summaryRow,
		})
	}
	return len(due) == recountsPerStep, s.store.Write(ctx, postpone)
}

// summarized is what the summary reads of a transaction.
type summarized struct {
	revision
	site, mode, payment, network string
	open, deferred               int64
	// returns are the references of its refunds and disputes.
	returns    []string
	searchable [len(db.SearchColumns)]string
}

var selectSummarized = "SELECT id, version, site, mode, payment, network, length(owner), is_deferred, " +
	strings.Join(db.SearchColumns[:], ", ") + " FROM transactions "

func scanSummarized(rows *sql.Rows) (*summarized, error) {
	s := new(summarized)
	into := append(make([]any, 0, 8+len(db.SearchColumns)),
		&s.id, &s.version, &s.site, &s.mode, &s.payment, &s.network, &s.open, &s.deferred)
	for i := range s.searchable {
		into = append(into, &s.searchable[i])
	}
	return s, rows.Scan(into...)
}

// build writes a block from its transactions as they are now. It fails with
// journal.ErrStale if someone else has written the block since it was read.
func (s *Summary) build(ctx context.Context, b *block) error {
	// Changes are read first, so the transactions are at least as new as any that this clears.
	changes, err := db.All(ctx, s.store, func(rows *sql.Rows) (r revision, err error) {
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
	rows, err := db.All(ctx, s.store, scanSummarized, selectSummarized+extent, b.after, bound)
	if len(rows) == 0 || err != nil {
		return err
	}
	b.last = rows[len(rows)-1].id
	b.size = int64(len(rows))
	if err := s.addReturns(ctx, rows); err != nil {
		return err
	}

	now := s.now()
	write := []journal.Statement{{
		SQL: `INSERT INTO summary_blocks (after_id, last_id, version, size, built_at, recount_at, terms) VALUES (?, ?, ?, ?, ?, ?, ?)
			ON CONFLICT (after_id) DO UPDATE SET last_id = excluded.last_id, version = excluded.version, size = excluded.size,
			built_at = excluded.built_at, recount_at = excluded.recount_at, terms = excluded.terms
			WHERE summary_blocks.version = excluded.version - 1`,
		Args:   []any{b.after, b.last, b.version + 1, b.size, now.UnixMilli(), now.Add(firstRecount).UnixMilli(), []byte(termsOf(rows))},
		Expect: journal.ChangesARow, Refusal: journal.ErrStale, Row: summaryRow,
	}}
	for _, c := range changes {
		if c.id <= b.last {
			write = append(write, journal.Statement{SQL: "DELETE FROM summary_changes WHERE transaction_id = ? AND version = ?", Args: []any{c.id, c.version}})
		}
	}
	for _, row := range rows {
		if row.open > 0 {
			write = append(write, row.note())
		}
	}
	return s.store.Write(ctx, write)
}

// addReturns reads the references of the rows' refunds and disputes. The rows are in order of id.
func (s *Summary) addReturns(ctx context.Context, rows []*summarized) error {
	type reference struct{ transactionID, text string }
	references, err := db.All(ctx, s.store, func(rows *sql.Rows) (r reference, err error) {
		err = rows.Scan(&r.transactionID, &r.text)
		return r, err
	}, "SELECT transaction_id, reference FROM entries WHERE transaction_id >= ? AND transaction_id <= ? AND "+db.IsReturn,
		rows[0].id, rows[len(rows)-1].id)
	for _, r := range references {
		at, found := slices.BinarySearchFunc(rows, r.transactionID, func(row *summarized, id string) int {
			return strings.Compare(row.id, id)
		})
		if found {
			rows[at].returns = append(rows[at].returns, r.text)
		}
	}
	return err
}
