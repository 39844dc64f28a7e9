package main

import (
	"encoding/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
)

var (
	mcpShop = shop("x402", "expose http mcp")
	mcpGate = shop("x402", "adapter mcp {\ngate "+mcpServerPath+" {\nprice 0.01 USDC\n}\n}")
)

// mcpServerPath is where the backend answers as an MCP server.
const mcpServerPath = "/rpc"

var mcpResponse = func() string {
	text, _ := json.Marshal(result) // strings always encode
	return `{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":` + string(text) + `}]}}`
}()

// asTool makes a row's call a tools/call.
func asTool(name string, r row) row {
	call := buyer.NewToolCall("", name, query)
	r.path, r.body, r.header = "/mcp", string(call.Body), call.Header
	return r
}

// inMeta pays a tool by x402, with a proof that travels in the message.
func inMeta(w buyer.Wallet, call buyer.Request, challenge *buyer.Response) (buyer.Request, error) {
	proof, err := w.SignX402(buyer.JSON(challenge.Body.Get("result.content.0.text")))
	return call.WithMetaProof(proof), err
}
