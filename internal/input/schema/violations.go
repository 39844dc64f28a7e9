package schema

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v5"
)

// Violation is what is wrong with one part of a value.
type Violation struct {
	Field, Message string
}

const (
	maxViolations = 20
	maxMessage    = 300
)

// aboutProperty finds the first property in the messages that the validator files under its parent.
var aboutProperty = regexp.MustCompile(`^(?:missing properties:|additionalProperties) '([^']*)'`)

func violations(e *jsonschema.ValidationError, found []Violation) []Violation {
	if len(e.Causes) == 0 {
		clip := func(text string) string { return fmt.Sprintf("%.*s", maxMessage, text) }
		field, _ := url.PathUnescape(e.InstanceLocation) // the validator has escaped it
		if name := aboutProperty.FindStringSubmatch(e.Message); name != nil {
			field += "/" + pointerEscapes.Replace(name[1])
		}
		return append(found, Violation{clip(strings.TrimPrefix(field, "/")), clip(e.Message)})
	}
	for _, cause := range e.Causes {
		if len(found) < maxViolations {
			found = violations(cause, found)
		}
	}
	return found
}
