package journal_test

import (
	"bytes"
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// upkeepWorld is a journal whose clock the test sets, and whose writes it sees.
type upkeepWorld struct {
	*journal.Journal
	t      *testing.T
	now    time.Time
	writes int
}

func newUpkeepWorld(t *testing.T, source journal.Source) *upkeepWorld {
	store, err := source.Open(t.Context())
	w := &upkeepWorld{t: t, now: time.Now()}
	w.must(err)
	w.Journal = journal.New(countingStore{store, &w.writes}, func() time.Time { return w.now })
	t.Cleanup(func() { w.must(w.Close()) })
	return w
}

type countingStore struct {
	journal.Store
	writes *int
}

func (s countingStore) Write(ctx context.Context, statements []journal.Statement) error {
	*s.writes++
	return s.Store.Write(ctx, statements)
}

func (w *upkeepWorld) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *upkeepWorld) rows(query string, args ...any) (count int) {
	w.t.Helper()
	rows, err := w.Store().Query(w.t.Context(), "SELECT count(*) FROM "+query, args...)
	w.must(err)
	defer rows.Close()
	rows.Next()
	w.must(rows.Scan(&count))
	w.must(rows.Err())
	return count
}

func (w *upkeepWorld) prune() (pruned, writes int) {
	w.t.Helper()
	before := w.writes
	pruned, err := w.Prune(w.t.Context())
	w.must(err)
	return pruned, w.writes - before
}

// sell records a delivered sale, altered, with one of everything that expires in an hour.
func (w *upkeepWorld) sell(body []byte, alter func(*journal.Transaction)) string {
	tx := &journal.Transaction{ID: journal.NewID(w.now), Payment: journal.Payment{Status: journal.Settled}, Delivery: journal.Delivery{Status: journal.Delivered}}
	alter(tx)
	hour := w.now.Add(time.Hour)
	w.must(w.Commit(w.t.Context(), journal.Change{
		Transaction: tx,
		Result:      &journal.Result{Body: body, ExpiresAt: hour},
		Marks:       []journal.Mark{{Key: journal.Key("shared"), TransactionID: tx.ID, ExpiresAt: hour}, {Key: journal.Key("lasting"), TransactionID: tx.ID}},
		Events:      []journal.Event{{Kind: "retried"}, {Kind: "resolved", By: "root"}},
		Effects: journal.Effects{Claims: []journal.Claim{
			{Key: journal.Key("proof", tx.ID), TransactionID: tx.ID, ExpiresAt: hour}, {Key: journal.Key("refund", tx.ID), TransactionID: tx.ID},
		}},
	}))
	return tx.ID
}

func TestPruneKeepsMoneyRecordsAndWhatIsUnfinished(t *testing.T) {
	onEachStore(t, testPruneKeepsMoneyRecordsAndWhatIsUnfinished)
}

func testPruneKeepsMoneyRecordsAndWhatIsUnfinished(t *testing.T, source journal.Source) {
	w := newUpkeepWorld(t, source)
	done := w.sell(nil, func(*journal.Transaction) {})
	unfinished := map[string]string{
		"open": w.sell(nil, func(tx *journal.Transaction) { tx.Owner = "a node" }),
		"owed": w.sell(nil, func(tx *journal.Transaction) { tx.Delivery.Status = journal.Undelivered }),
		"unknown": w.sell(nil, func(tx *journal.Transaction) {
			tx.Payment.Status, tx.Delivery.Status = journal.Unknown, journal.Undelivered
		}),
		"refunding": w.sell(nil, func(tx *journal.Transaction) { tx.Payment.Refunding = true }),
		"watched":   w.sell(nil, func(tx *journal.Transaction) { tx.CheckAt = w.now }),
	}
	w.must(w.Save(t.Context(), &journal.Document{ID: "task", ExpiresAt: w.now.Add(time.Hour)}, &journal.Document{ID: "secret"}))
	left := func(id string) (counts []int) {
		for _, table := range []string{"results", "marks", "claims", "events"} {
			counts = append(counts, w.rows(table+" WHERE transaction_id = ?", id))
		}
		return counts
	}

	if pruned, writes := w.prune(); pruned != 0 || writes != 0 {
		t.Errorf("with nothing expired, it pruned %d rows in %d writes", pruned, writes)
	}
	w.now = w.now.Add(2 * time.Hour)
	if pruned, _ := w.prune(); pruned != 4 || !slices.Equal(left(done), []int{0, 1, 1, 2}) || w.rows("documents WHERE id = 'secret'") != 1 {
		t.Errorf("after two hours it pruned %d rows and left %v", pruned, left(done))
	}
	w.now = w.now.Add(journal.KeepEvents)
	if w.prune(); !slices.Equal(left(done), []int{0, 1, 1, 1}) || w.rows("events WHERE actor = 'root'") != 6 || w.rows("transactions") != 6 {
		t.Errorf("in the end it left %v", left(done))
	}
	for state, id := range unfinished {
		if !slices.Equal(left(id), []int{1, 2, 2, 2}) {
			t.Errorf("of a transaction that is %s it left %v", state, left(id))
		}
	}
}

func TestPruneWorksInSmallSteps(t *testing.T) { onEachStore(t, testPruneWorksInSmallSteps) }

func testPruneWorksInSmallSteps(t *testing.T, source journal.Source) {
	w := newUpkeepWorld(t, source)
	var documents []*journal.Document
	for i := range 9000 {
		documents = append(documents, &journal.Document{Scope: strconv.Itoa(i % 7), ID: strconv.Itoa(i), ExpiresAt: w.now.Add(time.Duration(i%2*2-1) * time.Hour)})
	}
	w.must(w.Save(t.Context(), documents...))
	if pruned, writes := w.prune(); pruned != 4500 || writes < 3 || writes > 6 || w.rows("documents") != 4500 {
		t.Errorf("pruned %d rows in %d writes", pruned, writes)
	}

	for range 3 {
		w.sell(bytes.Repeat([]byte("x"), 5<<20), func(*journal.Transaction) {})
	}
	w.now = w.now.Add(61 * time.Minute)
	const forTheRest = 3 + 1 + 1 // documents, marks, claims
	if _, writes := w.prune(); writes != 3+forTheRest || w.rows("results") != 0 {
		t.Errorf("want a write for each large result, got %d in all", writes)
	}
}

func TestEachPagesThroughEverything(t *testing.T) { onEachStore(t, testEachPagesThroughEverything) }

func testEachPagesThroughEverything(t *testing.T, source journal.Source) {
	w := newUpkeepWorld(t, source)
	var ids []string
	for range 1001 {
		tx := &journal.Transaction{ID: journal.NewID(w.now), Payment: journal.Payment{Status: journal.Settled}}
		w.must(w.Commit(t.Context(), journal.Change{Transaction: tx}))
		ids = append(ids, tx.ID)
	}
	slices.Sort(ids)
	reversed := slices.Clone(ids)
	slices.Reverse(reversed)
	for filter, want := range map[journal.Filter][]string{
		{}: ids, {NewestFirst: true, Owed: true}: reversed, {Limit: 1000}: ids[:1000], {Limit: 5000}: ids, {Limit: 1, After: ids[0]}: ids[1:2],
	} {
		var got []string
		for tx, err := range w.Each(t.Context(), filter) {
			w.must(err)
			got = append(got, tx.ID)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%+v yields %d transactions, want %d in order", filter, len(got), len(want))
		}
	}
}

func TestARefundKeepsItsDate(t *testing.T) {
	t.Parallel()
	w := newUpkeepWorld(t, sqliteSource(t))
	tx, err := w.Transaction(t.Context(), w.sell(nil, func(*journal.Transaction) {}))
	w.must(err)
	w.now = w.now.Add(time.Hour)
	refunded := w.now
	tx.Refund("a transfer")
	w.must(w.Commit(t.Context(), journal.Change{Transaction: tx}))

	w.now, tx.ContinuedBy = w.now.Add(time.Hour), "the buyer's next purchase"
	w.must(w.Commit(t.Context(), journal.Change{Continued: tx}))
	entries, err := w.EntriesOf(t.Context(), tx)
	w.must(err)
	if last := entries[len(entries)-1]; last.Kind != journal.Refund || last.At.UnixMilli() != refunded.UnixMilli() {
		t.Errorf("refunded at %s, and the last entry is %+v", refunded, last)
	}
}
