package openapiimport

import (
	"cmp"
	"errors"
	"maps"
	"path"
	"regexp"
	"slices"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// schema is the part of JSON Schema 2020-12 that an import writes.
type schema struct {
	never bool // the schema `false`

	Ref              string  `json:"$ref,omitzero"`
	Type             types   `json:"type,omitzero"`
	Format           string  `json:"format,omitzero"`
	ContentMediaType string  `json:"contentMediaType,omitzero"`
	ContentEncoding  string  `json:"contentEncoding,omitzero"`
	Description      string  `json:"description,omitzero"`
	Deprecated       bool    `json:"deprecated,omitzero"`
	Default          any     `json:"default,omitzero"`
	Examples         []any   `json:"examples,omitempty"`
	Const            any     `json:"const,omitzero"`
	Enum             []any   `json:"enum,omitempty"`
	Minimum          any     `json:"minimum,omitzero"`
	Maximum          any     `json:"maximum,omitzero"`
	ExclusiveMinimum any     `json:"exclusiveMinimum,omitzero"`
	ExclusiveMaximum any     `json:"exclusiveMaximum,omitzero"`
	MultipleOf       any     `json:"multipleOf,omitzero"`
	MinLength        uint64  `json:"minLength,omitzero"`
	MaxLength        *uint64 `json:"maxLength,omitzero"`
	Pattern          string  `json:"pattern,omitzero"`

	PrefixItems      []*schema `json:"prefixItems,omitempty"`
	Items            *schema   `json:"items,omitzero"`
	UnevaluatedItems *schema   `json:"unevaluatedItems,omitzero"`
	Contains         *schema   `json:"contains,omitzero"`
	MinContains      *uint64   `json:"minContains,omitzero"`
	MaxContains      *uint64   `json:"maxContains,omitzero"`
	MinItems         uint64    `json:"minItems,omitzero"`
	MaxItems         *uint64   `json:"maxItems,omitzero"`
	UniqueItems      bool      `json:"uniqueItems,omitzero"`

	Properties            map[string]*schema  `json:"properties,omitempty"`
	PatternProperties     map[string]*schema  `json:"patternProperties,omitempty"`
	Required              []string            `json:"required,omitempty"`
	AdditionalProperties  *schema             `json:"additionalProperties,omitzero"`
	UnevaluatedProperties *schema             `json:"unevaluatedProperties,omitzero"`
	PropertyNames         *schema             `json:"propertyNames,omitzero"`
	MinProperties         uint64              `json:"minProperties,omitzero"`
	MaxProperties         *uint64             `json:"maxProperties,omitzero"`
	DependentRequired     map[string][]string `json:"dependentRequired,omitempty"`
	DependentSchemas      map[string]*schema  `json:"dependentSchemas,omitempty"`

	AllOf []*schema `json:"allOf,omitempty"`
	AnyOf []*schema `json:"anyOf,omitempty"`
	OneOf []*schema `json:"oneOf,omitempty"`
	Not   *schema   `json:"not,omitzero"`
	If    *schema   `json:"if,omitzero"`
	Then  *schema   `json:"then,omitzero"`
	Else  *schema   `json:"else,omitzero"`

	Defs map[string]*schema `json:"$defs,omitempty"`
}

func (s *schema) MarshalJSONTo(enc *jsontext.Encoder) error {
	if s.never {
		return enc.WriteToken(jsontext.False)
	}
	type fields schema
	return json.MarshalEncode(enc, (*fields)(s))
}

// types is the keyword "type".
type types []string

func (t types) MarshalJSONTo(enc *jsontext.Encoder) error {
	if len(t) == 1 {
		return enc.WriteToken(jsontext.String(t[0]))
	}
	return json.MarshalEncode(enc, []string(t))
}

// orNull lets s accept null as well.
func (s *schema) orNull() *schema {
	if s.Ref != "" || s.Const != nil || len(s.AllOf)+len(s.AnyOf)+len(s.OneOf) > 0 || s.Not != nil {
		return &schema{AnyOf: []*schema{s, {Type: types{"null"}}}}
	}
	if s.Type != nil && !slices.Contains(s.Type, "null") {
		s.Type = append(s.Type, "null")
	}
	if len(s.Enum) > 0 && !slices.Contains(s.Enum, nil) {
		s.Enum = append(s.Enum, nil)
	}
	return s
}

// translator rewrites the schemas of one operation, collecting those that they refer to.
type translator struct {
	op    *operation
	defs  map[string]*schema
	names map[*openapi3.Schema]string
	taken names
	err   error // the first failure
	// inUpload is set while the schemas of a multipart body are translated.
	inUpload bool
}

func newTranslator(op *operation) *translator {
	return &translator{op: op, defs: map[string]*schema{}, names: map[*openapi3.Schema]string{}, taken: names{}}
}

func (t *translator) fail(err error) { t.err = cmp.Or(t.err, err) }

// reference translates a schema, leaving a reference as one into $defs.
func (t *translator) reference(ref *openapi3.SchemaRef) *schema {
	if ref == nil || ref.Ref == "" || ref.Value == nil {
		return t.inline(ref)
	}
	name, seen := t.names[ref.Value]
	if !seen {
		name = t.taken.claim(cmp.Or(identifier(path.Base(ref.Ref)), "schema"))
		t.names[ref.Value] = name
		t.defs[name] = t.value(ref.Value, t.reference)
	}
	return nullableBeside(ref, &schema{Ref: "#/$defs/" + name})
}

// inline translates a schema, writing out the target of a reference.
func (t *translator) inline(ref *openapi3.SchemaRef) *schema {
	if ref == nil {
		return nil
	}
	return nullableBeside(ref, t.value(ref.Value, t.reference))
}

// nullableBeside honours `nullable` next to a $ref. OpenAPI 3.0 ignores it there, but its authors mean it.
func nullableBeside(ref *openapi3.SchemaRef, s *schema) *schema {
	if ref.Ref != "" {
		written, _ := ref.MarshalYAML()
		if keywords, _ := written.(map[string]any); keywords["nullable"] == true {
			return s.orNull()
		}
	}
	return s
}

// value translates from. The subschemas that apply to the same value as from go through beside.
func (t *translator) value(from *openapi3.Schema, beside func(*openapi3.SchemaRef) *schema) *schema {
	if from == nil {
		t.fail(errors.New("one of its schemas is empty or refers only to itself"))
		return &schema{}
	}
	if from.Always != nil {
		return &schema{never: !*from.Always}
	}
	t.fail(remoteError(from.Extensions))
	if from.DynamicRef != "" {
		t.op.notef("$dynamicRef is not checked; the backend must check that value")
	}
	s := &schema{
		Type: slices.Clone(from.Type.Slice()), Format: from.Format, Description: from.Description, Deprecated: from.Deprecated,
		ContentMediaType: from.ContentMediaType, ContentEncoding: from.ContentEncoding,
		Const: t.exact("const", from.Const), Enum: t.enum(from), MultipleOf: t.number("multipleOf", from.MultipleOf),
		MinLength: from.MinLength, MaxLength: from.MaxLength,

		PrefixItems: each(from.PrefixItems, t.reference), Items: t.reference(from.Items), UnevaluatedItems: t.either(from.UnevaluatedItems),
		Contains: t.reference(from.Contains), MinContains: from.MinContains, MaxContains: from.MaxContains,
		MinItems: from.MinItems, MaxItems: from.MaxItems, UniqueItems: from.UniqueItems,

		Properties: byName(from.Properties, t.reference), PatternProperties: byName(from.PatternProperties, t.reference),
		Required:             requiredInRequest(from),
		AdditionalProperties: t.either(from.AdditionalProperties), UnevaluatedProperties: t.either(from.UnevaluatedProperties),
		PropertyNames: t.reference(from.PropertyNames), MinProperties: from.MinProps, MaxProperties: from.MaxProps,
		DependentRequired: from.DependentRequired, DependentSchemas: byName(from.DependentSchemas, beside),

		AllOf: each(from.AllOf, beside), AnyOf: each(from.AnyOf, beside), OneOf: each(from.OneOf, beside),
		Not: beside(from.Not), If: beside(from.If), Then: beside(from.Then), Else: beside(from.Else),
	}
	// OpenAPI 3.1, as FastAPI writes it, marks a file by its media type alone.
	if t.inUpload && s.ContentMediaType != "" && !pipeline.IsJSON(s.ContentMediaType) && s.Format == "" {
		s.Format = "binary"
	}
	s.Minimum, s.ExclusiveMinimum = t.bounds("minimum", from.Min, from.ExclusiveMin)
	s.Maximum, s.ExclusiveMaximum = t.bounds("maximum", from.Max, from.ExclusiveMax)
	if _, err := regexp.Compile(from.Pattern); err == nil {
		s.Pattern = from.Pattern
	} else {
		t.op.notef("the pattern %q is left to the backend, since Go's regular expressions lack its syntax", from.Pattern)
	}
	// An object's default could hold a secret under any of its names.
	if _, object := from.Default.(map[string]any); !object && from.Format != "password" && !from.WriteOnly {
		s.Default = t.exact("default", from.Default)
	}
	for name, property := range s.Properties {
		t.hideSecret(name, property)
	}
	if s.AnyOf == nil && needsDiscriminator(from) {
		s.AnyOf, s.OneOf = s.OneOf, nil
	}
	if from.Nullable {
		return s.orNull()
	}
	return s
}

func (t *translator) either(from openapi3.BoolSchema) *schema {
	if from.Has != nil {
		return &schema{never: !*from.Has}
	}
	return t.reference(from.Schema)
}

var secretName = regexp.MustCompile(`(?i)(key|token|secret|passw(or)?d|passphrase|credentials?|auth(orization)?|signature)$`)

// hideSecret drops the default of a field whose name suggests a credential.
func (t *translator) hideSecret(name string, s *schema) {
	if s == nil || !secretName.MatchString(name) {
		return
	}
	s.Default = nil
	if def := t.defs[path.Base(s.Ref)]; def != nil {
		def.Default = nil
	}
	for _, part := range slices.Concat(s.AllOf, s.AnyOf, s.OneOf) {
		t.hideSecret(name, part)
	}
}

func each(refs openapi3.SchemaRefs, translate func(*openapi3.SchemaRef) *schema) (list []*schema) {
	for _, ref := range refs {
		list = append(list, translate(ref))
	}
	return list
}

// byName goes in order, so that the names in $defs are the same on every run.
func byName(refs openapi3.Schemas, translate func(*openapi3.SchemaRef) *schema) map[string]*schema {
	schemas := make(map[string]*schema, len(refs))
	for _, name := range slices.Sorted(maps.Keys(refs)) {
		schemas[name] = translate(refs[name])
	}
	return schemas
}

// bounds reads both spellings of an exclusive bound: 3.0's flag and 3.1's number.
func (t *translator) bounds(keyword string, limit *float64, exclusive openapi3.ExclusiveBound) (closed, open any) {
	if exclusive.Bool != nil && *exclusive.Bool {
		return nil, t.number(keyword, limit)
	}
	return t.number(keyword, limit), t.number(keyword, exclusive.Value)
}

func (t *translator) number(keyword string, value *float64) any {
	if value == nil {
		return nil
	}
	return t.exact(keyword, *value)
}

// exact returns a keyword's value as it was written, or nil if that is not known.
func (t *translator) exact(keyword string, value any) any {
	value, ok := t.op.doc.numbers.restore(value)
	if !ok {
		t.op.notef("a schema's %s is left to the backend, since a number in it is too long, or too close to another in the document to be told apart", keyword)
	}
	return value
}

func (t *translator) enum(from *openapi3.Schema) []any {
	allowed, _ := t.exact("enum", from.Enum).([]any)
	return allowed
}

// requiredInRequest leaves out read-only properties, which are required only in answers.
func requiredInRequest(s *openapi3.Schema) (required []string) {
	if len(s.Required) == 0 {
		return nil
	}
	omit := map[string]bool{}
	for name, property := range fieldsOf(s) {
		omit[name] = property.ReadOnly
	}
	for _, name := range s.Required {
		if !omit[name] {
			required = append(required, name)
			omit[name] = true
		}
	}
	return required
}

// needsDiscriminator reports whether only OpenAPI's discriminator keeps the
// choices of a oneOf apart. JSON Schema has none, and would refuse a value for fitting two.
func needsDiscriminator(s *openapi3.Schema) bool {
	return s.Discriminator != nil && slices.ContainsFunc(s.OneOf, func(choice *openapi3.SchemaRef) bool {
		tag := fieldsOf(resolved(choice))[s.Discriminator.PropertyName]
		return tag == nil || tag.Const == nil && len(tag.Enum) != 1
	})
}

// resolved is the schema behind ref. A missing one allows anything.
func resolved(ref *openapi3.SchemaRef) *openapi3.Schema {
	if ref == nil || ref.Value == nil {
		return &openapi3.Schema{}
	}
	return ref.Value
}

// parts lists s and the schemas that it is composed of, each once.
func parts(s *openapi3.Schema) []*openapi3.Schema {
	list, seen := []*openapi3.Schema{s}, map[*openapi3.Schema]bool{s: true}
	for i := 0; i < len(list); i++ {
		for _, ref := range slices.Concat(list[i].AllOf, list[i].AnyOf, list[i].OneOf) {
			if part := resolved(ref); !seen[part] {
				seen[part] = true
				list = append(list, part)
			}
		}
	}
	return list
}

// fieldsOf collects the properties that s or any of its parts declares.
func fieldsOf(s *openapi3.Schema) map[string]*openapi3.Schema {
	fields := map[string]*openapi3.Schema{}
	for _, part := range slices.Backward(parts(s)) {
		for name, ref := range part.Properties {
			fields[name] = resolved(ref)
		}
	}
	return fields
}

// mayBe reports whether s or any of its parts declares a value of one of these types.
func mayBe(s *openapi3.Schema, wanted ...string) bool {
	return slices.ContainsFunc(parts(s), func(part *openapi3.Schema) bool {
		return slices.ContainsFunc(wanted, part.Type.Includes) ||
			part.Type.IsEmpty() && len(part.Properties) > 0 && slices.Contains(wanted, "object")
	})
}
