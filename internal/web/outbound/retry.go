package outbound

import (
	"net/http"
	"strconv"
	"time"
)

// Backoff is the pause after a number of tries: a second, doubling up to longest.
func Backoff(tries int, longest time.Duration) time.Duration {
	return min(time.Second<<min(tries-1, 20), longest)
}

// Pause is how long the answer's Retry-After asks the caller to wait, or zero.
func (a Answer) Pause(now time.Time) time.Duration {
	if seconds, err := strconv.ParseInt(a.RetryAfter, 10, 32); err == nil {
		return max(time.Duration(seconds)*time.Second, 0)
	}
	if until, err := http.ParseTime(a.RetryAfter); err == nil {
		return max(until.Sub(now), 0)
	}
	return 0
}
