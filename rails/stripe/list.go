package stripe

import (
	"context"
	"errors"
	"iter"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"time"
)

// listed is an object that Stripe lists.
type listed interface{ objectID() string }

// list yields every object that a query selects, newest first. An error ends the list.
func list[T listed](ctx context.Context, r *Rail, path string, filter url.Values) iter.Seq2[*T, error] {
	return func(yield func(*T, error) bool) {
		query := url.Values{"limit": {"100"}}
		maps.Copy(query, filter)
		for {
			var found page[T]
			err := r.inquire(ctx, &found, path, query)
			if err == nil && found.Data == nil {
				err = errors.New("the answer from Stripe is not a list")
			}
			if err != nil {
				yield(nil, err)
				return
			}
			for _, object := range found.Data {
				if !yield(&object, nil) {
					return
				}
				query.Set("starting_after", object.objectID())
			}
			if !found.HasMore || len(found.Data) == 0 {
				return
			}
		}
	}
}

// listOf returns a PaymentIntent's refunds or disputes, oldest first.
func listOf[T listed](ctx context.Context, r *Rail, path, intentID string) ([]*T, error) {
	var all []*T
	for object, err := range list[T](ctx, r, path, url.Values{"payment_intent": {intentID}}) {
		if err != nil {
			return nil, err
		}
		all = append(all, object)
	}
	slices.Reverse(all)
	return all, nil
}

func unix(t time.Time) []string { return []string{strconv.FormatInt(t.Unix(), 10)} }

func (i paymentIntent) objectID() string { return i.ID }
func (f refund) objectID() string        { return f.ID }
func (d dispute) objectID() string       { return d.ID }
func (e event) objectID() string         { return e.ID }
