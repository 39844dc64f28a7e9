// Package pace spaces out the requests that a rail sends to its source of evidence.
package pace

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// longestWait is the longest pause that a caller waits out. During a longer one, it fails at once.
	longestWait  = 5 * time.Second
	longestPause = time.Minute
	// slowest is the least rate, in requests a second.
	slowest = 1
	// recovery is what each accepted request adds to a rate that has been lowered.
	recovery = 0.05
)

// ErrThrottled means that the service has asked for a pause.
var ErrThrottled = errors.New("the provider is limiting our requests")

// Pacer is a rate limiter that serves urgent callers first, and slows down to what the service
// accepts: it halves its rate when it is throttled, and raises it a little with each success.
type Pacer struct {
	ceiling rate.Limit
	limiter *rate.Limiter
	// turn is held by the one caller without urgency that may wait on the limiter. The others
	// queue here, so an urgent caller is never behind more than one of them.
	turn chan struct{}

	mu          sync.Mutex
	pausedUntil time.Time
}

// New returns a pacer that never passes the given number of requests a second.
func New(perSecond int) *Pacer {
	ceiling := rate.Limit(perSecond)
	return &Pacer{ceiling: ceiling, limiter: rate.NewLimiter(ceiling, perSecond), turn: make(chan struct{}, 1)}
}

// Wait returns nil when a request may be sent.
func (p *Pacer) Wait(ctx context.Context, urgent bool) error {
	if !urgent {
		select {
		case p.turn <- struct{}{}:
			defer func() { <-p.turn }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if err := p.waitOutPause(ctx); err != nil {
		return err
	}
	return p.limiter.Wait(ctx)
}

func (p *Pacer) waitOutPause(ctx context.Context) error {
	p.mu.Lock()
	left := time.Until(p.pausedUntil)
	p.mu.Unlock()
	if left <= 0 {
		return nil
	}
	if left > longestWait {
		return ErrThrottled
	}
	select {
	case <-time.After(left):
		return nil
	case <-ctx.Done():
		return ErrThrottled
	}
}

// Throttled reports that the service has turned a request away, and for how long it wants no more.
func (p *Pacer) Throttled(retryAfter time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	// Requests that were sent together are turned away together, and count as one.
	if !now.Before(p.pausedUntil) {
		p.setRate(max(p.limiter.Limit()/2, slowest))
	}
	until := now.Add(min(max(retryAfter, time.Second), longestPause))
	if until.After(p.pausedUntil) {
		p.pausedUntil = until
	}
}

// Accepted reports that the service has answered a request.
func (p *Pacer) Accepted() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.setRate(min(p.limiter.Limit()+recovery, p.ceiling))
}

func (p *Pacer) setRate(perSecond rate.Limit) {
	p.limiter.SetLimit(perSecond)
	p.limiter.SetBurst(int(perSecond))
}
