package x402

import (
	"cmp"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	jsonschema "github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/schema"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// listings remembers the bazaar extensions of each route and tool. They are made on first use, so
// that a site with thousands of capabilities loads quickly, and kept by the rail, since a price that
// depends on the input makes a new offer for every call.
type listings struct{ bySubject sync.Map }

// subject is what a listing describes: a capability's route or, if it is set, its tool.
type subject struct {
	capability *pipeline.Capability
	tool       *pipeline.Tool
}

// within returns the subject's fullest listing that fits in size bytes, or nil.
func (l *listings) within(size int, of subject) []byte {
	versions, known := l.bySubject.Load(of)
	if !known {
		versions, _ = l.bySubject.LoadOrStore(of, of.listings())
	}
	for _, listing := range versions.([][]byte) {
		if len(listing) <= size {
			return listing
		}
	}
	return nil
}

// listings returns them from the fullest to the barest, without those that a facilitator would throw away.
func (of subject) listings() (versions [][]byte) {
	if tool := of.tool; tool != nil {
		for _, input := range []jsontext.Value{tool.Input, encode(parseSchema(tool.Input).outline()), encode(object(nil))} {
			if input.IsValid() { // a merchant's schema may repeat a key
				versions = append(versions, encode(newToolListing(tool.Name, input)))
			}
		}
		return versions
	}
	c := of.capability
	if !slices.Contains(listableMethods, c.Route.Method) {
		return nil
	}
	input, output := parseSchema(jsontext.Value(c.Input)), parseSchema(jsontext.Value(c.Output))
	for _, l := range []listing{
		newListing(c, input, output),
		newListing(c, input, schema{}),
		newListing(c, input.outline(), schema{}),
		newListing(c, schema{}, schema{}),
	} {
		if l.acceptable() {
			versions = append(versions, encode(l))
		}
	}
	return versions
}

var (
	bodyMethods     = []string{http.MethodPost, http.MethodPut, http.MethodPatch}
	listableMethods = append([]string{http.MethodGet, http.MethodHead, http.MethodDelete}, bodyMethods...)
	routeParameter  = regexp.MustCompile(`\{([\w-]+)(\.\.\.)?\}`)
	outsideRef      = regexp.MustCompile(`"\$(ref|id)":"[^#]`)
)

// listing is the bazaar extension: an example of a call, and a schema that the example must meet.
type listing struct {
	Info          map[string]members `json:"info"`
	Schema        schema             `json:"schema"`
	RouteTemplate string             `json:"routeTemplate,omitempty"`
}

type members = map[string]jsontext.Value

// schema is the part of JSON Schema that a listing rearranges. Other keywords pass through.
type schema struct {
	Properties members  `json:"properties,omitempty"`
	Required   []string `json:"required,omitempty"`
	Defs       members  `json:"$defs,omitempty"`
	OlderDefs  members  `json:"definitions,omitempty"`
	Keywords   members  `json:",embed"`
}

func parseSchema(raw jsontext.Value) (s schema) {
	if err := json.Unmarshal(raw, &s); err != nil {
		return schema{} // absent, or the schema "true"
	}
	delete(s.Keywords, "$id")
	delete(s.Keywords, "$schema")
	return s
}

func object(properties members, required ...string) schema {
	return schema{Properties: properties, Required: required, Keywords: members{"type": encode("object")}}
}

// newRoot begins a listing's schema.
func newRoot() schema {
	root := object(members{}, "input")
	root.Keywords["$schema"] = encode("https://json-schema.org/draft/2020-12/schema")
	return root
}

// newToolListing has only what is required, since a model reads a tool's challenge and pays for its length.
func newToolListing(name string, input jsontext.Value) listing {
	call, root := members{"type": encode("mcp"), "toolName": encode(name), "inputSchema": input}, newRoot()
	root.Properties["input"] = encode(object(members{"type": encode(members{"const": call["type"]})}, "type", "toolName", "inputSchema"))
	return listing{Info: map[string]members{"input": call}, Schema: root}
}

func newListing(c *pipeline.Capability, input, output schema) listing {
	root := newRoot()
	// References are resolved from the listing's root, so definitions move there.
	root.Defs, root.OlderDefs = merged(output.Defs, input.Defs), merged(output.OlderDefs, input.OlderDefs)
	input.Defs, input.OlderDefs, output.Defs, output.OlderDefs = nil, nil, nil, nil

	l := listing{Schema: root}
	call := members{"type": encode("http"), "method": encode(c.Route.Method)}
	parts := members{"type": encode(members{"const": call["type"]}), "method": encode(members{"const": call["method"]})}
	add := func(place string, s schema) {
		parts[place], call[place] = encode(s), s.example(root, 0)
	}
	if parameters := c.Route.Parameters(); len(parameters) > 0 {
		l.RouteTemplate = routeParameter.ReplaceAllString(c.Route.Path, ":$1")
		path := input.take(parameters)
		path.Required = parameters
		add("pathParams", path)
	}
	if len(input.Keywords) == 0 {
		input.Keywords = object(nil).Keywords
	}
	if slices.Contains(bodyMethods, c.Route.Method) {
		if len(c.Query) > 0 {
			add("queryParams", input.take(c.Query))
		}
		call["bodyType"] = encode("json")
		if strings.Contains(c.BodyType, "form") {
			call["bodyType"] = encode("form-data")
		}
		add("body", input)
	} else {
		add("queryParams", input)
	}

	l.Info = map[string]members{"input": call}
	root.Properties["input"] = encode(object(parts, "type", "method"))
	if len(output.Keywords)+len(output.Properties) > 0 {
		l.Info["output"] = members{"type": encode("json"), "example": output.example(root, 0)}
		root.Properties["output"] = encode(object(members{"example": encode(output)}, "type"))
	}
	return l
}

func merged(a, b members) members {
	all := members{}
	maps.Copy(all, a)
	maps.Copy(all, b)
	return all
}

// take moves the named properties into a schema of their own.
func (s *schema) take(names []string) schema {
	taken := object(members{})
	s.Properties, s.Required = maps.Clone(s.Properties), slices.Clone(s.Required)
	for _, name := range names {
		if property, ok := s.Properties[name]; ok {
			taken.Properties[name] = property
			delete(s.Properties, name)
		}
		if i := slices.Index(s.Required, name); i >= 0 {
			taken.Required, s.Required = append(taken.Required, name), slices.Delete(s.Required, i, i+1)
		}
	}
	return taken
}

// outline keeps only the names and types of the top-level properties.
func (s schema) outline() schema {
	outline := object(members{}, s.Required...)
	for name, property := range s.Properties {
		outline.Properties[name] = encode(struct {
			Type jsontext.Value `json:"type,omitzero"`
		}{parseSchema(property).Keywords["type"]})
	}
	return outline
}

var placeholders = map[string]string{`"integer"`: `0`, `"number"`: `0`, `"boolean"`: `false`, `"array"`: `[]`, `"null"`: `null`}

// example makes up a value for s, whose references lead into root. It prefers the merchant's own.
func (s schema) example(root schema, depth int) jsontext.Value {
	const deepest = 4
	first := func(keyword string) jsontext.Value {
		var list []jsontext.Value
		if err := json.Unmarshal(s.Keywords[keyword], &list); err == nil && len(list) > 0 {
			return list[0]
		}
		return s.Keywords[keyword]
	}
	candidates := []jsontext.Value{
		s.Keywords["const"], first("examples"), s.Keywords["default"], first("enum"), s.Keywords["minimum"],
	}
	for _, given := range candidates {
		if given != nil {
			return given
		}
	}
	var ref string
	refErr := json.Unmarshal(s.Keywords["$ref"], &ref)
	kind := string(first("type"))
	switch {
	case depth > deepest:
		return encode(members{})
	case refErr == nil:
		target := merged(root.OlderDefs, root.Defs)[ref[strings.LastIndexByte(ref, '/')+1:]]
		return parseSchema(target).example(root, depth+1)
	case kind == `"object"` || len(s.Properties) > 0:
		example := members{}
		for _, name := range s.Required {
			example[name] = parseSchema(s.Properties[name]).example(root, depth+1)
		}
		return encode(example)
	}
	return jsontext.Value(cmp.Or(placeholders[kind], `"example"`))
}

// acceptable applies a facilitator's test: the schema refers to nothing outside, and the example meets it.
func (l listing) acceptable() bool {
	text := encode(l.Schema)
	if len(text) > listedChallenge || outsideRef.Match(text) {
		return false
	}
	compiled, err := jsonschema.Compile(text)
	if err != nil {
		return false
	}
	var info map[string]any
	if err := json.Unmarshal(encode(l.Info), &info); err != nil {
		return false
	}
	return compiled.Validate(info) == nil
}
