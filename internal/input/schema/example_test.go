package schema

import (
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/jsonvalue"
)

// requiring is the schema of an input with the one field v.
func requiring(t *testing.T, field string) *Schema {
	t.Helper()
	s, err := Compile([]byte(`{"required":["v"],"properties":{"v":` + field + `}}`))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestExample(t *testing.T) {
	for field, want := range map[string]string{
		`{"type":"string","examples":[7,"acme"]}`:                                               `"acme"`,
		`{"type":"string","default":"","maxLength":2}`:                                          `"ex"`,
		`{"type":"string","format":"date"}`:                                                     `"2026-01-31"`,
		`{"type":"string","pattern":"^(AC|SK)[0-9a-f]{4}\\.json$"}`:                             `"ACaaaa.json"`,
		`{"type":"string","pattern":"^\\+\\d+$","minLength":5}`:                                 `"+1111"`,
		`{"type":"integer","exclusiveMinimum":10,"multipleOf":4}`:                               `12`,
		`{"type":"number","exclusiveMinimum":0,"exclusiveMaximum":1}`:                           `0.5`,
		`{"type":["null","boolean"]}`:                                                           `false`,
		`{"type":"array","items":{"type":"integer"}}`:                                           `[1]`,
		`{"type":"array","minItems":2,"uniqueItems":true,"items":{"enum":["a","b"]}}`:           `["a","b"]`,
		`{"oneOf":[{"required":["a"],"not":{}},{"required":["b"]}]}`:                            `{"b":"example"}`,
		`{"oneOf":[{"properties":{"a":{"const":1}}},{"properties":{"a":{"const":2}}}]}`:         `{"a":1}`,
		`{"allOf":[{"required":["a"]},{"properties":{"a":{"const":3}}}]}`:                       `{"a":3}`,
		`{"type":"object","minProperties":1,"properties":{"a":{"enum":[2]}}}`:                   `{"a":2}`,
		`{"required":["next"],"properties":{"next":{"$ref":"#/properties/v"}},"type":"object"}`: ``,
		`{"type":"string","minLength":3,"maxLength":2}`:                                         ``,
	} {
		got := ""
		if example, found := requiring(t, field).Example(); found {
			got = string(jsonvalue.Append(nil, example["v"]))
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", field, got, want)
		}
	}
}

func TestTimesInCommonSpellings(t *testing.T) {
	s := requiring(t, `{"format":"date-time"}`)
	for text, valid := range map[string]bool{
		"2026-01-31T12:00:00Z": true, "2026-01-31t12:00:00.5-08:00": true, "2026-01-31T12:00:00": true,
		"2026-01-31 12:00": true, "2026-01-31T12:00:00+0530": true, "2026-01-31": true,
		"2026-02-30T12:00:00": false, "2026-01-31T24:00:00": false, "01/02/2026": false, "2026-01-31T": false,
		"2026-01-31T12:00:00 02:00": false, "2026-01-31T12:00:00Z\n": false, "now": false,
	} {
		if violations := s.Validate(map[string]any{"v": text}); (violations == nil) != valid {
			t.Errorf("%q: %v", text, violations)
		}
	}
}
