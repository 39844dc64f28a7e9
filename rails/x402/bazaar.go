package x402

import (
	"net/http"
	"regexp"
	"slices"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/jsonvalue"
	jsonschema "github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/schema"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// maxListing bounds the fullest listing, which goes to the facilitator with every payment.
const maxListing = 16 << 10

// listings remembers the bazaar extensions of each route and tool. They are made on first use, so
// that a site with thousands of capabilities loads quickly, and kept by the rail, since a price that
// depends on the input makes a new offer for every call.
type listings struct{ bySubject sync.Map }

// subject is what a listing describes: a capability's route or, if it is set, its tool.
type subject struct {
	capability *pipeline.Capability
	tool       *pipeline.Tool
}

// versions are one subject's listings, from the fullest to the barest.
type versions []jsontext.Value

// within returns the fullest that fits in size bytes, or nil.
func (v versions) within(size int) jsontext.Value {
	for _, listing := range v {
		if len(listing) <= size {
			return listing
		}
	}
	return nil
}

func (l *listings) of(s subject) versions {
	found, known := l.bySubject.Load(s)
	if !known {
		found, _ = l.bySubject.LoadOrStore(s, s.listings())
	}
	return found.(versions)
}

func (s subject) listings() versions {
	if s.tool != nil {
		return toolListings(s.tool)
	}
	return routeListings(s.capability)
}

// listing is the bazaar extension: an example of a call, and a schema that the example must meet.
type listing struct {
	Info          map[string]members `json:"info"`
	Schema        schema             `json:"schema"`
	RouteTemplate string             `json:"routeTemplate,omitempty"`
}

// newRoot begins a listing's schema.
func newRoot() schema {
	root := object(members{}, "input")
	root.Keywords["$schema"] = encode("https://json-schema.org/draft/2020-12/schema")
	return root
}

// toolListings have only what is required, since a model reads a tool's challenge and pays for its length.
func toolListings(tool *pipeline.Tool) (all versions) {
	outline := parseSchema(tool.Input).outline()
	outline.Keywords = object(nil).Keywords
	for _, input := range []jsontext.Value{tool.Input, encode(outline), encode(object(nil))} {
		if !input.IsValid() { // a merchant's schema may repeat a key
			continue
		}
		call := members{"type": encode("mcp"), "toolName": encode(tool.Name), "inputSchema": input}
		root := newRoot()
		parts := members{"type": encode(members{"const": call["type"]})}
		root.Properties["input"] = encode(object(parts, "type", "toolName", "inputSchema"))
		all = append(all, encode(listing{Info: map[string]members{"input": call}, Schema: root}))
	}
	return all
}

var (
	bodyMethods     = []string{http.MethodPost, http.MethodPut, http.MethodPatch}
	listableMethods = append([]string{http.MethodGet, http.MethodHead, http.MethodDelete}, bodyMethods...)
	outsideRef      = regexp.MustCompile(`"\$(ref|id)":"[^#]`)
)

// routeListings leaves out those that a facilitator would throw away. All have the same example,
// which meets the capability's whole schema, however little of that they show.
func routeListings(c *pipeline.Capability) (all versions) {
	if !slices.Contains(listableMethods, c.Route.Method) {
		return nil
	}
	input := parseSchema(jsontext.Value(c.Input))
	output := parseSchema(jsontext.Value(c.Output))
	example, found := c.Schema().Example(c.Route.Parameters()...)
	if !found {
		// The example is then a probe, which is told the price.
		input.Required = nil
		example = map[string]any{}
		for _, name := range c.Route.Parameters() {
			example[name] = ":" + name
		}
	}
	outputExample := exampleOf(c.Output)
	outputOutline := output.outline()
	outputOutline.Required = nil

	keep := func(l listing) {
		text := encode(l)
		isShorter := len(all) == 0 || len(text) < len(all[len(all)-1])
		if isShorter && len(text) <= maxListing && l.acceptable() {
			all = append(all, text)
		}
	}
	showing := func(input, output schema, outputExample jsontext.Value) listing {
		l := listing{Info: map[string]members{}, Schema: newRoot()}
		l.describeInput(c, l.adopt(input), example)
		l.describeOutput(l.adopt(output), outputExample)
		return l
	}
	keep(showing(input, output, outputExample))
	keep(showing(input, outputOutline, nil))
	keep(showing(input, schema{}, nil))
	keep(showing(input.outline(), outputOutline, nil))
	keep(showing(input.outline(), schema{}, nil))
	keep(showing(input.outline().requiredOnly(), schema{}, nil))
	barest := showing(schema{}, schema{}, nil)
	keep(barest)
	barest.RouteTemplate = "" // a long one may be all that keeps the listing out of the header
	keep(barest)
	return all
}

// exampleOf returns a value that meets a schema, or nil.
func exampleOf(source []byte) jsontext.Value {
	compiled, err := jsonschema.Compile(source)
	if err != nil {
		return nil
	}
	value, found := compiled.ExampleValue()
	if !found {
		return nil
	}
	return jsonvalue.Append(nil, value)
}

// adopt moves a schema's definitions to the listing's root, from which references are resolved.
func (l *listing) adopt(s schema) schema {
	l.Schema.Defs = merged(s.Defs, l.Schema.Defs)
	l.Schema.OlderDefs = merged(s.OlderDefs, l.Schema.OlderDefs)
	s.Defs = nil
	s.OlderDefs = nil
	return s
}

// describeInput shares the input's schema and its example out between the path, the query and the body.
func (l *listing) describeInput(c *pipeline.Capability, input schema, example map[string]any) {
	values := members{}
	for name, value := range example {
		values[name] = jsonvalue.Append(nil, value)
	}
	call := members{"type": encode("http"), "method": encode(c.Route.Method)}
	parts := members{"type": encode(members{"const": call["type"]}), "method": encode(members{"const": call["method"]})}
	move := func(place string, names []string) {
		moved := members{}
		for _, name := range names {
			if value, given := values[name]; given {
				moved[name] = value
				delete(values, name)
			}
		}
		call[place] = encode(moved)
		parts[place] = encode(input.take(names))
	}

	if parameters := c.Route.Parameters(); len(parameters) > 0 {
		l.RouteTemplate = c.Route.Template(func(name string) string { return ":" + name })
		move("pathParams", parameters)
	}
	rest := "queryParams"
	if slices.Contains(bodyMethods, c.Route.Method) {
		if len(c.Query) > 0 {
			move("queryParams", c.Query)
		}
		call["bodyType"] = encode(bodyType(c))
		rest = "body"
	}
	if len(input.Keywords) == 0 {
		input.Keywords = object(nil).Keywords
	}
	call[rest] = encode(values)
	parts[rest] = encode(input)
	if whole := values[pipeline.BodyField]; rest == "body" && whole != nil && len(values) == 1 && c.HasWholeBody() {
		call[rest] = whole
		parts[rest] = encode(parseSchema(input.Properties[pipeline.BodyField]))
	}
	l.Info["input"] = call
	l.Schema.Properties["input"] = encode(object(parts, "type", "method"))
}

// bodyType names the capability's encoding in the extension's words.
func bodyType(c *pipeline.Capability) string {
	switch {
	case c.BodyType == pipeline.FormBody || c.BodyType == pipeline.MultipartBody:
		return "form-data"
	case pipeline.IsJSON(c.BodyType):
		return "json"
	}
	return "text"
}

// describeOutput writes a schema even if it is the empty one, since directories refuse a listing without.
func (l *listing) describeOutput(output schema, example jsontext.Value) {
	l.Schema.Properties["output"] = encode(schema{Properties: members{"example": encode(output)}})
	if example != nil {
		l.Info["output"] = members{"type": encode("json"), "example": example}
	}
}

// acceptable applies a facilitator's test: the schema refers to nothing outside, and the example meets it.
func (l *listing) acceptable() bool {
	text := encode(l.Schema)
	if outsideRef.Match(text) {
		return false
	}
	compiled, err := jsonschema.Compile(text)
	if err != nil {
		return false
	}
	info := pipeline.JSONInput(encode(l.Info))
	return info.Problem == nil && compiled.Validate(info.Fields) == nil
}
