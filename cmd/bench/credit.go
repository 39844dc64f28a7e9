package main

import (
	"context"
	"fmt"
	"net/http"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
)

// creditShop also sells a pack that outlasts any run, and one that a stock client is willing to pay for.
var creditShop = shop("x402", "rail credit {\npack bulk 100000 USDC\npack dollar 1 USDC\n}")

const packsPath = "/.well-known/agent-commerce/credit/"

// withCredit buys a pack, and returns the call with its token.
func withCredit(ctx context.Context, call buyer.Request, addr string) (buyer.Request, error) {
	pack, err := buyer.NewRequest(http.MethodPost, "http://"+addr+packsPath+"bulk", "").Buy(ctx, buyer.NewWallet().X402)
	if err != nil {
		return call, err
	}
	if pack.Status != http.StatusOK {
		return call, fmt.Errorf("buying a pack: %s", pack)
	}
	return call.With(buyer.Credit(pack.Body.Get("token"))), nil
}
