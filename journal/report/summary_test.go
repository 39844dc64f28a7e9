package report_test

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/storetest"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/report"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

type node struct {
	*journal.Journal
	*report.Summary
}

// summaryWorld is two processes on one journal, and every transaction that they have committed.
type summaryWorld struct {
	*testing.T
	random *rand.Rand
	clock  atomic.Int64
	nodes  [2]node
	all    []*journal.Transaction
}

func newSummaryWorld(t *testing.T, source journal.Source) *summaryWorld {
	w := &summaryWorld{T: t, random: rand.New(rand.NewPCG(9, 9))}
	w.clock.Store(time.Date(2026, 12, 29, 0, 0, 0, 0, time.UTC).UnixMilli())
	for i := range w.nodes {
		store, err := source.Open(t.Context())
		w.must(err)
		j := journal.New(store, w.now)
		w.nodes[i] = node{j, report.New(j, w.now)}
		t.Cleanup(func() { w.must(w.nodes[i].Close()) })
	}
	return w
}

func (w *summaryWorld) now() time.Time { return time.UnixMilli(w.clock.Load()).UTC() }

func (w *summaryWorld) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *summaryWorld) pick(among ...string) string { return among[w.random.IntN(len(among))] }

// begin makes an open transaction whose payment is unknown.
func (w *summaryWorld) begin(at time.Time) *journal.Transaction {
	tx := &journal.Transaction{
		ID: journal.NewID(at), CreatedAt: at, Site: w.pick("a", "a", "b"), Mode: journal.Mode(w.pick("live", "live", "test")), Owner: "node",
		Capability: w.pick("verify", "report"), Channel: w.pick("http", "mcp"),
		Payment: journal.Payment{
			Status: journal.Unknown, Rail: w.pick("x402", "stripe"), Prepaid: w.random.IntN(5) == 0, Payer: fmt.Sprintf("0xAb%d", w.random.IntN(400)),
			Price: money.Price{Amount: money.Amount(w.random.Int64N(math.MaxInt64)), Currency: w.pick("USD", "USDC")},
		},
	}
	w.all = append(w.all, tx)
	return tx
}

// advance takes a transaction one step through its life, and reports whether it had one left.
func (w *summaryWorld) advance(tx *journal.Transaction) bool {
	switch p := &tx.Payment; {
	case p.Status == journal.Refused && !tx.Open() && w.random.IntN(2) == 0: // the buyer tries again
		p.Status, tx.Owner = journal.Unknown, "node"
		return true
	case p.Status == journal.Unknown && tx.Version > 0 && w.random.IntN(2) == 0:
		p.Status = journal.Refused
	case p.Status == journal.Unknown, p.Status == journal.Refused:
		p.Status, p.Reference = journal.Settled, "0xF"+tx.ID
	case p.Status == journal.Settled:
		p.Status = journal.Refunded
	default:
		return false
	}
	tx.Owner = ""
	return true
}

// commit writes transactions through one node while both summarize, which leaves the blocks' bounds to chance.
func (w *summaryWorld) commit(transactions []*journal.Transaction) {
	w.commitBeside(w.nodes[:], transactions)
}

func (w *summaryWorld) commitBeside(summarizing []node, transactions []*journal.Transaction) {
	var work sync.WaitGroup
	for _, tx := range transactions {
		work.Go(func() {
			if err := w.nodes[0].Commit(w.Context(), journal.Change{Transaction: tx}); err != nil {
				w.Error(err)
			}
		})
	}
	for _, node := range summarizing {
		work.Go(func() {
			_, old := node.SummarizeOld(w.Context())
			if _, err := node.Summarize(w.Context()); errors.Join(old, err) != nil {
				w.Error(old, err)
			}
		})
	}
	work.Wait()
}

func (w *summaryWorld) catchUp() {
	for more := true; more; {
		var err error
		more, err = w.nodes[1].Summarize(w.Context())
		w.must(err)
	}
}

// checkSearch pages through a search, and compares it with a look at everything.
func (w *summaryWorld) checkSearch(f journal.Filter, text string) {
	w.Helper()
	var want, got []string
	for _, tx := range w.all {
		p := tx.Payment
		begins := func(s string) bool { return strings.HasPrefix(strings.ToLower(s), strings.ToLower(text)) }
		named := strings.EqualFold(tx.Capability, text) || slices.ContainsFunc([]string{tx.ID, p.Payer, p.Reference}, begins)
		if named && tx.Site == f.Site && tx.Mode == f.Mode && (f.Status == "" || p.Status == f.Status) && (!f.Owed || tx.Owed()) {
			want = append(want, tx.ID)
		}
	}
	slices.Sort(want)
	slices.Reverse(want)
	for f.Limit = 400; ; {
		page, err := w.nodes[0].Search(w.Context(), f, text)
		w.must(err)
		for _, tx := range page {
			got, f.After = append(got, tx.ID), tx.ID
		}
		if len(page) < f.Limit {
			break
		}
	}
	if !slices.Equal(got, want) {
		w.Fatalf("%+v %q: found %d, want %d", f, text, len(got), len(want))
	}
}

// checkPayer lists a payer's transactions at every site, in both orders, and compares them with a look at everything.
func (w *summaryWorld) checkPayer(payer string, since time.Time, limit int) {
	w.Helper()
	var want []string
	for _, tx := range w.all {
		if tx.Payment.Payer == payer && !tx.CreatedAt.Before(since) {
			want = append(want, tx.ID)
		}
	}
	slices.Sort(want)
	for _, newestFirst := range []bool{false, true} {
		var got []string
		for tx, err := range report.Each(w.Context(), w.nodes[0].Journal, journal.Filter{Payer: strings.ToUpper(payer), Since: since, Limit: limit, NewestFirst: newestFirst}) {
			w.must(err)
			got = append(got, tx.ID)
		}
		if want := want[:min(len(want), cmp.Or(limit, len(want)))]; !slices.Equal(got, want) {
			w.Fatalf("%s since %s: listed %v, want %v", payer, since, got, want)
		}
		slices.Reverse(want)
	}
}

func (w *summaryWorld) checkSearches(about *journal.Transaction) {
	w.Helper()
	w.checkPayer(about.Payment.Payer, time.Time{}, 0)
	f := journal.Filter{Site: about.Site, Mode: about.Mode}
	for _, text := range []string{strings.ToUpper(about.ID), strings.ToLower(about.Payment.Payer), about.Payment.Reference, "nobody' OR 1=1 --"} {
		w.checkSearch(f, text)
	}
	f.Status = about.Payment.Status
	w.checkSearch(f, about.Capability)
	f.Status, f.Owed = "", true
	w.checkSearch(f, about.Payment.Payer)
}

func TestSummaryAgreesWithTheTransactions(t *testing.T) {
	storetest.OnEachStore(t, testSummaryAgreesWithTheTransactions)
}

func testSummaryAgreesWithTheTransactions(t *testing.T, source journal.Source) {
	w := newSummaryWorld(t, source)
	for range 8 {
		var batch []*journal.Transaction
		for _, tx := range w.all {
			if (w.random.IntN(40) == 0 || tx.Payment.Reference == "" && w.random.IntN(2) == 0) && w.advance(tx) {
				batch = append(batch, tx)
			}
		}
		for range 450 {
			w.clock.Add(w.random.Int64N(240_000))
			if batch = append(batch, w.begin(w.now())); w.random.IntN(10) > 0 {
				w.advance(batch[len(batch)-1])
			}
		}
		// Commits land in any order, so some arrive after their block was built.
		w.commit(batch)
		w.clock.Add(time.Hour.Milliseconds())
		w.catchUp()
		w.checkSearches(batch[0])
	}
}

func TestSummaryFindsATransactionFromASlowClock(t *testing.T) {
	storetest.OnEachStore(t, testSummaryFindsATransactionFromASlowClock)
}

func testSummaryFindsATransactionFromASlowClock(t *testing.T, source journal.Source) {
	w := newSummaryWorld(t, source)
	start := w.now()
	for range 2100 {
		w.clock.Add(1)
		w.advance(w.begin(w.now()))
	}
	w.commit(w.all)
	w.clock.Add(time.Minute.Milliseconds())
	w.catchUp()

	late := w.begin(start)
	late.Payment.Status, late.Owner = journal.Settled, ""
	w.must(w.nodes[0].Commit(t.Context(), journal.Change{Transaction: late}))
	w.clock.Add(time.Hour.Milliseconds())
	w.catchUp()
	w.checkSearches(late)
}

func TestSearchSeesChangesThatTheSummaryHasNot(t *testing.T) {
	storetest.OnEachStore(t, testSearchSeesChangesThatTheSummaryHasNot)
}

func testSearchSeesChangesThatTheSummaryHasNot(t *testing.T, source journal.Source) {
	w := newSummaryWorld(t, source)
	open, ended := w.begin(w.now()), w.begin(w.now())
	ended.Owner = ""
	w.commit(w.all)
	w.clock.Add(time.Minute.Milliseconds())
	w.catchUp()
	for _, tx := range []*journal.Transaction{ended, open, w.begin(w.now())} {
		tx.Payment.Status, tx.Payment.Reference, tx.Owner = journal.Settled, "ref"+tx.ID, ""
		w.must(w.nodes[0].Commit(t.Context(), journal.Change{Transaction: tx}))
		w.checkSearches(tx)
	}
}

func TestAPayerIsLookedForOnlyWhereItMayBe(t *testing.T) {
	storetest.OnEachStore(t, func(t *testing.T, source journal.Source) {
		w := newSummaryWorld(t, source)
		for i := range 4000 {
			w.clock.Add(1000)
			tx := w.begin(w.now())
			if w.advance(tx); i == 0 || i == 2000 || i == 2999 {
				tx.Payment.Payer = "rare"
			}
		}
		w.commitBeside(nil, w.all)
		w.clock.Add(time.Minute.Milliseconds())
		w.must(w.nodes[1].CatchUp(t.Context()))

		// The newest block lacks the payer, and is too young to be trusted.
		late := w.begin(w.all[3998].CreatedAt)
		late.Payment.Payer = "rare"
		w.must(w.nodes[0].Commit(t.Context(), journal.Change{Transaction: late}))
		// The second is old, so not even this is seen there.
		hide := journal.Statement{SQL: "UPDATE transactions SET payer = 'rare' WHERE id = ?", Args: []any{w.all[1500].ID}}
		w.must(w.nodes[0].Store().Write(t.Context(), []journal.Statement{hide}))
		w.checkPayer("rare", time.Time{}, 0)
		w.checkPayer("rare", time.Time{}, 2)
		w.checkPayer("rare", w.all[1200].CreatedAt, 0)
		w.checkPayer("rare", w.all[2000].CreatedAt, 0)
		w.checkPayer("nobody", time.Time{}, 0)
	})
}
