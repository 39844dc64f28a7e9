// Package route parses routes such as "GET /v1/companies/{id}" and finds the
// one that a request names.
package route

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// AnyMethod as a route's method matches every method without a route of its own.
const AnyMethod = "*"

// Route is a method and a path whose segments are literals, parameters
// ({name}), parameters that may hold escaped slashes ({name%2F}) or one final
// subtree parameter ({name...}).
type Route struct {
	Method string
	Path   string

	segments []segment
	fixed    string // what it expands to, if it has no parameters
}

type segment struct {
	kind segmentKind
	text string // the decoded literal, or the parameter's name
	// takesSlashes lets a parameter hold slashes, which travel escaped.
	takesSlashes bool
}

type segmentKind int

const (
	literal segmentKind = iota
	parameter
	subtree
)

var (
	methodSyntax    = regexp.MustCompile(`^([A-Z][A-Z-]{0,31}|\*)$`)
	parameterSyntax = regexp.MustCompile(`^\{([A-Za-z_][\w-]*)(\.\.\.|%2F)?\}$`)
)

// Parse reads a route.
func Parse(method, path string) (Route, error) {
	r := Route{Method: strings.ToUpper(method), Path: path}
	if !methodSyntax.MatchString(r.Method) {
		return Route{}, fmt.Errorf("%q is not an HTTP method: write the route as METHOD /path", method)
	}
	if !strings.HasPrefix(path, "/") || strings.ContainsAny(path, "?#") {
		return Route{}, fmt.Errorf("path %q must start with / and have no query", path)
	}
	parts := strings.Split(path[1:], "/")
	for i, part := range parts {
		s, err := parseSegment(part, i == len(parts)-1)
		if err == nil && s.kind != literal && slices.Contains(r.Parameters(), s.text) {
			err = fmt.Errorf("parameter {%s} appears twice", s.text)
		}
		if err != nil {
			return Route{}, fmt.Errorf("path %s: %w", path, err)
		}
		r.segments = append(r.segments, s)
	}
	if len(r.Parameters()) == 0 {
		r.fixed, _ = r.Expand(nil) // its segments are plain
	}
	return r, nil
}

// MustParse is Parse for routes that are constants of the program.
func MustParse(method, path string) Route {
	r, err := Parse(method, path)
	if err != nil {
		panic(err)
	}
	return r
}

func parseSegment(part string, last bool) (segment, error) {
	if m := parameterSyntax.FindStringSubmatch(part); m != nil {
		switch {
		case m[2] != "...":
			return segment{kind: parameter, text: m[1], takesSlashes: m[2] != ""}, nil
		case last:
			return segment{kind: subtree, text: m[1]}, nil
		}
		return segment{}, fmt.Errorf("%s must be the last segment", part)
	}
	// Taken for a literal, another router's :id or <id> would leave the real paths unpriced.
	if strings.ContainsAny(part, "{}*<>") || strings.HasPrefix(part, ":") {
		return segment{}, fmt.Errorf("segment %q: a parameter is a whole segment, {name}, and a subtree is a final {name...}", part)
	}
	text, err := url.PathUnescape(part)
	if err != nil {
		return segment{}, err
	}
	if !(last && text == "") && !plain(text) {
		return segment{}, errors.New("remove the empty segment, dot segment or escaped separator")
	}
	return segment{kind: literal, text: text}, nil
}

// IsZero reports whether no route was given.
func (r Route) IsZero() bool { return r.Method == "" }

func (r Route) String() string { return r.Method + " " + r.Path }

// MarshalText writes "METHOD /path".
func (r Route) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText reads "METHOD /path".
func (r *Route) UnmarshalText(text []byte) (err error) {
	method, path, _ := strings.Cut(string(text), " ")
	*r, err = Parse(method, path)
	return err
}

// Parameters lists the names of the path's parameters, in order.
func (r Route) Parameters() []string {
	var names []string
	for _, s := range r.segments {
		if s.kind != literal {
			names = append(names, s.text)
		}
	}
	return names
}

// Literals counts the segments that are no parameter.
func (r Route) Literals() int { return len(r.segments) - len(r.Parameters()) }

// HasSubtree reports whether the route ends in a subtree parameter.
func (r Route) HasSubtree() bool {
	return len(r.segments) > 0 && r.segments[len(r.segments)-1].kind == subtree
}

// Shape is the path without its parameters' names. Routes of one shape match
// the same paths.
func (r Route) Shape() string {
	var b strings.Builder
	for _, s := range r.segments {
		b.WriteString("/" + [...]string{literal: s.text, parameter: "{}", subtree: "{...}"}[s.kind])
	}
	return b.String()
}
