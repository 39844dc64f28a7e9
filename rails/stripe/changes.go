package stripe

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"
)

// This file finds the payments that something has happened to at Stripe. It only names them:
// what has happened is then read afresh, so neither the order of events nor a repeat matters.

const (
	// eventsReach is how far back events are relied on. Stripe lists them for 30 days.
	eventsReach = 29 * 24 * time.Hour
	// eventsOverlap is read again each time, since an event can be listed late, and clocks differ.
	eventsOverlap = 3 * clockSlack
	// A refund can fail, and a dispute be decided, for about this long after it was made.
	refundLife  = 45 * 24 * time.Hour
	disputeLife = 365 * 24 * time.Hour
)

// eventTypes are all those whose object is a refund or a dispute.
var eventTypes = []string{
	"refund.created", "refund.updated", "refund.failed", "charge.refund.updated",
	"charge.dispute.created", "charge.dispute.updated", "charge.dispute.closed",
	"charge.dispute.funds_withdrawn", "charge.dispute.funds_reinstated",
}

// event has only what every API version writes alike, since Stripe renders events in the account's own.
type event struct {
	ID   string `json:"id"`
	Data struct {
		Object struct {
			Intent string `json:"payment_intent"`
		} `json:"object"`
	} `json:"data"`
}

// sightings maps a name for each change that a list shows to its PaymentIntent.
type sightings map[string]string

// findChanges adds to the bookmark's queue the payments that have changed since it was last moved, and moves it.
func (r *Rail) findChanges(ctx context.Context, b *bookmark, now time.Time) error {
	seen := sightings{}
	useEvents, err := r.eventsSuffice(ctx, b, now)
	if err != nil {
		return err
	}
	if useEvents {
		err = r.sightEvents(ctx, b, seen)
	}
	if !useEvents || isForbidden(err) {
		err = r.sightObjects(ctx, b, seen)
	}
	if err != nil {
		return err
	}

	before := b.Seen
	b.Seen = make(map[string]bool, len(seen))
	for change, intentID := range seen {
		b.Seen[change] = true
		if !before[change] && isIntentID(intentID) {
			b.Queue[intentID] = true
		}
	}
	b.Through = now
	return nil
}

// eventsSuffice reports whether Stripe's events have all that the bookmark has missed.
func (r *Rail) eventsSuffice(ctx context.Context, b *bookmark, now time.Time) (bool, error) {
	if now.Sub(b.Through) > eventsReach {
		return false, nil
	}
	if b.DisputesDeniedSince.IsZero() {
		return true, nil
	}
	// Once the key may read disputes again, those that it has passed over must be listed.
	err := r.inquire(ctx, new(page[dispute]), "disputes", url.Values{"limit": {"1"}})
	if isForbidden(err) {
		return true, nil
	}
	return false, err
}

func (r *Rail) sightEvents(ctx context.Context, b *bookmark, seen sightings) error {
	query := url.Values{"types[]": eventTypes, "created[gte]": unix(b.Through.Add(-eventsOverlap))}
	for e, err := range list[event](ctx, r, "events", query) {
		if err != nil {
			return err
		}
		seen[e.ID] = e.Data.Object.Intent
	}
	return nil
}

// sightObjects does without events. It lists the refunds and disputes that could have changed, with their status.
func (r *Rail) sightObjects(ctx context.Context, b *bookmark, seen sightings) error {
	query := url.Values{"created[gte]": unix(b.notBeforeBeginning(b.Through.Add(-refundLife)))}
	for f, err := range list[refund](ctx, r, "refunds", query) {
		if err != nil {
			return err
		}
		seen[f.ID+" "+f.Status] = f.Intent
	}

	since := b.Through
	if !b.DisputesDeniedSince.IsZero() {
		since = b.DisputesDeniedSince
	}
	query = url.Values{"created[gte]": unix(b.notBeforeBeginning(since.Add(-disputeLife)))}
	for d, err := range list[dispute](ctx, r, "disputes", query) {
		if isForbidden(err) {
			b.DisputesDeniedSince = since
			return nil
		}
		if err != nil {
			return err
		}
		seen[d.ID+" "+d.Status] = d.Intent
	}
	b.DisputesDeniedSince = time.Time{}
	return nil
}

func (b *bookmark) notBeforeBeginning(t time.Time) time.Time {
	if earliest := b.Began.Add(-clockSlack); t.Before(earliest) {
		return earliest
	}
	return t
}

// isForbidden reports whether a restricted key lacks the permission for a request.
func isForbidden(err error) bool {
	answer, ok := errors.AsType[*apiError](err)
	return ok && answer.Status == http.StatusForbidden
}
