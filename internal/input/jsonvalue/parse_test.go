package jsonvalue

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
)

// What Parse accepts must be strict JSON, the standard library must read it the same way, and so must its rewritten form.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{`{"a":[1,2.50e3,"\u00e9",null,true],"b":{}}`, `{"a":1,"a":2}`, `[{"b":{"a":1,"\u0061":2}}]`, `{"a":[{"a":1}],"b":"\\"}`, "\"\xff\"", `{1:2}`, `[1}`, `1e401`, `[[[`, `"\ud800"`} {
		f.Add([]byte(seed))
	}
	f.Add([]byte("[" + strings.Repeat(`"",{"key":"text"},12.5,"a\nb",`, 500) + `"` + strings.Repeat("long", 2000) + `",1]`))
	f.Fuzz(func(t *testing.T, text []byte) {
		value, err := Parse(text)
		if err != nil {
			return
		}
		if !jsontext.Value(text).IsValid() {
			t.Errorf("%q was accepted, with a repeated key or a fault of syntax", text)
		}
		for _, form := range [][]byte{text, Append(nil, value)} {
			var want any
			decoder := json.NewDecoder(bytes.NewReader(form))
			decoder.UseNumber()
			if err := decoder.Decode(&want); err != nil || !reflect.DeepEqual(value, want) {
				t.Errorf("%q is %#v, but %q is %#v, %v", text, value, form, want, err)
			}
		}
	})
}

func TestJSONLimitsAreExact(t *testing.T) {
	for name, c := range map[string]struct {
		limit int
		text  func(n int) string
	}{
		"depth":  {MaxDepth, func(n int) string { return strings.Repeat("[", n) + strings.Repeat("]", n) }},
		"values": {MaxValues, func(n int) string { return "[" + strings.Repeat("true,", n-2) + "true]" }},
		"place":  {MaxPlaceLength, func(n int) string { return `{"a":{"` + strings.Repeat("b", n-1) + `":[]}}` }},
		"number": {MaxNumberLength, func(n int) string { return strings.Repeat("1", n) }},
	} {
		if _, err := Parse([]byte(c.text(c.limit + 1))); err == nil {
			t.Errorf("%s: accepted past the limit", name)
		}
		if _, err := Parse([]byte(c.text(c.limit))); err != nil {
			t.Errorf("%s: refused at the limit: %v", name, err)
		}
	}
}
