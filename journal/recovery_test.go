package journal_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/jackc/pgx/v5"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed/pgtest"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// begin commits a transaction that the node works on until the test ends.
func (n *node) begin(status journal.PaymentStatus) *journal.Transaction {
	n.t.Helper()
	tx := n.sale(status)
	tx.Execution = journal.Execution{Status: journal.Running, Runs: 1, Key: "k"}
	n.t.Cleanup(n.Own(tx))
	n.commit(journal.Change{Transaction: tx}, nil)
	return tx
}

// attempt reserves a purchase as a fresh proof does.
func (n *node) attempt() error { return n.attemptAs(journal.Reserved) }

func (n *node) attemptAs(status journal.PaymentStatus) error {
	tx := n.sale(status)
	n.t.Cleanup(n.Own(tx))
	return n.Commit(n.t.Context(), journal.Change{Transaction: tx, NoDuplicate: true, Unmarked: [][]byte{tx.RetryKey()}})
}

func (n *node) recoverAll() int {
	recovered, err := n.Recover(n.t.Context())
	noError(n.t, err)
	return len(recovered)
}

func TestStartingRecoversWhatADeadProcessLeft(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		dead := openNode(t, source) // it never served, so it holds neither lock nor lease
		reserved, unknown, settled := dead.begin(journal.Reserved), dead.begin(journal.Unknown), dead.begin(journal.Settled)
		n := openNode(t, source).serving()
		if r, u, s := n.read(reserved.ID), n.read(unknown.ID), n.read(settled.ID); r.Payment.Status != journal.Released || r.Execution.Status != journal.Interrupted || !u.Unresolved() || u.CheckAt.IsZero() || !s.Owed() {
			t.Errorf("recovered as\n%+v\n%+v\n%+v", r, u, s)
		}
		if ids, err := n.Marked(t.Context(), settled.RetryKey()); len(ids) != 3 {
			t.Errorf("a retry would find %v, %v", ids, err)
		}
		dead.commit(journal.Change{Transaction: settled}, journal.ErrStale)

		n.begin(journal.Reserved)
		if own, others := n.recoverAll(), openNode(t, source).recoverAll(); own+others > 0 {
			t.Errorf("live work was recovered: %d by its node, %d by a command", own, others)
		}
	})
}

func TestARecoveryIsReportedOnceAndAsItNowStands(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		dead := openNode(t, source)
		served, owed := dead.begin(journal.Settled), dead.begin(journal.Settled)
		n := openNode(t, source).serving()
		served = n.read(served.ID)
		served.Delivery.Status = journal.Delivered
		n.commit(served.Conclude(n.now()), nil)

		ended, end := context.WithCancel(t.Context())
		end()
		var reported []*journal.Transaction
		for _, ctx := range []context.Context{ended, t.Context(), t.Context()} {
			n.ReportRecovered(ctx, "shop", func(tx *journal.Transaction) { reported = append(reported, tx) })
		}
		if len(reported) != 2 || slices.ContainsFunc(reported, func(tx *journal.Transaction) bool { return tx.Owed() != (tx.ID == owed.ID) }) {
			t.Errorf("reported %+v", reported)
		}
	})
}

// busy is a store on which something happens whenever it is asked who serves.
type busy struct {
	journal.Store
	meanwhile func()
}

func (b *busy) Serving(ctx context.Context) ([]string, error) {
	b.meanwhile()
	return b.Store.Serving(ctx)
}

func TestACallThatHasJustEndedIsNoOrphan(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		store, err := source.Open(t.Context())
		noError(t, err)
		watched := &busy{Store: store}
		n := nodeOn(t, watched).serving()
		tx := n.sale(journal.Settled)
		release := n.Own(tx)
		n.commit(journal.Change{Transaction: tx}, nil)
		watched.meanwhile = sync.OnceFunc(func() {
			tx.Delivery.Status = journal.Delivered
			n.commit(tx.Conclude(n.now()), nil)
			release()
		})
		if orphans, err := n.Orphans(t.Context()); len(orphans) > 0 || err != nil {
			t.Errorf("%d orphans, %v", len(orphans), err)
		}
	})
}

// deaf is a store whose next write succeeds and says that it failed.
type deaf struct {
	journal.Store
	armed atomic.Bool
}

func (d *deaf) Write(ctx context.Context, statements []journal.Statement) error {
	if err := d.Store.Write(ctx, statements); err != nil || !d.armed.Swap(false) {
		return err
	}
	return journal.ErrAway
}

func TestARetryFindsACommitWhoseAnswerWasLost(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		store, err := source.Open(t.Context())
		noError(t, err)
		lossy := &deaf{Store: store}
		n := nodeOn(t, lossy).serving()
		tx := n.sale(journal.Settled)
		release := n.Own(tx)
		lossy.armed.Store(true)
		n.commit(journal.Change{Transaction: tx}, journal.ErrAway)
		release()
		if err := n.attempt(); !errors.Is(err, journal.ErrMarked) || !n.read(tx.ID).Owed() {
			t.Errorf("the retry got %v, beside %+v", err, n.read(tx.ID))
		}
	})
}

// sleeper is a shared store that renews its lease only when new work needs it to.
type sleeper struct{ journal.Shared }

func (sleeper) Heartbeat() time.Duration { return time.Hour }

func TestPostgresTakesOverOnlyAfterTheLease(t *testing.T) {
	t.Parallel()
	source := postgresSource(t, pgtest.Schema(t))
	source.Lease = caddy.Duration(5 * time.Second)
	store, err := source.Open(t.Context())
	noError(t, err)
	other := openNode(t, source).serving()
	other.ahead.Store(int64(time.Hour)) // a node's own clock has no say
	began := time.Now()
	paused := nodeOn(t, sleeper{store.(journal.Shared)}).serving()
	tx := paused.begin(journal.Unknown)

	if err := other.attempt(); !errors.Is(err, journal.ErrDuplicate) {
		t.Fatalf("a retry at another node got %v", err)
	}
	waited := make(chan error, 1)
	go func() { waited <- other.AwaitDuplicates(t.Context(), other.sale(journal.Reserved)) }()
	eventually(t, "the takeover", func() bool {
		ended := len(waited) > 0
		recovered := other.recoverAll() > 0
		if ended && !recovered {
			t.Fatal("the retry stopped waiting on a silent node")
		}
		return recovered
	})
	if after := time.Since(began); after < time.Duration(source.Lease) {
		t.Errorf("taken over after %s", after)
	}
	noError(t, <-waited)
	if err := other.attempt(); !errors.Is(err, journal.ErrMarked) {
		t.Errorf("the retry then got %v", err)
	}

	tx.Payment.Status = journal.Refused
	paused.commit(journal.Change{Transaction: tx}, journal.ErrStale)
	fresh := paused.begin(journal.Reserved)
	if alive, err := other.Store().Serving(t.Context()); !slices.Contains(alive, fresh.Owner) {
		t.Errorf("new work began under a lapsed lease: %v, %v", alive, err)
	}
}

func TestPostgresTwinOfALiveNodeIsAnotherPurchase(t *testing.T) {
	t.Parallel()
	source := postgresSource(t, pgtest.Schema(t))
	a, b := openNode(t, source).serving(), openNode(t, source).serving()
	tx := a.begin(journal.Reserved)
	noError(t, a.attempt())
	noError(t, b.AwaitDuplicates(t.Context(), b.sale(journal.Reserved)))
	if !b.read(tx.ID).Open() {
		t.Error("the duplicate has ended")
	}
}

// A node may die as it commits a debit, and the buyer retry before the commit is over.
func TestPostgresRetrySeesATwinThatIsStillCommitting(t *testing.T) {
	t.Parallel()
	source := postgresSource(t, pgtest.Schema(t))
	a, b := openNode(t, source).serving(), openNode(t, source).serving()
	disk, err := pgx.Connect(t.Context(), source.URL)
	noError(t, err)
	defer func() { _ = disk.Close(t.Context()) }()
	_, err = disk.Exec(t.Context(), `CREATE TABLE disk ();
		CREATE FUNCTION flush() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 AS 'BEGIN LOCK disk; RETURN NULL; END';
		CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON transactions INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.payment = 'settled') EXECUTE FUNCTION flush()`)
	noError(t, err)
	_, err = disk.Exec(t.Context(), "BEGIN; LOCK disk")
	noError(t, err)
	const heldUp = "pg_locks WHERE NOT granted AND relation = 'disk'::regclass"

	first, retry := make(chan error, 1), make(chan error, 1)
	go func() { first <- a.attemptAs(journal.Settled) }()
	eventually(t, "the slow commit", func() bool { return b.count(heldUp) > 0 })
	go func() { retry <- b.attempt() }()
	eventually(t, "the retry", func() bool {
		return len(retry) > 0 || b.count("pg_locks WHERE NOT granted AND pg_blocking_pids(pid) && ARRAY(SELECT pid FROM "+heldUp+")") > 0
	})
	_, err = disk.Exec(t.Context(), "COMMIT")
	noError(t, errors.Join(err, <-first))
	if err := <-retry; !errors.Is(err, journal.ErrDuplicate) {
		t.Errorf("the retry got %v", err)
	}
}

// With synchronous_commit off, a crash loses the last commits that the server acknowledged.
func TestPostgresCrashLosesNothingAcknowledged(t *testing.T) {
	t.Parallel()
	server := pgtest.New(t, "synchronous_commit = off", "wal_writer_delay = 10s", "default_transaction_isolation = serializable")
	n := openNode(t, postgresSource(t, server.URL)).serving()
	var (
		acknowledged atomic.Int64
		writing      sync.WaitGroup
	)
	for range 16 {
		writing.Go(func() {
			for {
				if err := n.Commit(t.Context(), journal.Change{Transaction: n.sale(journal.Settled)}); err != nil {
					if !errors.Is(err, journal.ErrAway) {
						t.Errorf("during the crash: %v", err)
					}
					return
				}
				acknowledged.Add(1)
			}
		})
	}
	eventually(t, "some load", func() bool { return acknowledged.Load() > 200 })
	noError(t, server.Crash())
	writing.Wait()
	noError(t, server.Resume())
	eventually(t, "the journal to come back", func() bool {
		_, err := n.Count(t.Context(), journal.Filter{})
		return err == nil
	})
	if kept := int64(n.count("transactions")); kept < acknowledged.Load() || kept > acknowledged.Load()+16 {
		t.Errorf("%d commits were acknowledged, and %d kept", acknowledged.Load(), kept)
	}
}

func TestPostgresEvictsANodeThatStallsInMidWrite(t *testing.T) {
	t.Parallel()
	source := postgresSource(t, pgtest.Schema(t))
	n := openNode(t, source)
	n.commit(balances(credit("b", 5)), nil)
	stalled, err := pgx.Connect(t.Context(), source.URL)
	noError(t, err)
	defer func() { _ = stalled.Close(t.Context()) }()
	_, err = stalled.Exec(t.Context(), "SET application_name = 'agent-commerce writer'; BEGIN; UPDATE balances SET amount = 0")
	noError(t, err)
	n.commit(balances(credit("b", -5)), nil)
	if _, err := stalled.Exec(t.Context(), "COMMIT"); err == nil {
		t.Error("the stalled write was committed after all")
	}
}
