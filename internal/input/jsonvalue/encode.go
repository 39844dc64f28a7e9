package jsonvalue

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

// Append appends a value that Parse returned, with sorted keys and numbers as they were written.
// The journal holds digests of this encoding, so it must never change.
func Append(to []byte, value any) []byte {
	switch v := value.(type) {
	case string:
		return appendString(to, v)
	case json.Number:
		return append(to, v...)
	case bool:
		return strconv.AppendBool(to, v)
	case []any:
		to = append(to, '[')
		for i, item := range v {
			if i > 0 {
				to = append(to, ',')
			}
			to = Append(to, item)
		}
		return append(to, ']')
	case map[string]any:
		to = append(to, '{')
		for i, name := range slices.Sorted(maps.Keys(v)) {
			if i > 0 {
				to = append(to, ',')
			}
			to = append(appendString(to, name), ':')
			to = Append(to, v[name])
		}
		return append(to, '}')
	}
	return append(to, "null"...)
}

// appendString appends a JSON string, in which invalid UTF-8 becomes U+FFFD.
func appendString(to []byte, text string) []byte {
	to, _ = jsontext.AppendQuote(to, text)
	return to
}
