package main

import (
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/mandate"
)

var provider = mandate.NewSigner()

// ap2Shop also sells POST /consented, which needs a mandate.
var ap2Shop = func() gateway {
	g := shop("x402", `authorizer ap2 {
			issuer provider "$DIR/issuer.jwk"
		}
		capability consented {
			route POST /consented
			input `+"`"+querySchema+"`"+`
			price 0.01 USDC
			authorize ap2
		}`)
	g.files = map[string][]byte{"issuer.jwk": provider.JWK()}
	return g
}()

// withMandate pays by x402, beside a mandate for the challenge's checkout.
func withMandate(w buyer.Wallet, call buyer.Request, challenge *buyer.Response) (buyer.Request, error) {
	approved := provider.Issue(mandate.Checkout(challenge.Header.Get("AP2-Checkout")))
	return inHeader(buyer.Wallet.X402)(w, call.WithHeader("AP2-Checkout-Mandate", approved), challenge)
}
