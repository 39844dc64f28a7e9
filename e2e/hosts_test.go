package e2e

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed/hostrules"
)

// libraryAPI is valid OpenAPI that hosts would refuse as it stands.
const libraryAPI = `{"openapi": "3.1.0", "info": {"title": "Library", "version": "1"},
"components": {"schemas": {
	"Book": {"type": "object", "required": ["isbn"], "properties": {"isbn": {"type": "string", "minLength": 3}}},
	"Shelf": {"type": "object", "properties": {
		"@label": {"type": ["string", "null"]},
		"row": {"type": "integer", "exclusiveMinimum": 0},
		"shelves": {"type": "array", "items": {"$ref": "#/components/schemas/Shelf"}}}}}},
"paths": {
	"/books": {"post": {"operationId": "add", "responses": {"200": {"description": "ok"}},
		"requestBody": {"required": true, "content": {"application/json": {"schema": {"allOf": [
			{"$ref": "#/components/schemas/Book"},
			{"properties": {"shelf": {"$ref": "#/components/schemas/Shelf"}}}]}}}}}},
	"/loans": {
		"post": {"operationId": "lend", "responses": {"200": {"description": "ok"}},
			"requestBody": {"required": true, "content": {"application/json": {"schema": {"oneOf": [
				{"$ref": "#/components/schemas/Book"},
				{"type": "object", "required": ["issue"], "properties": {"issue": {"enum": [1, 2]}}}]}}}}},
		"get": {"operationId": "loans", "responses": {"200": {"description": "ok"}}, "parameters": [
			{"name": "Due<", "in": "query", "schema": {"type": "string", "format": "date"}},
			{"name": "$skip", "in": "query", "schema": {"type": "integer"}},
			{"name": "limit", "in": "query", "schema": {"anyOf": [{"type": "integer"}, {"type": "null"}]}},
			{"name": "reader", "in": "query", "style": "deepObject",
				"schema": {"type": "object", "properties": {"town": {"type": "string"}}}}]}},
	"/overdue": {"get": {"operationId": "count_overdue_loans_of_every_branch_and_reading_room_overdue_get",
		"responses": {"200": {"description": "ok"}}}}}}`

// listedTools returns the tools of a tools/list by name, each of which must meet every host's rules.
func listedTools(t *testing.T, answer *buyer.Response) map[string]buyer.JSON {
	t.Helper()
	listing := answer.Body.At("result.tools")
	tools := map[string]buyer.JSON{}
	for i := 0; listing.Get(strconv.Itoa(i)) != ""; i++ {
		tool := listing.At(strconv.Itoa(i))
		tools[tool.Get("name")] = tool
		for _, broken := range hostrules.Check(tool.Get("name"), tool.At("inputSchema")) {
			t.Errorf("%s: %s", tool.Get("name"), broken)
		}
	}
	return tools
}

func TestHostsCanUseEveryImportedTool(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	document := filepath.Join(bed.Dir, "library.json")
	if err := os.WriteFile(document, []byte(libraryAPI), 0o600); err != nil {
		t.Fatal(err)
	}
	imported := bed.Run("agent-commerce", "import-openapi", document)
	if imported.Exit != 0 {
		t.Fatal(imported)
	}
	bed.Start(testbed.Shop("{$RAIL_X402}\nrail credit {\npack small 1.00 USDC\n}\nprice 0.01 USDC\nexpose mcp\n" + imported.Stdout))

	const longName = "count_overdue_loans_of_every_branch_and_reading_room_overdue_get"
	const shortName = "count_overdue_loans_of_every_branch_and_r_e37c2b"
	tools := listedTools(t, bed.Send(buyer.NewMCP(bed.URL+"/mcp", "tools/list", "")))
	if tools[shortName] == nil || tools[longName] != nil {
		t.Errorf("the long name is not listed as %s in %s", shortName, tools)
	}
	mcpExpect(t, tools["add"].At("inputSchema"), "required", `["isbn"]`, "properties.isbn.minLength", "3",
		"properties.shelf.properties.row.description", "exclusiveMinimum: 0")
	mcpExpect(t, tools["lend"].At("inputSchema"), "description", "Give isbn, or issue.", "required", "")

	sales := []struct{ tool, arguments, part, want string }{
		{"loans", `{"Due_lt":"2030-01-02","skip":5,"reader_town":"Ely"}`,
			"query", "%24skip=5&Due%3C=2030-01-02&reader%5Btown%5D=Ely"},
		{"loans", `{"Due<":"2030-01-02"}`, "query", "Due%3C=2030-01-02"},
		{"loans", `{"Due_lt":null,"skip":1,"limit":null}`, "query", "%24skip=1"},
		{"add", `{"isbn":"123","shelf":{"label":null,"row":null}}`, "body", `{"isbn":"123","shelf":{"@label":null}}`},
		{"lend", `{"isbn":null,"issue":2}`, "body", `{"issue":2}`},
		{shortName, `{}`, "path", "/overdue"},
		{longName, `{}`, "path", "/overdue"},
	}
	for _, sale := range sales {
		call := mcpCall(bed, sale.tool, sale.arguments)
		sold := bed.Send(call.WithMetaProof(mcpProve(t, bed, call, bed.Wallet.X402)))
		mcpExpect(t, sold.Body.At("result.structuredContent"), sale.part, sale.want)
	}

	// What the plain schema cannot say is still enforced, before any payment.
	for _, refused := range [][2]string{
		{"lend", `{"isbn":"123","issue":2}`},
		{"lend", `{"issue":3}`},
		{"add", `{"isbn":null}`},
		{"add", `{"isbn":"123","shelf":{"shelves":[{"row":0}]}}`},
		{"loans", `{"Due_lt":"soon"}`},
		{"loans", `{"skip":1,"$skip":2}`},
	} {
		bed.Expect(bed.Send(mcpCall(bed, refused[0], refused[1])).Unwrapped(), 400, "input_invalid")
	}
	bed.ExpectTotals(len(sales), len(sales))
}

const initializeParams = `{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}`

func TestMCPIsLenientWhereNoMoneyIsAtStake(t *testing.T) {
	bed := mcpBed(t, "")
	for _, accept := range []string{"application/json", "text/event-stream", "*/*", ""} {
		send := func(method, params string) buyer.JSON {
			return bed.Send(buyer.NewMCP(bed.URL+"/mcp", method, params).WithHeader("Accept", accept)).Body
		}
		mcpExpect(t, send("initialize", initializeParams), "result.protocolVersion", "2025-06-18")
		mcpExpect(t, send("tools/list", ""), "result.tools.0.name", "company_get")
		mcpExpect(t, send("ping", ""), "result", "{}")
	}

	call := mcpCall(bed, "company_verify", `{"company_id":"acme","shares":null}`)
	sold := bed.Send(call.WithMetaProof(mcpProve(t, bed, call, bed.Wallet.X402)))
	mcpExpect(t, sold.Body, "result.structuredContent.body", `{"company_id":"acme"}`)

	withSlash := mcpConnect(t, bed.URL+"/mcp/")
	result, err := withSlash.CallTool(t.Context(), &sdk.CallToolParams{Name: "company_get", Arguments: buyer.JSON(`{"id":"a"}`)})
	if err != nil || result.IsError {
		t.Errorf("with a final slash: got %+v, %v", result, err)
	}
	bed.ExpectTotals(2, 1)
}

// behindBasicAuth lets only alice, whose password is sesame, reach a site's paths.
func behindBasicAuth(paths, site string) string {
	const account = "alice $2a$04$58ljVw6dgfSrgVf.vlOfhe35dpo0WqbiPV6m7JewN/JiD66.YhC4i"
	return strings.Replace(site, "agent_commerce {", "basic_auth "+paths+" {\n"+account+"\n}\nagent_commerce {", 1)
}

func TestMCPFinalSlashDoesNotGetRoundAuthentication(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(behindBasicAuth("/mcp", testbed.Shop(mcpShop)))
	call := buyer.NewToolCall(bed.URL+"/mcp/", "company_get", `{"id":"a"}`)
	answer, err := http.Post(call.URL, "application/json", bytes.NewReader(call.Body)) //nolint:noctx // it follows redirects
	if err != nil {
		t.Fatal(err)
	}
	defer answer.Body.Close()
	if answer.StatusCode != http.StatusUnauthorized {
		t.Errorf("got %s", answer.Status)
	}
	bed.ExpectTotals(0, 0)
}

func TestMCPAnswersEveryFaultInJSONRPC(t *testing.T) {
	bed := mcpBed(t, "")
	rpc := func(method, params string) buyer.Request { return buyer.NewMCP(bed.URL+"/mcp", method, params) }
	written := func(body string) buyer.Request {
		call := rpc("", "")
		call.Body = []byte(body)
		return call
	}
	call := mcpCall(bed, "company_get", `{"id":"a"}`)
	for name, c := range map[string]struct {
		call   buyer.Request
		status int
		code   string
	}{
		"unknown method":        {rpc("tools/destroy", ""), 200, "-32601"},
		"unknown notification":  {written(`{"jsonrpc":"2.0","method":"notifications/odd"}`), 400, "-32601"},
		"no params":             {written(`{"jsonrpc":"2.0","id":1,"method":"initialize"}`), 400, "-32602"},
		"request without an id": {written(`{"jsonrpc":"2.0","method":"tools/list"}`), 400, "-32600"},
		"id that is an object":  {written(`{"jsonrpc":"2.0","id":{},"method":"ping"}`), 400, "-32600"},
		"empty body":            {written(""), 400, "-32700"},
		"old version, listing":  {rpc("tools/list", "").WithHeader("Mcp-Protocol-Version", "2020-01-01"), 400, "-32600"},
		"old version, call":     {call.WithHeader("Mcp-Protocol-Version", "2020-01-01"), 400, "-32600"},
		"form":                  {call.WithHeader("Content-Type", "text/plain"), 415, "-32600"},
		"GET":                   {bed.Get("/mcp"), http.StatusMethodNotAllowed, "-32600"},
	} {
		res := bed.Send(c.call)
		isJSON := strings.HasPrefix(res.Header.Get("Content-Type"), "application/json")
		if res.Status != c.status || !isJSON || res.Body.Get("jsonrpc") != "2.0" || res.Body.Get("error.code") != c.code {
			t.Errorf("%s: want %d with the error %s, got %s", name, c.status, c.code, res)
		}
	}
	bed.ExpectTotals(0, 0)
}

func TestMCPTakesOnePaymentInBothPlaces(t *testing.T) {
	bed := mcpBed(t, "")
	call := mcpCall(bed, "company_verify", `{"company_id":"acme"}`)
	one := mcpProve(t, bed, call, bed.Wallet.X402)
	another := mcpProve(t, bed, call, bed.Wallet.X402)
	refused := bed.Send(call.With(one).WithMetaProof(another)).Unwrapped()
	if !strings.Contains(refused.Body.Get("detail"), "several x402 payments") {
		t.Errorf("two payments got %s", refused)
	}
	bed.ExpectTotals(0, 0)

	reordered := one
	reordered.JSON = one.JSON.Set("x402Version", 2) // Set sorts the keys
	bed.Expect(bed.Send(call.With(one).WithMetaProof(reordered)).Unwrapped(), 200, "")
	bed.ExpectTotals(1, 1)
}
