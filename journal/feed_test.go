package journal_test

import (
	"encoding/json"
	"maps"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// follower reads a feed as a webhook's sender does, and counts the notices by key.
type follower struct {
	*node
	cursor journal.Cursor
	open   []string
	heard  map[string]int
}

func follow(n *node) *follower {
	return &follower{node: n, cursor: journal.CursorAt(n.now()), heard: map[string]int{}}
}

// catchUp lets some time pass, and reads all that there is.
func (f *follower) catchUp(after time.Duration) {
	f.t.Helper()
	f.ahead.Add(int64(after))
	feed := f.Feed("shop", journal.Test)
	for more := true; more; {
		var ids []string
		var err error
		ids, more, err = feed.Next(f.t.Context(), &f.cursor)
		noError(f.t, err)
		records, err := feed.Records(f.t.Context(), append(ids, f.open...))
		noError(f.t, err)
		f.open = nil
		for id, record := range records {
			if record.Open {
				f.open = append(f.open, id)
			} else if record.Notice != nil {
				f.heard[record.Notice.Key]++
			}
		}
	}
}

// restart keeps only what would be stored.
func (f *follower) restart() (size int) {
	stored, err := json.Marshal(f.cursor)
	noError(f.t, err)
	f.cursor = journal.Cursor{}
	noError(f.t, json.Unmarshal(stored, &f.cursor))
	return len(stored)
}

// soldAt returns a delivered sale that began at a time.
func (n *node) soldAt(began time.Time) *journal.Transaction {
	tx := n.sale(journal.Settled)
	tx.ID = journal.NewID(began)
	tx.CreatedAt = began
	tx.Deliver(began)
	return tx
}

func TestFeedMissesNoSaleThatLandsOutOfOrder(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		f := follow(openNode(t, source))
		f.catchUp(time.Hour)
		random := rand.New(rand.NewPCG(20, 1))
		const sales = 600
		for i := range sales {
			// No sale in a transaction's row is later than this, and so none of these writes a notice.
			lateness := time.Duration(random.Int64N(int64(journal.LongestSale / 2)))
			if random.IntN(4) > 0 {
				lateness = 0
			}
			f.commit(journal.Change{Transaction: f.soldAt(f.now().Add(-lateness).Truncate(time.Millisecond))}, nil)
			if i%5 == 0 {
				f.catchUp(time.Duration(random.Int64N(int64(2 * time.Second))))
			}
		}
		f.catchUp(time.Hour)
		for key, times := range f.heard {
			if times != 1 {
				t.Errorf("%s was heard %d times", key, times)
			}
		}
		if len(f.heard) != sales || f.count("documents") != 0 {
			t.Fatalf("heard of %d sales in %d, which wrote %d notices", len(f.heard), sales, f.count("documents"))
		}

		// This one comes from a node whose clock is an hour and more behind, after a restart of the reader.
		if size := f.restart(); size > 16<<10 {
			t.Errorf("the cursor takes %d bytes", size)
		}
		behind := openNode(t, source)
		behind.ahead.Store(f.ahead.Load() - int64(time.Hour+time.Minute))
		behind.commit(journal.Change{Transaction: behind.soldAt(behind.now())}, nil)
		f.catchUp(time.Second)
		if len(f.heard) != sales+1 {
			t.Error("the sale from the slow clock was missed")
		}
		f.catchUp(72 * time.Hour)
		if len(f.cursor.Spans) != 0 {
			t.Errorf("the cursor keeps %d old spans", len(f.cursor.Spans))
		}
	})
}

func TestFeedHearsOfPaymentsThatSettleLate(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		f := follow(openNode(t, source).serving())
		f.catchUp(time.Second)
		begin := func(status journal.PaymentStatus) *journal.Transaction {
			tx := f.sale(status)
			tx.ID = journal.NewID(tx.CreatedAt)
			t.Cleanup(f.Own(tx))
			f.commit(journal.Change{Transaction: tx}, nil)
			return tx
		}
		slow, unknown, reopened := begin(journal.Unknown), begin(journal.Unknown), begin(journal.Reserved)
		f.commit(unknown.Conclude(f.now()), nil)
		f.commit(reopened.Conclude(f.now()), nil)
		elsewhere := f.soldAt(f.now())
		elsewhere.Site = "other"
		f.commit(journal.Change{Transaction: elsewhere}, nil)
		f.catchUp(time.Minute)

		unknown, reopened = f.read(unknown.ID), f.read(reopened.ID)
		t.Cleanup(f.Own(reopened))
		reopened.BeginCapture(reopened.Payment.Authorized)
		f.commit(journal.Change{Transaction: reopened}, nil)
		slow.Deliver(f.now())
		reopened.Deliver(f.now())
		for _, tx := range []*journal.Transaction{slow, unknown, reopened} {
			tx.Settle("0x01", f.now())
			f.commit(tx.Conclude(f.now()), nil)
		}
		f.commit(journal.Change{Transaction: f.read(unknown.ID)}, nil) // changes nothing, so it is no news
		f.catchUp(time.Minute)

		want := map[string]int{
			"entry " + slow.ID: 1, "entry " + unknown.ID: 1, "entry " + reopened.ID: 1,
			"unknown " + unknown.ID + " ": 1, "owed " + unknown.ID + " ": 1,
		}
		if !maps.Equal(f.heard, want) {
			t.Errorf("heard %v, want %v", f.heard, want)
		}
	})
}
