package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

const mcpShop = `
	{$RAIL_X402}
	rail mpp
	{$RAIL_STRIPE}
	expose mcp
	capability company.verify {
		name "Company verification"
		description "Checks a company."
		route POST /v1/companies/verify
		input {
			company_id string required
			shares number
		}
		price 0.08 USDC
		price 0.50 USD
	}
	capability company.report {
		route POST /v1/reports
		output ` + "`" + `{"type":"object","required":["run"],"properties":{"run":{"type":"integer"},"path":true}}` + "`" + `
		price 0.08 USDC
	}
	capability company.get {
		route GET /v1/companies/{id}
		price free
	}`

func mcpBed(t *testing.T, more string) *testbed.Bed {
	t.Helper()
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(testbed.Shop(mcpShop + "\n" + more))
	return bed
}

func mcpCall(bed *testbed.Bed, tool, arguments string) buyer.Request {
	return buyer.NewToolCall(bed.URL+"/mcp", tool, arguments)
}

// mcpProve makes a proof for a tools/call, without sending it.
func mcpProve(t *testing.T, bed *testbed.Bed, call buyer.Request, pay buyer.Method) buyer.Proof {
	t.Helper()
	challenge := bed.Send(call).Unwrapped()
	bed.Expect(challenge, 402, "payment_required")
	proof, err := pay(challenge)
	if err != nil {
		t.Fatal(err)
	}
	return proof
}

// mcpExpect checks parts of a document, given as pairs of path and value.
func mcpExpect(t *testing.T, document buyer.JSON, pairs ...string) {
	t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if got := document.Get(pairs[i]); got != pairs[i+1] {
			t.Errorf("%s is %q, want %q, in %.1500s", pairs[i], got, pairs[i+1], document)
		}
	}
}

func mcpConnect(t *testing.T, url string) *sdk.ClientSession {
	t.Helper()
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test", Version: "1"}, nil).
		Connect(t.Context(), &sdk.StreamableClientTransport{Endpoint: url}, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = session.Close() })
	return session
}

func TestMCPSellsOnEveryRailInMetaAndHeaders(t *testing.T) {
	bed := mcpBed(t, "")
	const arguments = `{"company_id":"acme","shares":12345678901234567890.10}`
	call := mcpCall(bed, "company_verify", arguments)

	unpaid := bed.Send(call)
	mcpExpect(t, unpaid.Body.At("result"), "isError", "true", "structuredContent.code", "payment_required",
		"structuredContent.x402Version", "2", "structuredContent.accepts.0.amount", "80000", "structuredContent.resource.url", bed.URL+"/mcp",
		"content.1.text", "This call needs payment. The price is 0.08 USDC or 0.50 USD (test money).")
	mcpExpect(t, bed.Send(mcpCall(bed, "company_report", "")).Body, "result.isError", "true", "result.structuredContent", "")

	for _, pay := range []buyer.Method{bed.Wallet.X402, bed.Wallet.MPP, bed.Card.MPP} {
		inMeta := bed.Send(call.WithMetaProof(mcpProve(t, bed, call, pay)))
		mcpExpect(t, inMeta.Body, "result.structuredContent.body", arguments, "result.isError", "")
		mcpExpect(t, bed.Receipt(inMeta.Unwrapped()), "protocol", "mcp", "payment.status", "settled")

		inHeader := bed.Send(call.With(mcpProve(t, bed, call, pay)))
		mcpExpect(t, inHeader.Body, "result.structuredContent.body", arguments)
		if inHeader.Header.Get("Payment-Response")+inHeader.Header.Get("Payment-Receipt") == "" {
			t.Errorf("a proof in a header got no receipt in one: %v", inHeader.Header)
		}
	}
	bed.ExpectTotals(6, 6)
}

func TestMCPRedeliversByIdempotencyKey(t *testing.T) {
	bed := mcpBed(t, "")
	call := mcpCall(bed, "company_verify", `{"company_id":"acme"}`)
	inMeta, inHeader := call.WithMeta("agent-commerce/idempotency-key", "k1"), call.WithHeader("Idempotency-Key", "k1")
	first := bed.Send(inMeta.WithMetaProof(mcpProve(t, bed, call, bed.Wallet.X402))).Unwrapped()
	again := bed.Send(inHeader.WithMetaProof(mcpProve(t, bed, call, bed.Wallet.X402))).Unwrapped()
	if string(again.Body) != string(first.Body) || again.Receipt() != first.Receipt() || again.Header.Get("Idempotent-Replayed") != "true" {
		t.Errorf("got %s, then %s", first, again)
	}
	bed.Expect(bed.Send(call.WithMeta("agent-commerce/idempotency-key", 7)).Unwrapped(), 400, "input_invalid")

	bed.Facilitator.Settle.Once(fault.Drop)
	unknown := bed.Send(call.WithMetaProof(mcpProve(t, bed, call, bed.Wallet.X402)))
	bed.Expect(unknown.Unwrapped(), 503, "payment_unknown")
	if strings.Contains(unknown.Body.String(), "accepts") || unknown.Unwrapped().Challenged() {
		t.Errorf("an unknown outcome was challenged: %s", unknown)
	}
	bed.ExpectTotals(2, 1)
}

func TestMCPAnswersHTTP402WhenAsked(t *testing.T) {
	bed := mcpBed(t, "adapter mcp {\npath /tools\nunpaid http402\n}")
	call := buyer.NewToolCall(bed.URL+"/tools", "company_verify", `{"company_id":"acme"}`)
	mcpExpect(t, bed.Send(call).Body, "x402Version", "1") // only version 1 clients read the body
	for _, pay := range []buyer.Method{bed.Wallet.X402, bed.Wallet.X402V1, bed.Wallet.MPP} {
		mcpExpect(t, bed.Buy(call, pay).Body, "result.structuredContent.path", "/v1/companies/verify")
	}
	bed.Expect(bed.Send(mcpCall(bed, "company_verify", "")), 404, "not_found")
	bed.ExpectTotals(3, 3)
}

func TestMCPPresentsEachKindOfResult(t *testing.T) {
	bed := mcpBed(t, "")
	call := mcpCall(bed, "company_get", `{"id":"a b","page":2}`)
	mcpExpect(t, bed.Send(call).Body.At("result.structuredContent"), "method", "GET", "path", "/v1/companies/a%20b", "query", "page=2")

	const binary = "\x89\x00\xff"
	encoded := base64.StdEncoding.EncodeToString([]byte(binary))
	for _, c := range []struct {
		status     int
		kind, body string
		want       []string
	}{
		{200, "application/json", "\uFEFF[9007199254740993]", []string{"content.0.text", "[9007199254740993]", "structuredContent.result.0", "9007199254740993"}},
		{200, "application/json", `{"cut":`, []string{"content.0.text", `{"cut":`, "structuredContent", ""}},
		{200, "text/csv", "a,ü\r\n", []string{"content.0.text", "a,ü\r\n", "structuredContent", ""}},
		{200, "text/event-stream", "data: 1\n\n", []string{"content.0.text", "data: 1\n\n"}},
		{200, "image/png", binary, []string{"content.0.type", "image", "content.0.mimeType", "image/png", "content.0.data", encoded}},
		{200, "audio/mpeg", binary, []string{"content.0.type", "audio", "content.0.data", encoded}},
		{200, "application/pdf", binary, []string{"content.0.type", "resource", "content.0.resource.blob", encoded}},
		{200, "text/plain; charset=latin1", binary, []string{"content.0.resource.mimeType", "text/plain; charset=latin1", "content.0.resource.blob", encoded}},
		{202, "", "", []string{"content.0.text", "202 Accepted", "content.1.type", "resource_link", "content.1.uri", bed.URL + "/jobs/1"}},
		{404, "application/json", `{"error":"none"}`, []string{"isError", "true", "content.0.text", `{"error":"none"}`, "_meta.agent-commerce/status", "404", "structuredContent", ""}},
		{500, "text/plain", "stack trace", []string{"isError", "true", "structuredContent.code", "backend_failed", "content.1.text", "The backend failed."}},
	} {
		bed.Backend.Handle(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", c.kind)
			if c.status == 202 {
				w.Header().Set("Location", "/jobs/1")
			}
			w.WriteHeader(c.status)
			_, _ = w.Write([]byte(c.body))
		})
		mcpExpect(t, bed.Send(call).Body.At("result"), c.want...)
	}
}

func TestMCPRefusesBadMessages(t *testing.T) {
	bed := mcpBed(t, "max_body 1KB\nadapter mcp {\norigins https://app.example.com\n}\n"+
		"capability regional {\nroute GET /regional\nprice free\ninput `"+`{"properties":{"region":{"type":"string","x-mcp-header":"Region"}}}`+"`\n}")
	get := mcpCall(bed, "company_get", `{"id":"a"}`)
	with := func(body string) buyer.Request { call := get; call.Body = []byte(body); return call }
	stateless := mcpCall(bed, "regional", `{"region":"eu"}`).WithHeader("Mcp-Protocol-Version", "2026-07-28").
		WithHeader("Mcp-Method", "tools/call").WithHeader("Mcp-Name", "regional").WithHeader("Mcp-Param-Region", "eu").
		WithMeta(sdk.MetaKeyProtocolVersion, "2026-07-28").WithMeta(sdk.MetaKeyClientCapabilities, struct{}{})
	const problem = "result.structuredContent.code"
	for name, c := range map[string]struct {
		call        buyer.Request
		status      int
		path, value string
	}{
		"not JSON":          {with("{"), 400, "error.code", "-32700"},
		"batch":             {with("[" + string(get.Body) + "]"), 400, "error.code", "-32600"},
		"no id":             {with(`{"jsonrpc":"2.0","method":"tools/call","params":{"name":"company_get"}}`), 400, "error.code", "-32602"},
		"unknown tool":      {mcpCall(bed, "company.get", ""), 200, "error.code", "-32602"},
		"unknown prompt":    {buyer.NewMCP(bed.URL+"/mcp", "prompts/get", `{"name":"a"}`), 200, "error.code", "-32602"},
		"repeated argument": {mcpCall(bed, "company_get", `{"id":"a","id":"b"}`), 200, problem, "input_invalid"},
		"wrong argument":    {mcpCall(bed, "company_verify", `{"company_id":1}`), 200, "result.structuredContent.fields.0.field", "company_id"},
		"path in argument":  {mcpCall(bed, "company_get", `{"id":"../reports"}`), 200, problem, "input_invalid"},
		"large arguments":   {mcpCall(bed, "company_get", `{"id":"`+strings.Repeat("a", 2000)+`"}`), 200, problem, "input_too_large"},
		"large message":     {with(strings.Repeat(" ", 140_000)), 413, "error.data.code", "input_too_large"},
		"header mismatch":   {stateless.WithHeader("Mcp-Name", "company_verify"), 400, "error.code", "-32020"},
		"argument mismatch": {stateless.WithHeader("Mcp-Param-Region", "us"), 400, "error.code", "-32020"},
		"foreign origin":    {get.WithHeader("Origin", "https://other.example.com"), 403, "error.code", "-32600"},
		"form":              {get.WithHeader("Content-Type", "text/plain"), 415, "result", ""},
		"GET":               {bed.Get("/mcp"), 405, "result", ""},
	} {
		if res := bed.Send(c.call); res.Status != c.status || res.Body.Get(c.path) != c.value {
			t.Errorf("%s: want %d with %s %q, got %s", name, c.status, c.path, c.value, res)
		}
	}
	bed.ExpectTotals(0, 0)

	listed := bed.Send(get.WithHeader("Origin", "https://app.example.com"))
	if listed.Header.Get("Access-Control-Allow-Origin") != "https://app.example.com" {
		t.Errorf("a listed origin cannot read %s", listed)
	}
	// Valid, but unusual enough for the SDK to judge.
	mcpExpect(t, bed.Send(stateless).Body, "result.resultType", "complete", "result.structuredContent.run", "2")
	mcpExpect(t, bed.Send(with("\uFEFF"+strings.Replace(string(get.Body), `"id":1`, `"id":9007199254740993`, 1))).Body, "id", "9007199254740993")
}

func TestMCPServesTheGoSDKInTheStatelessEra(t *testing.T) {
	var many strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&many, "capability t%d {\nroute GET /t%[1]d/{id}\nprice 0.01 USDC\n}\n", i)
	}
	bed := mcpBed(t, many.String()+"capability hidden {\nroute GET /hidden\nprice free\nexpose http\n}")
	session := mcpConnect(t, bed.URL+"/mcp")
	if version := session.InitializeResult().ProtocolVersion; version != "2026-07-28" {
		t.Errorf("the client speaks %s", version)
	}
	if page, err := session.ListTools(t.Context(), nil); err != nil || len(page.Tools) != 1003 {
		t.Fatalf("want 1003 tools on one page: %v", err)
	}
	result, err := session.CallTool(t.Context(), &sdk.CallToolParams{Name: "company_get", Arguments: buyer.JSON(`{"id":"a"}`)})
	if err != nil || result.IsError || result.StructuredContent == nil {
		t.Fatalf("got %+v, %v", result, err)
	}

	tools := bed.Send(buyer.NewMCP(bed.URL+"/mcp", "tools/list", "")).Body.At("result.tools")
	mcpExpect(t, tools.At("0"), "name", "company_get", "inputSchema.required.0", "id", "annotations.readOnlyHint", "true", "_meta", "")
	mcpExpect(t, tools.At("2"), "name", "company_verify", "title", "Company verification",
		"description", "Checks a company.\n\nPrice: 0.08 USDC or 0.50 USD (test money) per call.",
		"_meta.agent-commerce/price.prices.0.amount", "0.08", "_meta.agent-commerce/price.rails", `["x402","mpp","stripe"]`)
	mcpExpect(t, tools.At("3"), "name", "t0", "annotations.readOnlyHint", "false", "annotations.destructiveHint", "false")
}
