package main

import (
	"context"
	"net/http"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
)

// purchase is one way to buy company.verify from Caddyfile.example.
type purchase struct {
	title string
	buy   func(ctx context.Context, site string, wallet buyer.Wallet) (*buyer.Response, error)
}

var purchases = []purchase{
	{"over HTTP, by x402", func(ctx context.Context, site string, wallet buyer.Wallet) (*buyer.Response, error) {
		return verifyCall(site).Buy(ctx, wallet.X402)
	}},
	{"over HTTP, by MPP", func(ctx context.Context, site string, wallet buyer.Wallet) (*buyer.Response, error) {
		return verifyCall(site).Buy(ctx, wallet.MPP)
	}},
	{"as an MCP tool, by x402", func(ctx context.Context, site string, wallet buyer.Wallet) (*buyer.Response, error) {
		return buyer.NewToolCall(site+"/mcp", "company_verify", verifyInput).BuyTool(ctx, wallet.X402)
	}},
}

const verifyInput = `{"company_id":"acme"}`

func verifyCall(site string) buyer.Request {
	return buyer.NewRequest(http.MethodPost, site+"/v1/companies/verify", verifyInput)
}
