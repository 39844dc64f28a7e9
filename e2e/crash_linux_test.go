package e2e

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

// crashFillDisk makes the kernel refuse all of the server's writes to files, until free is called.
func crashFillDisk(t *testing.T, server *testbed.Caddy) (free func()) {
	t.Helper()
	var usual unix.Rlimit
	limit := func(to, from *unix.Rlimit) {
		if err := unix.Prlimit(server.PID(), unix.RLIMIT_FSIZE, to, from); err != nil {
			t.Fatal(err)
		}
	}
	limit(nil, &usual)
	limit(&unix.Rlimit{Max: usual.Max}, nil)
	return func() { limit(&usual, nil) }
}

func TestCrashFullDiskStopsSalesAndLosesNothing(t *testing.T) {
	for _, c := range []struct {
		name string
		// during is the step in which the disk fills; nil for before the call.
		during func(*testbed.Bed) *fault.Point
		code   string
		// The totals of the one purchase, while the disk is full and in the end.
		runs, payments, finalRuns int
	}{
		{"before the call", nil, "unavailable", 0, 0, 1},
		{"while the backend works", func(b *testbed.Bed) *fault.Point { return &b.Backend.Point }, "unavailable", 1, 0, 2},
		{"while settling", func(b *testbed.Bed) *fault.Point { return &b.Facilitator.Settle }, "payment_unknown", 1, 1, 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			bed := testbed.New(t)
			bed.NeedSQLite()
			bed.Start(testbed.Shop(operatorShop))
			call := bed.Post("/v1/work", `{"n":1}`)
			paid := bed.Paid(call, bed.Wallet.X402)

			hold, release := fault.Hold()
			defer release()
			point := &bed.Facilitator.Verify
			if c.during != nil {
				point = c.during(bed)
			}
			point.Once(hold)
			answer := bed.Begin(paid)
			bed.Eventually("the step", func() bool { return point.Count() == 1 })
			free := crashFillDisk(t, bed.Caddy)
			release()

			res := answer()
			bed.Expect(res, 503, c.code)
			if res.Challenged() || res.Header.Get("Retry-After") == "" {
				t.Errorf("want Retry-After and no challenge, got %s", res)
			}
			bed.Expect(bed.Buy(bed.Post("/v1/work", `{"n":2}`), bed.Wallet.X402), 503, "unavailable")
			bed.ExpectTotals(c.runs, c.payments)

			free()
			bed.Eventually("the same request to be served", func() bool { return bed.Send(paid).Status == 200 })
			bed.ExpectTotals(c.finalRuns, 1)
			bed.Stop()
			if total := exportedTotal(t, bed.Caddy); total.String() != "0.08" {
				t.Errorf("the journal has %s", total)
			}
			operatorExpect(t, bed.Command("backup", "sound.db"), 0, "verified")
		})
	}
}
