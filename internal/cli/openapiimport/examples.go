package openapiimport

import (
	"maps"
	"regexp"
	"slices"

	"github.com/getkin/kin-openapi/openapi3"
)

// Examples are published, and they are also where documents keep keys and tokens. So only those
// that a listing needs are imported: one short value for each required field of the input itself.

const maxExampleChars = 100

// secretInText finds a credential in a URL, or a token in a well-known form.
var secretInText = regexp.MustCompile(`(?i)://[^/]*@|://.*\?|^bearer |^eyJ|^[a-z]k[_-](live|test|proj)`)

// addExample gives a field's schema the first of the document's examples that is safe to publish.
func (t *translator) addExample(name string, s *schema, from *openapi3.Schema, examples []any) {
	isHidden := func(part *openapi3.Schema) bool { return part.Format == "password" || part.WriteOnly }
	if s == nil || secretName.MatchString(name) || slices.ContainsFunc(parts(from), isHidden) {
		return
	}
	for _, example := range slices.Concat(examples, from.Examples, []any{from.Example}) {
		switch v := example.(type) {
		case string:
			if v == "" || len(v) > maxExampleChars || secretInText.MatchString(v) {
				continue
			}
		case float64:
		default:
			continue
		}
		if written, exact := t.op.doc.numbers.restore(example); exact {
			s.Examples = []any{written}
			return
		}
	}
}

// addBodyExamples does that for the body's required fields, from their own examples or the whole body's.
func (in *input) addBodyExamples(media *openapi3.MediaType) {
	fields := fieldsOf(resolved(media.Schema))
	bodies := append(listExamples(media.Example, media.Examples), resolved(media.Schema).Example)
	for _, part := range in.bodyParts {
		for _, name := range part.Required {
			if fields[name] == nil {
				continue
			}
			var examples []any
			for _, body := range bodies {
				object, _ := body.(map[string]any)
				examples = append(examples, object[name])
			}
			in.addExample(name, part.Properties[name], fields[name], examples)
		}
	}
}

// examplesOf lists a parameter's examples, and then its schema's.
func examplesOf(p *openapi3.Parameter) []any {
	from := resolved(p.Schema)
	return slices.Concat(listExamples(p.Example, p.Examples), from.Examples, []any{from.Example})
}

func listExamples(single any, named openapi3.Examples) []any {
	examples := []any{single}
	for _, name := range slices.Sorted(maps.Keys(named)) {
		if ref := named[name]; ref != nil && ref.Value != nil {
			examples = append(examples, ref.Value.Value)
		}
	}
	return examples
}
