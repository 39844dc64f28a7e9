// Package hostrules checks a tool against what Claude, ChatGPT, Gemini and Cursor each demand of
// one. A host that meets a tool which breaks its rules drops the tool, or fails the whole session.
// Where a host has published no rule, the source is a public report of its error message.
package hostrules

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v5"
)

// server stands for the name that a user gives the server, which hosts put before each tool's.
const server = "my-server"

var (
	// Gemini: "Must start with a letter or an underscore", then letters, digits, underscores and dashes, 64 in all.
	// OpenAI allows the same characters. https://firebase.google.com/docs/reference/js/ai.functiondeclaration
	toolName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_-]{0,63}$`)
	// Gemini, on FunctionDeclaration.parameters in Vertex AI's reference:
	// https://cloud.google.com/vertex-ai/generative-ai/docs/reference/java/1.3.0/com.google.cloud.vertexai.api.FunctionDeclarationOrBuilder
	parameterName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,63}$`)
	// Claude. Its manual is quoted in https://github.com/diegosouzapw/OmniRoute/issues/13552
	propertyName = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,64}$`)
)

// keywords are those of Gemini's Schema object. It refuses a request for any other, such as const, oneOf or
// exclusiveMinimum: https://github.com/pizza-bot-app/pizza-bot/issues/62. That also rules out $ref, which
// Claude refuses (see propertyName), and allOf, which OpenAI does:
// https://github.com/makenotion/notion-mcp-server/issues/102
var keywords = []string{
	"type", "format", "title", "description", "enum", "default", "anyOf", "minimum", "maximum", "minLength", "maxLength",
	"pattern", "items", "minItems", "maxItems", "properties", "required", "minProperties", "maxProperties",
}

// mcpKeywords are not Gemini's, but MCP gives them a meaning, or its conformance suite demands them (SEP-1613).
var mcpKeywords = []string{"$schema", "$defs", "additionalProperties", "x-mcp-header"}

// Check returns each rule that a tool breaks, or nil.
func Check(name string, inputSchema []byte) []string {
	var c checker
	c.checkName(name)
	// Claude: "It must match JSON Schema draft 2020-12". https://github.com/anomalyco/opencode/issues/2082
	if err := validateDraft2020(inputSchema); err != nil {
		c.fail("Claude", "the schema is not JSON Schema 2020-12: %v", err)
		return c.broken
	}
	c.checkRoot(inputSchema)
	return c.broken
}

var metaschema = jsonschema.MustCompile("https://json-schema.org/draft/2020-12/schema") // the library has it built in

func validateDraft2020(text []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var document any
	if err := decoder.Decode(&document); err != nil {
		return err
	}
	return metaschema.Validate(document)
}

type checker struct{ broken []string }

func (c *checker) fail(host, format string, args ...any) {
	c.broken = append(c.broken, host+": "+fmt.Sprintf(format, args...))
}

func (c *checker) checkName(name string) {
	if !toolName.MatchString(name) {
		c.fail("Gemini, ChatGPT", "the name %q does not match %s", name, toolName)
	}
	// Claude's 64 characters include the server's name: https://github.com/sparfenyuk/mcp-proxy/issues/45
	if full := "mcp__" + server + "__" + name; len(full) > 64 {
		c.fail("Claude", "the name %s is over 64 characters", full)
	}
	// Cursor drops a tool at 60: https://github.com/ComposioHQ/composio/issues/2788
	if len(server+name) >= 60 {
		c.fail("Cursor", "the name %s and the server's come to 60 characters or more", name)
	}
}

type schema struct {
	Type       json.RawMessage            `json:"type"`
	Format     string                     `json:"format"`
	Enum       []json.RawMessage          `json:"enum"`
	AnyOf      []json.RawMessage          `json:"anyOf"`
	Items      json.RawMessage            `json:"items"`
	Properties map[string]json.RawMessage `json:"properties"`
	Required   []string                   `json:"required"`
	Others     json.RawMessage            `json:"additionalProperties"`
	Defs       map[string]json.RawMessage `json:"$defs"`
}

func (s *schema) is(kind string) bool { return string(s.Type) == `"`+kind+`"` }

func (c *checker) checkRoot(text []byte) {
	root := c.check("#", text)
	// OpenAI: "must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level".
	// https://github.com/langchain-ai/langchainjs/issues/9804, and for Claude
	// https://github.com/anthropics/claude-code/issues/5973
	if !root.is("object") || root.AnyOf != nil || root.Enum != nil {
		c.fail("Claude, ChatGPT", "the top level is not a plain object")
	}
	for _, name := range slices.Sorted(maps.Keys(root.Properties)) {
		if !parameterName.MatchString(name) {
			c.fail("Gemini", "the parameter %q does not match %s", name, parameterName)
		}
	}
}

// check applies the rules that hold at every depth.
func (c *checker) check(at string, text []byte) *schema {
	s := new(schema)
	var present map[string]json.RawMessage
	if json.Unmarshal(text, &present) != nil || json.Unmarshal(text, s) != nil {
		c.fail("Gemini", "%s is not a schema object", at)
		return s
	}
	for _, keyword := range slices.Sorted(maps.Keys(present)) {
		if !slices.Contains(keywords, keyword) && !slices.Contains(mcpKeywords, keyword) {
			c.fail("Gemini and others", "%s has the keyword %s", at, keyword)
		}
	}
	// Vertex AI's own error: "When using any_of, it must be the only field set."
	if s.AnyOf != nil && len(present) > 1 {
		c.fail("Gemini", "%s has other keywords beside anyOf", at)
	}
	c.checkType(at, s)
	c.checkProperties(at, s)

	for i, alternative := range s.AnyOf {
		c.check(fmt.Sprintf("%s/anyOf/%d", at, i), alternative)
	}
	if s.Items != nil {
		c.check(at+"/items", s.Items)
	}
	if bytes.HasPrefix(s.Others, []byte("{")) {
		c.check(at+"/additionalProperties", s.Others)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Defs)) {
		c.check(at+"/$defs/"+name, s.Defs[name])
	}
	return s
}

func (c *checker) checkType(at string, s *schema) {
	switch {
	// https://github.com/cyanheads/obsidian-mcp-server/issues/21
	case s.Type == nil && s.AnyOf == nil:
		c.fail("Gemini", "%s has no type", at)
	// https://github.com/cursor/cursor/issues/3778, https://github.com/taylorwilsdon/google_workspace_mcp/issues/1099
	case bytes.HasPrefix(s.Type, []byte("[")), s.is("null"):
		c.fail("Cursor, Gemini", "%s has the type %s", at, s.Type)
	// "array schema missing items": https://github.com/spacelift-io/spacectl/issues/402
	case s.is("array") && s.Items == nil:
		c.fail("ChatGPT", "%s is an array without items", at)
	}
	// "enum: only allowed for STRING type": https://github.com/JetBrains/mcp-jetbrains/issues/71
	if s.Enum != nil && !s.is("string") {
		c.fail("Gemini", "%s has an enum, and is no string", at)
	}
	// "only 'enum' and 'date-time' are supported for STRING type":
	// https://github.com/hideya/langchain-mcp-tools-ts/issues/36
	if s.is("string") && !slices.Contains([]string{"", "enum", "date-time"}, s.Format) {
		c.fail("Gemini", "%s has the format %s", at, s.Format)
	}
}

func (c *checker) checkProperties(at string, s *schema) {
	// "only allowed for OBJECT type", and "property is not defined":
	// https://github.com/goruck/home-generative-agent/pull/525
	if !s.is("object") && (s.Properties != nil || s.Required != nil) {
		c.fail("Gemini", "%s has properties, and is no object", at)
	}
	for _, name := range s.Required {
		if s.Properties[name] == nil {
			c.fail("Gemini", "%s requires %q, and does not declare it", at, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Properties)) {
		if !propertyName.MatchString(name) {
			c.fail("Claude", "%s has the property %q, which does not match %s", at, name, propertyName)
		}
		c.check(at+"/properties/"+name, s.Properties[name])
	}
}
