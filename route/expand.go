package route

import (
	"net/url"
	"slices"
	"strings"
)

// ParameterError says that a backend could read a parameter's value as a way to another path.
type ParameterError struct {
	Name string
}

// UnsafeValue is what is wrong with the value in a ParameterError.
const UnsafeValue = "a path parameter cannot be empty or hold a separator, a dot segment or a control character"

func (e ParameterError) Error() string { return e.Name + ": " + UnsafeValue }

// Expand returns the escaped path with its parameters filled in. Its error is a ParameterError.
func (r Route) Expand(value func(name string) string) (string, error) {
	return r.ExpandAsSent(value, nil)
}

// ExpandAsSent is Expand for a request whose subtree came in these segments, as Subtree returns
// them. It escapes the slashes that the caller escaped, which the value alone does not show.
func (r Route) ExpandAsSent(value func(name string) string, sent []string) (string, error) {
	if r.fixed != "" {
		return r.fixed, nil
	}
	var path strings.Builder
	for _, s := range r.segments {
		texts := []string{s.text}
		takesSlashes := s.takesSlashes
		switch s.kind {
		case parameter:
			texts[0] = value(s.text)
		case subtree:
			whole := value(s.text)
			texts = strings.Split(whole, "/")
			if sent != nil && strings.Join(sent, "/") == whole {
				texts = sent
				takesSlashes = true
			}
		}
		for i, text := range texts {
			isFinalSlash := s.kind != parameter && i == len(texts)-1 && text == ""
			isSafe := plain(text) || takesSlashes && plainBetweenSlashes(text)
			if !isFinalSlash && !isSafe {
				return "", ParameterError{s.text}
			}
			// PathEscape also escapes the colon of custom methods, which routers match as written.
			path.WriteString("/" + strings.ReplaceAll(url.PathEscape(text), "%3A", ":"))
		}
	}
	return path.String(), nil
}

// plainBetweenSlashes reports whether a backend that decodes the text's slashes finds only ordinary segments.
func plainBetweenSlashes(text string) bool {
	return !slices.ContainsFunc(strings.Split(text, "/"), func(piece string) bool { return !plain(piece) })
}

// Subtree returns the decoded segments that the route's subtree takes of a path that it
// matches. It returns nil unless one of them holds a slash.
func (r Route) Subtree(escapedPath string) []string {
	count := len(r.segments)
	if !r.HasSubtree() || !escapedSlash.MatchString(escapedPath) {
		return nil
	}
	segments, ok := decodeSegments(escapedPath, nil)
	if !ok || len(segments) < count {
		return nil
	}
	taken := segments[count-1:]
	if !slices.ContainsFunc(taken, func(text string) bool { return strings.Contains(text, "/") }) {
		return nil
	}
	return taken
}

// Template writes the path in another notation, with each parameter as spell returns it.
func (r Route) Template(spell func(name string) string) string {
	parts := strings.Split(r.Path, "/")
	for i, s := range r.segments {
		if s.kind != literal {
			parts[i+1] = spell(s.text)
		}
	}
	return strings.Join(parts, "/")
}
