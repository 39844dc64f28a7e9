package route

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// maxDoubtfulParts bounds the work of reading a path, since each such part adds to its readings.
const maxDoubtfulParts = 128

// Check returns an error unless every backend keeps the path's segments in
// their order. Backends disagree about which segments climb to a parent folder
// and where a path begins, in more ways than can be listed. Browsers and SDKs
// send no such path, so the gateway forwards none.
func Check(escapedPath string) error {
	decoded := decodeFully(escapedPath)
	switch {
	case !strings.HasPrefix(escapedPath, "/"):
		return errors.New("it does not start with a slash")
	case len(decoded) > 1 && isSeparator(rune(decoded[1])):
		return errors.New("it starts with two slashes")
	case escape.MatchString(decoded):
		return errors.New("it is percent-encoded too many times over")
	case strings.ContainsFunc(decoded, unicode.IsControl):
		return errors.New("it holds a control character")
	case slices.ContainsFunc(strings.FieldsFunc(decoded, isSeparator), dotLike):
		return errors.New("it has a dot segment, or a segment of only dots and spaces")
	}
	parts := split(escapedPath)
	doubtful := 0
	for _, p := range parts {
		if p.joined || p.name == "" {
			doubtful++
		}
	}
	if doubtful > maxDoubtfulParts {
		return fmt.Errorf("it has more than %d escaped slashes and empty segments", maxDoubtfulParts)
	}
	if first := scriptIndex(parts); first >= 0 && scriptIndex(parts[first+1:]) >= 0 {
		return errors.New("it goes on after the names of two scripts")
	}
	return nil
}

// Ambiguity returns an error if backends disagree about where the path's
// segments begin and end. Such a path is harmless unless one of its readings is
// a route that must stay closed.
func Ambiguity(escapedPath string) error {
	parts := split(escapedPath)
	for i, p := range parts {
		isLast := i == len(parts)-1
		switch {
		case p.joined:
			return errors.New("it has an escaped slash or a backslash")
		case p.name == "":
			return errors.New("it has an empty segment")
		case !isLast && fileName.MatchString(p.name):
			return errors.New("it goes on after the name of a file or a script")
		}
	}
	return nil
}

// part is the text between two places at which some backend splits a path.
type part struct {
	// name is what the most lenient backend compares.
	name string
	// joined is set if only some backends split the path before this part.
	joined bool
	// mayEnd is set if some backends route by nothing that follows this part.
	mayEnd bool
}

// terminators end a segment's name, or the whole path, for some backends.
const terminators = ";?#"

var (
	// scriptName matches the programs that a web server runs with the rest of the path as their input.
	scriptName = regexp.MustCompile(`\.(php\d?|phtml|f?cgi|aspx?|ashx|jsp|cfm)$`)
	fileName   = regexp.MustCompile(`.\.[a-z][a-z0-9]*$`)
	escape     = regexp.MustCompile(`%[0-9A-Fa-f]{2}`)

	escapedSlash = regexp.MustCompile(`%2[Ff]`)
)

// split cuts a path wherever any backend does. Final slashes make no part.
func split(escapedPath string) []part {
	trimmed := strings.TrimRight(escapedPath, "/")
	if trimmed == "" {
		return nil
	}
	var parts []part
	for segment := range strings.SplitSeq(strings.TrimPrefix(trimmed, "/"), "/") {
		decoded := strings.ReplaceAll(decodeFully(segment), `\`, "/")
		for i, text := range strings.Split(decoded, "/") {
			name := fold(text)
			mayEnd := strings.ContainsAny(text, terminators) || isScript(name)
			parts = append(parts, part{name: name, joined: i > 0, mayEnd: mayEnd})
		}
	}
	return parts
}

// scriptIndex finds the first script that more of the path follows, or returns -1.
func scriptIndex(parts []part) int {
	if len(parts) == 0 {
		return -1
	}
	return slices.IndexFunc(parts[:len(parts)-1], func(p part) bool { return isScript(p.name) })
}

func isScript(name string) bool { return strings.Contains(name, ".") && scriptName.MatchString(name) }

func isSeparator(r rune) bool { return r == '/' || r == '\\' }

// beforeTerminator drops a decoded segment's ";parameters" and the like.
func beforeTerminator(text string) string {
	if end := strings.IndexAny(text, terminators); end >= 0 {
		return text[:end]
	}
	return text
}

// fold reduces a decoded segment to what the most lenient backend compares: it
// ignores case, surrounding spaces and final dots.
func fold(text string) string {
	name := strings.TrimLeftFunc(beforeTerminator(text), unicode.IsSpace)
	name = strings.TrimRightFunc(name, func(r rune) bool { return r == '.' || unicode.IsSpace(r) })
	return strings.ToLower(strings.ToUpper(name))
}

// dotLike reports whether some backend could take a decoded segment for "." or "..".
func dotLike(text string) bool { return beforeTerminator(text) != "" && fold(text) == "" }

// plain reports whether every backend reads the text as one ordinary segment.
func plain(text string) bool {
	text = decodeFully(text)
	if text == "" || text[0] == ';' || dotLike(text) || escape.MatchString(text) {
		return false
	}
	return !strings.ContainsFunc(text, isSeparator) && !strings.ContainsFunc(text, unicode.IsControl)
}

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
