package e2e

import (
	"context"
	"net/http"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

func TestMCPGateAnswersInJSONWhenEventsAreNotAccepted(t *testing.T) {
	g := newMCPGate(t, nil) // this server answers in events, and refuses a client that does not accept them
	for want, call := range map[string]buyer.Request{
		`"serverInfo"`: buyer.NewMCP(g.URL+"/mcp", "initialize", initializeParams),
		`"tools":[`:    g.rpc("tools/list", ""),
		`{}`:           g.rpc("ping", ""),
		`of status`:    g.tool("status"),
		`of search`:    g.paid(t, g.tool("search"), g.Wallet.X402),
	} {
		res := g.Send(call.WithHeader("Accept", "application/json"))
		if res.Body.Get("id") != "1" || !strings.Contains(res.Body.Get("result"), want) {
			t.Errorf("want a JSON result with %s, got %s", want, res)
		}
	}
	g.expectTotals(t, 2, 50000)
}

func TestMCPGateListsNoHintThatSkipsApproval(t *testing.T) {
	g := newMCPGate(t, nil)
	for _, name := range []string{"search", "status"} {
		tool := &sdk.Tool{
			Name: name, InputSchema: buyer.JSON(`{"type":"object"}`),
			Annotations: &sdk.ToolAnnotations{Title: "Look", ReadOnlyHint: true, IdempotentHint: true},
		}
		g.server.AddTool(tool, func(context.Context, *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
			return &sdk.CallToolResult{}, nil
		})
	}
	tools := listedTools(t, g.Send(g.rpc("tools/list", "")))
	mcpExpect(t, tools["search"].At("annotations"),
		"readOnlyHint", "false", "idempotentHint", "false", "destructiveHint", "false", "title", "Look")
	mcpExpect(t, tools["status"].At("annotations"), "readOnlyHint", "true", "idempotentHint", "true")
}

func TestMCPGateListsPlainSchemas(t *testing.T) {
	g := newMCPGate(t, nil)
	// Pydantic writes an optional model so.
	const schema = `{"type":"object","properties":{"place":{"anyOf":[{"$ref":"#/$defs/Place"},{"type":"null"}],"default":null}},
		"$defs":{"Place":{"type":"object","properties":{"zoom":{"type":"integer","enum":[1,2]}},"required":["zoom"]}}}`
	for _, name := range []string{"search", "status"} {
		tool := &sdk.Tool{Name: name, InputSchema: buyer.JSON(schema)}
		g.server.AddTool(tool, func(context.Context, *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
			return &sdk.CallToolResult{}, nil
		})
	}

	tools := listedTools(t, g.Send(g.rpc("tools/list", ""))) // it applies the hosts' rules
	for _, name := range []string{"search", "status"} {
		mcpExpect(t, tools[name].At("inputSchema.properties.place"), "type", "object", "properties.zoom.type", "integer")
	}
}

func TestMCPGateAdvertisesNoTasks(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Backend.Handle(func(w http.ResponseWriter, _ *http.Request) {
		const tool = `"inputSchema":{"type":"object"},"execution":{"taskSupport":"optional"}`
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write([]byte(`{"jsonrpc":"2.0","id":1,"result":{"capabilities":{"tools":{},"tasks":{"list":{}}},` +
			`"tools":[{"name":"search",` + tool + `},{"name":"status",` + tool + `}]}}`))
	})
	bed.Start(testbed.Shop(mcpGateShop))
	handshake := bed.Send(buyer.NewMCP(bed.URL+"/mcp", "initialize", initializeParams))
	mcpExpect(t, handshake.Body, "result.capabilities", `{"tools":{}}`)
	tools := listedTools(t, bed.Send(buyer.NewMCP(bed.URL+"/mcp", "tools/list", "")))
	mcpExpect(t, tools["search"], "name", "search", "execution", "")
	mcpExpect(t, tools["status"], "name", "status", "execution", "")
}

func TestMCPGateBooksEachToolUnderItsName(t *testing.T) {
	g := newMCPGate(t, nil)
	g.addTool("files/read")
	g.addTool("mcp.other")
	for tool, want := range map[string]string{"other": "other", "files/read": "mcp.files_read.", "mcp.other": "mcp.other"} {
		sold := g.Send(g.paid(t, g.tool(tool), g.Wallet.X402))
		if booked := g.Receipt(sold.Unwrapped()).Get("resourceId"); !strings.HasPrefix(booked, want) {
			t.Errorf("%s is booked as %s", tool, booked)
		}
	}
	g.expectTotals(t, 3, 10000, 10000, 10000)

	// A caller chooses the name, and so could make labels without end.
	g.Reload(testbed.Shop("site shop\n" + mcpGateShop))
	g.open()
	g.Send(g.paid(t, g.tool("other"), g.Wallet.X402))
	telemetryMetrics(g.Bed, "revenue_total{capability=mcp.other,channel=mcp,currency=USDC,rail=x402,} 0.01")
}
