package schema

import (
	"cmp"
	"errors"
	"iter"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v5"
)

// The validator never stops early. It keeps an error for every wrong item, and
// tries every branch of a oneOf to the bottom, so a schema that refers to itself
// can double the work with each level of input. This file bounds both.

// An input may take freeChecks, and for each of its values checksPerValue, and checksPerPart for each part of the schema.
const (
	freeChecks     = 100_000
	checksPerValue = 50
	checksPerPart  = 4
)

// inPlace lists the schemas that the validator may apply to the same value as s. Some are nil.
func inPlace(s *jsonschema.Schema) []*jsonschema.Schema {
	all := slices.Concat([]*jsonschema.Schema{s.Ref, s.RecursiveRef, s.DynamicRef, s.Not, s.If, s.Then, s.Else}, s.AllOf, s.AnyOf, s.OneOf)
	for _, dependency := range s.Dependencies {
		all = append(all, asSchema(dependency))
	}
	return slices.AppendSeq(all, maps.Values(s.DependentSchemas))
}

func asSchema(keyword any) *jsonschema.Schema {
	s, _ := keyword.(*jsonschema.Schema)
	return s
}

// node is where a schema leads the validator. It errs towards more.
type node struct {
	inPlace    []*node
	properties map[string]*node
	// plainNames has the names of the properties, by their Plain form.
	plainNames map[string]string
	// members may apply to any property, others to those not in properties, and items to any item.
	members, others, items []*node

	open bool // while its descendants are being mapped
}

// graph maps a compiled schema.
type graph struct {
	nodes     map[*jsonschema.Schema]*node
	root      *node
	recursive bool
}

func (g *graph) add(schemas ...*jsonschema.Schema) (nodes []*node) {
	for _, s := range schemas {
		if s != nil {
			nodes = append(nodes, g.node(s))
		}
	}
	return nodes
}

func (g *graph) node(s *jsonschema.Schema) *node {
	if n := g.nodes[s]; n != nil {
		g.recursive = g.recursive || n.open
		return n
	}
	n := &node{open: true, properties: map[string]*node{}, plainNames: map[string]string{}}
	g.nodes[s] = n
	for name, property := range s.Properties {
		n.properties[name] = g.node(property)
		n.plainNames[Plain(name)] = name
	}
	tuple, _ := s.Items.([]*jsonschema.Schema)
	n.inPlace = g.add(inPlace(s)...)
	n.members = g.add(append(slices.Collect(maps.Values(s.PatternProperties)), s.PropertyNames)...)
	n.others = g.add(asSchema(s.AdditionalProperties), s.UnevaluatedProperties)
	n.items = g.add(slices.Concat(tuple, s.PrefixItems, []*jsonschema.Schema{asSchema(s.Items), asSchema(s.AdditionalItems), s.Items2020, s.Contains, s.UnevaluatedItems})...)
	n.open = false
	return n
}

// bound makes the validator stop early in long arrays and objects. It returns the schema's
// graph, with which to weigh an input first if the schema refers to itself.
func bound(root *jsonschema.Schema) *graph {
	g := &graph{nodes: map[*jsonschema.Schema]*node{}}
	g.root = g.node(root)
	for s := range g.nodes {
		if strings.Contains(s.Location, "://json-schema.org/") { // a metaschema, which the whole process shares
			continue
		}
		unwrapCounts(s)
		rest := &remainder{of: s, item: s.Items2020, property: asSchema(s.AdditionalProperties), name: s.PropertyNames}
		if every := asSchema(s.Items); every != nil {
			rest.item, s.Items = every, nil
		}
		if s.Items2020, s.PropertyNames = nil, nil; rest.property != nil {
			s.AdditionalProperties = nil
		}
		if rest.item != nil || rest.property != nil || rest.name != nil {
			s.Extensions = map[string]jsonschema.ExtSchema{"remainder": rest}
		}
	}
	return g
}

// affords reports whether checking the input takes work in proportion to its size.
func (g *graph) affords(input any) bool {
	budget := freeChecks + (checksPerValue+checksPerPart*len(g.nodes))*countValues(input)
	return g.root.spend(input, 0, &budget)
}

// maxInPlace ends a chain of references that goes round without entering the value, which the validator refuses.
const maxInPlace = 1000

func (n *node) spend(value any, chain int, budget *int) bool {
	if *budget--; *budget < 0 || chain > maxInPlace {
		return false
	}
	all := func(nodes []*node, value any, chain int) bool {
		return !slices.ContainsFunc(nodes, func(next *node) bool { return !next.spend(value, chain, budget) })
	}
	switch v := value.(type) {
	case []any:
		*budget -= len(v) // the validator lists them, whatever the schema
		if slices.ContainsFunc(v, func(item any) bool { return !all(n.items, item, 0) }) {
			return false
		}
	case map[string]any:
		*budget -= len(v)
		for name, member := range v {
			declared := n.properties[name]
			if !all(n.members, member, 0) || declared == nil && !all(n.others, member, 0) || declared != nil && !declared.spend(member, 0, budget) {
				return false
			}
		}
	}
	return all(n.inPlace, value, chain+1)
}

func countValues(value any) int {
	count := 1
	switch v := value.(type) {
	case []any:
		for _, item := range v {
			count += countValues(item)
		}
	case map[string]any:
		for _, member := range v {
			count += countValues(member)
		}
	}
	return count
}

// remainder stands in for a schema's items, additionalProperties and propertyNames, and gives up once it has enough to report.
type remainder struct {
	of                   *jsonschema.Schema
	item, property, name *jsonschema.Schema
}

func (r *remainder) Validate(ctx jsonschema.ValidationContext, value any) error {
	var causes []error
	var reported []Violation
	for err := range r.verdicts(ctx, value) {
		if invalid, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
			causes = append(causes, invalid)
			if reported = violations(invalid, reported); len(reported) >= maxViolations {
				break
			}
		}
	}
	if causes == nil {
		return nil
	}
	return jsonschema.ValidationError{}.Group(ctx.Error("", ""), causes...)
}

var pointerEscapes = strings.NewReplacer("~", "~0", "/", "~1")

func (r *remainder) verdicts(ctx jsonschema.ValidationContext, value any) iter.Seq[error] {
	return func(yield func(error) bool) {
		switch v := value.(type) {
		case []any:
			for i := len(r.of.PrefixItems); r.item != nil && i < len(v); i++ {
				ctx.EvaluatedItem(i)
				if !yield(ctx.Validate(r.item, "items", v[i], strconv.Itoa(i))) {
					return
				}
			}
		case map[string]any:
			if r.name == nil && r.property == nil {
				return
			}
			for name, member := range v {
				if r.name != nil && !yield(ctx.Validate(r.name, "propertyNames", name, place(name))) {
					return
				}
				if r.property == nil || r.declares(name) {
					continue
				}
				ctx.EvaluatedProp(name)
				if !yield(ctx.Validate(r.property, "additionalProperties", member, place(name))) {
					return
				}
			}
		}
	}
}

// place is never empty, which would tell the validator that it is still at the same value.
func place(name string) string { return cmp.Or(url.PathEscape(pointerEscapes.Replace(name)), `""`) }

func (r *remainder) declares(name string) bool {
	for pattern := range r.of.PatternProperties {
		if pattern.MatchString(name) {
			return true
		}
	}
	return r.of.Properties[name] != nil
}
