package hostrules

import (
	"strings"
	"testing"
)

func TestEachRuleIsChecked(t *testing.T) {
	with := func(property string) string { return `{"type":"object","properties":{"p":` + property + `}}` }
	fit := with(`{"anyOf":[{"type":"string","enum":["a"]},{"type":"array","items":{"type":"integer"}}]}`)
	if broken := Check("get_page-2", []byte(fit)); broken != nil {
		t.Errorf("a plain tool breaks %q", broken)
	}
	for _, c := range []struct{ name, schema, want string }{
		{"a.b", fit, "does not match"},
		{strings.Repeat("a", 49), fit, "over 64"},
		{strings.Repeat("a", 51), fit, "Cursor"},
		{"a", `{"type":"object","required":{}}`, "2020-12"},
		{"a", `{"anyOf":[{"type":"object"}]}`, "top level"},
		{"a", `{"type":"object","allOf":[{}]}`, "keyword allOf"},
		{"a", `{"type":"object","properties":{"a-b":{"type":"string"}}}`, `parameter "a-b"`},
		{"a", `{"type":"object","required":["p"]}`, "does not declare"},
		{"a", with(`{"type":"object","properties":{"a<":{"type":"string"}}}`), `property "a<"`},
		{"a", with(`{"$ref":"#"}`), "keyword $ref"},
		{"a", with(`true`), "not a schema object"},
		{"a", with(`{}`), "no type"},
		{"a", with(`{"type":["string","null"]}`), "has the type"},
		{"a", with(`{"type":"array"}`), "without items"},
		{"a", with(`{"type":"integer","enum":[1]}`), "enum"},
		{"a", with(`{"type":"string","format":"uri"}`), "format"},
		{"a", with(`{"type":"string","properties":{}}`), "no object"},
		{"a", with(`{"anyOf":[{"type":"string"}],"title":"P"}`), "beside anyOf"},
	} {
		if broken := Check(c.name, []byte(c.schema)); !strings.Contains(strings.Join(broken, "\n"), c.want) {
			t.Errorf("%s with %s breaks %q, want %q", c.name, c.schema, broken, c.want)
		}
	}
}
