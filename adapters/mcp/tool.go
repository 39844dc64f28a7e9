package mcp

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/plainschema"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// priceKey holds a listed tool's price, in its _meta.
const priceKey = "agent-commerce/price"

// maxName leaves room for what hosts put before a tool's name. Claude Code allows 64 characters
// for mcp__SERVER__TOOL, so the user's name for the server may have nine.
const maxName = 48

// tool is a capability as MCP lists it.
type tool struct {
	sdk.Tool
	capability *pipeline.Capability
	input      *plainschema.Schema
	// advertised is what directories are told of it.
	advertised pipeline.Tool
	// mirrorsArguments says that some arguments must be repeated in headers.
	mirrorsArguments bool
	// output is the listed output schema, or nil.
	output *outputSchema
}

func newTool(c *pipeline.Capability, p *pipeline.Pipeline) *tool {
	name := shortName(fullName(c))
	input := plainschema.New(c.Input, pathParameters(c), c.Files()...)
	t := &tool{
		Tool: sdk.Tool{
			Name: name, Description: withPrice(c.Description, c, p),
			InputSchema: raw(input.JSON()), Annotations: annotations(c),
		},
		capability:       c,
		input:            input,
		advertised:       pipeline.Tool{Name: name, Input: input.JSON()},
		mirrorsArguments: bytes.Contains(c.Input, []byte("x-mcp-header")),
	}
	if c.Name != c.ID {
		t.Title = c.Name
	}
	if !c.Free() && !c.Granted {
		t.Meta = sdk.Meta{priceKey: priceTag(c, p.Mode())}
	}
	if output, _ := parseObject(c.Output); output.text("type") == "object" { // before the stateless era, no other type may be listed
		listed := listable(output)
		t.OutputSchema = listed
		t.output = newOutputSchema(listed)
	}
	return t
}

// fullName is the capability's id without dots, which some hosts refuse.
func fullName(c *pipeline.Capability) string { return strings.ReplaceAll(c.ID, ".", "_") }

// shortName cuts a name that is too long, and ends it with a digest of the whole to keep it unique.
func shortName(name string) string {
	if len(name) <= maxName {
		return name
	}
	digest := fmt.Sprintf("_%.3x", sha256.Sum256([]byte(name)))
	return name[:maxName-len(digest)] + digest
}

// restoreArguments turns arguments that follow the listed schema into the capability's own input.
func (t *tool) restoreArguments(input *pipeline.Input) {
	if err := t.input.Restore(input.Fields); err != nil {
		input.Problem = pipeline.InvalidInput(pipeline.FieldError{Message: err.Error()})
	}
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

// pathParameters names the arguments that fill the backend's path.
func pathParameters(c *pipeline.Capability) []string {
	if c.Backend.IsZero() {
		return c.Route.Parameters()
	}
	return c.Backend.Parameters()
}

// listable respells the boolean properties of an output schema, for which the TypeScript SDK
// would refuse the whole listing.
func listable(root object) raw {
	properties, _ := root.child("properties") // checked with the schema
	respelled := object{}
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
