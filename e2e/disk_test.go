package e2e

import (
	"bytes"
	"context"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

const diskGoods = `{$RAIL_X402}
	pass /docs/*
	capability work {
		route POST /work
		price 0.01 USDC
	}
	capability upfront {
		route POST /upfront
		price 0.01 USDC
		flow upfront
	}`

// withMaxResults gives the journal of a testbed.Shop a limit, on whichever store the test runs.
func withMaxResults(bed *testbed.Bed, caddyfile, size string) string {
	store := "sqlite " + bed.Journal
	if bed.Database != "" {
		store = "postgres {env.DATABASE_URL}"
	}
	return strings.Replace(caddyfile, "journal sqlite {$JOURNAL}", "journal "+store+" {\nmax_results "+size+"\n}", 1)
}

func awaitNoResult(t *testing.T, bed *testbed.Bed, id string) {
	t.Helper()
	j := bed.OpenJournal()
	defer j.Close()
	bed.Eventually("the result to be evicted", func() bool {
		_, err := j.ResultSize(t.Context(), &journal.Transaction{ID: id})
		return err != nil
	})
}

func TestAnEvictedOwedResultIsRunAgain(t *testing.T)         { testAnEvictedOwedResultIsRunAgain(t) }
func TestPostgresAnEvictedOwedResultIsRunAgain(t *testing.T) { testAnEvictedOwedResultIsRunAgain(t) }

func testAnEvictedOwedResultIsRunAgain(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop(diskGoods))
	paid := bed.Paid(bed.Post("/upfront", `{}`), bed.Wallet.X402)

	// Two runs fail, and the buyer has left by the end of the third.
	var failed *buyer.Response
	for range 2 {
		bed.Backend.Once(fault.Status(http.StatusInternalServerError))
		failed = bed.Send(paid)
		bed.Expect(failed, 502, "backend_failed")
	}
	hold, release := fault.Hold()
	defer release()
	bed.Backend.Once(hold)
	ctx, leave := context.WithCancel(t.Context())
	go func() { _, _ = paid.Send(ctx) }()
	bed.Eventually("the third run", func() bool { return bed.Backend.Count() == 3 })
	leave()
	bed.AwaitDisconnect()
	release()
	bed.Eventually("the purchase to be owed", func() bool { return len(operatorList(t, bed.Caddy, "--owed")) == 1 })
	if receipt := bed.Receipt(failed); receipt.Get("execution.status") != "succeeded" || receipt.Get("execution.runs") != "3" {
		t.Fatalf("want a result from the third run: %s", receipt)
	}

	bed.Reload(withMaxResults(bed, testbed.Shop(diskGoods), "10B"))
	awaitNoResult(t, bed, failed.Receipt())
	if owed := operatorList(t, bed.Caddy, "--owed"); len(owed) != 1 {
		t.Fatalf("after the eviction, %v are owed", owed)
	}
	bed.Expect(bed.Send(paid), 200, "")
	bed.ExpectTotals(4, 1)
}

func TestMaxResultsIsChecked(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.NeedSQLite()
	shop := testbed.Shop(diskGoods)
	second := strings.Replace(testbed.Shop("site second\n"+diskGoods), "{$SITE}", "{$SITE2}", 1)
	operatorExpect(t, bed.Validate(withMaxResults(bed, shop, "lots")), 1, "max_results must be a size")
	operatorExpect(t, bed.Validate(withMaxResults(bed, shop, "1MB")+second), 1, "give both the same max_results")
}

func TestAServerErasesWhatHasExpired(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.NeedSQLite()
	bed.Start(testbed.Shop(diskGoods))
	const address = "7 Secret Lane"
	j := bed.OpenJournal()
	session := &journal.Document{Kind: "session", ID: "ended", Data: []byte(address), ExpiresAt: time.Now()}
	if err := j.Save(t.Context(), session); err != nil {
		t.Fatal(err)
	}
	if err := j.Close(); err != nil {
		t.Fatal(err)
	}
	bed.Eventually("the address to be erased", func() bool {
		// In this order, a checkpoint in between cannot hide it.
		wal, _ := os.ReadFile(bed.Journal + "-wal")
		file, err := os.ReadFile(bed.Journal)
		return err == nil && !bytes.Contains(append(wal, file...), []byte(address))
	})
}

func TestCommandsShowOnlyTheConfigurationsSites(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	first := testbed.Shop("site first\n" + operatorShop)
	second := strings.Replace(testbed.Shop("site second\n"+operatorShop), "{$SITE}", "{$SITE2}", 1)
	bed.Start(first + second)
	var ids []string
	at := func(site string, age time.Duration) func(*journal.Transaction) {
		return func(tx *journal.Transaction) {
			tx.Site = site
			tx.ID = journal.NewID(time.Now().Add(-age))
			ids = append(ids, tx.ID)
		}
	}
	operatorSeed(t, bed, at("first", 3*time.Hour), at("second", 2*time.Hour), at("a stranger's", time.Hour))

	expectShown := func(want ...string) {
		t.Helper()
		exported := bed.Command("export").Stdout
		listed := strings.Join(operatorList(t, bed.Caddy), " ")
		for i, id := range ids {
			shown := i < len(want)
			if strings.Contains(exported, id) != shown || strings.Contains(listed, id) != shown {
				t.Errorf("want only %v, got %s and\n%s", want, listed, exported)
			}
		}
		if newest := operatorList(t, bed.Caddy, "--limit", "1"); len(newest) != 1 || newest[0] != want[len(want)-1] {
			t.Errorf("the newest of %v is %v", want, newest)
		}
		operatorExpect(t, bed.Command("transactions", ids[2]), 1, "which this configuration does not have")
	}
	expectShown(ids[0], ids[1])
	bed.Configure(first)
	expectShown(ids[0])
}
