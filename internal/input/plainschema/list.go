package plainschema

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// listed is a plain schema. It has either one type, or alternatives that each have one.
type listed struct {
	Dialect string    `json:"$schema,omitzero"`
	AnyOf   []*listed `json:"anyOf,omitzero"`

	Type        string         `json:"type,omitzero"`
	Title       string         `json:"title,omitzero"`
	Description string         `json:"description,omitzero"`
	Default     jsontext.Value `json:"default,omitzero"`
	Header      string         `json:"x-mcp-header,omitzero"`
	Enum        []string       `json:"enum,omitzero"`
	// Facets is an object whose members are written among the other keywords.
	Facets jsontext.Value `json:",embed"`

	Items      *listed          `json:"items,omitzero"`
	Properties members[*listed] `json:"properties,omitzero"`
	Required   []string         `json:"required,omitzero"`
	// Others is false, or a schema.
	Others any `json:"additionalProperties,omitzero"`

	Definitions members[*listed] `json:"$defs,omitzero"`
}

// note adds a sentence to the description, which is where a rule goes that some host has no keyword for.
func (l *listed) note(format string, args ...any) {
	if len(l.AnyOf) > 0 {
		l = l.AnyOf[0]
	}
	l.Description = strings.TrimSpace(l.Description + "\n" + fmt.Sprintf(format, args...))
}

// anyItem is listed for an array's items if nothing is known of them.
var anyItem = &shape{variants: []*variant{{kind: typeString}, {kind: typeNumber}, {kind: typeBoolean}, {kind: typeObject}}}

// list writes a shape that is not impossible.
func (s *shape) list() *listed {
	variants := s.variants
	if s.untyped {
		variants = append(slices.Clip(anyItem.variants), &variant{kind: typeArray})
	}
	alternatives := make([]*listed, len(variants))
	for i, v := range variants {
		alternatives[i] = v.list()
		if s.byDefault != nil && hasType(s.byDefault, v.kind) {
			alternatives[i].Default = s.byDefault
		}
	}
	// Gemini takes no keyword beside anyOf, so the first alternative speaks for all.
	first := alternatives[0]
	first.Title = s.title
	first.Description = strings.TrimSpace(s.description + "\n" + first.Description)
	if len(alternatives) > 1 {
		return &listed{AnyOf: alternatives}
	}
	first.Header = s.header
	return first
}

func (v *variant) list() *listed {
	l := &listed{Type: v.kind}
	v.listEnum(l)
	v.listFacets(l)
	switch v.kind {
	case typeArray:
		items := v.items
		if items == nil || items.impossible() {
			items = anyItem
		}
		l.Items = items.list()
	case typeObject:
		v.listProperties(l)
	}
	return l
}

func (v *variant) listEnum(l *listed) {
	if v.enum == nil {
		return
	}
	var written, texts []string
	for _, value := range v.enum {
		text, _ := jsontext.AppendUnquote(nil, value) // only a string's is used
		texts = append(texts, string(text))
		written = append(written, string(value))
	}
	// Gemini's enums hold only strings, and no empty one.
	if v.kind == typeString && !slices.Contains(texts, "") {
		l.Enum = texts
		return
	}
	l.note("One of: %s.", strings.Join(written, ", "))
}

func (v *variant) listFacets(l *listed) {
	var kept members[jsontext.Value]
	for _, facet := range v.facets {
		if everyHostTakes(facet.name, facet.value) {
			kept = append(kept, facet)
		} else {
			l.note("%s: %s", facet.name, facet.value)
		}
	}
	l.Facets, _ = json.Marshal(kept) // the values have been parsed
}

// goSyntax finds what Go's regular expressions have, and JavaScript's or Python's do not.
var goSyntax = regexp.MustCompile(`\\[pPzAQ]|\\x\{|\(\?[^:]|\[:`)

func everyHostTakes(facet string, value jsontext.Value) bool {
	switch facet {
	case "minimum", "maximum":
		return true
	case "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties":
		_, err := strconv.ParseInt(string(value), 10, 32)
		return err == nil
	case "pattern":
		return !goSyntax.Match(value)
	case "format":
		return string(value) == `"date-time"`
	}
	return false
}

func (v *variant) listProperties(l *listed) {
	if v.names == nil {
		v.names = listedNames(v, propertyName)
	}
	for _, property := range v.named() {
		if property.value.impossible() {
			continue
		}
		name := v.listedName(property.name)
		schema := property.value.list()
		if name != property.name {
			schema.note("The API calls it %s", property.name)
		}
		l.Properties = append(l.Properties, member[*listed]{name, schema})
		if slices.Contains(v.required, property.name) {
			l.Required = append(l.Required, name)
		}
	}

	var choices []string
	for _, choice := range v.choices {
		names := make([]string, len(choice))
		for i, name := range choice {
			names[i] = v.listedName(name)
		}
		choices = append(choices, strings.Join(names, " and "))
	}
	if choices != nil {
		l.note("Give %s.", strings.Join(choices, ", or "))
	}

	switch {
	case v.others == nil || v.others.untyped:
	case v.others.impossible():
		l.Others = false
	default:
		l.Others = v.others.list()
	}
}

// named returns the declared properties, and those that are required without being declared.
func (v *variant) named() members[*shape] {
	var required members[*shape]
	for _, name := range merged(v.required, slices.Concat(v.choices...)) {
		required = append(required, member[*shape]{name, anyValue()})
	}
	return join(v.properties, required, func(declared, _ *shape) *shape { return declared })
}
