package schema

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestViolationsSayWhereAndHowToMend(t *testing.T) {
	for _, c := range []struct{ keywords, value, field, message string }{
		{`"exclusiveMinimum":0`, `0`, "v", "must be > 0 but found 0"},
		{`"maxLength":2`, `"äöü"`, "v", "length must be <= 2, but got 3"},
		{`"pattern":"^a"`, `"` + strings.Repeat("b", 1000) + `"`, "v", "does not match pattern '^a'"},
		{`"format":"email"`, `"@example.com"`, "v", "'@example.com' is not valid 'email'"},
		{`"required":["a/b"]`, `{}`, "v/a~1b", "missing properties: 'a/b'"},
		{`"additionalProperties":false`, `{"é":1}`, "v/é", "additionalProperties 'é' not allowed"},
		{`"additionalProperties":{"type":"string"}`, `{"é %":1}`, "v/é %", "expected string, but got number"},
		{`"items":{"propertyNames":{"minLength":2}}`, `[{"a":1},{"bb":1}]`, "v/0/a", "length must be >= 2, but got 1"},
		{`"items":false`, `[1]`, "v/0", "not allowed"},
	} {
		got := mustCompile(t, `{"properties":{"v":{`+c.keywords+`}}}`).Validate(object(t, `{"v":`+c.value+`}`))
		if want := []Violation{{c.field, c.message}}; !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", c.keywords, got, want)
		}
	}
}

func TestContentIsCheckedOnlyWhereTheDraftSaysSo(t *testing.T) {
	for draft, checked := range map[string]bool{"http://json-schema.org/draft-07/schema": true, "https://json-schema.org/draft/2020-12/schema": false} {
		s := mustCompile(t, fmt.Sprintf(`{"$schema":%q,"properties":{"a":{"contentEncoding":"base64"},"b":{"format":"binary"},"c":{}}}`, draft))
		if !s.Field("a").Binary || !s.Field("b").Binary || s.Field("c").Binary {
			t.Errorf("%s: the wrong fields are files", draft)
		}
		if got := s.Validate(map[string]any{"a": "!"}); checked != (got != nil) {
			t.Errorf("%s: got %v", draft, got)
		}
	}
}

func TestCountsThatMeanNoLimit(t *testing.T) {
	for _, count := range []string{"9223372036854775807", "9223372036854776000", "18446744073709551615", "18446744073709551616", "1e30"} {
		s := mustCompile(t, `{"maxProperties":`+count+`,"properties":{"s":{"maxLength":`+count+`},"l":{"allOf":[{"maxItems":`+count+`}]}}}`)
		if got := s.Validate(object(t, `{"s":"a","l":[1]}`)); got != nil {
			t.Errorf("%s: %v", count, got)
		}
	}
}

func TestUnusableSchemasAreRefused(t *testing.T) {
	for source, want := range map[string]string{
		`{"type":"object","type":"string"}`:                       "not valid JSON",
		`{"type":"object"}}`:                                      "not valid JSON",
		`{"type":"object"} {}`:                                    "not valid JSON",
		`{"properties":{"a":{"minLength":-1}}}`:                   "at /properties/a/minLength: must be >= 0",
		`{"$ref":"file:///x.json"}`:                               "outside the schema",
		`{"$ref":"other.json"}`:                                   "outside the schema",
		`{"$ref":"#/$defs/missing"}`:                              "not found",
		`{"properties":{"a":{"not":{"$ref":"#/properties/a"}}}}`:  "infinite loop",
		`{"anyOf":[` + strings.Repeat("true,", maxParts) + `{}]}`: "over the limit",
	} {
		if _, err := Compile([]byte(source)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s: got %v, want %q", source, err, want)
		}
	}
}

func TestAnotherSpellingOfAFieldIsRefusedAtAnyDepth(t *testing.T) {
	s := mustCompile(t, `{"$defs":{"job":{"properties":{"page_count":{},"next":{"$ref":"#/$defs/job"}}}},"properties":{
		"id":{}, "free":{}, "job":{"$ref":"#/$defs/job"}, "jobs":{"items":{"$ref":"#/$defs/job"}},
		"named":{"additionalProperties":{"anyOf":[{"$ref":"#/$defs/job"}]}},
		"both":{"allOf":[{"properties":{"n":{}}},{"properties":{"N":{}}}]}}}`)
	for input, field := range map[string]string{
		`{"_id":1,"free":{"ID":1,"id":2},"both":{"n":1,"N":2},"named":{"a":{"page_count":1},"A":{}}}`: "",
		`{"ID":1}`: "id",
		`{"job":{"page_count":1,"PAGE_COUNT":50}}`: "job/page_count",
		`{"job":{"next":{"pageCount":50}}}`:        "job/next/page_count",
		`{"jobs":[{},{"page-count":50}]}`:          "jobs/1/page_count",
		`{"named":{"a":{"page_count\u0000x":50}}}`: "named/a/page_count",
	} {
		var want []Violation
		if field != "" {
			want = []Violation{{field, Misspelled}}
		}
		if got := s.Validate(object(t, input)); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", input, got, want)
		}
	}
}
