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

// Check implements pipeline.Checker.
func (b base) Check(ctx context.Context) []pipeline.Check {
	return b.CheckNetworks(ctx, scheme, checkDomain)
}

func checkDomain(ctx context.Context, network *evm.Network, head evm.Block) pipeline.Check {
	domain := fmt.Sprintf("%q, version %s", network.Token.Name, network.Token.Version)
	separator, err := readDomain(ctx, network, head)
	if err == nil && separator != network.TokenDomain() {
		err = fmt.Errorf("the token's domain is not %s, so no buyer's signature will verify", domain)
	}
	return pipeline.Checked("token EIP-712 domain", domain, err,
		"use an EIP-3009 token, and set eip712 to what its name() and version() return")
}

// readDomain returns the token's domain separator. It fails for a token without EIP-3009.
func readDomain(ctx context.Context, network *evm.Network, head evm.Block) (common.Hash, error) {
	token := network.Token.Address
	at := head.Number.String()
	if _, err := network.Node.Read(ctx, token, at, authorizationState, evm.Word(network.PayTo), common.Hash{}); err != nil {
		return common.Hash{}, err
	}
	return network.Node.Read(ctx, token, at, "DOMAIN_SEPARATOR()")
}
