package journal_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

const (
	resultBytes = 10_000
	// roomForTen is a limit that holds ten results, and not eleven.
	roomForTen = 10*resultBytes + resultBytes/2
)

// sellResult commits a settled purchase that has used all its runs, with a result that is kept for an hour.
func (n *node) sellResult(delivery journal.DeliveryStatus, size int) *journal.Transaction {
	n.t.Helper()
	n.ahead.Add(int64(time.Millisecond)) // so that the ids are in order
	tx := n.sale(journal.Settled)
	tx.Delivery.Status = delivery
	tx.Execution = journal.Execution{Status: journal.Succeeded, Runs: journal.MaxRuns}
	n.storeResult(tx, size)
	return tx
}

func (n *node) storeResult(tx *journal.Transaction, size int) {
	n.t.Helper()
	result := &journal.Result{Status: 200, Body: make([]byte, size), ExpiresAt: n.now().Add(time.Hour)}
	n.commit(journal.Change{Transaction: tx, Result: result}, nil)
}

func (n *node) hasResult(tx *journal.Transaction) bool {
	n.t.Helper()
	return n.count("results WHERE transaction_id = '"+tx.ID+"'") == 1
}

func (n *node) expectOwedWithRuns(tx *journal.Transaction, runs int) {
	n.t.Helper()
	if now := n.read(tx.ID); !now.Owed() || now.Execution.Runs != runs {
		n.t.Errorf("want it owed with %d runs used, got %+v", runs, now)
	}
}

func TestDeliveredResultsAreEvictedFirst(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		n := openNode(t, source)
		n.LimitResults(roomForTen)
		owed := n.sellResult(journal.Undelivered, resultBytes)
		var delivered []*journal.Transaction
		for range 40 {
			delivered = append(delivered, n.sellResult(journal.Delivered, resultBytes))
			if stored := n.count("results"); stored > 10 {
				t.Fatalf("%d results are stored", stored)
			}
		}
		kept := slices.IndexFunc(delivered, n.hasResult)
		if !n.hasResult(owed) || kept > 32 || n.count("results") != 1+len(delivered[kept:]) {
			t.Errorf("want the owed result and the newest kept; %d are, from number %d on", n.count("results"), kept)
		}
		if runs := n.read(delivered[0].ID).Execution.Runs; runs != journal.MaxRuns {
			t.Errorf("a delivered purchase has %d runs after its eviction", runs)
		}
	})
}

func TestAnEvictedOwedResultGivesItsRunBack(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		n := openNode(t, source)
		open := n.sale(journal.Settled)
		open.Owner = "a node"
		n.storeResult(open, resultBytes)
		older, newer := n.sellResult(journal.Undelivered, resultBytes), n.sellResult(journal.Undelivered, resultBytes)
		delivered := n.sellResult(journal.Delivered, resultBytes)

		n.LimitResults(2*resultBytes + resultBytes/2)
		noError(t, n.TrimResults(t.Context()))
		if n.hasResult(delivered) || n.hasResult(older) || !n.hasResult(newer) || !n.hasResult(open) {
			t.Fatal("want the delivered result and the older owed one evicted, and no other")
		}
		n.expectOwedWithRuns(older, journal.MaxRuns-1)
		n.expectOwedWithRuns(newer, journal.MaxRuns)

		// A retry that read the transaction before the eviction must not conclude that no run is left.
		if _, err := n.Result(t.Context(), older); !errors.Is(err, journal.ErrStale) {
			t.Errorf("with the transaction as it was: %v", err)
		}
		if _, err := n.ResultSize(t.Context(), n.read(older.ID)); !errors.Is(err, journal.ErrNotFound) {
			t.Errorf("with the transaction as it is: %v", err)
		}
	})
}

func TestANewResultDisplacesAnOwedOneOnlyAfterItsTime(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		n := openNode(t, source)
		n.LimitResults(resultBytes + resultBytes/2)
		owed := n.sellResult(journal.Undelivered, resultBytes)
		if early := n.sellResult(journal.Delivered, resultBytes); n.hasResult(early) || !n.hasResult(owed) {
			t.Error("want the owed result kept for its hour")
		}
		n.ahead.Add(int64(2 * time.Hour))
		if late := n.sellResult(journal.Delivered, resultBytes); !n.hasResult(late) || n.hasResult(owed) {
			t.Error("want the owed result displaced after its hour")
		}
		n.expectOwedWithRuns(owed, journal.MaxRuns-1)
	})
}

func TestAResultThatNeverFitsEarnsOneMoreRun(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		n := openNode(t, source)
		n.LimitResults(roomForTen)
		other, tx := n.sellResult(journal.Delivered, resultBytes), n.sellResult(journal.Undelivered, resultBytes)
		n.storeResult(tx, 2*roomForTen)
		if n.hasResult(tx) || !n.hasResult(other) {
			t.Error("want the earlier run's result gone, and nothing else")
		}
		n.expectOwedWithRuns(tx, journal.MaxRuns-1)

		tx.Execution.Runs++
		n.storeResult(tx, 2*roomForTen)
		n.expectOwedWithRuns(tx, journal.MaxRuns)
	})
}

func TestTheLimitCoversOtherNodesResults(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		nodes := []*node{openNode(t, source), openNode(t, source)}
		for _, n := range nodes {
			n.LimitResults(roomForTen)
			for range 8 {
				n.sellResult(journal.Delivered, resultBytes)
			}
		}
		n := nodes[0]
		noError(t, n.Sweep(t.Context()))
		noError(t, n.TrimResults(t.Context()))
		if stored := n.count("results"); stored != 10 {
			t.Errorf("%d results are stored, want 10", stored)
		}
	})
}
