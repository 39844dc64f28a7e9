// Package delivery watches a paid answer on its way to the buyer. A write that succeeds has only
// filled a buffer, so the watch lasts until the peer has acknowledged the answer.
package delivery

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/host/app"
)

const (
	// checkInterval is the time between two looks at a link, and doubtedInterval that for a doubted delivery.
	checkInterval   = 200 * time.Millisecond
	doubtedInterval = time.Second
	// firstPatience, and roundTrips more, is how long a peer may acknowledge nothing before that is a sign.
	// It is the longest that TCP lets an acknowledgement be delayed.
	firstPatience = 500 * time.Millisecond
	roundTrips    = 4
	// maxSilence is how long a silent link is watched, in case it comes back.
	maxSilence = 2 * time.Minute
	// maxWatches bounds the deliveries that the process watches at once. Each may hold a file descriptor.
	maxWatches = 10_000
	// recordTimeout bounds one try at the journal.
	recordTimeout = 5 * time.Second
)

var watches atomic.Int64

// delivery is the watch on one answer. It needs a goroutine only while it is being checked.
type delivery struct {
	site          *app.Site
	transactionID string
	client        string
	// requestEnded is closed with the request's context, and endNoted once endRequest has run.
	requestEnded <-chan struct{}
	endNoted     chan struct{}

	mu    sync.Mutex
	link  link
	timer *time.Timer
	// written says that the request's handlers have all returned, or that the buyer has left.
	written bool
	// quietSince is when the peer was first seen to acknowledge nothing, or zero.
	quietSince time.Time
	patience   time.Duration
	// sign is why the buyer seems to have missed the answer, or empty. doubted is what the journal has been told.
	sign    string
	doubted bool
	// decided says that the link has no more to tell, and ended that the watch is over.
	decided, ended bool
}

// Watch follows the answer that is about to be written to w, and doubts its transaction at any
// sign that the buyer has missed it. client is the buyer's address.
func Watch(site *app.Site, w http.ResponseWriter, r *http.Request, client, transactionID string) {
	if overHTTP2, ok := w.(*Writer); ok {
		overHTTP2.KeepLastByte()
	}
	if watches.Load() >= maxWatches || !site.Enter(r.Context()) {
		return
	}
	watches.Add(1)
	d := &delivery{site: site, transactionID: transactionID, client: client, patience: firstPatience}
	d.requestEnded = r.Context().Done()
	d.endNoted = make(chan struct{})
	d.mu.Lock()
	defer d.mu.Unlock()
	d.link = openLink(w, r, d)
	d.timer = time.AfterFunc(checkInterval, d.check)

	replacer := r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer)
	inErrorRoute := hasFailed(replacer)
	context.AfterFunc(r.Context(), func() { d.endRequest(!inErrorRoute && hasFailed(replacer)) })
}

// hasFailed reports whether some handler has returned an error to Caddy's server.
func hasFailed(replacer *caddy.Replacer) bool {
	_, failed := replacer.Get("http.error")
	return failed
}

// endRequest notes that no more of the answer will be written.
func (d *delivery) endRequest(handlerFailed bool) {
	defer close(d.endNoted)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ended {
		return
	}
	d.written = true
	d.link.seal()
	if !handlerFailed {
		d.timer.Reset(checkInterval)
		return
	}
	d.sign = "a handler around the gateway failed"
	d.decided = true
	d.quietSince = time.Now() // which bounds the tries to record it
	d.timer.Reset(0)
}

// catchUp waits for endRequest if that is due. It has a goroutine of its own, and a buyer who closes
// the connection first would otherwise end the watch before a handler's failure was known.
func (d *delivery) catchUp() {
	select {
	case <-d.requestEnded:
		<-d.endNoted
	default:
	}
}

// check looks at the link, tells the journal of any change, and ends the watch or plans the next look.
func (d *delivery) check() {
	d.catchUp()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ended {
		return
	}
	if !d.decided {
		d.judge(d.link.look())
	}
	err := d.record()

	// An exiting process waits for the journal, which this watch holds open.
	outOfTime := d.written && caddy.Exiting() || d.quietFor() > maxSilence
	switch {
	case outOfTime || d.decided && err == nil:
		d.end(err)
	case d.doubted || err != nil:
		d.timer.Reset(doubtedInterval)
	default:
		d.timer.Reset(checkInterval)
	}
}

func (d *delivery) judge(state linkState, roundTrip time.Duration) {
	if state == moving {
		d.quietSince = time.Time{}
	} else if d.quietSince.IsZero() {
		d.quietSince = time.Now()
	}

	switch state {
	case moving:
		if d.sign != "" {
			d.patience *= 2 // so that a buyer who reads in bursts costs few commits
		}
		d.sign = ""
	case waiting:
		if d.quietFor() > d.patience+roundTrips*roundTrip {
			d.sign = "the buyer stopped acknowledging the result"
		}
	case arrived:
		d.sign = ""
		d.decided = true
	case lost:
		d.sign = "the connection closed before the buyer had acknowledged the result"
		d.decided = true
	case unknowable:
		d.decided = true
	}
}

func (d *delivery) quietFor() time.Duration {
	if d.quietSince.IsZero() {
		return 0
	}
	return time.Since(d.quietSince)
}

// record brings the journal into line with the sign.
func (d *delivery) record() error {
	doubtful := d.sign != ""
	if doubtful == d.doubted {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), recordTimeout)
	defer cancel()
	if doubtful {
		if err := d.site.Pipeline.Doubt(ctx, d.transactionID, d.sign); err != nil {
			return err
		}
		doubts.add(d)
	} else {
		if err := d.site.Pipeline.Confirm(ctx, d.transactionID); err != nil {
			return err
		}
		doubts.remove(d)
	}
	d.doubted = doubtful
	return nil
}

func (d *delivery) end(unrecorded error) {
	if unrecorded != nil {
		d.site.Pipeline.Logger().Error("recording whether a result has arrived", zap.Error(unrecorded))
	}
	if d.doubted {
		doubts.remove(d)
	}
	d.ended = true
	d.timer.Stop()
	d.link.release()
	d.site.Leave()
	watches.Add(-1)
}

// connectionClosed decides at once, so that the doubt is on disk before the buyer can try again.
func (d *delivery) connectionClosed() {
	d.catchUp()
	d.mu.Lock()
	if !d.ended {
		d.link.hangUp()
	}
	d.mu.Unlock()
	d.check()
}
