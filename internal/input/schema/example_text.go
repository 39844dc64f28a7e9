package schema

import (
	"encoding/base64"
	"regexp/syntax"
	"strings"
	"unicode"

	"github.com/santhosh-tekuri/jsonschema/v5"
)

const (
	exampleText = "example"
	// maxExampleText bounds a text that is made up, in bytes.
	maxExampleText = 1000
)

var formatExamples = map[string]string{
	"date": "2026-01-31", "date-time": "2026-01-31T12:00:00Z", "time": "12:00:00Z", "duration": "P1D",
	"email": "name@example.com", "hostname": "example.com", "ipv4": "192.0.2.1", "ipv6": "2001:db8::1",
	"uri": "https://example.com", "iri": "https://example.com", "url": "https://example.com",
	"uuid": "00000000-0000-4000-8000-000000000000", "json-pointer": "/example", "relative-json-pointer": "0",
}

// texts proposes strings for the rules' formats, patterns and lengths.
func texts(rules []*jsonschema.Schema) (values []any) {
	shortest, longest := 0, maxExampleText
	for _, rule := range rules {
		shortest = max(shortest, min(rule.MinLength, maxExampleText))
		if rule.MaxLength >= 0 {
			longest = min(longest, rule.MaxLength)
		}
	}
	for _, rule := range rules {
		if binary(rule) {
			values = append(values, base64.StdEncoding.EncodeToString([]byte(exampleText)))
		}
		if text, known := formatExamples[rule.Format]; known {
			values = append(values, text)
		}
	}
	padded := exampleText + strings.Repeat("x", max(0, shortest-len(exampleText)))
	values = append(values, padded[:min(len(padded), longest)])

	for _, rule := range rules {
		if rule.Pattern == nil {
			continue
		}
		pattern, _ := syntax.Parse(rule.Pattern.String(), syntax.Perl) // it has been compiled
		for repeats := 1; repeats <= max(shortest, 1); repeats++ {
			var text strings.Builder
			writeMatch(&text, pattern, repeats)
			if text.Len() >= shortest {
				values = append(values, text.String())
				break
			}
		}
	}
	return append(values, "other", "third")
}

// writeMatch writes a text that the pattern is likely to match, taking each repetition so many times if it may.
func writeMatch(text *strings.Builder, pattern *syntax.Regexp, repeats int) {
	times := 1
	parts := pattern.Sub
	switch pattern.Op {
	case syntax.OpLiteral:
		text.WriteString(string(pattern.Rune))
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		text.WriteByte('a')
	case syntax.OpCharClass:
		text.WriteRune(plainestIn(pattern.Rune))
	case syntax.OpAlternate:
		parts = parts[:1]
	case syntax.OpStar, syntax.OpPlus:
		times = repeats
	case syntax.OpRepeat:
		times = max(pattern.Min, repeats)
		if pattern.Max >= 0 {
			times = min(times, pattern.Max)
		}
	}
	for ; times > 0 && text.Len() < maxExampleText; times-- {
		for _, part := range parts {
			writeMatch(text, part, repeats)
		}
	}
}

// plainestIn picks a character from a class, which is a list of each range's first and last.
func plainestIn(ranges []rune) rune {
	for _, plain := range "a1A0" {
		for i := 0; i < len(ranges); i += 2 {
			if ranges[i] <= plain && plain <= ranges[i+1] {
				return plain
			}
		}
	}
	for _, end := range ranges {
		if unicode.IsPrint(end) {
			return end
		}
	}
	return ' '
}
