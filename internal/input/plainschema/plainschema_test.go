package plainschema

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/jsonvalue"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/schema"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed/hostrules"
)

func restate(t *testing.T, source string) *Schema {
	t.Helper()
	plain := New([]byte(source), nil)
	if broken := hostrules.Check("tool", plain.JSON()); broken != nil {
		t.Fatalf("%.2000s\nis listed as %.2000s\nwhich breaks %q", source, plain.JSON(), broken)
	}
	return plain
}

func parse(t *testing.T, text string) map[string]any {
	t.Helper()
	value, err := jsonvalue.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return value.(map[string]any)
}

func TestAPropertyIsListedPlainly(t *testing.T) {
	for source, want := range map[string]string{
		`{"type":["string","null"],"maxLength":9}`:                     `{"type":"string","maxLength":9}`,
		`{"type":"string","format":"uri","description":"A page."}`:     `{"type":"string","description":"A page.\nformat: \"uri\""}`,
		`{"type":"string","pattern":"^\\pL+$"}`:                        `{"type":"string","description":"pattern: \"^\\\\pL+$\""}`,
		`{"oneOf":[{"const":"a"},{"const":"b"}],"default":"b"}`:        `{"type":"string","default":"b","enum":["a","b"]}`,
		`{"type":"integer","enum":[1,2]}`:                              `{"type":"integer","description":"One of: 1, 2."}`,
		`{"allOf":[{"type":"number","minimum":1},{"type":"integer"}]}`: `{"type":"integer","minimum":1}`,
		`{"$ref":"#/$defs/a~1b","description":"Mine."}`:                `{"type":"boolean","description":"Mine."}`,
		`{"prefixItems":[{"type":"string"}],"items":false}`:            `{"type":"array","items":{"type":"string"}}`,
		`{"additionalProperties":{"type":"string"}}`:                   `{"type":"object","additionalProperties":{"type":"string"}}`,
		`{"type":["string","integer"],"description":"An id."}`: `{"anyOf":[{"type":"string","description":"An id."},` +
			`{"type":"integer"}]}`,
		`{"$ref":"#/$defs/tree"}`: `{"type":"object","properties":{"left":{"type":"object"}}}`,
		`{"properties":{"z":{"type":"string"}},"then":{"properties":{"a":{"type":"string"}},"required":["a"]}}`: `{"type":"object",` +
			`"properties":{"z":{"type":"string"},"a":{"type":"string"}}}`,
	} {
		const definitions = `"$defs":{"a/b":{"type":"boolean","description":"Shared."},` +
			`"tree":{"properties":{"left":{"$ref":"#/$defs/tree"}}}}`
		got := restate(t, `{"properties":{"p":`+source+`,"never":false},`+definitions+`}`).JSON()
		if string(got) != `{"type":"object","properties":{"p":`+want+`}}` {
			t.Errorf("%s\nis listed as %s\nwant %s", source, got, want)
		}
	}
}

func TestPathParametersAreRequiredStrings(t *testing.T) {
	const want = `{"type":"object","properties":{"id":{"type":"string"}},"required":["id"]}`
	if got := New(nil, []string{"id"}).JSON(); string(got) != want {
		t.Errorf("got %s", got)
	}
}

func TestRelistKeepsNamesAndWhatItCannotRead(t *testing.T) {
	const (
		source = `{"properties":{"a[b]":{"items":{"$ref":"#/$defs/c"}}},"$defs":{"c":{"properties":{"@id":{"const":"x"}}}}}`
		want   = `{"type":"object","properties":{"a[b]":{"type":"array","items":` +
			`{"type":"object","properties":{"@id":{"type":"string","enum":["x"]}}}}}}`
	)
	if got := Relist([]byte(source)); string(got) != want {
		t.Errorf("got %s", got)
	}
	for _, unreadable := range []string{
		`{"properties":{"a":{"required":true,"type":"string"}}}`,
		`{"properties":{"a":{"$ref":"other.json"}}}`,
		`{"properties":{"a":{"$ref":"#/$defs/missing"}}}`,
		`{"properties":{"a":{},"a":{}}}`,
		`[]`,
	} {
		if got := Relist([]byte(unreadable)); string(got) != unreadable {
			t.Errorf("%s is listed as %s", unreadable, got)
		}
	}
}

func TestNamesStayApartAndMapBack(t *testing.T) {
	long := strings.Repeat("n", 70)
	plain := restate(t, `{"properties":{"a_b":{},"a[b]":{},"a.b":{},"1st":{},"é":{},"`+long+`":{},
		"list":{"items":{"properties":{"x-y":{},"@id":{}}}}}}`)
	arguments := parse(t, `{"a_b":1,"a_b_2":2,"a_b_3":3,"_1st":4,"_":5,"`+long[:maxStem]+`":6,"list":[{"x-y":7,"id":8}]}`)
	if err := plain.Restore(arguments); err != nil {
		t.Fatal(err)
	}
	want := `{"1st":4,"a.b":2,"a[b]":3,"a_b":1,"list":[{"@id":8,"x-y":7}],"` + long + `":6,"é":5}`
	if got := jsonvalue.Append(nil, arguments); string(got) != want {
		t.Errorf("got %s", got)
	}
}

func TestReferencesCannotMultiplyWithoutEnd(t *testing.T) {
	for _, level := range []string{
		`{"properties":{"a":@,"b":@,"c":@,"d":@,"e":@,"f":@}}`,
		`{"properties":{"a":{"enum":["x","y"]}},"oneOf":[@,@,@]}`,
	} {
		var definitions []string
		for i := range 40 {
			next := fmt.Sprintf(`{"$ref":"#/$defs/d%d"}`, (i+1)%40)
			definitions = append(definitions, fmt.Sprintf(`"d%d":%s`, i, strings.ReplaceAll(level, "@", next)))
		}
		listing := restate(t, `{"$ref":"#/$defs/d0","$defs":{`+strings.Join(definitions, ",")+`}}`).JSON()
		if len(listing) > 200_000 || !strings.Contains(string(listing), `"a":`) {
			t.Errorf("%s is listed in %d bytes: %.200s", level, len(listing), listing)
		}
	}
}

func pick(random *rand.Rand, choices ...string) string { return choices[random.IntN(len(choices))] }

// grow replaces each ? in one of the branches with another, and at the last level picks a leaf.
func grow(random *rand.Rand, depth int, branches, leaves []string) string {
	if depth == 0 || random.IntN(4) == 0 {
		return pick(random, leaves...)
	}
	pieces := strings.Split(pick(random, branches...), "?")
	text := pieces[0]
	for _, piece := range pieces[1:] {
		text += grow(random, depth-1, branches, leaves) + piece
	}
	return text
}

// A host that checks arguments against the plain schema must not stop those that the full one allows.
func TestThePlainSchemaAllowsWhatTheFullOneDoes(t *testing.T) {
	schemaBranches := []string{
		`{"allOf":[?,?]}`, `{"anyOf":[?,?]}`, `{"oneOf":[?,?]}`, `{"type":"array","items":?}`,
		`{"type":"object","properties":{"a":?,"b":?}}`, `{"type":"object","properties":{"a":?,"b":?},"required":["a"]}`,
	}
	schemaLeaves := []string{
		`{"type":"string"}`, `{"type":"string","minLength":2}`, `{"enum":["x",1]}`, `{"const":"yy"}`,
		`{"type":"integer","minimum":2}`, `{"type":["number","boolean"]}`,
	}
	valueBranches := []string{`[?]`, `{"a":?}`, `{"b":?}`, `{"a":?,"b":?}`}
	valueLeaves := []string{`"x"`, `"yy"`, `1`, `2`, `2.5`, `true`}

	random := rand.New(rand.NewPCG(1, 2))
	allowed := 0
	for range 300 {
		source := `{"properties":{"p":` + grow(random, 3, schemaBranches, schemaLeaves) + `}}`
		full, err := schema.Compile([]byte(source))
		if err != nil {
			t.Fatal(err)
		}
		listing := restate(t, source).JSON()
		plain, err := schema.Compile(listing)
		if err != nil {
			t.Fatal(err)
		}
		for range 30 {
			input := `{"p":` + grow(random, 2, valueBranches, valueLeaves) + `}`
			if full.Validate(parse(t, input)) != nil {
				continue
			}
			allowed++
			if violations := plain.Validate(parse(t, input)); violations != nil {
				t.Fatalf("%s fits %s\nbut not %s: %v", input, source, listing, violations)
			}
		}
	}
	if allowed < 300 {
		t.Errorf("only %d inputs were valid", allowed)
	}
}

// FuzzNew checks that every schema which a capability may have is listed within the hosts' rules.
func FuzzNew(f *testing.F) {
	f.Add(`true`)
	f.Add(`{"anyOf":[{"required":["a<"]},{"required":["b"]}],"not":{"required":["c"]}}`)
	f.Add(`{"properties":{"a":{"type":"array"},"b":{"type":"null"},"c":{"$ref":"#"},"d":{"enum":["",{}]}}}`)
	f.Add(`{"$schema":"http://json-schema.org/draft-04/schema#","properties":{"a":{"items":[{}],"minimum":1,"exclusiveMinimum":true}}}`)
	f.Add(`{"$schema":"` + dialect + `","$defs":{"a":{"$anchor":"x","const":1}},"properties":{"a":{"$ref":"#x"}}}`)
	f.Fuzz(func(t *testing.T, source string) {
		Relist([]byte(source)) // nobody has checked a gated server's schema
		if _, err := schema.Compile([]byte(source)); err == nil {
			restate(t, source)
		}
	})
}
