package plainschema

import (
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// keywords is one schema, in any draft, with its subschemas unread.
type keywords struct {
	Dialect     string                  `json:"$schema"`
	Definitions members[jsontext.Value] `json:"$defs"`
	Ref         string                  `json:"$ref"`

	Title       string         `json:"title"`
	Description string         `json:"description"`
	Default     jsontext.Value `json:"default"`
	Header      jsontext.Value `json:"x-mcp-header"`

	Type  jsontext.Value   `json:"type"`
	Enum  []jsontext.Value `json:"enum"`
	Const jsontext.Value   `json:"const"`

	AllOf            []jsontext.Value        `json:"allOf"`
	AnyOf            []jsontext.Value        `json:"anyOf"`
	OneOf            []jsontext.Value        `json:"oneOf"`
	Then             jsontext.Value          `json:"then"`
	Else             jsontext.Value          `json:"else"`
	DependentSchemas members[jsontext.Value] `json:"dependentSchemas"`

	Items       jsontext.Value   `json:"items"`
	PrefixItems []jsontext.Value `json:"prefixItems"`

	Properties           members[jsontext.Value] `json:"properties"`
	Required             []string                `json:"required"`
	AdditionalProperties jsontext.Value          `json:"additionalProperties"`
	PatternProperties    jsontext.Value          `json:"patternProperties"`

	Rest map[string]jsontext.Value `json:",embed"`
}

// parseKeywords finds none in true, in false and in no schema.
func (r *reader) parseKeywords(schema jsontext.Value) *keywords {
	k := new(keywords)
	if schema.Kind() != 't' && json.Unmarshal(schema, k) != nil {
		r.incomplete = true
	}
	return k
}

var numberFacets = []string{"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}

// facetsOf names the facets that apply to each type.
var facetsOf = map[string][]string{
	typeString:  {"format", "pattern", "minLength", "maxLength", "contentEncoding", "contentMediaType"},
	typeNumber:  numberFacets,
	typeInteger: numberFacets,
	typeArray:   {"minItems", "maxItems", "uniqueItems"},
	typeObject:  {"minProperties", "maxProperties"},
}

// reader turns the schemas of one document into shapes.
type reader struct {
	document jsontext.Value
	// containers has the members of each object or array that a reference has led through, by its pointer.
	containers map[string]map[string]jsontext.Value
	// following has the references that lead to the schema being read.
	following []string
	// budget is how many more schemas may be read.
	budget int
	// incomplete says that a schema was malformed, or that a reference led to none.
	incomplete bool
}

func newReader(document []byte) *reader {
	return &reader{document: document, containers: map[string]map[string]jsontext.Value{}}
}

// arguments reads the whole document as an object, as deeply as the budget allows.
func (r *reader) arguments() *variant {
	var root *shape
	for depth := maxDepth; depth > 0; depth-- {
		r.budget = maxParts
		if depth == 1 {
			r.budget = maxTopParts
		}
		root = r.follow("#", ofType(typeObject), depth)
		if r.budget >= 0 {
			break
		}
	}
	arguments := variant{kind: typeObject}
	if found := root.variant(typeObject); found != nil {
		arguments = *found
	}
	arguments.enum = nil
	return &arguments
}

// definitions lists the document's own definitions, each to one level, since nothing refers to them any more.
func (r *reader) definitions(top *keywords) members[*listed] {
	r.budget = maxParts
	var definitions members[*listed]
	for _, definition := range top.Definitions {
		if s := r.read(definition.value, nil, 1); !s.impossible() {
			definitions = append(definitions, member[*listed]{definition.name, s.list()})
		}
	}
	return definitions
}

// read returns the shape of a value that must fit a schema, and what is already known of it, if anything.
// It describes that many levels of objects and arrays.
func (r *reader) read(schema jsontext.Value, known *shape, depth int) *shape {
	r.budget--
	if r.budget < 0 {
		return both(known, anyValue())
	}
	if schema.Kind() == 'f' {
		return new(shape)
	}
	k := r.parseKeywords(schema)
	s := both(known, r.own(k, depth))
	if k.Ref != "" {
		s = r.follow(k.Ref, s, depth)
	}
	for _, part := range k.AllOf {
		s = r.read(part, s, depth)
	}
	s = r.alternatives(k.AnyOf, s, depth)
	s = r.alternatives(k.OneOf, s, depth)

	// A schema that applies only at times can still declare properties.
	conditional := []jsontext.Value{k.Then, k.Else}
	for _, dependent := range k.DependentSchemas {
		conditional = append(conditional, dependent.value)
	}
	for _, part := range conditional {
		if part != nil {
			s = either(s, r.read(part, s, depth))
		}
	}
	return s
}

func (r *reader) alternatives(schemas []jsontext.Value, known *shape, depth int) *shape {
	if len(schemas) == 0 {
		return known
	}
	var s *shape
	for _, schema := range schemas {
		s = either(s, r.read(schema, known, depth))
	}
	return s
}

// follow reads the schema that a reference names. Inside itself, a schema is described by its type alone.
func (r *reader) follow(ref string, known *shape, depth int) *shape {
	if first := slices.Index(r.following, ref); first >= 0 {
		if slices.Contains(r.following[first+1:], ref) {
			return known
		}
		depth = 0
	}
	r.following = append(r.following, ref)
	s := r.read(r.resolve(ref), known, depth)
	r.following = r.following[:len(r.following)-1]
	return s
}

// resolve returns what a JSON pointer into the document names, and nil for any other reference.
func (r *reader) resolve(ref string) jsontext.Value {
	fragment, isLocal := strings.CutPrefix(ref, "#")
	pointer, err := url.PathUnescape(fragment)
	if !isLocal || err != nil || !jsontext.Pointer(pointer).IsValid() {
		return nil
	}
	value := r.document
	var place jsontext.Pointer
	for token := range jsontext.Pointer(pointer).Tokens() {
		if r.containers[string(place)] == nil {
			r.containers[string(place)] = children(value)
		}
		value = r.containers[string(place)][token]
		place = place.AppendToken(token)
	}
	return value
}

// children returns an object's members by name, or an array's items by index.
func children(container jsontext.Value) map[string]jsontext.Value {
	found := map[string]jsontext.Value{}
	var items []jsontext.Value
	if json.Unmarshal(container, &items) != nil {
		_ = json.Unmarshal(container, &found) // any other value has no children
	}
	for i, item := range items {
		found[strconv.Itoa(i)] = item
	}
	return found
}

// own is what a schema says without the schemas that it applies to the same value.
func (r *reader) own(k *keywords, depth int) *shape {
	s := &shape{about: about{title: k.Title, description: k.Description, byDefault: k.Default}}
	_ = json.Unmarshal(k.Header, &s.header) // mostly absent
	if k.Const != nil {
		k.Enum = []jsontext.Value{k.Const}
	}
	kinds := k.kinds()
	s.untyped = kinds == nil
	s.nullable = k.Type == nil && k.Enum == nil
	for _, kind := range kinds {
		enum := slices.DeleteFunc(slices.Clone(k.Enum), func(value jsontext.Value) bool { return !hasType(value, kind) })
		switch {
		case k.Enum != nil && len(enum) == 0:
		case kind == typeNull:
			s.nullable = true
		default:
			v := r.variant(k, kind, depth)
			v.enum = enum
			s.variants = append(s.variants, v)
		}
	}
	return s
}

// kinds returns the types that a schema names, or else those that its keywords are about.
func (k *keywords) kinds() []string {
	var one string
	var several []string
	switch {
	case json.Unmarshal(k.Type, &one) == nil:
		return []string{one}
	case json.Unmarshal(k.Type, &several) == nil:
		return several
	case k.Enum != nil:
		return []string{typeString, typeNumber, typeBoolean, typeObject, typeArray, typeNull}
	case k.Properties != nil || k.Required != nil || k.AdditionalProperties != nil:
		return []string{typeObject}
	case k.Items != nil || k.PrefixItems != nil:
		return []string{typeArray}
	}
	return nil
}

func hasType(value jsontext.Value, kind string) bool {
	switch value.Kind() {
	case '"':
		return kind == typeString
	case '0':
		return isNumeric(kind)
	case 't', 'f':
		return kind == typeBoolean
	case '{':
		return kind == typeObject
	case '[':
		return kind == typeArray
	}
	return kind == typeNull
}

func (r *reader) variant(k *keywords, kind string, depth int) *variant {
	v := &variant{kind: kind}
	for _, name := range facetsOf[kind] {
		if value := k.Rest[name]; value != nil {
			v.facets = append(v.facets, member[jsontext.Value]{name, value})
		}
	}
	if depth == 0 {
		return v
	}
	switch kind {
	case typeArray:
		for _, item := range k.itemSchemas() {
			v.items = either(v.items, r.read(item, nil, depth-1))
		}
	case typeObject:
		v.required = k.Required
		for _, property := range k.Properties {
			v.properties = append(v.properties, member[*shape]{property.name, r.read(property.value, nil, depth-1)})
		}
		if k.AdditionalProperties != nil && k.PatternProperties == nil {
			v.others = r.read(k.AdditionalProperties, nil, depth-1)
		}
	}
	return v
}

// itemSchemas returns the schema of each place in a tuple, and that of all other items.
func (k *keywords) itemSchemas() []jsontext.Value {
	var tuple []jsontext.Value
	if json.Unmarshal(k.Items, &tuple) == nil { // as drafts before 2020-12 write it
		return tuple
	}
	if k.Items == nil {
		return k.PrefixItems
	}
	return append(k.PrefixItems, k.Items)
}
