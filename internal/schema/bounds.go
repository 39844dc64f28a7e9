package schema

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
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
	all := slices.Concat([]*jsonschema.Schema{s.Ref, s.RecursiveRef, s.Not, s.If, s.Then, s.Else}, s.AllOf, s.AnyOf, s.OneOf)
	if s.DynamicRef != nil {
		all = append(all, s.DynamicRef.Ref)
	}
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

func newGraph(root *jsonschema.Schema) *graph {
	g := &graph{nodes: map[*jsonschema.Schema]*node{}}
	g.root = g.node(root)
	return g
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
	n := &node{open: true, properties: map[string]*node{}}
	g.nodes[s] = n
	for name, property := range s.Properties {
		n.properties[name] = g.node(property)
	}
	tuple, _ := s.Items.([]*jsonschema.Schema)
	n.inPlace = g.add(inPlace(s)...)
	n.members = g.add(append(slices.Collect(maps.Values(s.PatternProperties)), s.PropertyNames)...)
	n.others = g.add(asSchema(s.AdditionalProperties), s.UnevaluatedProperties)
	n.items = g.add(slices.Concat(tuple, s.PrefixItems, []*jsonschema.Schema{asSchema(s.Items), asSchema(s.AdditionalItems), s.Items2020, s.Contains, s.UnevaluatedItems})...)
	n.open = false
	return n
}

// checkLoops refuses a chain of references that goes round without entering the value.
func (g *graph) checkLoops() error {
	ended := map[*node]bool{} // false while a node's chains are being followed
	var loops func(*node) bool
	loops = func(n *node) bool {
		if _, seen := ended[n]; !seen {
			ended[n] = false
			ended[n] = !slices.ContainsFunc(n.inPlace, loops)
		}
		return !ended[n]
	}
	for s, n := range g.nodes {
		if loops(n) {
			return fmt.Errorf("not a valid JSON Schema: the references from %s go round in a loop", strings.TrimPrefix(s.Location, location))
		}
	}
	return nil
}

// affords reports whether checking the input takes work in proportion to its size.
func (g *graph) affords(input any) bool {
	budget := freeChecks + (checksPerValue+checksPerPart*len(g.nodes))*countValues(input)
	return g.root.spend(input, &budget)
}

func (n *node) spend(value any, budget *int) bool {
	if *budget--; *budget < 0 {
		return false
	}
	all := func(nodes []*node, value any) bool {
		return !slices.ContainsFunc(nodes, func(next *node) bool { return !next.spend(value, budget) })
	}
	switch v := value.(type) {
	case []any:
		*budget -= len(v) // the validator may list them, whatever the schema
		if slices.ContainsFunc(v, func(item any) bool { return !all(n.items, item) }) {
			return false
		}
	case map[string]any:
		*budget -= len(v)
		for name, member := range v {
			declared := n.properties[name]
			if !all(n.members, member) || declared == nil && !all(n.others, member) || declared != nil && !declared.spend(member, budget) {
				return false
			}
		}
	}
	return all(n.inPlace, value)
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

// stopEarly hands those keywords to a remainder. The validator has already noted that they evaluate all that is left.
func stopEarly(s *jsonschema.Schema) {
	r := &remainder{of: s, item: cmp.Or(s.Items2020, asSchema(s.Items)), property: asSchema(s.AdditionalProperties), name: s.PropertyNames}
	if r.item != nil {
		s.Items, s.Items2020 = nil, nil
	}
	if r.property != nil {
		s.AdditionalProperties = nil
	}
	if s.PropertyNames = nil; cmp.Or(r.item, r.property, r.name) != nil {
		s.Extensions = append(s.Extensions, r)
	}
}

func (r *remainder) Validate(ctx *jsonschema.ValidatorContext, value any) {
	var found []*jsonschema.ValidationError
	for err := range r.verdicts(ctx, value) {
		if invalid, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
			ctx.AddErr(invalid)
			if found = faults(invalid, found); len(found) >= maxViolations {
				return
			}
		}
	}
}

func (r *remainder) verdicts(ctx *jsonschema.ValidatorContext, value any) iter.Seq[error] {
	return func(yield func(error) bool) {
		switch v := value.(type) {
		case []any:
			for i := len(r.of.PrefixItems); r.item != nil && i < len(v); i++ {
				if !yield(ctx.Validate(r.item, v[i], []string{strconv.Itoa(i)})) {
					return
				}
			}
		case map[string]any:
			for name, member := range v {
				if r.name != nil && !yield(ctx.Validate(r.name, name, []string{name})) ||
					r.property != nil && !r.declares(name) && !yield(ctx.Validate(r.property, member, []string{name})) {
					return
				}
			}
		}
	}
}

func (r *remainder) declares(name string) bool {
	for pattern := range r.of.PatternProperties {
		if pattern.MatchString(name) {
			return true
		}
	}
	return r.of.Properties[name] != nil
}
