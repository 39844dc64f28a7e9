package journal

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/db"
)

// The books are closed up to a moment, which only moves forward. Every commit that makes an entry
// checks it, so neither a slow commit nor a node with a slow clock can add to a period that has been
// reported. Such an entry is dated at the moment of closing instead.

// errClosed refuses a commit whose node has yet to learn how far the books are closed.
var errClosed = errors.New("the books are closed for that date")

// stillOpen is the statement that refuses a write if the books are closed beyond a time.
func stillOpen(at time.Time) Statement {
	return Statement{
		SQL: "SELECT 1 FROM closing WHERE closed_until > ?", Args: []any{millis(at)},
		Expect: FindsNothing, Refusal: errClosed,
	}
}

// CloseBooks makes final the entries that are dated before a time, and those in the rows of transactions
// that began before it. It does nothing if that time is yet to come. Each sale in flight across
// the moment costs one more row, so a caller that closes often should stay some way behind.
func (j *Journal) CloseBooks(ctx context.Context, until time.Time) error {
	if until.After(j.now()) || millis(until) <= j.closed.Load() {
		return nil
	}
	if closed, err := j.ClosedUntil(ctx); err != nil || millis(until) <= millis(closed) {
		return err
	}
	err := j.store.Write(ctx, []Statement{{
		SQL: `INSERT INTO closing (id, closed_until) VALUES (1, ?)
			ON CONFLICT (id) DO UPDATE SET closed_until = excluded.closed_until WHERE closing.closed_until < excluded.closed_until`,
		Args: []any{millis(until)}, Barrier: true,
	}})
	if err != nil {
		return fmt.Errorf("closing the books: %w", err)
	}
	j.closed.Store(millis(until))
	return nil
}

// ClosedUntil returns how far the books are closed.
func (j *Journal) ClosedUntil(ctx context.Context) (time.Time, error) {
	closed, err := db.One(ctx, j.store, db.Value[int64], "SELECT coalesce(max(closed_until), 0) FROM closing")
	if err == nil {
		j.closed.Store(closed) // if this replaces a later one, the next commit is refused and reads it again
	}
	return time.UnixMilli(closed).UTC(), err
}

// writeBooked writes a change with its entries. It makes them again if the
// books have been closed meanwhile, or a pack has a claim on the credit that it gives back.
func (j *Journal) writeBooked(ctx context.Context, c *Change, now time.Time, more []Statement) (booking, error) {
	taken := c.Transaction != nil && c.Transaction.taken
	for closed := time.UnixMilli(j.closed.Load()); ; {
		booked := c.book(now, closed)
		if err := booked.check(); err != nil {
			return booked, err
		}
		statements := c.appendNotices(c.statements(now), &booked, now)
		err := j.write(ctx, c, booked.around(append(statements, more...)))
		switch {
		case errors.Is(err, errClosed):
			closed, err = j.ClosedUntil(ctx)
		case errors.Is(err, errOverspent):
			err = j.withdrawForPacks(ctx, c)
		default:
			return booked, err
		}
		if err != nil {
			return booked, err
		}
		if taken {
			c.Transaction.taken = true
		}
	}
}
