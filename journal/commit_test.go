package journal_test

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed/pgtest"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

func TestEveryTransitionOfAPayment(t *testing.T) {
	const reserved, unknown, settled, released, refused, refunded = journal.Reserved, journal.Unknown, journal.Settled, journal.Released, journal.Refused, journal.Refunded
	type path = []journal.PaymentStatus
	states := []struct{ reachedBy, allows path }{
		{nil, path{reserved, unknown, settled}},
		{path{reserved}, path{reserved, unknown, released}},
		{path{unknown}, path{unknown, settled, refused, released}},
		{path{reserved, released}, path{released, reserved, unknown, settled}},
		{path{unknown, refused}, path{refused, reserved, unknown, settled}},
		{path{settled}, path{settled, refunded}},
		{path{settled, refunded}, path{refunded}},
	}
	onEachStore(t, func(t *testing.T, source journal.Source) {
		n := openNode(t, source)
		for _, state := range states {
			for _, next := range (path{reserved, unknown, settled, released, refused, refunded}) {
				tx := n.sale("")
				tx.Owner = "someone"
				for _, tx.Payment.Status = range state.reachedBy {
					n.commit(journal.Change{Transaction: tx}, nil)
					tx = n.read(tx.ID)
				}
				tx.Payment.Status = next
				err := n.Commit(t.Context(), journal.Change{Transaction: tx})
				if allowed := slices.Contains(state.allows, next); allowed && err != nil || !allowed && !errors.Is(err, journal.ErrInvariant) {
					t.Errorf("%v, then %s: %v", state.reachedBy, next, err)
				}
			}
		}

		unpaidDelivery, ownerlessRun := n.sale(unknown), n.sale(settled)
		unpaidDelivery.Delivery.Status, ownerlessRun.Execution.Status = journal.Delivered, journal.Running
		for _, tx := range []*journal.Transaction{unpaidDelivery, ownerlessRun, n.sale(reserved)} {
			n.commit(journal.Change{Transaction: tx}, journal.ErrInvariant)
		}
	})
}

func TestATransactionReadsAsItWasWritten(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		n := openNode(t, source)
		tx, at := n.sale(journal.Settled), n.now()
		tx.Channel, tx.RequestID, tx.Subject, tx.InputDigest = "mcp", "r'?$1", "naïve 注文", []byte{0, 255}
		tx.Owner, tx.ContinuedBy, tx.CheckAt = "node", "next", at.Add(time.Second)
		p := &tx.Payment
		p.Price.Amount, p.Network, p.ProofKey, p.Evidence, p.Prepaid = math.MaxInt64, "eip155:1", []byte{1}, []byte{2}, true
		p.PayableUntil, p.SettledAt, p.Reference, p.Refunding, p.RefundReference = at.Add(time.Hour), at.Add(time.Minute), "0x1", true, "0x2"
		tx.Execution = journal.Execution{Status: journal.Succeeded, Runs: 2, Key: "k", BackendStatus: 201, Duration: time.Second, EndedAt: at, ResultDigest: []byte{3}}
		tx.Delivery = journal.Delivery{Status: journal.Delivered, At: at.Add(2 * time.Second)}
		n.commit(journal.Change{Transaction: tx, Events: []journal.Event{{Kind: "refused", Detail: "a\x00b\xff", By: "root"}}}, nil)
		if got := n.read(tx.ID); !reflect.DeepEqual(got, tx) {
			t.Errorf("wrote %+v\nread %+v", tx, got)
		}
		events, err := n.Timeline(t.Context(), tx)
		if err != nil || !slices.ContainsFunc(events, func(e journal.Event) bool { return e.Detail == "ab\uFFFD" && e.By == "root" }) {
			t.Errorf("the timeline is %v, %v", events, err)
		}

		// A provider's strange bytes must not keep a settlement from being recorded.
		tx.Payment.Reference = "0x\x00\xff"
		n.commit(journal.Change{Transaction: tx}, nil)
		if _, err := n.Transaction(t.Context(), "\x00\xff"); !errors.Is(err, journal.ErrNotFound) {
			t.Errorf("a strange id: %v", err)
		}
	})
}

// An ordinary sale's commits leave out some columns, so the one that clears the last of those must still write it.
func TestATransactionThatBecomesOrdinaryAgainIsWrittenWhole(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		n := openNode(t, source)
		tx := n.sale(journal.Unknown)
		for _, checkAt := range []time.Time{{}, n.now(), {}, {}, n.now(), {}} {
			tx.CheckAt = checkAt
			n.commit(journal.Change{Transaction: tx}, nil)
			stored := n.read(tx.ID)
			if !reflect.DeepEqual(stored, tx) {
				t.Fatalf("wrote %+v\nread %+v", tx, stored)
			}
			tx = stored
		}
	})
}

// A commit may leave out columns, so each change must be noticed alone.
func TestEachChangeIsWrittenAlone(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		n := openNode(t, source)
		tx, at := n.sale(journal.Unknown), n.now()
		n.commit(journal.Change{Transaction: tx}, nil)
		p, e := &tx.Payment, &tx.Execution
		for i, change := range []func(){
			func() { tx.Subject = "order" }, func() { tx.Owner = "node" }, func() { tx.ContinuedBy = "next" }, func() { tx.CheckAt = at },
			func() { p.Status = journal.Settled }, func() { p.Price.Amount++ }, func() { p.Reference = "0x1" }, func() { p.SettledAt = at },
			func() { p.Refunding = true }, func() { p.RefundReference = "0x2" },
			func() { e.Status = journal.Succeeded }, func() { e.Runs++ }, func() { e.Key = "k" }, func() { e.BackendStatus = 201 },
			func() { e.Duration = time.Second }, func() { e.EndedAt = at }, func() { e.ResultDigest = []byte{3} },
			func() { tx.Delivery.Status = journal.Delivered }, func() { tx.Delivery.At = at },
			func() { tx.Owner = "" }, func() { tx.CheckAt = time.Time{} }, func() { p.Refunding = false }, func() { e.ResultDigest = nil },
		} {
			change()
			n.commit(journal.Change{Transaction: tx}, nil)
			if got := n.read(tx.ID); !reflect.DeepEqual(got, tx) {
				t.Fatalf("change %d: wrote %+v\nread %+v", i, tx, got)
			}
		}
	})
}

func TestResultsKeepTheirBytes(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		n := openNode(t, source)
		tx := n.sale(journal.Settled)
		for _, body := range [][]byte{nil, {}, {0, 255}, bytes.Repeat([]byte("x"), 8<<20), []byte("last")} {
			result := &journal.Result{Status: 200, Header: http.Header{"A": {"1", "2"}}, Body: body, ExpiresAt: n.now().Add(time.Hour)}
			n.commit(journal.Change{Transaction: tx, Result: result}, nil)
			got, err := n.Result(t.Context(), tx)
			noError(t, err)
			if !bytes.Equal(got.Body, body) || !reflect.DeepEqual(got.Header, result.Header) || got.Status != 200 {
				t.Errorf("a result of %d bytes came back with %d and %v", len(body), len(got.Body), got.Header)
			}
		}
		n.ahead.Store(int64(2 * time.Hour))
		if _, err := n.Result(t.Context(), tx); err != nil {
			t.Errorf("an owed result expired: %v", err)
		}
		tx.Delivery.Status = journal.Delivered
		if _, err := n.Result(t.Context(), tx); !errors.Is(err, journal.ErrNotFound) {
			t.Errorf("a delivered result outlived its time: %v", err)
		}
	})
}

func TestClaimsAndMarks(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		n, key := openNode(t, source), journal.Key("proof")
		n.commit(claims(journal.Claim{Key: key, TransactionID: "a", Ticket: []byte("t")}), nil)
		n.commit(claims(journal.Claim{Key: key, TransactionID: "b"}), journal.ErrClaimed)
		n.commit(claims(journal.Claim{Key: key, TransactionID: "b", Replaces: "c"}), journal.ErrClaimed)
		n.commit(claims(journal.Claim{Key: key, TransactionID: "b", Replaces: "a"}), nil)
		if claim, err := n.Claim(t.Context(), key); err != nil || claim.TransactionID != "b" || len(claim.Ticket) > 0 {
			t.Errorf("the claim is %+v, %v", claim, err)
		}

		holder, hold := n.sale(journal.Unknown), journal.Key("hold")
		n.commit(journal.Change{Transaction: holder, Effects: journal.Effects{Claims: []journal.Claim{{Key: hold, TransactionID: holder.ID}}}}, nil)
		n.commit(journal.Change{Transaction: holder}, nil)
		n.commit(claims(journal.Claim{Key: hold, TransactionID: "b", Replaces: holder.ID, ReplacesVersion: 1}), journal.ErrClaimed)
		n.commit(claims(journal.Claim{Key: hold, TransactionID: "b", Replaces: holder.ID, ReplacesVersion: 2}), nil)

		guarded := journal.Change{Unmarked: [][]byte{journal.Key("other"), key}}
		marks := []journal.Mark{{Key: key, TransactionID: "a"}, {Key: key, TransactionID: "b", ExpiresAt: n.now().Add(time.Hour)}}
		n.commit(guarded, nil)
		n.commit(journal.Change{Marks: marks}, nil)
		n.commit(journal.Change{Marks: marks}, nil)
		if ids, err := n.Marked(t.Context(), key); !slices.Equal(ids, []string{"a", "b"}) {
			t.Errorf("marked: %v, %v", ids, err)
		}
		n.commit(journal.Change{Unmarks: marks[:1]}, nil)
		n.commit(guarded, journal.ErrMarked)
		n.ahead.Store(int64(2 * time.Hour))
		n.commit(guarded, nil)
	})
}

func TestDocumentsAreVersionedAndExpire(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		n, ctx := openNode(t, source), t.Context()
		task := func(id string) *journal.Document {
			return &journal.Document{Scope: "shop", Kind: "task", ID: id, Group: "client", DueAt: n.now(), ExpiresAt: n.now().Add(time.Hour), Data: []byte(id)}
		}
		first := task("a")
		n.commit(documents(first, task("b")), nil)
		n.commit(documents(task("a")), journal.ErrStaleDocument)
		stale := *first
		first.Data, first.DueAt = []byte("changed"), time.Time{}
		n.commit(documents(first), nil)
		n.commit(documents(&stale), journal.ErrStaleDocument)
		stale.Delete = true
		n.commit(documents(&stale), journal.ErrStaleDocument)

		got, err := n.Document(ctx, "shop", "task", "a")
		due, dueErr := n.Due(ctx, "shop", "task", n.now(), 10)
		grouped, groupErr := n.Grouped(ctx, "shop", "task", "client", 10)
		noError(t, errors.Join(err, dueErr, groupErr))
		if !reflect.DeepEqual(got, first) || len(due) != 1 || due[0].ID != "b" || len(grouped) != 2 {
			t.Errorf("read %+v, with %d due and %d grouped", got, len(due), len(grouped))
		}

		first.Delete = true
		n.commit(documents(first), nil)
		n.ahead.Store(int64(2 * time.Hour))
		for _, id := range []string{"a", "b"} {
			if _, err := n.Document(ctx, "shop", "task", id); !errors.Is(err, journal.ErrNotFound) {
				t.Errorf("%s: %v", id, err)
			}
			n.commit(documents(task(id)), nil)
		}
	})
}

func TestBalancesNeverOverdrawOrOverflow(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		n := openNode(t, source)
		n.commit(balances(credit("b", -1)), journal.ErrInsufficient)
		pack := n.sale(journal.Unknown)
		pack.Payment.Funds = "b"
		n.commit(journal.Change{Transaction: pack}, nil)
		n.commit(balances(credit("b", -1)), journal.ErrInsufficient)
		pack.Payment.Status = journal.Settled
		n.commit(journal.Change{Transaction: pack}, nil)

		spend := balances(credit("b", -30))
		if n.commit(spend, nil); spend.Balances[0].After != 50 {
			t.Errorf("%d is left of 80 less 30", spend.Balances[0].After)
		}
		foreign, revoke := credit("b", 1), credit("b", 0)
		foreign.Currency, revoke.Revoke = "USD", true
		n.commit(balances(credit("b", -51)), journal.ErrInsufficient)
		n.commit(balances(credit("b", math.MaxInt64)), journal.ErrInvariant)
		n.commit(balances(foreign), journal.ErrInvariant)
		pack.Payment.Refunding = true
		n.commit(journal.Change{Transaction: pack}, journal.ErrInsufficient)
		n.commit(balances(revoke), nil)
		n.commit(balances(credit("b", -1)), journal.ErrInsufficient)
		if owing, err := n.Liabilities(t.Context(), "shop"); len(owing) != 1 || owing[0].Revoked != 50 || owing[0].Unspent != 0 {
			t.Errorf("the liabilities are %+v, %v", owing, err)
		}
	})
}

func TestARefusedChangeWritesNothing(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		n, taken := openNode(t, source), journal.Key("taken")
		earlier := n.sale(journal.Unknown)
		n.commit(journal.Change{
			Transaction: earlier, Marks: []journal.Mark{{Key: taken, TransactionID: earlier.ID}},
			Effects: journal.Effects{Claims: []journal.Claim{{Key: taken, TransactionID: earlier.ID}}},
		}, nil)
		stale := *earlier
		n.commit(journal.Change{Transaction: earlier}, nil)
		census := func() (rows []int) {
			for _, table := range []string{"transactions", "claims", "marks", "documents", "balances", "results", "events"} {
				rows = append(rows, n.count(table))
			}
			return rows
		}
		before := census()

		for refusal, spoil := range map[error]func(*journal.Change){
			journal.ErrMarked:  func(c *journal.Change) { c.Unmarked = [][]byte{taken} },
			journal.ErrClaimed: func(c *journal.Change) { c.Claims = append(c.Claims, journal.Claim{Key: taken}) },
			journal.ErrStale:   func(c *journal.Change) { c.Continued = &stale },
			journal.ErrStaleDocument: func(c *journal.Change) {
				c.Documents = append(c.Documents, &journal.Document{ID: "absent", Version: 1})
			},
			journal.ErrInsufficient: func(c *journal.Change) { c.Balances = append(c.Balances, credit("b", -6)) },
		} {
			tx := n.sale(journal.Settled)
			change := journal.Change{
				Transaction: tx, Result: &journal.Result{}, Events: []journal.Event{{Kind: "noted"}}, Marks: []journal.Mark{{Key: []byte("m"), TransactionID: tx.ID}},
				Effects: journal.Effects{Claims: []journal.Claim{{Key: []byte("free"), TransactionID: tx.ID}}, Documents: []*journal.Document{{ID: "d"}}, Balances: []journal.BalanceChange{credit("b", 5)}},
			}
			spoil(&change)
			n.commit(change, refusal)
			if after := census(); !slices.Equal(after, before) || tx.Version != 0 || change.Documents[0].Version != 0 {
				t.Errorf("%v: the tables went from %v to %v rows", refusal, before, after)
			}
		}
	})
}

// Writes that share a commit, from two processes, each get the answer that they would have got alone.
func TestConcurrentWritesKeepTheirOwnOutcomes(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		nodes := []*node{openNode(t, source), openNode(t, source)}
		const writers, keys, funds = 600, 150, 100
		nodes[0].commit(balances(credit("a", funds), credit("b", funds)), nil)
		var won atomic.Int64
		var writing sync.WaitGroup
		for i := range writers {
			writing.Go(func() {
				n := nodes[i%2]
				if i%50 == 0 {
					insert := journal.Statement{SQL: "INSERT INTO marks (key, transaction_id, expires_at) VALUES (?, 'twice', 0)", Args: []any{[]byte{byte(i / 50)}}}
					if err := n.Store().Write(t.Context(), []journal.Statement{insert, insert}); err == nil || errors.Is(err, journal.ErrAway) {
						t.Errorf("a broken write returned %v", err)
					}
				}
				tx := n.sale(journal.Settled)
				change := balances(credit("a", -1), credit("b", -1))
				if rand.N(2) == 0 { // opposite orders invite a deadlock
					slices.Reverse(change.Balances)
				}
				change.Transaction, change.Claims = tx, []journal.Claim{{Key: journal.Key(strconv.Itoa(i / (writers / keys))), TransactionID: tx.ID}}
				err := n.Commit(t.Context(), change)
				_, unread := n.Transaction(t.Context(), tx.ID)
				switch {
				case err == nil && unread == nil:
					won.Add(1)
				case !errors.Is(unread, journal.ErrNotFound), !errors.Is(err, journal.ErrClaimed) && !errors.Is(err, journal.ErrInsufficient):
					t.Errorf("the commit returned %v, and reading it %v", err, unread)
				}
			})
		}
		writing.Wait()
		n := nodes[0]
		left, err := n.Balance(t.Context(), "b")
		noError(t, err)
		if won.Load() != funds || left.Amount != money.Amount(0) || n.count("claims") != funds || n.count("transactions") != funds || n.count("marks") != 0 {
			t.Errorf("%d won, leaving %d, with %d claims and %d marks", won.Load(), left.Amount, n.count("claims"), n.count("marks"))
		}
	})
}

func TestPostgresWritesShareCommits(t *testing.T) {
	t.Parallel()
	n := openNode(t, postgresSource(t, pgtest.Schema(t)))
	const writes = 500
	var writing sync.WaitGroup
	for range writes {
		writing.Go(func() {
			if err := n.Commit(t.Context(), journal.Change{Transaction: n.sale(journal.Settled)}); err != nil {
				t.Error(err)
			}
		})
	}
	writing.Wait()
	if commits := n.count("(SELECT DISTINCT CAST(xmin AS TEXT) FROM transactions) commits"); commits > writes/2 || n.count("transactions") != writes {
		t.Errorf("%d writes took %d commits", n.count("transactions"), commits)
	}
}

func TestFiltersSelectByState(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		n := openNode(t, source)
		var ids []string
		for i, status := range []journal.PaymentStatus{journal.Reserved, journal.Unknown, journal.Settled, journal.Reserved} {
			n.ahead.Add(int64(time.Hour))
			tx := n.sale(status)
			tx.Owner, tx.Payment.PayableUntil = "someone", n.now()
			if n.commit(journal.Change{Transaction: tx}, nil); i > 0 {
				n.commit(tx.Conclude(n.now()), nil)
			}
			ids = append(ids, tx.ID)
		}
		open, unresolved, owed, watched := ids[0], ids[1], ids[2], ids[3]
		for _, test := range []struct {
			filter journal.Filter
			want   []string
		}{
			{journal.Filter{Site: "shop", Mode: journal.Test, Capability: "report", Payer: "0xaB", Cash: true}, ids},
			{journal.Filter{Site: "other"}, nil},
			{journal.Filter{Open: true}, []string{open}},
			{journal.Filter{Owed: true, Watched: true}, []string{owed, watched}},
			{journal.Filter{Unresolved: true}, []string{unresolved}},
			{journal.Filter{Paid: true}, []string{owed}},
			{journal.Filter{Status: journal.Released}, []string{watched}},
			{journal.Filter{DueBy: n.now()}, []string{unresolved, watched}},
			{journal.Filter{Since: n.now().Add(-150 * time.Minute), Until: n.now().Add(-30 * time.Minute)}, []string{unresolved, owed}},
			{journal.Filter{NewestFirst: true, After: watched, Limit: 2}, []string{owed, unresolved}},
		} {
			found, err := n.Transactions(t.Context(), test.filter)
			if err != nil || !slices.EqualFunc(found, test.want, func(tx *journal.Transaction, id string) bool { return tx.ID == id }) {
				t.Errorf("%+v found %d transactions, %v", test.filter, len(found), err)
			}
		}
	})
}

func TestAPaymentKeepsWhatWasAuthorized(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		n := openNode(t, source)
		tx := n.sale(journal.Unknown)
		n.commit(journal.Change{Transaction: tx}, nil)
		tx.Payment.Price.Amount = 30
		n.commit(journal.Change{Transaction: tx}, nil)
		if p := n.read(tx.ID).Payment; p.Authorized != 80 || p.Price.Amount != 30 {
			t.Errorf("authorized %d and captured %d, want 80 and 30", p.Authorized, p.Price.Amount)
		}
	})
}

func TestGroupSizesMeasureLiveDocuments(t *testing.T) {
	onEachStore(t, func(t *testing.T, source journal.Source) {
		n := openNode(t, source)
		task := func(id, group string, bytes int) *journal.Document {
			return &journal.Document{Scope: "shop", Kind: "task", ID: id, Group: group, Data: make([]byte, bytes)}
		}
		expired, otherKind := task("5", "ann", 7), task("6", "ann", 7)
		expired.ExpiresAt = n.now().Add(-time.Second)
		otherKind.Kind = "session"
		n.commit(documents(task("1", "ann", 10), task("2", "ann", 90_000), task("3", "bob", 0), task("4", "", 5), expired, otherKind), nil)

		got, err := n.GroupSizes(t.Context(), "shop", "task")
		want := map[string]journal.GroupSize{"ann": {Count: 2, Bytes: 90_010}, "bob": {Count: 1}}
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %v, %v, want %v", got, err, want)
		}
	})
}
