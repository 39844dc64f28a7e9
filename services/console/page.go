package console

import (
	"net/http"
	"strings"
)

const (
	pageSize = 50
	// maxSearch is longer than anything that the journal can be searched by.
	maxSearch = 1024
)

// page is part of a listing. Next, if there is more, is the "after" that continues it.
type page[T any] struct {
	Items []T    `json:"items"`
	Next  string `json:"next,omitzero"`
}

// pageOf makes a page from up to one more item than fits.
func pageOf[T any](items []T, id func(T) string) page[T] {
	if len(items) <= pageSize {
		return page[T]{Items: items}
	}
	return page[T]{items[:pageSize], id(items[pageSize-1])}
}

// searchText returns the query's q.
func (r *request) searchText() (string, error) {
	text := strings.TrimSpace(r.URL.Query().Get("q"))
	if len(text) > maxSearch {
		return "", refuse(http.StatusBadRequest, "a search is at most %d bytes", maxSearch)
	}
	return text, nil
}
