package stripe

import (
	"math"
	"net/http"
	"slices"
	"time"
)

// Identity is what every object has.
type Identity struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	Live    bool   `json:"livemode"`
}

func newIdentity(prefix, kind string) Identity {
	return Identity{ID: newID(prefix), Object: kind, Created: time.Now().Unix()}
}

func (i *Identity) identity() *Identity { return i }

type object interface{ identity() *Identity }

// Header is what payments, refunds and disputes have in common.
type Header struct {
	Identity
	Amount   int64             `json:"amount"`
	Currency string            `json:"currency"`
	Status   string            `json:"status"`
	Metadata map[string]string `json:"metadata"`
}

func find[T object](all []T, kind, id string) (found T, _ *failure) {
	i := slices.IndexFunc(all, func(o T) bool { return o.identity().ID == id })
	if i < 0 {
		return found, missing(kind, id)
	}
	return all[i], nil
}

type page[T object] struct {
	Object  string `json:"object"`
	Data    []T    `json:"data"`
	HasMore bool   `json:"has_more"`
}

// list returns the page of wanted objects, newest first, that a request's created, limit and starting_after select.
func list[T object](r *http.Request, all []T, wanted func(T) bool) (any, *failure) {
	from := max(integer(r, "created[gte]", 0), integer(r, "created[gt]", -1)+1)
	to := min(integer(r, "created[lte]", math.MaxInt64), integer(r, "created[lt]", math.MaxInt64)-1)
	limit := min(integer(r, "limit", 10), 100)
	if cursor := r.Form.Get("starting_after"); cursor != "" {
		i := slices.IndexFunc(all, func(o T) bool { return o.identity().ID == cursor })
		if i < 0 {
			return nil, invalid("resource_missing", "starting_after", "No such object: '"+cursor+"'")
		}
		all = all[:i]
	}
	p := page[T]{Object: "list", Data: []T{}}
	for _, o := range slices.Backward(all) {
		if created := o.identity().Created; created < from || created > to || !wanted(o) {
			continue
		}
		if int64(len(p.Data)) >= limit {
			p.HasMore = true
			break
		}
		p.Data = append(p.Data, o)
	}
	return p, nil
}

func snapshot[T any](all []*T, keep func(*T) bool) (copies []T) {
	for _, o := range all {
		if keep(o) {
			copies = append(copies, *o)
		}
	}
	return copies
}
