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

// tool is a capability as MCP lists it.
type tool struct {
	sdk.Tool
	capability *pipeline.Capability
	// mirrorsArguments says that some arguments must be repeated in headers.
	mirrorsArguments bool
}

// ToolName is the name of a capability's tool. It is empty for the one that
// stands for all of a gate's unlisted tools.
func ToolName(c *pipeline.Capability) string {
	if gated, ok := c.Executor.(gatedTool); ok {
		return gated.name
	}
	return strings.ReplaceAll(c.ID, ".", "_") // some clients refuse dots
}

func newTool(c *pipeline.Capability, mode journal.Mode) *tool {
	t := &tool{capability: c, mirrorsArguments: bytes.Contains(c.Input, []byte("x-mcp-header")), Tool: sdk.Tool{
		Name: ToolName(c), Description: withPrice(c.Description, c, mode), InputSchema: inputSchema(c), Annotations: annotations(c),
	}}
	if c.Name != c.ID {
		t.Title = c.Name
	}
	if !c.Free() && !c.Granted {
		t.Meta = sdk.Meta{priceKey: priceTag(c, mode)}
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
	var rails []string
	for rail := range c.Offers {
		rails = append(rails, rail.Info().Name)
	}
	return encode(struct {
		Prices []money.Price `json:"prices"`
		// Maximum says that a call may cost less, depending on its input.
		Maximum bool         `json:"maximum,omitzero"`
		Rails   []string     `json:"rails"`
		Mode    journal.Mode `json:"mode"`
	}{c.Prices, c.Pricer != nil, rails, mode})
}

// withPrice adds the price to a description, which is all that most models see.
func withPrice(description string, c *pipeline.Capability, mode journal.Mode) string {
	switch {
	case c.Free():
		return description
	case c.Granted:
		return strings.TrimSpace(description + "\n\nIt needs the grant of an earlier purchase.")
	}
	price := spell(c.Prices, mode) + " per call"
	switch {
	case len(c.Prices) == 0:
		price = "depends on the input"
	case c.Pricer != nil:
		price = "up to " + price
	}
	return strings.TrimSpace(description + "\n\nPrice: " + price + ".")
}

func spell(prices []money.Price, mode journal.Mode) string {
	if mode == journal.Test {
		return money.Either(prices) + " (test money)"
	}
	return money.Either(prices)
}
