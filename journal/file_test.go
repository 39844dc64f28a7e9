package journal_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/sqlite"
)

// unshrinkable rebuilds a SQLite file as one that was created without auto_vacuum.
const unshrinkable = "PRAGMA auto_vacuum = NONE; VACUUM"

func fileSize(t *testing.T, path string) int64 {
	t.Helper()
	info, err := os.Stat(path)
	noError(t, err)
	return info.Size()
}

// onEachKindOfFile runs a test on an empty SQLite journal that can shrink, and on one that was created unable to.
func onEachKindOfFile(t *testing.T, test func(*testing.T, *sqlite.Source)) {
	t.Parallel()
	for name, script := range map[string]string{"new": "SELECT 1", "old": unshrinkable} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source := sqliteSource(t)
			store, err := source.Open(t.Context())
			noError(t, err)
			noError(t, store.Close())
			administer(t, source, script, "")
			test(t, source)
		})
	}
}

func TestSweepErasesWhatHasExpired(t *testing.T) {
	onEachKindOfFile(t, func(t *testing.T, source *sqlite.Source) {
		n := openNode(t, source)
		// Enough stays that the file is not shrunk, which would hide what deleting leaves behind.
		n.commit(documents(&journal.Document{ID: "lasting", Data: make([]byte, 8<<20)}), nil)
		noError(t, n.Sweep(t.Context()))
		address := []byte("7 Secret Lane")
		for i := range 100 {
			data := bytes.Repeat(address, 1+i*i/10)
			session := &journal.Document{Kind: "session", ID: strconv.Itoa(i), Data: data, ExpiresAt: n.now().Add(time.Hour)}
			n.commit(documents(session), nil)
			session.Data = append(session.Data, "updated"...)
			change := documents(session)
			change.Transaction = n.sale(journal.Settled)
			change.Transaction.Delivery.Status = journal.Delivered
			change.Result = &journal.Result{Body: data, ExpiresAt: session.ExpiresAt}
			n.commit(change, nil)
		}
		copies := func() (count int) {
			for _, suffix := range []string{"", "-wal"} {
				content, err := os.ReadFile(source.Path + suffix)
				noError(t, err)
				count += bytes.Count(content, address)
			}
			return count
		}
		if copies() == 0 {
			t.Fatal("the address cannot be found even before it expires")
		}
		n.ahead.Store(int64(2 * time.Hour))
		noError(t, n.Sweep(t.Context()))
		if left := copies(); left > 0 {
			t.Errorf("the address is still in the journal's files %d times", left)
		}
	})
}

func TestTheFileShrinks(t *testing.T) {
	onEachKindOfFile(t, func(t *testing.T, source *sqlite.Source) {
		n := openNode(t, source)
		for range 12 {
			n.sellResult(journal.Delivered, 1<<20)
		}
		if size := fileSize(t, source.Path); size < 4<<20 {
			t.Fatalf("the file has only %d bytes", size)
		}
		n.ahead.Add(int64(2 * time.Hour))
		noError(t, n.Sweep(t.Context()))
		if size := fileSize(t, source.Path) + fileSize(t, source.Path+"-wal"); size > 1<<20 {
			t.Errorf("with its results expired, the journal has %d bytes", size)
		}
	})
}

// churn keeps a journal busy until stop is called. Each commit adds a sale and a unit of credit
// together, and rewrites one of a few large documents.
func (n *node) churn() (stop func()) {
	ctx, cancel := context.WithCancel(n.t.Context())
	var working sync.WaitGroup
	working.Go(func() {
		rewritten := make([]journal.Document, 20)
		for i := 0; ctx.Err() == nil; i++ {
			doc := &rewritten[i%len(rewritten)]
			doc.Kind = "churn"
			doc.ID = strconv.Itoa(i % len(rewritten))
			doc.Data = bytes.Repeat([]byte{byte(i)}, rand.N(200_000))
			change := balances(credit("b", 1))
			change.Transaction = n.sale(journal.Settled)
			change.Documents = []*journal.Document{doc}
			err := n.Commit(context.WithoutCancel(ctx), change)
			if i%50 == 0 {
				err = errors.Join(err, n.Sweep(context.WithoutCancel(ctx)))
			}
			if err != nil {
				n.t.Error(err)
				return
			}
		}
	})
	return func() {
		cancel()
		working.Wait()
	}
}

func (n *node) fill(megabytes int) {
	for i := range megabytes {
		n.commit(documents(&journal.Document{ID: strconv.Itoa(i), Data: bytes.Repeat([]byte{byte(i)}, 1<<20)}), nil)
	}
}

func TestSQLiteBackupOfABusyJournalIsOfOneMoment(t *testing.T) {
	onEachKindOfFile(t, func(t *testing.T, source *sqlite.Source) {
		n := openNode(t, source)
		n.fill(70) // several rounds of copying, and too much to rebuild while serving
		defer n.churn()()
		eventually(t, "a sale", func() bool { return n.count("transactions") > 0 })

		for i := range 2 {
			backup := &sqlite.Source{Path: filepath.Join(t.TempDir(), fmt.Sprint(i, ".db"))}
			sales, err := sqlite.Backup(t.Context(), openNode(t, source).Store(), backup.Path)
			noError(t, err)
			if files, err := os.ReadDir(filepath.Dir(backup.Path)); len(files) != 1 {
				t.Errorf("the backup left %v, %v", files, err)
			}
			restored := openNode(t, backup)
			if balance, err := restored.Balance(t.Context(), "b"); err != nil || int(balance.Amount) != sales {
				t.Errorf("the backup has %d sales and %+v: %v", sales, balance, err)
			}
			if restored.count("pragma_auto_vacuum WHERE auto_vacuum > 0") != 1 {
				t.Error("the backup cannot shrink")
			}
		}
	})
}
