package pace

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"
)

func TestUrgentCallerPassesTheBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pacer := New(10)
		var served atomic.Int32
		var backlog sync.WaitGroup
		for range 5000 {
			backlog.Go(func() {
				if pacer.Wait(t.Context(), false) == nil {
					served.Add(1)
				}
			})
		}
		synctest.Wait()
		before := served.Load()
		if err := pacer.Wait(t.Context(), true); err != nil {
			t.Fatal(err)
		}
		if ahead := served.Load() - before; ahead > 1 {
			t.Errorf("%d requests of the backlog went first", ahead)
		}
		backlog.Wait()
		if served.Load() != 5000 {
			t.Errorf("%d of the backlog were served", served.Load())
		}
	})
}

// The clock in these tests is synctest's, which does not depend on the machine.
func TestRateSettlesNearTheServicesOwn(t *testing.T) {
	for _, allowed := range []int{2, 15, 100} {
		synctest.Test(t, func(t *testing.T) {
			const period = 300 * time.Second
			pacer := New(200)
			service := rate.NewLimiter(rate.Limit(allowed), allowed)
			var accepted, refused int
			for start := time.Now(); time.Since(start) < period; {
				if err := pacer.Wait(t.Context(), false); err != nil {
					t.Fatal(err)
				}
				if service.Allow() {
					accepted++
					pacer.Accepted()
				} else {
					refused++
					pacer.Throttled(0)
				}
			}
			if possible := allowed * int(period.Seconds()); accepted < possible/2 || refused > accepted/10 {
				t.Errorf("at %d a second: %d accepted of a possible %d, and %d refused", allowed, accepted, possible, refused)
			}
		})
	}
}

func TestLongPauseFailsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pacer := New(10)
		pacer.Throttled(time.Hour)
		if err := pacer.Wait(t.Context(), true); !errors.Is(err, ErrThrottled) {
			t.Errorf("got %v", err)
		}
		time.Sleep(longestPause)
		if err := pacer.Wait(t.Context(), true); err != nil {
			t.Errorf("after the longest pause: %v", err)
		}
	})
}
