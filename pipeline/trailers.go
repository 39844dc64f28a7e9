package pipeline

import (
	"net/http"
	"slices"
	"strings"
)

// A Result keeps its trailers in its Header, under http.TrailerPrefix. That is the form in which
// an http.ResponseWriter takes them, and so they are stored and replayed with no more ado.

// Field returns the values of a header, and then those of a trailer of that name.
func (r *Result) Field(name string) []string {
	name = http.CanonicalHeaderKey(name)
	trailer := r.Header[http.TrailerPrefix+name]
	if trailer == nil {
		return r.Header[name]
	}
	return slices.Concat(r.Header[name], trailer)
}

// HasTrailers reports whether anything must follow the body.
func (r *Result) HasTrailers() bool {
	for name := range r.Header {
		if strings.HasPrefix(name, http.TrailerPrefix) {
			return true
		}
	}
	return false
}

// announcedTrailers returns the names that a head announces, each with the number of values that it has as a header.
func announcedTrailers(head http.Header) map[string]int {
	if head["Trailer"] == nil {
		return nil
	}
	announced := map[string]int{}
	for name := range strings.SplitSeq(strings.Join(head["Trailer"], ","), ",") {
		name = http.CanonicalHeaderKey(strings.TrimSpace(name))
		announced[name] = len(head[name])
	}
	return announced
}

// markTrailers puts the values that came after the body, under an announced name, with the other trailers.
func markTrailers(h http.Header, announced map[string]int) {
	for name, early := range announced {
		values := h[name]
		if len(values) <= early {
			continue
		}
		h[http.TrailerPrefix+name] = values[early:]
		if early == 0 {
			delete(h, name)
		} else {
			h[name] = values[:early:early]
		}
	}
}

func copyTrailers(to, from http.Header) {
	for name, values := range from {
		if strings.HasPrefix(name, http.TrailerPrefix) {
			to[name] = values
		}
	}
}
