package journal

import (
	"context"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/db"
)

// Feed reads what happens at one site, whichever process has recorded it.
//
// Its records are the journal's transactions and the site's notices, in the order of their ids.
// That is not quite the order in which they are committed, which a Cursor makes up for.
type Feed struct {
	journal *Journal
	site    string
	mode    Mode
}

// Feed returns a site's feed.
func (j *Journal) Feed(site string, mode Mode) Feed { return Feed{j, site, mode} }

// Record is what one of a feed's ids stands for. Many stand for nothing, such as an unpaid attempt.
type Record struct {
	// Notice is nil if there is nothing to tell.
	Notice *Notice
	// Open says that a call may yet make it a sale, so it must be read again.
	Open bool
}

// Records returns what ids from Next stand for now.
func (f Feed) Records(ctx context.Context, ids []string) (map[string]Record, error) {
	records := make(map[string]Record, len(ids))
	// A fixed number of arguments lets a store keep the statements prepared.
	const batch = 64
	among := " id IN (" + placeholders(batch) + ")"
	for some := range slices.Chunk(ids, batch) {
		args := make([]any, batch)
		for i := range args {
			args[i] = some[i%len(some)]
		}
		transactions, err := db.All(ctx, f.journal.store, scanTransaction, "SELECT "+allColumns+" FROM transactions WHERE"+among, args...)
		if err != nil {
			return nil, err
		}
		for _, t := range transactions {
			records[t.ID] = f.recordOf(t)
		}
		if len(transactions) == len(some) {
			continue
		}
		args = append([]any{noticeScope(f.site, f.mode), noticeKind, millis(f.journal.now())}, args...)
		notices, err := db.All(ctx, f.journal.store, scanDocument, selectDocuments+" AND"+among, args...)
		if err != nil {
			return nil, err
		}
		for _, doc := range notices {
			notice := new(Notice)
			if err := json.Unmarshal(doc.Data, notice); err != nil {
				return nil, err
			}
			records[doc.ID] = Record{Notice: notice}
		}
	}
	return records, nil
}

func (f Feed) recordOf(t *Transaction) Record {
	if t.Site != f.site || t.Mode != f.mode {
		return Record{}
	}
	sale, sold := t.RowEntry()
	if !sold {
		return Record{Open: t.Open()}
	}
	notice := entryNotice(&sale, t)
	return Record{Notice: &notice}
}

// feedIDs reads two indexes and no row. It has other sites' transactions too, for that reason.
const feedIDs = `SELECT id FROM transactions WHERE id > ? AND id <= ?
	UNION ALL SELECT id FROM documents WHERE scope = ? AND kind = ? AND id > ? AND id <= ?`

func (f Feed) between(above, through string) []any {
	return []any{above, through, noticeScope(f.site, f.mode), noticeKind, above, through}
}

func (f Feed) ids(ctx context.Context, above, through string, limit int) ([]string, error) {
	args := append(f.between(above, through), int64(limit))
	return db.All(ctx, f.journal.store, db.Value[string], feedIDs+" ORDER BY id LIMIT ?", args...)
}

func (f Feed) count(ctx context.Context, above, through string) (int, error) {
	return db.One(ctx, f.journal.store, db.Value[int], "SELECT count(*) FROM ("+feedIDs+") AS ids", f.between(above, through)...)
}

// Unread returns the age of the oldest record past the cursor, or zero if there is none.
func (f Feed) Unread(ctx context.Context, c *Cursor) (time.Duration, error) {
	now := f.journal.now()
	ids, err := f.ids(ctx, c.Head, FirstID(now), 1)
	if len(ids) == 0 {
		return 0, err
	}
	return now.Sub(IDTime(ids[0])), nil
}
