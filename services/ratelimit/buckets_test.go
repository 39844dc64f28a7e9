package ratelimit

import (
	"context"
	"net/netip"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

func stopped(capacity int) (*buckets, *time.Time) {
	now := time.Now()
	return newBuckets(capacity, func() time.Time { return now }), &now
}

func perMinute(count int) *Rate { return &Rate{Count: count, Per: caddy.Duration(time.Minute)} }

func from(rate *Rate, ip string) key {
	return addressKey(rate, &pipeline.Caller{IP: ip})
}

func TestAllowanceComesBackEvenly(t *testing.T) {
	bs, now := stopped(10)
	k := from(perMinute(3), "192.0.2.1")
	for i, step := range []struct{ after, wait time.Duration }{
		{}, {}, {}, {0, 20 * time.Second}, {19 * time.Second, time.Second}, {time.Second, 0}, {0, 20 * time.Second},
		{time.Hour, 0}, {}, {}, {0, 20 * time.Second},
	} {
		*now = now.Add(step.after)
		if wait := bs.take(k); wait != step.wait {
			t.Fatalf("step %d waits %v, want %v", i, wait, step.wait)
		}
	}
}

func TestWhoIsOneClient(t *testing.T) {
	for pair, same := range map[[2]string]bool{
		{"192.0.2.1", "::ffff:192.0.2.1"}:        true,
		{"192.0.2.1", "192.0.2.2"}:               false,
		{"::ffff:192.0.2.1", "::ffff:192.0.2.2"}: false,
		{"2001:db8:0:1::1", "2001:db8:0:ff::2"}:  true,
		{"2001:db8:0:1::1", "2001:db8:0:100::1"}: false,
	} {
		if (from(nil, pair[0]) == from(nil, pair[1])) != same {
			t.Errorf("%v: want the same client: %v", pair, same)
		}
	}
}

func TestAFloodOfAddressesIsBoundedAndFreesNobody(t *testing.T) {
	bs, _ := stopped(100)
	rate := perMinute(5)
	limited := from(rate, "192.0.2.1")
	for range rate.Count {
		bs.take(limited)
	}
	for address, i := netip.MustParseAddr("10.0.0.0"), 0; i < 20_000; address, i = address.Next(), i+1 {
		bs.take(from(rate, address.String()))
	}
	if len(bs.byKey) != 100 || bs.wait(limited) == 0 {
		t.Fatalf("%d buckets, and the limited client waits %v", len(bs.byKey), bs.wait(limited))
	}
}

// crowd sends proofs at once, and judges all that are open in each round.
func crowd(bs *buckets, k key, size int, cost time.Duration) (judged, rounds int) {
	var turns []*turn
	open := 0
	for range size {
		if t := bs.enter(k); t != nil {
			turns = append(turns, t)
		} else {
			open++
		}
	}
	for ; open > 0; rounds++ {
		for ; open > 0; open-- {
			bs.leave(k, cost == 0, cost)
			judged++
		}
		for ; len(turns) > 0 && len(turns[0].called) > 0; turns = turns[1:] {
			if <-turns[0].called == 0 {
				open++
			}
		}
	}
	return judged, rounds
}

func TestACrowdOfProofs(t *testing.T) {
	bs, _ := stopped(10)
	k := from(&defaultFailedProofs, "192.0.2.1")
	if judged, rounds := crowd(bs, k, 10_000, 0); judged != 10_000 || rounds != 7 || len(bs.byKey) != 0 {
		t.Fatalf("%d good proofs were judged in %d rounds, leaving %d buckets", judged, rounds, len(bs.byKey))
	}
	if judged, _ := crowd(bs, k, 10_000, k.rate.interval()); judged != k.rate.Count {
		t.Fatalf("%d bad proofs were judged", judged)
	}
}

func TestLeavingTheQueueFreesThePlace(t *testing.T) {
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	for _, calledFirst := range []bool{false, true} {
		bs, _ := stopped(10)
		k := from(perMinute(1), "192.0.2.1")
		bs.enter(k)
		second := bs.enter(k)
		if calledFirst {
			bs.leave(k, true, 0)
		}
		if _, err := bs.await(gone, k, second); err == nil || !calledFirst {
			bs.leave(k, true, 0)
		}
		if len(bs.byKey) != 0 {
			t.Fatalf("left behind: %+v", bs.byKey)
		}
	}
}
