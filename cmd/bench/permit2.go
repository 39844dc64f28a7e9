package main

import "github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"

var permit2Row = row{
	name: "permit2", path: "/paid", pay: inHeader(buyer.Wallet.Permit2), want: sold, versus: "x402",
	gateway: shopWith(`rail x402 {
		network base-sepolia {
			transfer permit2
		}
		pay_to $MERCHANT
		facilitator $FACILITATOR
	}`, ""),
}

// uptoShop charges a millionth of a USDC for each byte of the answer.
var uptoShop = shop("x402", `capability metered {
	route POST /metered
	input `+"`"+querySchema+"`"+`
	price 0.01 USDC
	meter {
		rate 0.000001 USDC header Content-Length
	}
}`)

var (
	uptoRow          = row{name: "upto", gateway: uptoShop, path: "/metered", pay: inHeader(buyer.Wallet.Upto), want: sold, versus: "x402"}
	uptoChallengeRow = row{name: "upto/402", gateway: uptoShop, path: "/metered", want: challenged, versus: "402"}
)
