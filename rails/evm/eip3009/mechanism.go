// Package eip3009 is the mechanism in which the buyer signs a token's transferWithAuthorization,
// and an x402 facilitator submits it. x402 calls it the "exact" scheme, and MPP the "evm" method's
// authorization credential. One signature buys once, whichever of the two it comes by.
package eip3009

import (
	"context"
	"fmt"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
)

const scheme = "exact"

// base is the part of the mechanism that both wire formats share.
type base struct{ *evm.Acceptor }

// offered has the networks whose tokens are taken by EIP-3009.
func (b base) offered() *evm.Acceptor {
	return b.Where(func(network *evm.Network) bool { return network.ByEIP3009 })
}

// Currencies implements part of mechanism.Mechanism.
func (b base) Currencies() []string { return b.offered().Currencies() }

// Check implements pipeline.Checker.
func (b base) Check(ctx context.Context) []pipeline.Check {
	return b.offered().CheckNetworks(ctx, scheme, checkDomain)
}

func checkDomain(ctx context.Context, network *evm.Network, head evm.Block) pipeline.Check {
	domain := fmt.Sprintf("%q, version %s", network.Token.Name, network.Token.Version)
	_, err := network.Node.Read(ctx, network.Token.Address, head.Number.String(), authorizationState,
		evm.Word(network.PayTo), common.Hash{})
	if err == nil {
		err = network.CheckDomain(ctx, head)
	}
	return pipeline.Checked("token EIP-712 domain", domain, err,
		"use an EIP-3009 token, and set eip712 to what its name() and version() return; "+
			"for any other token, add `transfer permit2` to the network's block")
}
