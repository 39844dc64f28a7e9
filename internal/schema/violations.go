package schema

import (
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// Violation is what is wrong with one part of a value.
type Violation struct {
	Field, Message string
}

const (
	maxViolations = 20
	maxMessage    = 300
)

// violations words the first few faults in an error of the validator's.
func violations(err error) []Violation {
	invalid, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return []Violation{{"", err.Error()}}
	}
	var found []Violation
	for _, fault := range faults(invalid, nil) {
		found = append(found, Violation{clip(field(fault)), clip(explain(fault.ErrorKind))})
	}
	return found
}

func clip(text string) string { return fmt.Sprintf("%.*s", maxMessage, text) }

// faults appends an error's root causes, up to maxViolations.
func faults(e *jsonschema.ValidationError, found []*jsonschema.ValidationError) []*jsonschema.ValidationError {
	if len(e.Causes) == 0 {
		return append(found, e)
	}
	for _, cause := range e.Causes {
		if len(found) < maxViolations {
			found = faults(cause, found)
		}
	}
	return found
}

var pointerEscapes = strings.NewReplacer("~", "~0", "/", "~1")

// field is a fault's place, as a JSON pointer without its first slash.
func field(fault *jsonschema.ValidationError) string {
	path := slices.Clone(fault.InstanceLocation)
	switch k := fault.ErrorKind.(type) { // the validator files these under the parent
	case *kind.Required:
		path = append(path, k.Missing[0])
	case *kind.AdditionalProperties:
		path = append(path, k.Properties[0])
	}
	for i, name := range path {
		path[i] = pointerEscapes.Replace(name)
	}
	return strings.Join(path, "/")
}

var english = message.NewPrinter(language.English)

// explain says how to mend a fault. The library's own words are often only "got 10, want 9".
func explain(fault jsonschema.ErrorKind) string {
	number := func(relation string, limit *big.Rat) string {
		digits, _ := limit.FloatPrec()
		return "must be " + relation + " " + limit.FloatString(digits)
	}
	count := func(relation string, limit int, what string, got int) string {
		return fmt.Sprintf("must have %s %d %s, but has %d", relation, limit, what, got)
	}
	switch k := fault.(type) {
	case *kind.Type:
		return "expected " + strings.Join(k.Want, " or ") + ", but got " + k.Got
	case *kind.Minimum:
		return number(">=", k.Want)
	case *kind.Maximum:
		return number("<=", k.Want)
	case *kind.ExclusiveMinimum:
		return number(">", k.Want)
	case *kind.ExclusiveMaximum:
		return number("<", k.Want)
	case *kind.MultipleOf:
		return number("a multiple of", k.Want)
	case *kind.MinLength:
		return count("at least", k.Want, "characters", k.Got)
	case *kind.MaxLength:
		return count("at most", k.Want, "characters", k.Got)
	case *kind.MinItems:
		return count("at least", k.Want, "items", k.Got)
	case *kind.MaxItems:
		return count("at most", k.Want, "items", k.Got)
	case *kind.MinProperties:
		return count("at least", k.Want, "properties", k.Got)
	case *kind.MaxProperties:
		return count("at most", k.Want, "properties", k.Got)
	case *kind.FalseSchema:
		return "not allowed"
	case *kind.Pattern: // the library puts the text first, and a long one would crowd the reason out
		return "must match the pattern " + k.Want
	case *kind.Format:
		return fmt.Sprintf("is not a valid %s: %v", k.Want, k.Err)
	}
	return fault.LocalizedString(english)
}
