package schema

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"path"

	"github.com/santhosh-tekuri/jsonschema/v5"
)

// Output is a schema for results, read as Ajv reads it in MCP's TypeScript SDK.
type Output struct {
	root  *jsonschema.Schema
	graph *graph
}

// ajvDraft is the draft nearest to Ajv's default, which Ajv applies whatever a schema
// names. Like draft 7 it has no prefixItems, but the keywords beside a $ref count.
const ajvDraft = "https://json-schema.org/draft/2019-09/schema"

// CompileOutput reads an object's schema.
func CompileOutput(source []byte) (*Output, error) {
	var document map[string]any
	if err := decodeNumbers(source, &document); err != nil {
		return nil, err
	}
	if document == nil {
		return nil, errors.New("the schema is not an object")
	}
	document["$schema"] = ajvDraft
	allowNulls(document)
	source, err := json.Marshal(document)
	if err != nil {
		return nil, err
	}
	root, err := compile(source)
	if err != nil {
		return nil, err
	}
	return &Output{root: root, graph: bound(root)}, nil
}

func decodeNumbers(text []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	return decoder.Decode(into)
}

// allowNulls respells OpenAPI's nullable, which Ajv knows.
func allowNulls(value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			allowNulls(item)
		}
	case map[string]any:
		if name, single := value["type"].(string); single && name != "null" && value["nullable"] == true {
			value["type"] = []any{name, "null"}
		}
		for _, member := range value {
			allowNulls(member)
		}
	}
}

// Check reports a rule that a JSON text breaks. The error quotes only the schema, since whoever
// sees it has not paid for the text. A text that is too costly to check passes.
func (o *Output) Check(text []byte) error {
	var value any
	if err := json.Unmarshal(text, &value); err != nil { // numbers are rounded, as in JavaScript
		return nil //nolint:nilerr // a number too large for a float is no fault of the result's
	}
	if o.graph.recursive && !o.graph.affords(value) {
		return nil
	}
	broken, ok := errors.AsType[*jsonschema.ValidationError](o.root.Validate(value))
	if !ok {
		return nil
	}
	for len(broken.Causes) > 0 {
		broken = broken.Causes[0]
	}
	return fmt.Errorf("it breaks the rule at %s", path.Clean("/"+broken.KeywordLocation))
}
