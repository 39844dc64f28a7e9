package route

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Spellings finds the routes that some backend could take a path for. Backends
// differ: they ignore case, decode twice, resolve dot segments or not, treat
// backslashes as slashes, and drop ";parameters", trailing dots and format
// suffixes. The zero value is empty.
type Spellings[T any] struct {
	root node[[]T]
}

// Add enters a route's path; its method does not matter.
func (s *Spellings[T]) Add(r Route, value T) {
	var segments []segment
	for _, seg := range r.segments {
		if seg.kind == literal {
			if seg.text = fold(decodeFully(seg.text)); seg.text == "" {
				continue
			}
		}
		segments = append(segments, seg)
	}
	n := s.root.descend(segments)
	n.end = append(n.end, value)
	if last := len(segments) - 1; last >= 0 && segments[last].kind == literal && slices.Contains(indexFiles, segments[last].text) {
		n = s.root.descend(segments[:last])
		n.end = append(n.end, value)
	}
}

// indexFiles are what file servers answer with for a folder.
var indexFiles = []string{"index.html", "index.htm", "index.txt", "index.php"}

// Readings returns, for each way of reading the path, the values of the routes
// that match it, most specific first.
func (s *Spellings[T]) Readings(escapedPath string) [][]T {
	return s.match(withoutSuffixes(waysToRead(escapedPath)))
}

// ReadingsOf is Readings for a path that r has expanded to. A format suffix in
// r's own last literal is the merchant's, and names the route.
func (s *Spellings[T]) ReadingsOf(r Route, escapedPath string) [][]T {
	if last := r.segments[len(r.segments)-1]; last.kind == literal && last.text != "" {
		return s.match(waysToRead(escapedPath))
	}
	return s.Readings(escapedPath)
}

func (s *Spellings[T]) match(ways [][]string) [][]T {
	var readings [][]T
	for _, segments := range ways {
		var matches []T
		collect := func(values []T) bool {
			matches = append(matches, values...)
			return false
		}
		s.root.walk(segments, collect)
		s.root.walk(append(slices.Clip(segments), ""), collect) // the root of a subtree
		if matches != nil {
			readings = append(readings, matches)
		}
	}
	return readings
}

func waysToRead(escapedPath string) [][]string {
	decoded := decodeFully(escapedPath)
	ways := [][]string{
		split(escapedPath, "/", false),
		split(escapedPath, "/", true),
		split(decoded, "/", true),
		split(decoded, `/\`, false),
		split(decoded, `/\`, true),
	}
	if end := strings.IndexAny(decoded, "?#;\x00"); end >= 0 {
		ways = append(ways, split(decoded[:end], `/\`, true))
	}
	return slices.CompactFunc(ways, slices.Equal)
}

// withoutSuffixes adds each way again, less a final ".json" or the like, or an index file.
func withoutSuffixes(ways [][]string) [][]string {
	for _, way := range ways {
		if last := len(way) - 1; last >= 0 {
			if dot := strings.LastIndexByte(way[last], '.'); dot > 0 {
				ways = append(ways, append(slices.Clone(way[:last]), way[last][:dot]))
			}
			if slices.Contains(indexFiles, way[last]) {
				ways = append(ways, way[:last])
			}
		}
	}
	return ways
}

func split(path, separators string, resolveDots bool) []string {
	var segments []string
	for part := range strings.FieldsFuncSeq(path, func(r rune) bool { return strings.ContainsRune(separators, r) }) {
		part, _, _ = strings.Cut(decodeFully(part), ";")
		switch folded := fold(part); {
		case folded != "":
			segments = append(segments, folded)
		case !resolveDots:
			segments = append(segments, ".")
		case strings.TrimSpace(part) == ".." && len(segments) > 0:
			segments = segments[:len(segments)-1]
		}
	}
	return segments
}

// fold reduces a decoded segment to what the most lenient backend compares.
func fold(text string) string {
	text, _, _ = strings.Cut(text, ";")
	text = strings.TrimFunc(text, func(r rune) bool { return r <= ' ' })
	return strings.ToLower(strings.ToUpper(strings.TrimRight(text, ". ")))
}

var escape = regexp.MustCompile(`%[0-9A-Fa-f]{2}`)

// decodeRounds is more layers of decoding than any chain of servers applies.
const decodeRounds = 4

// decodeFully undoes repeated percent-encoding and, unlike url.PathUnescape,
// carries on past a stray percent sign, as lenient servers do.
func decodeFully(text string) string {
	for round := 0; round < decodeRounds && strings.Contains(text, "%"); round++ {
		text = escape.ReplaceAllStringFunc(text, func(e string) string {
			b, _ := strconv.ParseUint(e[1:], 16, 8)
			return string([]byte{byte(b)})
		})
	}
	return text
}

// plain reports whether every backend reads the text as one ordinary segment.
func plain(text string) bool {
	text = decodeFully(text)
	return fold(text) != "" && !strings.ContainsAny(text, `/\`) && !strings.ContainsFunc(text, unicode.IsControl)
}
