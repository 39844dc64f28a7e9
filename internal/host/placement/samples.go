package placement

import (
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/host/sample"
	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
)

// quoted finds the strings in an expression, or in a matcher's JSON.
var quoted = regexp.MustCompile(`"([^"]*)"|'([^']*)'`)

// hints returns paths, and parts of paths, that the chosen blocks' matchers single out.
func (l *layout) hints(chosen func(*block) bool) []string {
	var hints []string
	addGlob := func(pattern string) { hints = append(hints, strings.ReplaceAll(pattern, "*", anyValue)) }
	addRegexp := func(pattern string) { hints = append(hints, sample.Regexp(pattern, anyValue+"a")...) }
	add := func(matcher any) {
		switch m := matcher.(type) {
		case *caddyhttp.MatchPath:
			for _, pattern := range *m {
				addGlob(pattern)
			}
		case *caddyhttp.MatchPathRE:
			addRegexp(m.Pattern)
		default:
			name, config := identify(matcher)
			if subjectsOf(name, config)&address == 0 {
				return
			}
			for _, found := range quoted.FindAllStringSubmatch(config, -1) {
				text := found[1] + found[2]
				addGlob(text)
				addGlob(text + "*")
				addRegexp(strings.ReplaceAll(text, `\\`, `\`))
			}
		}
	}
	for _, s := range l.steps {
		if b, ok := s.(*block); ok && chosen(b) {
			eachMatcher(b.matchers, add)
		}
	}
	slices.Sort(hints)
	return slices.Compact(hints)
}

// samplePaths returns paths of the route: an ordinary one, and those whose
// parameters hold a hint's segments, in each way that the two can be lined up.
func samplePaths(r route.Route, hints []string) []string {
	_, ordinary := example(r)
	paths := []string{ordinary}
	if r.Parameters() == nil {
		return paths
	}
	segments := strings.Split(r.Path[1:], "/")
	if strings.HasSuffix(r.Path, "...}") {
		paths = append(paths, strings.TrimSuffix(ordinary, anyValue), ordinary+"/"+anyValue)
	}
	for _, hint := range hints {
		words := strings.Split(strings.TrimPrefix(hint, "/"), "/")
		for shift := 1 - len(segments); shift < len(words); shift++ {
			path, err := r.Expand(func(name string) string {
				if i := slices.Index(segments, "{"+name+"...}"); i >= 0 && i+shift < len(words) {
					return strings.Join(words[max(0, i+shift):], "/")
				}
				if i := slices.Index(segments, "{"+name+"}"); i >= 0 && i+shift >= 0 && i+shift < len(words) {
					return words[i+shift]
				}
				return anyValue
			})
			if err == nil && !slices.Contains(paths, path) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// escaped turns a hint into a path that can be sent.
func escaped(hint string) string {
	return (&url.URL{Path: "/" + strings.TrimPrefix(hint, "/")}).EscapedPath()
}
