package agentcommerce

import (
	"encoding/json"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/shorthand"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/jsonvalue"
	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
)

// longNumber finds what Caddy might round, since it holds its configuration's numbers as floats.
var longNumber = regexp.MustCompile(`[0-9.]{16}`)

// parseSchema reads inline JSON, or a file that is relative to the Caddyfile.
func parseSchema(d *caddyfile.Dispenser, inline *json.RawMessage, file *string) error {
	key, args := d.Val(), d.RemainingArgs()
	switch {
	case len(args) == 2 && args[0] == "file":
		if *file = args[1]; !filepath.IsAbs(*file) {
			*file = filepath.Join(filepath.Dir(d.File()), *file)
		}
	case len(args) == 1:
		text := []byte(shorthand.Restore(args[0]))
		if _, err := jsonvalue.Parse(text); err != nil {
			return d.Errf("%s is not valid JSON: %v", key, err)
		}
		if *inline = text; longNumber.Match(text) {
			*inline = caddyconfig.JSON(string(text), nil)
		}
	default:
		return d.Errf("write: %[1]s `{JSON Schema}`, in backticks, or %[1]s file PATH", key)
	}
	return nil
}

// shortSchema is the JSON Schema that an input block stands for.
type shortSchema struct {
	Type                 string                   `json:"type"`
	Properties           map[string]shortProperty `json:"properties"`
	Required             []string                 `json:"required,omitempty"`
	AdditionalProperties bool                     `json:"additionalProperties"`
}

type shortProperty struct {
	Type        string `json:"type"`
	Format      string `json:"format,omitempty"`
	Description string `json:"description,omitempty"`
}

func parseShortSchema(d *caddyfile.Dispenser) (*shortSchema, error) {
	schema := &shortSchema{Type: "object", Properties: map[string]shortProperty{}}
	for nesting := d.Nesting(); d.NextBlock(nesting); {
		name, args := d.Val(), d.RemainingArgs()
		if len(args) > 1 && args[1] == "required" {
			schema.Required, args = append(schema.Required, name), slices.Delete(args, 1, 2)
		}
		_, repeated := schema.Properties[name]
		described := len(args) == 2 && d.Token().Quoted() // or a misspelt "required" would pass
		if repeated || len(args) != 1 && !described || !slices.Contains([]string{"string", "integer", "number", "boolean", "array", "object", "file"}, args[0]) {
			return nil, d.Errf(`write each field once, as: %s string|integer|number|boolean|array|object|file [required] ["description"]`, name)
		}
		property := shortProperty{Type: args[0]}
		if property.Type == "file" {
			property.Type, property.Format = "string", "binary"
		}
		if described {
			property.Description = shorthand.Prose(args[1])
		}
		schema.Properties[name] = property
	}
	return schema, nil
}

// render adds the route's parameters that the block does not list, as strings.
func (s *shortSchema) render(r route.Route) (json.RawMessage, error) {
	for _, name := range r.Parameters() {
		if _, listed := s.Properties[name]; !listed {
			s.Properties[name] = shortProperty{Type: "string"}
		}
		if !slices.Contains(s.Required, name) {
			s.Required = append(s.Required, name)
		}
	}
	return json.Marshal(s)
}
