package noderpc

import (
	"fmt"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// ClockSlack is how far our clock may be from the chain's before doctor fails it.
const ClockSlack = 2 * time.Minute

// CheckClock is the doctor's comparison of our clock with the time of the chain's newest block.
func CheckClock(newestBlock time.Time) pipeline.Check {
	// Slow chains leave the newest block several seconds old on a perfect clock.
	const noticeable = 30 * time.Second
	skew := time.Since(newestBlock).Abs().Round(time.Second)
	check := pipeline.Check{Name: "clock", Result: pipeline.Pass, Detail: fmt.Sprintf("%s from the newest block's time", skew)}
	if skew > noticeable {
		check.Result = pipeline.Warn
		check.Remedy = "synchronize this machine's clock, and check that the node is not behind the chain"
	}
	if skew > ClockSlack {
		check.Result = pipeline.Fail
	}
	return check
}
