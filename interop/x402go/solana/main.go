// Command solana runs the official x402 Go SDK on Solana. With -facilitate it is a facilitator. Otherwise
// it makes one purchase: it reads the same JSON order, and prints the same answer, as clients/x402-solana.mjs.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"log"
	"net/http"
	"os"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	x402 "github.com/x402-foundation/x402/go/v2"
	x402http "github.com/x402-foundation/x402/go/v2/http"
	x402mcp "github.com/x402-foundation/x402/go/v2/mcp"
	"github.com/x402-foundation/x402/go/v2/mechanisms/svm"
	exact "github.com/x402-foundation/x402/go/v2/mechanisms/svm/exact/client"
	signers "github.com/x402-foundation/x402/go/v2/signers/svm"
)

type order struct {
	URL string `json:"url"`
	// Tool is set for a purchase over MCP.
	Tool       string `json:"tool"`
	Body       string `json:"body"`
	PrivateKey string `json:"privateKey"`
	RPC        string `json:"rpc"`
}

type answer struct {
	Status    int    `json:"status"`
	Body      string `json:"body"`
	Reference string `json:"reference"`
}

func main() {
	node := flag.String("facilitate", "", "JSON-RPC URL of the node on which to be a facilitator")
	flag.Parse()
	if *node != "" {
		log.Fatal(facilitate(*node, os.Getenv("PRIVATE_KEY")))
	}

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

func buy(ctx context.Context, o order) (answer, error) {
	if o.RPC == "" {
		return answer{}, errors.New("the order has no rpc, and the SDK would use a public node")
	}
	signer, err := signers.NewClientSignerFromPrivateKey(o.PrivateKey)
	if err != nil {
		return answer{}, err
	}
	payer := x402.Newx402Client().Register("solana:*", exact.NewExactSvmScheme(signer, &svm.ClientConfig{RPCURL: o.RPC}))
	if o.Tool != "" {
		return callTool(ctx, o, payer)
	}
	return post(o, x402http.NewClient(payer))
}

func post(o order, payer *x402http.HTTPClient) (answer, error) {
	resp, err := x402http.WrapClient(&http.Client{}, payer).Post(o.URL, "application/json", strings.NewReader(o.Body))
	if err != nil {
		return answer{}, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	a := answer{Status: resp.StatusCode, Body: string(body)}
	if err != nil || resp.StatusCode != http.StatusOK {
		return a, err
	}
	settlement, err := payer.GetPaymentSettleResponse(map[string]string{"PAYMENT-RESPONSE": resp.Header.Get("Payment-Response")})
	if err != nil {
		return a, err
	}
	a.Reference = settlement.Transaction
	return a, nil
}

func callTool(ctx context.Context, o order, payer *x402.X402Client) (answer, error) {
	var arguments map[string]any
	if err := json.Unmarshal([]byte(o.Body), &arguments); err != nil {
		return answer{}, err
	}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "interop", Version: "1"}, nil).
		Connect(ctx, &mcp.StreamableClientTransport{Endpoint: o.URL}, nil)
	if err != nil {
		return answer{}, err
	}
	defer session.Close()
	result, err := x402mcp.NewX402MCPClient(session, payer, x402mcp.Options{}).CallTool(ctx, o.Tool, arguments)
	if err != nil {
		return answer{}, err
	}
	a := answer{Body: result.Content[0].Text}
	if !result.IsError && result.PaymentResponse != nil {
		a.Status = http.StatusOK
		a.Reference = result.PaymentResponse.Transaction
	}
	return a, nil
}
