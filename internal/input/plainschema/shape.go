package plainschema

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	typeObject  = "object"
	typeArray   = "array"
	typeString  = "string"
	typeNumber  = "number"
	typeInteger = "integer"
	typeBoolean = "boolean"
	typeNull    = "null"
)

// shape is what a schema says of a value, with its references followed and its alternatives merged.
// Shapes share their parts, so merging makes new ones.
type shape struct {
	about
	// untyped says that any value will do. Otherwise there is a variant for each type but null.
	untyped  bool
	variants []*variant
	nullable bool
}

// about is what a schema says beside its rules.
type about struct {
	title, description string
	byDefault          jsontext.Value
	// header is the HTTP header in which MCP clients repeat the value.
	header string
}

// variant is the rules for the values of one type.
type variant struct {
	kind string
	enum []jsontext.Value
	// facets are the rules that hold no schema, such as minimum and format.
	facets members[jsontext.Value]

	items *shape

	properties members[*shape]
	required   []string
	// choices are sets of properties, of which one must be given whole.
	choices [][]string
	// others is the shape of undeclared properties, or nil if nothing is said of them.
	others *shape
	// names has the listed name of each property that hosts would refuse under its own.
	names map[string]string
}

func anyValue() *shape { return &shape{untyped: true, nullable: true} }

func ofType(kind string) *shape { return &shape{variants: []*variant{{kind: kind}}} }

// impossible reports whether no value but null can be valid.
func (s *shape) impossible() bool { return !s.untyped && len(s.variants) == 0 }

func (s *shape) variant(kind string) *variant {
	for _, v := range s.variants {
		if v.kind == kind {
			return v
		}
	}
	return nil
}

func (a about) or(b about) about {
	if a.byDefault == nil {
		a.byDefault = b.byDefault
	}
	a.title = cmp.Or(a.title, b.title)
	a.description = cmp.Or(a.description, b.description)
	a.header = cmp.Or(a.header, b.header)
	return a
}

// both is the shape of a value that must fit a and b. A nil shape says nothing.
func both(a, b *shape) *shape {
	if a == nil {
		return b
	}
	if b == nil || a == b {
		return a
	}
	s := &shape{about: a.or(b.about), untyped: a.untyped && b.untyped, nullable: a.nullable && b.nullable}
	if a.untyped || b.untyped {
		s.variants = slices.Concat(a.variants, b.variants)
		return s
	}
	for _, v := range a.variants {
		for _, w := range b.variants {
			if v.kind == w.kind || isNumeric(v.kind) && isNumeric(w.kind) {
				s.add(v.and(w))
			}
		}
	}
	return s
}

// either is the shape of a value that must fit a or b. A nil shape is no alternative.
func either(a, b *shape) *shape {
	if a == nil {
		return b
	}
	if b == nil || a == b {
		return a
	}
	s := &shape{about: a.or(b.about), untyped: a.untyped || b.untyped, nullable: a.nullable || b.nullable}
	if !s.untyped {
		for _, v := range slices.Concat(a.variants, b.variants) {
			s.add(v)
		}
	}
	return s
}

// add allows the values of one more variant.
func (s *shape) add(v *variant) {
	for i, known := range s.variants {
		if known.kind == v.kind {
			s.variants[i] = known.or(v)
			return
		}
	}
	s.variants = append(s.variants, v)
}

func isNumeric(kind string) bool { return kind == typeNumber || kind == typeInteger }

// and applies the rules of both variants. Where both have a rule of one kind, either is true, and one is kept.
func (v *variant) and(w *variant) *variant {
	result := &variant{
		kind:       v.kind,
		enum:       v.enum,
		facets:     join(v.facets, w.facets, func(first, _ jsontext.Value) jsontext.Value { return first }),
		items:      both(v.items, w.items),
		properties: join(v.properties, w.properties, both),
		required:   merged(v.required, w.required),
		choices:    v.choices,
		others:     both(v.others, w.others),
	}
	if w.kind == typeInteger {
		result.kind = typeInteger
	}
	if v.enum == nil || w.enum != nil && len(w.enum) < len(v.enum) {
		result.enum = w.enum
	}
	if v.choices == nil {
		result.choices = w.choices
	}
	return result
}

// or keeps the rules that hold for both variants, and the properties of either.
func (v *variant) or(w *variant) *variant {
	result := &variant{kind: v.kind, properties: join(v.properties, w.properties, either)}
	if v.enum != nil && w.enum != nil {
		result.enum = distinct(slices.Concat(v.enum, w.enum))
	}
	for _, facet := range v.facets {
		if bytes.Equal(facet.value, w.facets.get(facet.name)) {
			result.facets = append(result.facets, facet)
		}
	}
	if v.items != nil && w.items != nil {
		result.items = either(v.items, w.items)
	}
	if v.others != nil && w.others != nil {
		result.others = either(v.others, w.others)
	}
	for _, name := range v.required {
		if slices.Contains(w.required, name) {
			result.required = append(result.required, name)
		}
	}
	result.choices = choicesBeside(result.required, slices.Concat(v.requiredSets(), w.requiredSets()))
	return result
}

// distinct removes the values that are written twice.
func distinct(values []jsontext.Value) []jsontext.Value {
	seen := map[string]bool{}
	var kept []jsontext.Value
	for _, value := range values {
		if !seen[string(value)] {
			seen[string(value)] = true
			kept = append(kept, value)
		}
	}
	return kept
}

// requiredSets lists each least set of properties that a valid object has.
func (v *variant) requiredSets() [][]string {
	if v.choices == nil {
		return [][]string{v.required}
	}
	var sets [][]string
	for _, choice := range v.choices {
		sets = append(sets, merged(v.required, choice))
	}
	return sets
}

// maxChoices is as many as are of use in a description.
const maxChoices = 16

// choicesBeside returns what each set asks for beyond the required properties, or nil if one asks for nothing.
func choicesBeside(required []string, sets [][]string) [][]string {
	var choices [][]string
	for _, set := range sets {
		choice := slices.DeleteFunc(slices.Clone(set), func(name string) bool { return slices.Contains(required, name) })
		if len(choice) == 0 || len(choices) == maxChoices {
			return nil
		}
		if !slices.ContainsFunc(choices, func(known []string) bool { return slices.Equal(known, choice) }) {
			choices = append(choices, choice)
		}
	}
	return choices
}

// join returns the members of a and then those of b, and merges the values of a name that both have.
func join[T any](a, b members[T], merge func(T, T) T) members[T] {
	joined := slices.Clone(a)
	places := make(map[string]int, len(a))
	for i, m := range a {
		places[m.name] = i
	}
	for _, m := range b {
		if i, found := places[m.name]; found {
			joined[i].value = merge(joined[i].value, m.value)
		} else {
			joined = append(joined, m)
		}
	}
	return joined
}

// merged returns the names in a, and then the others in b.
func merged(a, b []string) []string {
	all := slices.Clone(a)
	for _, name := range b {
		if !slices.Contains(all, name) {
			all = append(all, name)
		}
	}
	return all
}
