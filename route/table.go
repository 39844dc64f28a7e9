package route

import (
	"cmp"
	"fmt"
	"net/url"
	"strings"
)

// Table maps routes to values. A look-up costs the path's length, whatever the
// number of routes. The zero value is empty.
type Table[T any] struct {
	root   node[methods[T]]
	values []T
}

type entry[T any] struct {
	route Route
	value T
}

// methods holds the routes of one shape. They are few, and the collector marks a short list sooner than a map.
type methods[T any] []entry[T]

func (m methods[T]) find(method string) *entry[T] {
	for i := range m {
		if m[i].route.Method == method {
			return &m[i]
		}
	}
	return nil
}

// node is a tree of path segments, with a V at the end of each route.
type node[V any] struct {
	literals  map[string]*node[V]
	parameter *node[V]
	subtree   *node[V]
	end       V
}

func (n *node[V]) descend(segments []segment) *node[V] {
	for _, s := range segments {
		switch s.kind {
		case parameter:
			n = orNew(&n.parameter)
		case subtree:
			n = orNew(&n.subtree)
		case literal:
			if n.literals == nil {
				n.literals = map[string]*node[V]{}
			}
			child := n.literals[s.text]
			n.literals[s.text] = orNew(&child)
			n = child
		}
	}
	return n
}

func orNew[V any](n **node[V]) *node[V] {
	if *n == nil {
		*n = new(node[V])
	}
	return *n
}

// walk offers each end that matches to visit, most specific first, until it
// returns true.
func (n *node[V]) walk(segments []string, visit func(V) bool) bool {
	switch {
	case n == nil:
		return false
	case len(segments) == 0:
		return visit(n.end)
	}
	return n.literals[segments[0]].walk(segments[1:], visit) ||
		segments[0] != "" && n.parameter.walk(segments[1:], visit) ||
		n.subtree != nil && visit(n.subtree.end)
}

// Add enters a route. Two routes with one method and shape are an error.
func (t *Table[T]) Add(r Route, value T) error {
	n := t.root.descend(r.segments)
	if taken := n.end.find(r.Method); taken != nil {
		return fmt.Errorf("%s overlaps %s", r, taken.route)
	}
	n.end = append(n.end, entry[T]{r, value})
	t.values = append(t.values, value)
	return nil
}

// Values lists the values of all routes, in the order in which they were added.
func (t *Table[T]) Values() []T { return t.values }

// Match finds the route for a method and an escaped path, and the decoded
// values of its parameters. From left to right, a literal beats a parameter and
// a parameter beats a subtree.
func (t *Table[T]) Match(method, escapedPath string) (value T, parameters map[string]string, found bool) {
	segments, ok := decodeSegments(escapedPath, make([]string, 0, 8))
	if !ok {
		return value, nil, false
	}
	var e *entry[T]
	found = t.root.walk(segments, func(m methods[T]) bool {
		e = cmp.Or(m.find(method), m.find(AnyMethod))
		return e != nil
	})
	if !found {
		return value, nil, false
	}
	for i, s := range e.route.segments {
		if s.kind == literal {
			continue
		}
		if parameters == nil {
			parameters = map[string]string{}
		}
		parameters[s.text] = segments[i]
		if s.kind == subtree {
			parameters[s.text] = strings.Join(segments[i:], "/")
		}
	}
	return e.value, parameters, true
}

// decodeSegments appends a path's segments, unless it is malformed.
func decodeSegments(escapedPath string, segments []string) ([]string, bool) {
	rest, ok := strings.CutPrefix(escapedPath, "/")
	if !ok {
		return nil, false
	}
	for part := range strings.SplitSeq(rest, "/") {
		text, err := url.PathUnescape(part)
		if err != nil {
			return nil, false
		}
		segments = append(segments, text)
	}
	return segments, true
}

// Matches reports whether an escaped path, as it is written, is one of the route's.
func (r Route) Matches(escapedPath string) bool {
	var alone Table[bool]
	_ = alone.Add(r, true) // there is nothing to overlap
	_, _, found := alone.Match(r.Method, escapedPath)
	return found
}
