package openapiimport

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/jsonvalue"
	validator "github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/schema"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
)

// input builds the one object in which the gateway sees an operation's body, query and path.
type input struct {
	*translator
	// body is the schema of a body whose fields are the input's, and bodyParts all that apply to that object.
	body      *schema
	bodyParts []*schema
	// rest has the other fields.
	rest *schema
	// used holds the name of every field so far.
	used map[string]bool
}

func newInput(op *operation) *input {
	return &input{translator: newTranslator(op), body: newObject(), rest: newObject(), used: map[string]bool{}}
}

func newObject() *schema {
	return &schema{Properties: map[string]*schema{}, PatternProperties: map[string]*schema{}}
}

func (in *input) add(name string, s *schema, required bool) {
	in.hideSecret(name, s)
	in.used[name] = true
	in.rest.Properties[name] = s
	if required {
		in.rest.Required = append(in.rest.Required, name)
	}
}

// methodHasBody reports whether the gateway takes the input of such a call to belong in its body.
func (in *input) methodHasBody() bool {
	return (&pipeline.Capability{Backend: route.Route{Method: in.op.method}}).HasBody()
}

var queryName = regexp.MustCompile(`^[\pL\pN_$@][\pL\pN_$@.:<>=\[\]-]*$`)

// addQuery adds the query parameters, and returns the names that `query` must list.
func (in *input) addQuery(parameters []*openapi3.Parameter) (listed []string, err error) {
	for _, p := range parameters {
		fields, bracketed := in.textFields(p)
		if bracketed {
			in.rest.PatternProperties[bracketedNames(p.Name)] = &schema{}
		}
		for _, f := range fields {
			var problem string
			switch {
			case in.used[f.name]:
				problem = "shares its name with another input field"
			case in.methodHasBody() && !queryName.MatchString(f.name):
				problem = "has a name that a Caddyfile cannot hold"
			}
			switch {
			case problem == "":
				in.add(f.name, f.schema, f.required)
				listed = append(listed, f.name)
			case f.required:
				return nil, fmt.Errorf("the required query parameter %q %s", f.name, problem)
			default:
				in.op.notef("the query parameter %q is left out: it %s", f.name, problem)
			}
		}
	}
	if !in.methodHasBody() {
		return nil, nil
	}
	return listed, nil
}

var notInParameter = regexp.MustCompile(`[^\w-]+`)

// addSegment adds the field for a path segment that holds a template, and returns its name.
func (in *input) addSegment(segment string, p *openapi3.Parameter) string {
	written := template.FindStringSubmatch(segment)[1]
	var s *schema
	switch {
	case segment != "{"+written+"}":
		// A route's parameter is a whole segment, so {id}.json becomes one field that ends in ".json".
		literals := template.Split(segment, -1)
		for i, literal := range literals {
			literals[i] = regexp.QuoteMeta(literal)
		}
		s = text(p.Description, "Written as "+segment+".")
		s.Pattern = "^" + strings.Join(literals, ".+") + "$"
	case p.Schema == nil || p.Style != "" && p.Style != openapi3.SerializationSimple || mayBe(resolved(p.Schema), "array", "object"):
		s = text(p.Description, "Written as it stands in the URL's path.")
	default:
		s = in.described(p)
		in.addExample(p.Name, s, resolved(p.Schema), examplesOf(p))
	}

	name := cmp.Or(identifier(notInParameter.ReplaceAllString(p.Name, "_")), "id")
	for in.used[name] {
		name = "path_" + name
	}
	in.add(name, s, true)
	return name
}

// finish joins the body's fields to the others, and checks the result as the gateway will.
func (in *input) finish() ([]byte, error) {
	if in.err != nil {
		return nil, in.err
	}
	root := in.body
	if len(in.bodyParts)+len(in.rest.Properties)+len(in.rest.PatternProperties) == 0 {
		return nil, nil
	}
	if len(in.rest.Properties)+len(in.rest.PatternProperties) > 0 {
		for _, part := range in.bodyParts {
			in.admitRest(part)
		}
	}
	root.Type = types{"object"}
	maps.Copy(root.Properties, in.rest.Properties)
	maps.Copy(root.PatternProperties, in.rest.PatternProperties)
	root.Required = slices.Concat(in.rest.Required, root.Required)
	root.Defs = in.defs

	compact, err := json.Marshal(root, json.Deterministic(true))
	if err == nil {
		_, err = jsonvalue.Parse(compact)
	}
	var compiled *validator.Schema
	if err == nil {
		compiled, err = validator.Compile(compact)
	}
	if err != nil {
		return nil, errors.New(oneLine("its input schema is not valid: "+err.Error(), pipeline.MaxDescription))
	}
	if _, found := compiled.Example(); !found {
		in.op.notef(`no valid example could be made for directories: add "examples" to its input`)
	}
	return compact, nil
}

// admitRest keeps a rule that was written about the body from refusing the path and the query.
func (in *input) admitRest(part *schema) {
	part.PropertyNames, part.MaxProperties = nil, nil
	if part.AdditionalProperties == nil && part.UnevaluatedProperties == nil {
		return
	}
	for name := range in.rest.Properties {
		part.Properties[name] = &schema{}
	}
	maps.Copy(part.PatternProperties, in.rest.PatternProperties)
}
