package schema

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v5"
)

func mustCompile(t *testing.T, source string) *Schema {
	t.Helper()
	s, err := Compile([]byte(source))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func object(t *testing.T, text string) (fields map[string]any) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &fields); err != nil {
		t.Fatal(err)
	}
	return fields
}

func TestBoundsChangeNoVerdict(t *testing.T) {
	values := []string{`1`, `[]`, `[1,2]`, `["a",1]`, `["a","b"]`, `[[1],[2,"a"]]`, `{}`, `{"a":1}`, `{"a":"s","b":1}`, `{"x1":true,"b/c":"s"}`, `{"b":{"c":{}}}`}
	for _, keywords := range []string{
		`"items":{"type":"integer"}`,
		`"items":false`,
		`"prefixItems":[{"type":"string"}],"items":{"type":"integer"}`,
		`"allOf":[{"items":{"type":"integer"}}],"unevaluatedItems":false`,
		`"not":{"items":{"type":"integer"}}`,
		`"type":["array","integer"],"items":{"$ref":"#/properties/v"}`,
		`"properties":{"a":{"type":"string"}},"patternProperties":{"^x":{"type":"boolean"}},"additionalProperties":{"type":"integer"}`,
		`"anyOf":[{"additionalProperties":{"type":"integer"}},{"required":["a"]}],"unevaluatedProperties":false`,
		`"type":"object","additionalProperties":{"$ref":"#/properties/v"}`,
		`"allOf":[{"prefixItems":[true],"items":{"type":"integer"}},{"additionalProperties":{}}],"unevaluatedItems":false,"unevaluatedProperties":false`,
		`"if":{"additionalProperties":{"type":"integer"}},"then":{"required":["b"]},"else":false`,
	} {
		for _, draft := range []string{"https://json-schema.org/draft/2020-12/schema", "http://json-schema.org/draft-07/schema"} {
			source := fmt.Sprintf(`{"$schema":%q,"properties":{"v":{%s}}}`, draft, keywords)
			bounded := mustCompile(t, source)
			plain, _ := compile([]byte(source))
			for _, value := range values {
				input := object(t, `{"v":`+value+`}`)
				var want []Violation
				if invalid, ok := errors.AsType[*jsonschema.ValidationError](plain.Validate(input)); ok {
					want = violations(invalid, nil)
				}
				got := bounded.Validate(input)
				if len(got) != len(want) || slices.ContainsFunc(got, func(v Violation) bool { return !slices.Contains(want, v) }) {
					t.Errorf("%s on %s: got %v, want %v", source, value, got, want)
				}
			}
		}
	}
}

func TestAnEmptyNameIsAnAdditionalProperty(t *testing.T) {
	s := mustCompile(t, `{"type":"object","additionalProperties":{"$ref":"#"}}`)
	if got := s.Validate(object(t, `{"":{"":{}}}`)); got != nil {
		t.Errorf("refused: %v", got)
	}
	if got := s.Validate(object(t, `{"":{"":1}}`)); len(got) != 1 {
		t.Errorf("got %v, want one violation", got)
	}
}

func TestWrongItemsAreNotAllKept(t *testing.T) {
	s := mustCompile(t, `{"properties":{"list":{"items":{"type":"string"}}},"additionalProperties":{"type":"string"}}`)
	input := map[string]any{"list": slices.Repeat([]any{true}, 1000)}
	for i := range 1000 {
		input[fmt.Sprint("key", i)] = true
	}
	invalid, _ := errors.AsType[*jsonschema.ValidationError](s.root.Validate(input))
	if kept := len(invalid.BasicOutput().Errors); kept > 3*maxViolations {
		t.Errorf("the validator kept %d errors", kept)
	}
}

func TestBranchesThatDoubleTheWorkAreRefused(t *testing.T) {
	s := mustCompile(t, `{"oneOf":[
		{"properties":{"op":{"const":"and"},"of":{"items":{"$ref":"#"}}}},
		{"properties":{"op":{"const":"or"},"of":{"items":{"$ref":"#"}}}}]}`)
	nested := func(levels int) map[string]any {
		return object(t, strings.Repeat(`{"op":"and","of":[`, levels)+strings.Repeat("]}", levels))
	}
	if got := s.Validate(nested(12)); got != nil {
		t.Errorf("twelve levels were refused: %v", got)
	}
	if got := s.Validate(map[string]any{"op": "or", "of": slices.Repeat([]any{nested(2)}, 5000)}); got != nil {
		t.Errorf("a wide input was refused: %v", got)
	}
	if got := s.Validate(nested(31)); len(got) != 1 || !strings.Contains(got[0].Message, "nests too deeply") {
		t.Errorf("31 levels: got %v", got)
	}
}
