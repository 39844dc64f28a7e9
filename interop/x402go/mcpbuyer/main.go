// Command mcpbuyer buys one tool call with the official x402 MCP client. It
// reads the same JSON order, and prints the same JSON answer, as clients/mcp.mjs.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	x402 "github.com/x402-foundation/x402/go/v2"
	x402mcp "github.com/x402-foundation/x402/go/v2/mcp"
	exact "github.com/x402-foundation/x402/go/v2/mechanisms/evm/exact/client"
	signers "github.com/x402-foundation/x402/go/v2/signers/evm"
)

type order struct {
	URL        string `json:"url"`
	Tool       string `json:"tool"`
	Body       string `json:"body"`
	PrivateKey string `json:"privateKey"`
}

type answer struct {
	IsError   bool     `json:"isError"`
	Texts     []string `json:"texts"`
	Reference string   `json:"reference"`
}

func main() {
	var o order
	if err := json.NewDecoder(os.Stdin).Decode(&o); err != nil {
		log.Fatal(err)
	}
	a, err := buy(context.Background(), o)
	if err != nil {
		log.Fatal(err)
	}
	if err := json.NewEncoder(os.Stdout).Encode(a); err != nil {
		log.Fatal(err)
	}
}

func buy(ctx context.Context, o order) (a answer, err error) {
	signer, err := signers.NewClientSignerFromPrivateKey(o.PrivateKey)
	if err != nil {
		return a, err
	}
	var arguments map[string]any
	if err := json.Unmarshal([]byte(o.Body), &arguments); err != nil {
		return a, err
	}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "interop", Version: "1"}, nil).
		Connect(ctx, &mcp.StreamableClientTransport{Endpoint: o.URL}, nil)
	if err != nil {
		return a, err
	}
	defer session.Close()

	payer := x402.Newx402Client().Register("eip155:*", exact.NewExactEvmScheme(signer, nil))
	result, err := x402mcp.NewX402MCPClient(session, payer, x402mcp.Options{}).CallTool(ctx, o.Tool, arguments)
	if err != nil {
		return a, err
	}
	a.IsError = result.IsError
	for _, block := range result.Content {
		a.Texts = append(a.Texts, block.Text)
	}
	if result.PaymentResponse != nil {
		a.Reference = result.PaymentResponse.Transaction
	}
	return a, nil
}
