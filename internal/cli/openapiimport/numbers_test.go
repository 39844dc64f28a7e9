package openapiimport

import (
	"strings"
	"testing"
)

// importField imports a body whose one field has this schema, from JSON or from YAML.
func importField(t *testing.T, schema string, asYAML bool) Result {
	t.Helper()
	paths := `{"/a": {"post": {"requestBody": {"content": {"application/json": {"schema": {"properties": {"n": ` + schema + `}}}}}}}}`
	text := `{"openapi": "3.1.0", "info": {"title": "t", "version": "1"}, "paths": ` + paths + `}`
	if asYAML {
		text = document("3.1.0", paths, "")
	}
	return mustImport(t, write(t, t.TempDir(), "api", text), Options{})
}

func TestNumbersStayAsWritten(t *testing.T) {
	for _, schema := range []string{
		`{"minimum":-9223372036854775808,"maximum":9223372036854775807}`,
		`{"exclusiveMinimum":0.12345678901234567891,"exclusiveMaximum":18446744073709551617}`,
		`{"multipleOf":9007199254740993}`,
		`{"default":[9007199254740993],"const":{"id":1234567890123456789}}`,
		`{"enum":[1,0.1,1000000,9007199254740993,[12345678901234567891]]}`,
		`{"minimum":0,"maximum":1.7976931348623157e+308}`,
		`{"minimum":4.9e-324,"maximum":1.79769313486231570815e+308,"exclusiveMinimum":-4.9e-324}`,
	} {
		for _, asYAML := range []bool{false, true} {
			if result := importField(t, schema, asYAML); !strings.Contains(string(result.Caddyfile(nil)), schema) || result.Notes != nil {
				t.Errorf("%s became %s %v %v", schema, result.Caddyfile(nil), result.Notes, result.Skipped)
			}
		}
	}
	got := importField(t, `{minimum: +9_007_199_254_740_993, maximum: &most 0x7FFFFFFFFFFFFFFF, default: *most}`, true).Caddyfile(nil)
	if want := `{"default":9223372036854775807,"minimum":9007199254740993,"maximum":9223372036854775807}`; !strings.Contains(string(got), want) {
		t.Errorf("YAML's own spellings became %s", got)
	}
}

func TestNumbersThatOneFloatStandsForAreLeftOut(t *testing.T) {
	result := importField(t, `{"enum":[9007199254740992,9007199254740993],"minimum":1,"maximum":9007199254740993}`, false)
	if input := string(result.Capabilities[0].Input); !strings.Contains(input, `"n":{"minimum":1}`) || len(result.Notes) != 2 {
		t.Errorf("imported %s with the notes %v", input, result.Notes)
	}
}

func TestANumberTooLongForASchemaIsLeftOut(t *testing.T) {
	result := importField(t, `{"minimum":1,"maximum":`+strings.Repeat("12", 150)+`}`, false)
	if len(result.Notes) != 1 || !strings.Contains(string(result.Caddyfile(nil)), `"n":{"minimum":1}`) {
		t.Errorf("imported %s %v %v", result.Caddyfile(nil), result.Notes, result.Skipped)
	}
}

func TestNumbersInAHintAreWrittenOut(t *testing.T) {
	result := importYAML(t, "3.0.3", `{/a: {get: {parameters: [{name: n, in: query, explode: false, schema: {type: array, items: {enum: [21000000, 9007199254740993]}}}]}}}`, "")
	if input := string(result.Capabilities[0].Input); !strings.Contains(input, "[21000000 9007199254740993]") {
		t.Errorf("imported %s", input)
	}
}
