package evm

import (
	"context"
	"fmt"
	"math/big"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/noderpc"
)

// TokenCheck is a mechanism's own check of a token, given a node that works and its newest block.
type TokenCheck func(ctx context.Context, network *Network, head Block) pipeline.Check

// CheckNetworks runs the doctor's checks for a mechanism that settles by the given x402 scheme.
func (a *Acceptor) CheckNetworks(ctx context.Context, scheme string, checkToken TokenCheck) []pipeline.Check {
	var checks []pipeline.Check
	for _, network := range a.Networks {
		var found []pipeline.Check
		if network.Facilitator != nil {
			found = network.Facilitator.Check(ctx, scheme, network.ID)
		}
		found = append(found, network.checkNode(ctx, checkToken)...)
		checks = append(checks, a.Named(network, found)...)
	}
	return checks
}

// Named puts the rail and a network before the names of that network's checks.
func (a *Acceptor) Named(network *Network, checks []pipeline.Check) []pipeline.Check {
	for i := range checks {
		checks[i].Name = a.rail + " " + network.Name + " " + checks[i].Name
	}
	return checks
}

// CheckDomain returns nil if the token's EIP-712 domain is the configured one.
func (n *Network) CheckDomain(ctx context.Context, head Block) error {
	separator, err := n.Node.Read(ctx, n.Token.Address, head.Number.String(), "DOMAIN_SEPARATOR()")
	if err == nil && separator != n.TokenDomain() {
		return fmt.Errorf("the token's domain is not %q, version %s, so no buyer's signature will verify",
			n.Token.Name, n.Token.Version)
	}
	return err
}

func (n *Network) checkNode(ctx context.Context, checkToken TokenCheck) []pipeline.Check {
	if n.Node == nil {
		return []pipeline.Check{{
			Name: "rpc", Result: pipeline.Warn, Detail: "there is none, so an unknown payment waits for the operator",
			Remedy: "add `rpc URL` to the rail",
		}}
	}
	var head Block
	err := n.Node.confirmChain(ctx)
	if err == nil {
		head, err = n.Node.Block(ctx, Latest)
	}
	chain := pipeline.Checked("rpc chain id", fmt.Sprintf("the node serves chain %d", n.ChainID), err,
		"point rpc at a working node of "+n.Name)
	if err != nil {
		return []pipeline.Check{chain}
	}
	clock := noderpc.CheckClock(time.Unix(int64(head.Time), 0))
	_, err = n.Node.Block(ctx, Finalized)
	return []pipeline.Check{
		chain,
		pipeline.Checked("rpc finality", "the node reports final blocks", err,
			"use a node that knows the finalized tag; without it no payment can be proved unpaid"),
		pipeline.Checked("token decimals", fmt.Sprintf("%s has %d", n.Token.Currency, n.Token.Decimals),
			n.checkDecimals(ctx, head),
			"correct the asset's address or decimals"),
		checkToken(ctx, n, head),
		n.checkLogs(ctx, head),
		clock,
	}
}

// checkLogs makes the query by which a payment is found when its transaction is not known.
func (n *Network) checkLogs(ctx context.Context, head Block) pipeline.Check {
	topics := [][]common.Hash{{TransferEvent}, {Word(n.PayTo)}, {Word(n.PayTo)}}
	span, err := n.Node.probeLogs(ctx, n.Token.Address, topics, head)
	return pipeline.Checked("rpc logs", fmt.Sprintf("the node searches %d blocks in one query", span), err,
		"use a node or a plan that allows eth_getLogs; without it a payment whose answer was lost cannot be found")
}

func (n *Network) checkDecimals(ctx context.Context, head Block) error {
	decimals, err := n.Node.Read(ctx, n.Token.Address, head.Number.String(), "decimals()")
	if err == nil && decimals != common.BigToHash(big.NewInt(int64(n.Token.Decimals))) {
		return fmt.Errorf("the token has %s decimals, not %d, so every price is wrong", decimals.Big(), n.Token.Decimals)
	}
	return err
}
