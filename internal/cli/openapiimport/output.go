package openapiimport

import (
	"maps"
	"mime"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// An output is an outline of the response, without its rules. Responses often refer to most of the
// document, and MCP clients throw away a result, paid or not, that fails its schema.
const (
	maxOutputDepth            = 3
	maxOutputBytes            = 4 << 10
	maxOutputDescriptionChars = 100
)

// output returns a JSON Schema for the first successful response that is JSON, or nil.
func (op *operation) output() []byte {
	var first *openapi3.Schema
	forms := 0
	responses := op.Responses.Map()
	for _, status := range slices.Sorted(maps.Keys(responses)) {
		ref := responses[status]
		if !strings.HasPrefix(status, "2") || ref == nil || ref.Value == nil {
			continue
		}
		content := ref.Value.Content
		forms += max(len(content), 1)
		for _, key := range slices.Sorted(maps.Keys(content)) {
			mediaType, _, _ := mime.ParseMediaType(key) // a bad parameter still yields the name
			mayBeJSON := pipeline.IsJSON(mediaType) || mediaType == "*/*"
			if first == nil && mayBeJSON && content[key] != nil && mayBe(resolved(content[key].Schema), "object", "array") {
				first = resolved(content[key].Schema)
			}
		}
	}
	if first == nil {
		return nil
	}

	var compact []byte
	for depth := maxOutputDepth; depth >= 0; depth-- {
		for _, described := range []bool{true, false} {
			root := outline(first, depth, described)
			if forms > 1 {
				root.Type = nil // the answer may well be another
			}
			compact, _ = json.Marshal(root, json.Deterministic(true)) // it holds only text from the document
			if len(compact) <= maxOutputBytes {
				return compact
			}
		}
	}
	return nil
}

// outline gives the types of a value and of its parts, so many levels down.
func outline(from *openapi3.Schema, depth int, described bool) *schema {
	s := &schema{Properties: map[string]*schema{}}
	for _, kind := range []string{"object", "array", "string", "number", "integer", "boolean"} {
		if mayBe(from, kind) {
			s.Type = append(s.Type, kind)
		}
	}
	if depth == 0 {
		return s
	}
	for _, part := range parts(from) {
		if part.Items != nil && len(s.Type) == 1 && !hasAlternatives(from) {
			s.Items = outline(resolved(part.Items), depth-1, described).orNull()
		}
	}
	for name, field := range fieldsOf(from) {
		if field.WriteOnly {
			continue
		}
		property := &schema{}
		if !hasAlternatives(from) { // or each of them could give the field a type of its own
			property = outline(field, depth-1, false).orNull() // documents seldom admit every null
		}
		if described {
			property.Description = oneLine(field.Description, maxOutputDescriptionChars)
		}
		s.Properties[name] = property
	}
	return s
}

func hasAlternatives(s *openapi3.Schema) bool {
	return slices.ContainsFunc(parts(s), func(part *openapi3.Schema) bool { return len(part.AnyOf)+len(part.OneOf) > 1 })
}

// noteUnsoldAnswers says if the operation succeeds in a way that the gateway does not charge for.
func (op *operation) noteUnsoldAnswers() {
	statuses := slices.Sorted(maps.Keys(op.Responses.Map()))
	if slices.Contains(statuses, "101") {
		op.notef("it switches protocols, as a WebSocket does, which a paid call cannot")
	}
	if slices.ContainsFunc(statuses, func(status string) bool { return strings.HasPrefix(status, "2") }) {
		return
	}
	for _, status := range statuses {
		if slices.Contains([]string{"301", "302", "303", "307", "308"}, status) {
			op.notef(`it answers only with a redirect, which is not charged: add "charge_on %s"`, status)
		}
	}
}
