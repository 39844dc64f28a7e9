package route

import (
	"slices"
	"strings"
)

// Spellings finds the routes that some backend could take a path for. It judges
// only paths that pass Check, so it never has to resolve a dot segment. The zero
// value is empty.
type Spellings[T any] struct {
	root node[[]T]
}

// frontController is the script that a site's paths may be written with or without.
const frontController = "index.php"

// indexFiles are what file servers answer with for a folder.
var indexFiles = []string{"index.html", "index.htm", "index.txt", frontController}

// Add enters a route's path; its method does not matter.
func (s *Spellings[T]) Add(r Route, value T) {
	for _, segments := range r.aliases() {
		s.add(segments, value)
	}
	// A server may hand a file whatever follows its name, as path info.
	segments := r.folded()
	if last := len(segments) - 1; last >= 0 && isLiteral(segments[last]) && fileName.MatchString(segments[last].text) {
		s.add(append(segments, segment{kind: subtree}), value)
	}
}

func (s *Spellings[T]) add(segments []segment, value T) {
	n := s.root.descend(segments)
	n.end = append(n.end, value)
}

// folded returns the route's segments as the most lenient backend compares them.
func (r Route) folded() []segment {
	var segments []segment
	for _, seg := range r.segments {
		if isLiteral(seg) {
			seg.text = fold(decodeFully(seg.text))
		}
		if seg.text != "" {
			segments = append(segments, seg)
		}
	}
	return segments
}

// aliases returns the route's folded segments, with and without a front controller or an index file.
func (r Route) aliases() [][]segment {
	segments := r.folded()
	aliases := [][]segment{segments}
	for i, seg := range segments {
		if !isLiteral(seg) {
			continue
		}
		isLast := i == len(segments)-1
		if seg.text == frontController || isLast && slices.Contains(indexFiles, seg.text) {
			aliases = append(aliases, slices.Concat(segments[:i], segments[i+1:]))
		}
	}
	return aliases
}

func isLiteral(seg segment) bool { return seg.kind == literal }

// Readings returns, for each way of reading the path, the values of the routes
// that match it, most specific first.
func (s *Spellings[T]) Readings(escapedPath string) [][]T {
	return s.ReadingsOf(Route{}, escapedPath)
}

// ReadingsOf is Readings for a path that r has expanded to. A script or a format
// suffix in r's own literals is the merchant's, and names the route.
func (s *Spellings[T]) ReadingsOf(r Route, escapedPath string) [][]T {
	readings := s.readingsAsWritten(r, escapedPath)
	takesSlashes := slices.ContainsFunc(r.segments, func(seg segment) bool { return seg.takesSlashes })
	if takesSlashes && escapedSlash.MatchString(escapedPath) {
		// A backend that decodes before it routes does not see r at all, so r must not rank above what it does see.
		readings = append(readings, s.readingsAsWritten(r, escapedSlash.ReplaceAllString(escapedPath, "/"))...)
	}
	return readings
}

func (s *Spellings[T]) readingsAsWritten(r Route, escapedPath string) [][]T {
	var ownScript, ownSuffix bool
	for _, seg := range r.segments {
		ownSuffix = seg.kind == literal && seg.text != ""
		ownScript = ownScript || seg.kind == literal && isScript(fold(seg.text))
	}

	parts := split(escapedPath)
	script := scriptIndex(parts)
	if script < 0 {
		return s.read(parts, ownSuffix)
	}
	if ownScript {
		parts[script].mayEnd = false
		return s.read(parts, ownSuffix)
	}
	// A front controller routes by what follows its name, within its folder or from the root.
	folder, pathInfo := parts[:script], parts[script+1:]
	return slices.Concat(
		s.read(parts, ownSuffix),
		s.read(slices.Concat(folder, pathInfo), ownSuffix),
		s.read(pathInfo, ownSuffix),
	)
}

// read follows the parts through the tree of routes. It keeps every place that
// some backend could have reached, instead of trying each backend's way in turn.
func (s *Spellings[T]) read(parts []part, keepSuffix bool) [][]T {
	var readings [][]T
	endAt := func(at places[T]) {
		if values := at.values(); values != nil {
			readings = append(readings, values)
		}
	}
	at := places[T]{{node: &s.root}}
	if len(parts) == 0 {
		endAt(at)
	}
	lastNamed := len(parts) - 1
	for lastNamed > 0 && parts[lastNamed].name == "" {
		lastNamed--
	}
	for i, p := range parts {
		before := at
		at = before.after(p)
		if !p.mayEnd && i < lastNamed {
			continue
		}
		endAt(at)
		if keepSuffix {
			continue
		}
		if dot := strings.LastIndexByte(p.name, '.'); dot > 0 {
			p.name = p.name[:dot] // less a format suffix, such as ".json"
			endAt(before.after(p))
		}
		if slices.Contains(indexFiles, parts[i].name) {
			endAt(before)
		}
	}
	return readings
}

// place is a node that a path has led to. A subtree's takes all that follows.
type place[T any] struct {
	node      *node[[]T]
	inSubtree bool
}

// places are in order, most specific first.
type places[T any] []place[T]

// after returns where one more part leads.
func (from places[T]) after(p part) places[T] {
	var to places[T]
	reach := func(n *node[[]T], inSubtree bool) {
		if next := (place[T]{n, inSubtree}); n != nil && !slices.Contains(to, next) {
			to = append(to, next)
		}
	}
	for _, at := range from {
		reach(at.node.literals[p.name], false)
		// Some backends skip an empty part, and take a joined one for more of the part before it.
		if at.inSubtree || p.name == "" || p.joined {
			reach(at.node, at.inSubtree)
		}
		reach(at.node.parameter, false)
		reach(at.node.subtree, true)
	}
	return to
}

// values lists the routes that end at the places, and then the subtrees whose roots they are.
func (from places[T]) values() []T {
	var values []T
	for _, at := range from {
		values = append(values, at.node.end...)
	}
	for _, at := range from {
		if at.node.subtree != nil {
			values = append(values, at.node.subtree.end...)
		}
	}
	return values
}
