package mcp

import (
	"bytes"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// priceKey holds a listed tool's price, in its _meta.
const priceKey = "agent-commerce/price"

// tool is a capability as MCP lists it.
type tool struct {
	sdk.Tool
	capability *pipeline.Capability
	// advertised is what directories are told of it.
	advertised pipeline.Tool
	// mirrorsArguments says that some arguments must be repeated in headers.
	mirrorsArguments bool
}

func newTool(c *pipeline.Capability, p *pipeline.Pipeline) *tool {
	name, input := strings.ReplaceAll(c.ID, ".", "_"), inputSchema(c) // some clients refuse dots
	t := &tool{
		Tool:       sdk.Tool{Name: name, Description: withPrice(c.Description, c, p), InputSchema: input, Annotations: annotations(c)},
		capability: c, advertised: pipeline.Tool{Name: name, Input: input}, mirrorsArguments: bytes.Contains(c.Input, []byte("x-mcp-header")),
	}
	if c.Name != c.ID {
		t.Title = c.Name
	}
	if !c.Free() && !c.Granted {
		t.Meta = sdk.Meta{priceKey: priceTag(c, p.Mode())}
	}
	if output, _ := parseObject(c.Output); output.text("type") == "object" { // before the stateless era, no other type may be listed
		t.OutputSchema = listable(output, nil)
	}
	return t
}

// annotations follow from the method. A call that costs money is neither
// harmless nor repeatable, whatever it does: clients skip their user's approval on these hints.
func annotations(c *pipeline.Capability) *sdk.ToolAnnotations {
	method := c.Backend.Method
	if method == "" {
		method = c.Route.Method
	}
	reads := method == http.MethodGet || method == http.MethodHead
	a := &sdk.ToolAnnotations{
		ReadOnlyHint:   c.Free() && reads,
		IdempotentHint: c.Free() && (reads || method == http.MethodPut || method == http.MethodDelete),
	}
	if reads {
		a.DestructiveHint = new(false)
	}
	return a
}

// inputSchema is the capability's, with the path parameters that a route implies.
func inputSchema(c *pipeline.Capability) raw {
	root, err := parseObject(c.Input)
	if err != nil { // none, or true
		root = object{}
	}
	implied := c.Backend.Parameters()
	if c.Backend.IsZero() {
		implied = c.Route.Parameters()
	}
	var required []string
	_ = json.Unmarshal(root["required"], &required) // absent, or checked with the schema
	added := object{}
	for _, name := range implied {
		if !slices.Contains(required, name) {
			required = append(required, name)
			root["required"] = encode(required)
		}
		if c.Schema().Field(name) == nil {
			added[name] = raw(`{"type":"string"}`)
		}
	}
	return listable(root, added)
}

// listable adds properties to an object's schema, and respells what would make
// the TypeScript SDK refuse the whole listing: a missing type, or a boolean property.
func listable(root, changes object) raw {
	root["type"] = raw(`"object"`)
	properties, _ := root.child("properties") // checked with the schema
	respelled := object{}
	maps.Copy(respelled, changes)
	for name, property := range properties {
		switch string(property) {
		case "true":
			respelled[name] = raw(`{}`)
		case "false":
			respelled[name] = raw(`{"not":{}}`)
		}
	}
	if len(respelled) > 0 || len(properties) == 0 { // otherwise they keep the merchant's order
		maps.Copy(properties, respelled)
		root["properties"] = encode(properties)
	}
	return encode(root)
}

// priceTag is a tool's price for programs.
func priceTag(c *pipeline.Capability, mode journal.Mode) raw {
	return encode(struct {
		Prices []money.Price `json:"prices"`
		// Maximum says that a call may cost less, by its input or its usage.
		Maximum bool         `json:"maximum,omitzero"`
		Rails   []string     `json:"rails"`
		Mode    journal.Mode `json:"mode"`
	}{c.Prices, c.Pricer != nil || c.Metered, c.Rails(), mode})
}

// withPrice adds the price to a description, which is all that most models see.
func withPrice(description string, c *pipeline.Capability, p *pipeline.Pipeline) string {
	if c.Free() {
		return description
	}
	return strings.TrimSpace(description + "\n\nPrice: " + p.Cost(c) + ".")
}
