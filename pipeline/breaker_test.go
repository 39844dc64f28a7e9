package pipeline

import (
	"testing"
	"time"
)

func TestBreakerOpensOnOutagesAloneAndClosesByItself(t *testing.T) {
	var b breaker
	now := time.Unix(1_800_000_000, 0)
	repeat := func(times int, settlement Settlement) {
		for range times {
			b.observe(settlement, now)
		}
	}
	expect := func(when, proof string, admitted bool) {
		t.Helper()
		if err := b.admit(proof, now); (err == nil) != admitted {
			t.Fatalf("%s: got %v", when, err)
		}
	}
	outage := Settlement{Outage: true}

	repeat(100, Settlement{Verdict: Refused})
	repeat(100, Settlement{Verdict: Unknown})
	expect("after failures that buyers can cause", "a", true)

	repeat(outagesToOpen-1, outage)
	repeat(1, Settlement{Verdict: Settled})
	repeat(outagesToOpen-1, outage)
	expect("while some payments settle", "a", true)
	repeat(1, outage)
	expect("in an outage", "a", false)

	now = now.Add(trialInterval)
	expect("a trial", "a", true)
	expect("the trial, asking again", "a", true)
	expect("beside the trial", "b", false)
	repeat(1, outage)
	expect("after the trial has failed", "a", false)
	repeat(1, Settlement{Verdict: Settled})
	expect("after a payment has settled", "b", true)

	repeat(outagesToOpen, outage)
	now = now.Add(outageMemory + time.Second)
	expect("long after the last outage", "a", true)
	expect("long after the last outage", "b", true)
}
