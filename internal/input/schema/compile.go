package schema

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v5"
)

// maxParts bounds a schema's objects and booleans, each of which may be a subschema. The library searches
// those that it has met for each one that it meets, so its time grows with the square of their number.
const maxParts = 25_000

const location = "mem:///schema.json"

func compile(source []byte) (*jsonschema.Schema, error) {
	parts, err := countParts(source)
	if err != nil {
		return nil, fmt.Errorf("the schema is not valid JSON: %w", err)
	}
	if parts > maxParts {
		return nil, fmt.Errorf("the schema has %d objects and booleans, over the limit of %d: remove unused definitions, or leave deep parts to the backend", parts, maxParts)
	}
	compiler := jsonschema.NewCompiler()
	compiler.Draft = jsonschema.Draft2020
	compiler.AssertFormat = true
	compiler.Formats = timeFormats
	compiler.ExtractAnnotations = true
	compiler.LoadURL = func(url string) (io.ReadCloser, error) {
		return nil, fmt.Errorf("$ref to %s is outside the schema: copy it into $defs", url)
	}
	if err := compiler.AddResource(location, bytes.NewReader(source)); err != nil {
		return nil, err
	}
	root, err := compiler.Compile(location)
	if err != nil {
		if invalid, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
			v := violations(invalid, nil)[0]
			return nil, fmt.Errorf("not a valid JSON Schema at /%s: %s", v.Field, v.Message)
		}
		return nil, fmt.Errorf("not a valid JSON Schema: %w", errors.Unwrap(err))
	}
	return root, nil
}

// countParts also refuses a repeated key and a stray bracket at the end, which the library would not.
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
			break
		}
	}
	if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return 0, errors.New("there is more text after its end")
	}
	return parts, nil
}

// unwrapCounts mends maxima that stand for no limit, such as the largest uint64, which the library wraps round.
func unwrapCounts(s *jsonschema.Schema) {
	const none = -1
	for _, most := range []*int{&s.MaxLength, &s.MaxItems, &s.MaxContains, &s.MaxProperties} {
		*most = max(*most, none)
	}
}
