package journal_test

import (
	"errors"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// sellUnconfirmed commits a purchase that has just been delivered and doubted, with a result that is kept for a minute.
func (n *node) sellUnconfirmed() *journal.Transaction {
	n.t.Helper()
	n.ahead.Add(int64(time.Millisecond)) // so that the ids are in order
	tx := n.sale(journal.Settled)
	tx.Deliver(n.now())
	tx.Doubt()
	result := &journal.Result{Status: 200, Body: make([]byte, resultBytes), ExpiresAt: n.now().Add(time.Minute)}
	n.commit(journal.Change{Transaction: tx, Result: result}, nil)
	return tx
}

func TestAnUnconfirmedResultLastsForItsRetry(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		n := openNode(t, source)
		tx := n.sellUnconfirmed()
		n.ahead.Add(int64(journal.RetryWindow / 2))
		noError(t, n.Sweep(t.Context()))
		_, err := n.Result(t.Context(), tx)
		noError(t, err)

		n.ahead.Add(int64(journal.RetryWindow / 2))
		if _, err := n.Result(t.Context(), tx); !errors.Is(err, journal.ErrNotFound) {
			t.Errorf("after its hour: %v", err)
		}
		noError(t, n.Sweep(t.Context()))
		if n.hasResult(tx) {
			t.Error("it was not pruned after its hour")
		}
	})
}

func TestUnconfirmedResultsAreEvictedBetweenDeliveredAndOwed(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		n := openNode(t, source)
		owed := n.sellResult(journal.Undelivered, resultBytes)
		unconfirmed := n.sellUnconfirmed()
		delivered := n.sellResult(journal.Delivered, resultBytes)
		for evicted, tx := range []*journal.Transaction{delivered, unconfirmed, owed} {
			left := 2 - evicted
			n.LimitResults(int64(left*resultBytes + resultBytes/2))
			noError(t, n.TrimResults(t.Context()))
			if n.hasResult(tx) || n.count("results") != left {
				t.Fatalf("want the %s result evicted, and %d left; %d are", tx.Delivery.Status, left, n.count("results"))
			}
		}
	})
}

func TestANewResultDisplacesAnUnconfirmedOneOnlyAfterItsHour(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		n := openNode(t, source)
		n.LimitResults(resultBytes + resultBytes/2)
		unconfirmed := n.sellUnconfirmed()
		if early := n.sellResult(journal.Delivered, resultBytes); n.hasResult(early) || !n.hasResult(unconfirmed) {
			t.Error("want the unconfirmed result kept for its hour")
		}
		n.ahead.Add(int64(journal.RetryWindow))
		if late := n.sellResult(journal.Delivered, resultBytes); !n.hasResult(late) || n.hasResult(unconfirmed) {
			t.Error("want the unconfirmed result displaced after its hour")
		}
	})
}

func TestAReusedPaymentFundsNoBalance(t *testing.T) {
	n := openNode(t, sqliteSource(t))
	pack := n.sale(journal.Settled)
	pack.Payment.Funds = journal.NewBalanceID(n.now())
	n.commit(journal.Change{Transaction: pack}, nil)
	next := n.sale("")
	next.Reuse(pack)
	n.commit(journal.Change{Transaction: next, Continued: pack}, journal.ErrInvariant)
}
