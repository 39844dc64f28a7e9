package journal

import (
	"context"
	"slices"
	"time"
)

// An id is made before its record is committed, so a slow commit or another node's clock can put
// a record behind one that has been read. A cursor therefore remembers how many records it read in
// each span of ids, and counts them again, less often as they age. A span that has grown is read again.

const (
	// feedPage is the most ids that Next returns.
	feedPage = 256
	// feedDelay lets most calls end, and most commits land, before their ids are first read.
	feedDelay = 500 * time.Millisecond
	// latestArrival is how far behind the present a record can land and still be found.
	latestArrival = 48 * time.Hour
	// recentIDs is how many ids a cursor remembers at least, so as not to return them again.
	recentIDs = 50_000
)

// Cursor is a reader's place in a Feed. It is stored as JSON, and stays small however much it has read.
type Cursor struct {
	// Head is the greatest id that has been read.
	Head string `json:"head"`
	// Spans lie behind it, oldest first and without gaps.
	Spans []span `json:"spans,omitempty"`

	// recent and older hold the ids that were returned last. They are not stored, so a span
	// that grows after a restart is returned whole.
	recent, older map[string]bool
}

// span is the ids above one, up to and including another.
type span struct {
	Above   string `json:"above"`
	Through string `json:"through"`
	Records int    `json:"records"`
	// Grown says that it has records which have not been read.
	Grown bool `json:"grown,omitzero"`

	countAt time.Time
}

// CursorAt returns a cursor for what is recorded from a time on.
func CursorAt(t time.Time) Cursor { return Cursor{Head: FirstID(t)} }

// SkipTo passes over all that was recorded before a time.
func (c *Cursor) SkipTo(t time.Time) {
	if id := FirstID(t); id > c.Head {
		c.Head = id
		c.Spans = nil
	}
}

// Next moves the cursor, and returns the ids that it has passed. Every record's id is returned at
// least once, and seldom more. more says that there may be others to read at once.
func (f Feed) Next(ctx context.Context, c *Cursor) (ids []string, more bool, err error) {
	now := f.journal.now()
	if err := f.recount(ctx, c, now); err != nil {
		return nil, false, err
	}
	if grown := slices.IndexFunc(c.Spans, func(s span) bool { return s.Grown }); grown >= 0 {
		ids, err := f.readAgain(ctx, c, grown, now)
		return c.withoutRepeats(ids), true, err
	}

	ids, err = f.ids(ctx, c.Head, FirstID(now.Add(-feedDelay)), feedPage)
	if len(ids) == 0 || err != nil {
		return nil, false, err
	}
	read := newSpan(c.Head, ids[len(ids)-1], len(ids), now)
	c.Head = read.Through
	c.Spans = append(c.Spans, read)
	c.mergeSpans(now)
	more = len(ids) == feedPage
	return c.withoutRepeats(ids), more, nil
}

func newSpan(above, through string, records int, now time.Time) span {
	s := span{Above: above, Through: through, Records: records}
	s.countAt = now.Add(min(max(s.age(now), feedDelay), latestArrival/8))
	return s
}

func (s span) age(now time.Time) time.Duration { return now.Sub(IDTime(s.Through)) }

// recount marks the spans that have grown, and forgets those that no longer can.
func (f Feed) recount(ctx context.Context, c *Cursor, now time.Time) error {
	for i, s := range c.Spans {
		if s.Grown || now.Before(s.countAt) {
			continue
		}
		records, err := f.count(ctx, s.Above, s.Through)
		if err != nil {
			return err
		}
		c.Spans[i] = newSpan(s.Above, s.Through, s.Records, now)
		c.Spans[i].Grown = records > s.Records
	}
	for len(c.Spans) > 0 && !c.Spans[0].Grown && c.Spans[0].age(now) > latestArrival {
		c.Spans = c.Spans[1:]
	}
	return nil
}

// readAgain reads a page of a span that has grown. The rest, if any, becomes a span of its own.
func (f Feed) readAgain(ctx context.Context, c *Cursor, i int, now time.Time) ([]string, error) {
	s := c.Spans[i]
	ids, err := f.ids(ctx, s.Above, s.Through, feedPage)
	if err != nil {
		return nil, err
	}
	if len(ids) < feedPage {
		c.Spans[i] = newSpan(s.Above, s.Through, len(ids), now)
	} else {
		last := ids[len(ids)-1]
		rest := span{Above: last, Through: s.Through, Grown: true}
		c.Spans = slices.Replace(c.Spans, i, i+1, newSpan(s.Above, last, len(ids), now), rest)
	}
	c.mergeSpans(now)
	return ids, nil
}

// mergeSpans joins neighbours that are short for their age, so there are only some dozens in all.
func (c *Cursor) mergeSpans(now time.Time) {
	merged := c.Spans[:1]
	for _, next := range c.Spans[1:] {
		last := &merged[len(merged)-1]
		length := IDTime(next.Through).Sub(IDTime(last.Above))
		if last.Grown || next.Grown || length > next.age(now)/2 {
			merged = append(merged, next)
			continue
		}
		last.Through = next.Through
		last.Records += next.Records
		if next.countAt.Before(last.countAt) {
			last.countAt = next.countAt
		}
	}
	c.Spans = merged
}

// withoutRepeats drops the ids that were returned lately, and remembers the others.
func (c *Cursor) withoutRepeats(ids []string) []string {
	ids = slices.DeleteFunc(ids, func(id string) bool { return c.recent[id] || c.older[id] })
	if c.recent == nil || len(c.recent) >= recentIDs {
		c.older = c.recent
		c.recent = map[string]bool{}
	}
	for _, id := range ids {
		c.recent[id] = true
	}
	return ids
}
