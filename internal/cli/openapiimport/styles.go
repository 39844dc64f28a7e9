package openapiimport

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"
)

// field is a name as it appears in a query or a form.
type field struct {
	name     string
	schema   *schema
	required bool
}

var separators = map[string]string{
	openapi3.SerializationSpaceDelimited: "spaces",
	openapi3.SerializationPipeDelimited:  "| signs",
}

// textFields describes a parameter of a query or a form as it travels. The gateway
// knows single values and repeated names; each other style is put in those terms.
// With bracketed, names of the form name[...] may appear that are not listed.
func (t *translator) textFields(p *openapi3.Parameter) (fields []field, bracketed bool) {
	one := func(s *schema) []field { return []field{{p.Name, s, p.Required}} }
	from := resolved(p.Schema)
	description := cmp.Or(p.Description, from.Description)
	structured := mayBe(from, "array", "object")
	exploded := *cmp.Or(p.Explode, new(separators[p.Style] == ""))

	switch {
	case len(p.Content) > 0:
		return one(text(description, "Encoded as "+slices.Min(slices.Collect(maps.Keys(p.Content)))+".")), false
	case structured && p.Style == openapi3.SerializationDeepObject:
		return t.members(p, p.Name+"[%s]"), true
	case structured && !exploded:
		hint := "Values separated by " + cmp.Or(separators[p.Style], "commas")
		if allowed := t.enum(resolved(from.Items)); len(allowed) > 0 {
			hint += ", from " + fmt.Sprint(allowed)
		}
		return one(text(description, hint+".")), false
	case mayBe(from, "object") && !mayBe(from, "array", "string", "number", "integer", "boolean"):
		return t.members(p, "%s"), false
	}
	s := t.described(p)
	if p.Required {
		t.addExample(p.Name, s, from, examplesOf(p))
	}
	return one(s), false
}

// members lists the plain members of an object parameter, which travel as fields of their own.
func (t *translator) members(p *openapi3.Parameter, nameFormat string) (fields []field) {
	object := resolved(p.Schema)
	t.fail(remoteError(object.Extensions))
	members := fieldsOf(object)
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if !mayBe(members[name], "array", "object") {
			s := t.inline(members[name].NewRef())
			t.hideSecret(name, s)
			required := p.Required && slices.Contains(object.Required, name)
			fields = append(fields, field{strings.Replace(nameFormat, "%s", name, 1), s, required})
		}
	}
	return fields
}

// bracketedNames matches the names under which a deepObject parameter travels.
func bracketedNames(name string) string { return "^" + regexp.QuoteMeta(name) + `(\[|$)` }

// described is a parameter's schema with the parameter's description.
func (t *translator) described(p *openapi3.Parameter) *schema {
	s := cmp.Or(t.inline(p.Schema), &schema{})
	s.Description = cmp.Or(p.Description, s.Description)
	return s
}

// text is the schema of a string, described by these sentences.
func text(sentences ...string) *schema {
	return &schema{Type: types{"string"}, Description: strings.TrimSpace(strings.Join(sentences, " "))}
}
