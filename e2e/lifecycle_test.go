package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

const lifecycleReloads = 50

func lifecycleShop(revision int) string {
	return testbed.Shop(fmt.Sprintf(`
		{$RAIL_X402}
		capability order {
			description "Revision %d."
			route POST /orders
			price 0.08 USDC
			timeout 60s
		}`, revision))
}

func lifecycleOrder(bed *testbed.Bed, number int64) buyer.Request {
	return bed.Post("/orders", fmt.Sprintf(`{"number":%d}`, number))
}

// lifecycleBuy pays for an order once, and wants its result at the first answer.
func lifecycleBuy(t *testing.T, call buyer.Request, pay buyer.Method) error {
	// Caddy itself drops a connection that is still unread when its listener is replaced, as it may at each reload.
	send := func(call buyer.Request) (res *buyer.Response, err error) {
		for range lifecycleReloads + 1 {
			if res, err = call.Send(t.Context()); err == nil {
				break
			}
		}
		return res, err
	}
	challenge, err := send(call)
	if err != nil {
		return err
	}
	proof, err := pay(challenge)
	if err != nil {
		return err
	}
	res, err := send(call.With(proof))
	if err == nil && (res.Status != http.StatusOK || res.Body.Get("body") != string(call.Body) || res.Header.Get("Idempotent-Replayed") != "") {
		return fmt.Errorf("got %s with %v", res, res.Header)
	}
	return err
}

func TestLifecycleReloadsUnderLoad(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Backend.Set(fault.Delay(100 * time.Millisecond)) // so that reloads also meet calls at the backend
	bed.Start(lifecycleShop(0))

	var (
		orders atomic.Int64
		enough atomic.Bool
		buyers sync.WaitGroup
	)
	finish := func() {
		enough.Store(true)
		buyers.Wait()
	}
	defer finish()
	for i := range 60 {
		buyers.Go(func() {
			for !enough.Load() {
				time.Sleep(time.Duration(i) * 15 * time.Millisecond) // or blocks would keep all buyers in step
				call := lifecycleOrder(bed, orders.Add(1))
				if err := lifecycleBuy(t, call, bed.Wallet.X402); err != nil {
					t.Errorf("order %s: %v", call.Body, err)
					return
				}
			}
		})
	}
	for revision := 1; revision <= lifecycleReloads; revision++ {
		runs := bed.Backend.Count()
		bed.Eventually("more load", func() bool { return bed.Backend.Count() > runs+3 || t.Failed() })
		bed.Reload(lifecycleShop(revision))
	}
	finish()
	t.Logf("%d purchases", orders.Load())
	bed.ExpectTotals(int(orders.Load()), int(orders.Load()))
}

func TestLifecycleSIGTERMFinishesOpenPurchases(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(lifecycleShop(0))

	// Two purchases wait at each step. Those that are settling began under an earlier configuration.
	hold, release := fault.Hold()
	defer release()
	var (
		calls   []buyer.Request
		results [6]*buyer.Response
		buyers  sync.WaitGroup
	)
	for step, point := range []*fault.Point{&bed.Facilitator.Settle, &bed.Backend.Point, &bed.Facilitator.Verify} {
		point.Set(hold)
		arrived := point.Count()
		for range 2 {
			i := len(calls)
			order := lifecycleOrder(bed, int64(i))
			call := bed.Paid(order, bed.Wallet.X402)
			calls = append(calls, call)
			buyers.Go(func() { results[i], _ = call.Send(t.Context()) })
		}
		bed.Eventually("purchases to reach their step", func() bool { return point.Count() == arrived+2 })
		if step == 0 {
			bed.Reload(lifecycleShop(1))
		}
	}
	bed.Signal(syscall.SIGTERM)
	bed.Eventually("the listener to close", func() bool {
		_, err := bed.Get("/").Send(t.Context())
		return err != nil
	})
	release()
	buyers.Wait()
	if err := bed.Wait(); err != nil {
		t.Fatal(err)
	}

	bed.Restart()
	for i, first := range results {
		if first == nil || first.Status != http.StatusOK {
			t.Fatalf("order %d was answered %v", i, first)
		}
		if receipt := bed.Receipt(first); receipt.Get("payment.status") != "settled" || receipt.Get("delivery.status") != "delivered" {
			t.Errorf("order %d has the receipt %s", i, receipt)
		}
		if again := bed.Send(calls[i]); again.Body.String() != first.Body.String() {
			t.Errorf("order %d was answered %s, and after the restart %s", i, first, again)
		}
	}
	bed.ExpectTotals(len(calls), len(calls))
}

func TestLifecycleSecondServerIsRefused(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.NeedSQLite()
	bed.Start(lifecycleShop(0))

	second := bed.NewCaddy()
	err := second.TryStart(lifecycleShop(0))
	if err == nil {
		t.Fatal("a second server started on the same journal")
	}
	if !strings.Contains(err.Error(), "another process is serving from the journal "+bed.Journal) {
		t.Errorf("the error names neither the journal nor the cause: %v", err)
	}
	sale := bed.Buy(lifecycleOrder(bed, 1), bed.Wallet.X402)
	bed.Expect(sale, 200, "")

	// The lock dies with its process.
	bed.Kill()
	second.Restart()
	bed.Expect(bed.Send(second.Get("/.well-known/agent-commerce/receipts/"+sale.Receipt())), 200, "")
	bed.ExpectTotals(1, 1)
}

func TestLifecycleValidateLeavesTheJournalAlone(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.NeedSQLite()
	validate := func() {
		t.Helper()
		if out := bed.Validate(lifecycleShop(0)); out.Exit != 0 {
			t.Fatal(out)
		}
	}
	validate()
	if _, err := os.Stat(bed.Journal); !os.IsNotExist(err) {
		t.Errorf("validation made the journal: %v", err)
	}
	if calls := bed.Facilitator.Supported.Count() + bed.RPC.Count(); calls != 0 {
		t.Errorf("validation made %d network calls", calls)
	}

	// Start-up recovery would take an open purchase for a dead process's.
	bed.Start(lifecycleShop(0))
	hold, release := fault.Hold()
	defer release()
	bed.Backend.Set(hold)
	bought := make(chan error, 1)
	go func() { bought <- lifecycleBuy(t, lifecycleOrder(bed, 1), bed.Wallet.X402) }()
	bed.Eventually("the backend to run", func() bool { return bed.Backend.Count() == 1 })

	files := func() (contents string) {
		for _, suffix := range []string{"", "-wal"} {
			content, err := os.ReadFile(bed.Journal + suffix)
			if err != nil {
				t.Fatal(err)
			}
			contents += string(content)
		}
		return contents
	}
	// The server's own housekeeping may write at any moment, but not during every validation.
	bed.Eventually("a validation that changes no byte of the journal", func() bool {
		before := files()
		validate()
		return files() == before
	})
	release()
	if err := <-bought; err != nil {
		t.Error(err)
	}
	bed.ExpectTotals(1, 1)
}
