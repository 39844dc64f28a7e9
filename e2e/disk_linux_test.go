package e2e

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed/need"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed/pgtest"
)

const (
	smallDiskBytes = 96_000_000
	largeResult    = 1_000_000
	healthPath     = "/.well-known/agent-commerce/health"
)

// smallDisk mounts a file system of 96 MB, and returns its folder.
func smallDisk(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "disk") // not t.TempDir, which a database server's user cannot enter
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.Remove(dir) })
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprint("size=", smallDiskBytes)); err != nil {
		need.Missing(t, "the right to mount a tmpfs: "+err.Error())
	}
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	return dir
}

// fillDisk takes all the space that a disk has left, until free is called.
func fillDisk(t *testing.T, dir string) (free func()) {
	t.Helper()
	junk, err := os.CreateTemp(dir, "junk")
	if err != nil {
		t.Fatal(err)
	}
	defer junk.Close()
	for block := make([]byte, 1<<20); err == nil; {
		_, err = junk.Write(block)
	}
	if !errors.Is(err, unix.ENOSPC) {
		t.Fatal(err)
	}
	return func() { _ = os.Remove(junk.Name()) }
}

// smallDiskShop sells large results, with its SQLite journal on a small disk. It is not yet started.
func smallDiskShop(t *testing.T) (bed *testbed.Bed, disk string) {
	t.Parallel()
	disk = smallDisk(t)
	bed = testbed.New(t)
	bed.NeedSQLite()
	bed.Journal = filepath.Join(disk, "journal.db")
	bed.Setenv("JOURNAL", bed.Journal)
	answerWithLargeResults(bed)
	bed.Configure(testbed.Shop(diskGoods))
	return bed, disk
}

func answerWithLargeResults(bed *testbed.Bed) {
	result := make([]byte, largeResult)
	_, _ = rand.Read(result) // which no store can compress
	bed.Backend.Handle(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(result) })
}

// buyLargeResults makes purchases, five at a time, that must all succeed. It returns the last.
func buyLargeResults(t *testing.T, bed *testbed.Bed, count int) (last buyer.Request) {
	t.Helper()
	for range count / 5 {
		var calls []buyer.Request
		for range 5 {
			last = bed.Paid(bed.Post("/work", `{"n":"`+rand.Text()+`"}`), bed.Wallet.X402)
			calls = append(calls, last)
		}
		for _, res := range bed.SendAll(calls...) {
			if res.Status != http.StatusOK || len(res.Body) != largeResult {
				t.Fatalf("got %d with %d bytes: %.300s", res.Status, len(res.Body), res.Body)
			}
		}
	}
	return last
}

func awaitHealth(bed *testbed.Bed, words string) {
	bed.Eventually("health to say "+words, func() bool {
		return strings.Contains(bed.Send(bed.Get(healthPath)).Body.String(), words)
	})
}

func TestASmallDiskTakesEverySale(t *testing.T) {
	bed, _ := smallDiskShop(t)
	bed.Restart()
	last := buyLargeResults(t, bed, 200)
	if again := bed.Send(last); again.Header.Get("Idempotent-Replayed") != "true" {
		t.Errorf("the newest result was not kept: %d %v", again.Status, again.Header)
	}
	bed.Expect(bed.Send(bed.Get(healthPath)), 200, "")
	bed.ExpectTotals(200, 200)
}

func TestResultsGiveWayWhenTheDiskFills(t *testing.T) {
	for _, when := range []string{"running", "stopped"} {
		t.Run(when, func(t *testing.T) {
			bed, disk := smallDiskShop(t)
			bed.Restart()
			buyLargeResults(t, bed, 30)
			bed.Eventually("the reserve", func() bool {
				info, err := os.Stat(bed.Journal + ".reserve")
				return err == nil && info.Size() == 16<<20
			})
			if when == "stopped" {
				bed.Kill()
			}
			fillDisk(t, disk)
			if when == "stopped" {
				bed.Restart()
			}

			bed.Eventually("the file to shrink", func() bool {
				info, err := os.Stat(bed.Journal)
				return err == nil && info.Size() < 28*largeResult
			})
			awaitHealth(bed, "ready")
			buyLargeResults(t, bed, 40)
			bed.ExpectTotals(70, 70)
		})
	}
}

func TestCaddyStartsOnAFullDisk(t *testing.T) {
	for _, journal := range []string{"new", "in use"} {
		t.Run(journal, func(t *testing.T) {
			bed, disk := smallDiskShop(t)
			if journal == "in use" {
				bed.Restart()
				free := fillDisk(t, disk)
				awaitHealth(bed, "disk is full")
				operatorExpect(t, bed.Command("doctor"), 1, "disk is full")
				free()
				bed.Stop()
			}
			free := fillDisk(t, disk)
			bed.Restart()
			bed.Expect(bed.Send(bed.Get("/docs/index.html")), 200, "")
			bed.Expect(bed.Send(bed.Get(healthPath)), 503, "unavailable")
			bed.Eventually("the log to name the cause", func() bool { return strings.Contains(bed.Logs(), "disk is full") })

			free()
			awaitHealth(bed, "ready")
			buyLargeResults(t, bed, 5)
			bed.ExpectTotals(1+5, 5)
			if err := bed.NewCaddy().TryStart(testbed.Shop(diskGoods)); err == nil {
				t.Error("a second server took the journal too")
			}
		})
	}
}

// A server does not tell its free space, so here the journal learns of it from writes that fail.
func TestPostgresASmallDiskTakesEverySale(t *testing.T) {
	t.Parallel()
	disk := smallDisk(t)
	server := pgtest.New(t)
	bed := testbed.New(t)
	bed.UsePostgres(server.URL)
	bed.Start(testbed.Shop(diskGoods))
	pgtest.Exec(t, server.URL, "CREATE TABLESPACE small LOCATION '"+server.OwnFolder(t, disk)+"'")
	pgtest.Exec(t, server.URL, "ALTER TABLE results SET TABLESPACE small")
	answerWithLargeResults(bed)

	buyLargeResults(t, bed, 200)
	bed.ExpectTotals(200, 200)
	bed.Eventually("results to be stored again", func() bool {
		return bed.Send(buyLargeResults(t, bed, 5)).Header.Get("Idempotent-Replayed") == "true"
	})
}
