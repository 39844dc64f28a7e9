// Command facilitator serves the official x402 Go facilitator on a loopback
// port, which it prints. The SDK holds all the payment logic; it leaves the
// HTTP routes and the connection to the chain to its host.
package main

import (
	"flag"
	"log"
	"os"

	x402 "github.com/x402-foundation/x402/go/v2"
	exact "github.com/x402-foundation/x402/go/v2/mechanisms/evm/exact/facilitator"
	upto "github.com/x402-foundation/x402/go/v2/mechanisms/evm/upto/facilitator"

	"github.com/caddyagentcommerce/caddy-agent-commerce/interop/x402go/routes"
)

func main() {
	rpc := flag.String("rpc", "", "JSON-RPC URL of the chain")
	flag.Parse()
	chain, err := dial(*rpc, os.Getenv("PRIVATE_KEY"))
	if err != nil {
		log.Fatal(err)
	}
	networks := []x402.Network{x402.Network("eip155:" + chain.id.String())}
	facilitator := x402.Newx402Facilitator().
		Register(networks, exact.NewExactEvmScheme(chain, nil)).
		Register(networks, upto.NewUptoEvmScheme(chain, nil))
	log.Fatal(routes.Serve(facilitator))
}
