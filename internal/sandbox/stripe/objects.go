package stripe

import (
	"math"
	"net/http"
	"slices"
)

// Header is what every listed object has.
type Header struct {
	ID       string            `json:"id"`
	Object   string            `json:"object"`
	Created  int64             `json:"created"`
	Live     bool              `json:"livemode"`
	Amount   int64             `json:"amount"`
	Currency string            `json:"currency"`
	Status   string            `json:"status"`
	Metadata map[string]string `json:"metadata"`
}

func (h *Header) header() *Header { return h }

type object interface{ header() *Header }

func find[T object](all []T, kind, id string) (found T, _ *failure) {
	i := slices.IndexFunc(all, func(o T) bool { return o.header().ID == id })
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

// list returns the page of objects, newest first, that a request's created, limit and starting_after select.
func list[T object](r *http.Request, all []T) page[T] {
	from := max(integer(r, "created[gte]", 0), integer(r, "created[gt]", -1)+1)
	to := min(integer(r, "created[lte]", math.MaxInt64), integer(r, "created[lt]", math.MaxInt64)-1)
	limit := min(integer(r, "limit", 10), 100)
	cursor := r.Form.Get("starting_after")
	p := page[T]{Object: "list", Data: []T{}}
	for _, o := range slices.Backward(all) {
		switch h := o.header(); {
		case cursor != "":
			if h.ID == cursor {
				cursor = ""
			}
		case h.Created < from || h.Created > to:
		case int64(len(p.Data)) >= limit:
			p.HasMore = true
			return p
		default:
			p.Data = append(p.Data, o)
		}
	}
	return p
}

func snapshot[T any](all []*T, keep func(*T) bool) (copies []T) {
	for _, o := range all {
		if keep(o) {
			copies = append(copies, *o)
		}
	}
	return copies
}
