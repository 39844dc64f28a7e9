package schema

import (
	"encoding/json"
	"iter"
	"maps"
	"math/big"
	"slices"
	"strconv"

	"github.com/santhosh-tekuri/jsonschema/v5"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/jsonvalue"
)

// The search for an example gives up past these limits.
const (
	maxExampleSteps    = 2000
	maxExampleDepth    = 12
	maxExampleItems    = 100
	maxOptionalMembers = 4
)

// Example makes up a valid input with the required fields and those that are named, or reports
// that it found none. It prefers the schema's own const, examples, default and enum.
func (s *Schema) Example(names ...string) (map[string]any, bool) {
	wanted := &jsonschema.Schema{Types: []string{"object"}, Required: names, MinLength: -1, MaxLength: -1}
	var rules []*jsonschema.Schema
	if s != nil {
		rules = append(rules, s.root)
	}
	hasNames := func(value any) bool {
		object, isObject := value.(map[string]any)
		isMissing := func(name string) bool { return object[name] == nil }
		return isObject && !slices.ContainsFunc(names, isMissing) && s.Validate(object) == nil
	}
	value, found := new(search).among(append(rules, wanted), nil, 0, hasNames)
	object, _ := value.(map[string]any)
	return object, found
}

// ExampleValue is Example for a schema that may describe a value of any type.
func (s *Schema) ExampleValue() (any, bool) {
	return new(search).value([]*jsonschema.Schema{s.root}, 0)
}

// search proposes values, and lets the validator judge them.
type search struct{ steps int }

// value finds one that meets all the rules.
func (f *search) value(rules []*jsonschema.Schema, depth int) (any, bool) {
	return f.among(rules, nil, depth, func(value any) bool { return meets(rules, value) })
}

func meets(rules []*jsonschema.Schema, value any) bool {
	return !slices.ContainsFunc(rules, func(rule *jsonschema.Schema) bool { return rule.Validate(value) != nil })
}

// among adds the pending rules to those that are known to apply, and tries each way through their alternatives.
func (f *search) among(pending, known []*jsonschema.Schema, depth int, accept func(any) bool) (any, bool) {
	f.steps++
	if f.steps > maxExampleSteps || depth > maxExampleDepth {
		return nil, false
	}
	if len(pending) == 0 {
		return f.propose(known, depth, accept)
	}
	rule, rest := pending[0], pending[1:]
	if rule == nil || slices.Contains(known, rule) {
		return f.among(rest, known, depth, accept)
	}
	known = append(slices.Clip(known), rule)
	rest = slices.Concat([]*jsonschema.Schema{rule.Ref}, rule.AllOf, rest)
	for _, one := range orNone(rule.OneOf) {
		for _, some := range orNone(rule.AnyOf) {
			// An example may happen to meet a condition, or to fail it, and then needs that branch too.
			for _, branch := range slices.Compact([]*jsonschema.Schema{nil, rule.Then, rule.Else}) {
				chosen := []*jsonschema.Schema{one, some, branch}
				chosen = slices.DeleteFunc(chosen, func(s *jsonschema.Schema) bool { return s == nil })
				if value, found := f.among(append(chosen, rest...), known, depth, accept); found {
					return value, true
				}
			}
		}
	}
	return nil, false
}

func orNone(choices []*jsonschema.Schema) []*jsonschema.Schema {
	if len(choices) == 0 {
		return []*jsonschema.Schema{nil}
	}
	return choices
}

// propose tries the values that the rules give, and then makes up some of each type that they allow.
func (f *search) propose(rules []*jsonschema.Schema, depth int, accept func(any) bool) (any, bool) {
	var given []any
	var kinds []string
	for _, rule := range rules {
		given = slices.Concat(given, rule.Constant, rule.Examples, []any{rule.Default}, rule.Enum)
		kinds = append(kinds, rule.Types...)
		if len(rule.Properties)+len(rule.Required) > 0 {
			kinds = append(kinds, "object")
		}
	}
	for _, value := range given {
		if !isBlank(value) && accept(value) {
			return value, true
		}
	}
	if kinds == nil {
		kinds = []string{"string"}
	}
	for _, kind := range []string{"object", "array", "string", "integer", "number", "boolean", "null"} {
		if !slices.Contains(kinds, kind) {
			continue
		}
		for value := range f.makeUp(kind, rules, depth) {
			if accept(value) {
				return value, true
			}
		}
	}
	return nil, false
}

// isBlank reports whether a value would vanish from a path or a query.
func isBlank(value any) bool {
	items, isArray := value.([]any)
	return value == nil || value == "" || isArray && len(items) == 0
}

func (f *search) makeUp(kind string, rules []*jsonschema.Schema, depth int) iter.Seq[any] {
	switch kind {
	case "object":
		return f.objects(rules, depth)
	case "array":
		return slices.Values(f.arrays(rules, depth))
	case "string":
		return slices.Values(texts(rules))
	case "integer", "number":
		return slices.Values(numbers(rules))
	case "boolean":
		return slices.Values([]any{false, true})
	}
	return slices.Values([]any{nil})
}

// objects proposes one with the required members, and then adds one optional member after
// another, since it may need more members, or one that tells two alternatives apart.
func (f *search) objects(rules []*jsonschema.Schema, depth int) iter.Seq[any] {
	var required, optional []string
	for _, rule := range rules {
		required = append(required, rule.Required...)
		optional = append(optional, slices.Sorted(maps.Keys(rule.Properties))...)
	}
	for _, rule := range rules {
		for _, name := range required {
			required = append(required, rule.DependentRequired[name]...)
		}
	}
	optional = slices.DeleteFunc(optional, func(name string) bool { return slices.Contains(required, name) })
	optional = append(optional, exampleText) // for an object that declares no members

	return func(yield func(any) bool) {
		object := map[string]any{}
		for _, name := range required {
			value, found := f.value(memberRules(rules, name), depth+1)
			if !found {
				return
			}
			object[name] = value
		}
		if !yield(object) {
			return
		}
		for _, name := range optional[:min(len(optional), maxOptionalMembers)] {
			value, found := f.value(memberRules(rules, name), depth+1)
			if !found {
				continue
			}
			object[name] = value
			if !yield(object) {
				return
			}
		}
	}
}

func memberRules(rules []*jsonschema.Schema, name string) (members []*jsonschema.Schema) {
	for _, rule := range rules {
		if declared := rule.Properties[name]; declared != nil {
			members = append(members, declared)
		} else if other := remainderOf(rule).property; other != nil {
			members = append(members, other)
		}
	}
	return members
}

// remainderOf returns the keywords that bound has taken out of a rule.
func remainderOf(rule *jsonschema.Schema) remainder {
	if rest, taken := rule.Extensions["remainder"].(*remainder); taken {
		return *rest
	}
	return remainder{}
}

// arrays prefers one item to none, which a query cannot carry.
func (f *search) arrays(rules []*jsonschema.Schema, depth int) []any {
	length := 1
	for _, rule := range rules {
		length = max(length, min(rule.MinItems, maxExampleItems))
	}
	items := []any{}
	used := map[string]bool{}
	for i := range length {
		var itemRules []*jsonschema.Schema
		mustDiffer := false
		for _, rule := range rules {
			mustDiffer = mustDiffer || rule.UniqueItems
			if i < len(rule.PrefixItems) {
				itemRules = append(itemRules, rule.PrefixItems[i])
			} else if every := remainderOf(rule).item; every != nil {
				itemRules = append(itemRules, every)
			}
		}
		item, found := f.among(itemRules, nil, depth+1, func(item any) bool {
			text := string(jsonvalue.Append(nil, item))
			if mustDiffer && used[text] || !meets(itemRules, item) {
				return false
			}
			used[text] = true
			return true
		})
		if !found {
			break
		}
		items = append(items, item)
	}
	return []any{items, []any{}}
}

// numbers proposes small ones, and then those at and beside each bound.
func numbers(rules []*jsonschema.Schema) []any {
	one := big.NewRat(1, 1)
	step := one
	var bounds []*big.Rat
	for _, rule := range rules {
		bounds = append(bounds, rule.Minimum, rule.ExclusiveMinimum, rule.Maximum, rule.ExclusiveMaximum)
		if rule.MultipleOf != nil {
			step = rule.MultipleOf
		}
	}
	bounds = slices.DeleteFunc(bounds, func(bound *big.Rat) bool { return bound == nil })

	proposed := []*big.Rat{one, step}
	for _, bound := range bounds {
		steps := new(big.Rat).Quo(bound, step)
		floor := new(big.Rat).SetInt(new(big.Int).Div(steps.Num(), steps.Denom()))
		floor.Mul(floor, step)
		proposed = append(proposed, bound, floor, new(big.Rat).Add(floor, step), new(big.Rat).Sub(floor, step))
	}
	if len(bounds) > 1 {
		sum := new(big.Rat).Add(bounds[0], bounds[1])
		proposed = append(proposed, sum.Mul(sum, big.NewRat(1, 2)))
	}

	var values []any
	for _, number := range proposed {
		decimals, _ := number.FloatPrec()
		values = append(values, json.Number(number.FloatString(decimals)))
	}
	for n := range 10 { // for the items of an array, which may have to differ
		values = append(values, json.Number(strconv.Itoa(n)))
	}
	return values
}
