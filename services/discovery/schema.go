package discovery

import (
	"maps"
	"slices"
	"strings"
)

// schema is a JSON Schema inside the OpenAPI document. Its keywords are the
// merchant's, so no struct can list them.
type schema map[string]any

const componentsPath = "#/components/schemas/"

func reference(component string) schema { return schema{"$ref": componentsPath + component} }

// combinators hold schemas that describe the same value as their parent.
var combinators = []string{"allOf", "anyOf", "oneOf"}

func (s schema) list(keyword string) []schema {
	list, _ := s[keyword].([]schema)
	return list
}

func (s schema) properties() map[string]schema {
	properties, _ := s["properties"].(map[string]schema)
	return properties
}

func (s schema) required() []any {
	required, _ := s["required"].([]any)
	return required
}

// inline returns a copy of s whose top-level fields are all in place, not behind
// references, and can be removed without changing a component.
func inline(s schema, components map[string]schema, within []string) schema {
	s = maps.Clone(s)
	for _, keyword := range combinators {
		if parts := slices.Clone(s.list(keyword)); parts != nil {
			for i := range parts {
				parts[i] = inline(parts[i], components, within)
			}
			s[keyword] = parts
		}
	}
	if properties := s.properties(); properties != nil {
		s["properties"] = maps.Clone(properties)
	}
	ref, _ := s["$ref"].(string)
	if ref == "" || slices.Contains(within, ref) {
		return s
	}
	delete(s, "$ref")
	target := inline(components[strings.TrimPrefix(ref, componentsPath)], components, append(within, ref))
	if len(s) == 0 {
		return target
	}
	s["allOf"] = append(s.list("allOf"), target)
	return s
}

// field is a top-level property of an input.
type field struct {
	schema   schema
	required bool
}

// fields lists an inlined schema's properties. One that only some alternatives require is optional.
func (s schema) fields() map[string]field {
	fields := map[string]field{}
	add := func(name string, f field) {
		known := fields[name]
		if len(known.schema) == 0 {
			known.schema = f.schema
		}
		known.required = known.required || f.required
		fields[name] = known
	}
	for name, property := range s.properties() {
		add(name, field{schema: property})
	}
	for _, name := range s.required() {
		if name, ok := name.(string); ok {
			add(name, field{schema{}, true})
		}
	}
	for _, keyword := range combinators {
		for _, part := range s.list(keyword) {
			for name, f := range part.fields() {
				add(name, field{f.schema, f.required && keyword == "allOf"})
			}
		}
	}
	return fields
}

// remove takes a property out of an inlined schema.
func (s schema) remove(name string) {
	delete(s.properties(), name)
	if required := s.required(); required != nil {
		s["required"] = slices.DeleteFunc(slices.Clone(required), func(other any) bool { return other == name })
	}
	for _, keyword := range combinators {
		for _, part := range s.list(keyword) {
			part.remove(name)
		}
	}
}
