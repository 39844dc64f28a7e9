package plainschema

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	// argumentName is Gemini's rule for a function's parameters, which is the strictest.
	argumentName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,63}$`)
	// propertyName is Claude's rule, which is kept at every depth.
	propertyName = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,64}$`)

	comparisons = strings.NewReplacer("<=", "_lte", ">=", "_gte", "<", "_lt", ">", "_gt", "!", "_not")
	notInName   = regexp.MustCompile(`[^A-Za-z0-9_]+`)
)

// maxStem leaves room in a name for a number that tells it from another.
const maxStem = 56

// listedNames gives a new name to each of an object's properties that breaks the rule.
func listedNames(object *variant, rule *regexp.Regexp) map[string]string {
	taken := map[string]bool{}
	var refused []string
	for _, property := range object.named() {
		taken[property.name] = true
		if !rule.MatchString(property.name) {
			refused = append(refused, property.name)
		}
	}
	slices.Sort(refused) // so that no name depends on the schema's order
	names := make(map[string]string, len(refused))
	for _, name := range refused {
		stem := respell(name)
		listed := stem
		for n := 2; taken[listed]; n++ {
			listed = fmt.Sprintf("%s_%d", stem, n)
		}
		taken[listed] = true
		names[name] = listed
	}
	return names
}

// respell makes filter_city of filter[city], and SentAt_lt of SentAt<.
func respell(name string) string {
	stem := strings.Trim(notInName.ReplaceAllString(comparisons.Replace(name), "_"), "_")
	if stem == "" || stem[0] <= '9' {
		stem = "_" + stem
	}
	return stem[:min(len(stem), maxStem)]
}

func (v *variant) listedName(name string) string {
	if listed, renamed := v.names[name]; renamed {
		return listed
	}
	return name
}

// keepNames has every property listed under its own name, at any depth.
func (v *variant) keepNames() {
	if v.names != nil { // shapes share their parts
		return
	}
	v.names = map[string]string{}
	parts := []*shape{v.items, v.others}
	for _, property := range v.properties {
		parts = append(parts, property.value)
	}
	for _, part := range parts {
		if part == nil {
			continue
		}
		for _, inner := range part.variants {
			inner.keepNames()
		}
	}
}
