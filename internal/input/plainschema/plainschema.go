// Package plainschema restates a capability's JSON Schema in the few keywords that every MCP host
// takes, and maps arguments that follow it back. The plain schema only guides a model: the full one
// is still what is enforced. internal/testbed/hostrules has each host's rules, with their sources.
package plainschema

import (
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	// maxDepth is how many levels of objects and arrays are described, the arguments themselves included.
	maxDepth = 10
	// maxParts bounds the subschemas that are written out, since references can multiply them without end.
	// A schema with more is described to a lesser depth.
	maxParts = 5000
	// maxTopParts is the bound when only the arguments themselves are described.
	maxTopParts = 100_000

	dialect = "https://json-schema.org/draft/2020-12/schema"
)

// Schema is the plain form of a tool's input schema.
type Schema struct {
	arguments *variant
	text      []byte
}

// New restates a schema that has been compiled without error, or none. The path parameters
// are required, and are strings unless the schema declares them. The files are to be given in base64.
func New(source []byte, pathParameters []string, files ...string) *Schema {
	r := newReader(source)
	arguments := r.arguments()
	for _, name := range pathParameters {
		if arguments.properties.get(name) == nil {
			arguments.properties = append(slices.Clip(arguments.properties), member[*shape]{name, ofType(typeString)})
		}
	}
	arguments.required = merged(arguments.required, pathParameters)
	arguments.names = listedNames(arguments, argumentName)

	root := r.root(arguments)
	for _, name := range files {
		if file := root.Properties.get(arguments.listedName(name)); file != nil {
			file.note("Give a file's bytes in base64.")
		}
	}
	text, _ := json.Marshal(root) // it holds only JSON that has been parsed
	return &Schema{arguments: arguments, text: text}
}

// Relist restates the schema of a tool that another server checks and runs. Properties keep their
// names, so that arguments need no mapping back. A schema that cannot be read whole is returned as it is.
func Relist(source []byte) []byte {
	r := newReader(source)
	arguments := r.arguments()
	arguments.keepNames()
	text, err := json.Marshal(r.root(arguments))
	if err != nil || r.incomplete {
		return source
	}
	return text
}

// root lists the arguments as a whole schema.
func (r *reader) root(arguments *variant) *listed {
	root := arguments.list()
	if root.Properties == nil {
		root.Properties = members[*listed]{}
	}
	// MCP's conformance suite wants a schema that names this dialect to keep its name and its definitions.
	if top := r.parseKeywords(r.document); top.Dialect == dialect {
		root.Dialect = dialect
		root.Definitions = r.definitions(top)
	}
	return root
}

// JSON returns the schema to list.
func (s *Schema) JSON() jsontext.Value { return s.text }
