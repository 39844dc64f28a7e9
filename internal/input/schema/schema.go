// Package schema enforces a capability's JSON Schema and says what type each
// top-level field has.
package schema

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/santhosh-tekuri/jsonschema/v5"
)

// Schema is a compiled JSON Schema. A nil Schema allows everything.
type Schema struct {
	root   *jsonschema.Schema
	fields map[string]*Field
	folded map[string]string // the fields' names, by their Fold
	// recursion is set if the schema refers to itself.
	recursion *graph
}

// Field is what the schema says about one top-level property.
type Field struct {
	// Types are the JSON types that it may have, and ItemTypes those of its items.
	Types, ItemTypes []string
	// Binary says that it is a file: raw in an upload, and base64 in JSON.
	Binary bool
}

// Compile reads a schema, in draft 2020-12 unless it names another. Formats are
// asserted, and a reference must stay inside the schema.
func Compile(source []byte) (*Schema, error) {
	root, err := compile(source)
	if err != nil {
		return nil, err
	}
	s := &Schema{root: root, fields: map[string]*Field{}, folded: map[string]string{}}
	for _, object := range alternatives(root, nil) {
		for name, property := range object.Properties {
			if s.fields[name] == nil {
				s.fields[name], s.folded[Fold(name)] = &Field{}, name
			}
			s.fields[name].learn(property)
		}
	}
	s.recursion = bound(root) // last, since it takes keywords out
	return s, nil
}

// alternatives appends the schemas that may apply to the same value as s.
func alternatives(s *jsonschema.Schema, found []*jsonschema.Schema) []*jsonschema.Schema {
	if s == nil || slices.Contains(found, s) {
		return found
	}
	found = append(found, s)
	for _, next := range slices.Concat([]*jsonschema.Schema{s.Ref, s.Then, s.Else}, s.AllOf, s.AnyOf, s.OneOf) {
		found = alternatives(next, found)
	}
	return found
}

func (f *Field) learn(property *jsonschema.Schema) {
	for _, s := range alternatives(property, nil) {
		f.Types = append(f.Types, types(s)...)
		f.Binary = f.Binary || binary(s)
		items, _ := s.Items.(*jsonschema.Schema)
		for _, item := range alternatives(s.Items2020, alternatives(items, nil)) {
			f.ItemTypes = append(f.ItemTypes, types(item)...)
			f.Binary = f.Binary || binary(item)
		}
	}
}

func binary(s *jsonschema.Schema) bool { return s.Format == "binary" || s.ContentEncoding == "base64" }

// types lists the types that a schema declares, or that its enum implies.
func types(s *jsonschema.Schema) []string {
	found := slices.Clone(s.Types)
	for _, value := range slices.Concat(s.Enum, s.Constant) {
		switch value.(type) {
		case string:
			found = append(found, "string")
		case bool:
			found = append(found, "boolean")
		case fmt.Stringer: // json.Number
			found = append(found, "number")
		}
	}
	return found
}

// Fold reduces a field's name to what a backend that ignores case compares.
func Fold(name string) string {
	return strings.Map(func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }, name)
}

// Field returns a declared top-level property, or nil.
func (s *Schema) Field(name string) *Field {
	if s == nil {
		return nil
	}
	return s.fields[name]
}

// AllowsObject reports whether an object can be valid.
func (s *Schema) AllowsObject() bool {
	return s == nil || len(s.root.Types) == 0 || slices.Contains(s.root.Types, "object")
}

// Closed reports whether only declared fields are allowed.
func (s *Schema) Closed() bool {
	return s != nil && s.root.AdditionalProperties == false && len(s.root.PatternProperties) == 0
}

// Validate returns the first few violations, or nil.
func (s *Schema) Validate(input map[string]any) []Violation {
	if s == nil {
		return nil
	}
	for name := range input {
		if declared := s.mistakenFor(name); declared != "" {
			return []Violation{{declared, "must be given under its own name, in its own letter case and without brackets"}}
		}
	}
	if s.recursion != nil && !s.recursion.affords(input) {
		return []Violation{{"", "it nests too deeply to be checked against this schema's alternatives"}}
	}
	err := s.root.Validate(input)
	if err == nil {
		return nil
	}
	if invalid, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		return violations(invalid, nil)
	}
	return []Violation{{"", err.Error()}}
}

// underscores is what PHP makes of a name.
var underscores = strings.NewReplacer(".", "_", " ", "_", "[", "_")

// mistakenFor returns the declared field that some backend would read an
// undeclared name as, unchecked, or "". Many ignore case, and Rails, PHP and
// Express read n[], n[x] or [n] as n.
func (s *Schema) mistakenFor(name string) string {
	if s.fields[name] != nil {
		return ""
	}
	if name = Fold(name); !strings.ContainsAny(name, " .[]\x00") {
		return s.folded[name]
	}
	base := strings.TrimLeft(name, " []")
	if end := strings.IndexAny(base, "[]\x00"); end >= 0 {
		base = base[:end]
	}
	return cmp.Or(s.folded[name], s.folded[base], s.folded[underscores.Replace(base)], s.folded[underscores.Replace(strings.TrimLeft(name, " "))])
}
