package route

import "slices"

// Prefixes finds the routes that a path lies beneath. A handler that is mounted
// on a prefix, a CGI program and PHP's development server all answer such a path
// as they do the route itself. The zero value is empty.
type Prefixes struct {
	beneath Spellings[Route]
}

// Add enters a route's path; its method does not matter.
func (p *Prefixes) Add(r Route) {
	if r.HasSubtree() {
		return // what is beneath it is the route itself
	}
	for _, segments := range r.aliases() {
		// A route with no literal, such as "/", would enclose the whole site.
		if slices.ContainsFunc(segments, isLiteral) {
			p.beneath.add(slices.Concat(segments, []segment{{kind: parameter}, {kind: subtree}}), r)
		}
	}
}

// Above lists the routes that some backend could find the path beneath. It may list one twice.
func (p *Prefixes) Above(escapedPath string) []Route {
	return slices.Concat(p.beneath.Readings(escapedPath)...)
}

// Encloses reports whether a pattern is written beneath the route, so that whoever
// wrote it meant the paths there. In a pattern, "*" stands for what may vary.
func (p *Prefixes) Encloses(r Route, pattern string) bool {
	return slices.ContainsFunc(p.Above(pattern), func(above Route) bool { return above.Path == r.Path })
}

// Pattern writes the route's path with "*" for each parameter.
func (r Route) Pattern() string { return r.Template(func(string) string { return "*" }) }
