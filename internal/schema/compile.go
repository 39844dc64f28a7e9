package schema

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

// maxParts bounds a schema's objects and booleans, each of which may be a subschema. The library searches
// those that it has met for each one that it meets, so its time grows with the square of their number.
const maxParts = 25_000

const location = "mem:///schema.json"

// binaryFormat marks a file. The library keeps only the formats that it knows.
var binaryFormat = &jsonschema.Format{Name: "binary", Validate: func(any) error { return nil }}

func compile(source []byte) (*jsonschema.Schema, error) {
	parts, err := countParts(source)
	var document any
	if err == nil {
		document, err = jsonschema.UnmarshalJSON(bytes.NewReader(source))
	}
	if err != nil {
		return nil, fmt.Errorf("the schema is not valid JSON: %w", err)
	}
	if parts > maxParts {
		return nil, fmt.Errorf("the schema has %d objects and booleans, over the limit of %d: remove unused definitions, or leave deep parts to the backend", parts, maxParts)
	}
	capCounts(document)
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft2020)
	compiler.UseLoader(nil) // the default reads files
	compiler.RegisterFormat(binaryFormat)
	compiler.AssertFormat()
	compiler.AssertContent() // or it keeps no contentEncoding
	if err := compiler.AddResource(location, document); err != nil {
		return nil, err
	}
	root, err := compiler.Compile(location)
	if outside, ok := errors.AsType[*jsonschema.LoadURLError](err); ok {
		return nil, fmt.Errorf("$ref to %s is outside the schema: copy it into $defs", outside.URL)
	}
	if unfit, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		v := violations(unfit.Err)[0]
		return nil, fmt.Errorf("not a valid JSON Schema at /%s: %s", v.Field, v.Message)
	}
	if err != nil {
		return nil, fmt.Errorf("not a valid JSON Schema: %w", err)
	}
	return root, nil
}

// countParts also refuses a repeated key, which the library would not.
func countParts(source []byte) (parts int, err error) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(source))
	for {
		token, err := decoder.ReadToken()
		switch kind := token.Kind(); {
		case kind == '{' || kind == 't' || kind == 'f':
			parts++
		case err != nil:
			return 0, err
		}
		if decoder.StackDepth() == 0 {
			return parts, nil
		}
	}
}

var countKeywords = []string{"minLength", "maxLength", "minItems", "maxItems", "minContains", "maxContains", "minProperties", "maxProperties"}

// capCounts lowers counts that stand for no limit, such as the largest uint64, which the library would wrap round.
func capCounts(part any) {
	switch part := part.(type) {
	case []any:
		for _, item := range part {
			capCounts(item)
		}
	case map[string]any:
		for name, value := range part {
			if number, ok := value.(json.Number); ok && slices.Contains(countKeywords, name) {
				if count, _ := number.Float64(); count >= math.MaxInt {
					part[name] = json.Number(strconv.Itoa(math.MaxInt))
				}
			}
			capCounts(value)
		}
	}
}

// amend sets right where the library, as compile sets it up, would judge otherwise than the specification.
func amend(s *jsonschema.Schema) {
	if s.DraftVersion >= 2019 { // from then on these only describe
		s.ContentEncoding, s.ContentMediaType, s.ContentSchema = nil, nil, nil
	}
	if email := s.Format; email != nil && email.Name == "email" {
		s.Format = &jsonschema.Format{Name: email.Name, Validate: func(value any) error {
			if text, _ := value.(string); strings.HasPrefix(text, "@") {
				return errors.New("nothing before the @")
			}
			return email.Validate(value)
		}}
	}
}
