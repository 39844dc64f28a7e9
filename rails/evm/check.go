package evm

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
)

// Check implements pipeline.Checker.
func (t *Till) Check(ctx context.Context) []pipeline.Check {
	var checks []pipeline.Check
	for _, network := range t.Networks {
		for _, check := range append(network.checkFacilitator(ctx), network.checkNode(ctx)...) {
			check.Name = t.rail + " " + network.Name + " " + check.Name
			checks = append(checks, check)
		}
	}
	return checks
}

func (n *Network) checkFacilitator(ctx context.Context) []pipeline.Check {
	const credentialsRemedy = "check the bearer token or cdp key in the facilitator's block, and the account behind it"
	host := n.facilitator.Host()
	kinds, err := n.facilitator.Supported(ctx)
	if errors.Is(err, facilitator.ErrCredentials) {
		return []pipeline.Check{pipeline.Checked("facilitator credentials", "", err, credentialsRemedy)}
	} else if err != nil {
		return []pipeline.Check{pipeline.Checked("facilitator", "", err, "check the facilitator's URL, under which /supported must answer")}
	}
	if !slices.ContainsFunc(kinds, func(kind facilitator.Kind) bool {
		return kind.Version == 2 && kind.Scheme == "exact" && (kind.Network == n.ID || kind.Network == "eip155:*")
	}) {
		err = fmt.Errorf("%s does not support the x402 version 2 exact scheme on %s", host, n.ID)
	}
	return []pipeline.Check{
		pipeline.Checked("facilitator", host+" supports "+n.ID, err, "use a facilitator that does, or remove the network"),
		pipeline.Checked("facilitator credentials", host+" accepts our requests", n.facilitator.CheckCredentials(ctx), credentialsRemedy),
	}
}

func (n *Network) checkNode(ctx context.Context) []pipeline.Check {
	if n.node == nil {
		return []pipeline.Check{{
			Name: "rpc", Result: pipeline.Warn, Detail: "there is none, so an unknown payment waits for the operator",
			Remedy: "add `rpc URL` to the rail",
		}}
	}
	var head block
	err := n.node.confirmChain(ctx)
	if err == nil {
		head, err = n.node.block(ctx, "latest")
	}
	chain := pipeline.Checked("rpc chain id", fmt.Sprintf("the node serves chain %d", n.ChainID), err, "point rpc at a working node of "+n.Name)
	if err != nil {
		return []pipeline.Check{chain}
	}
	clock := checkClock(head, time.Now())
	_, err = n.node.block(ctx, "finalized")
	return []pipeline.Check{
		chain,
		pipeline.Checked("rpc finality", "the node reports final blocks", err, "use a node that knows the finalized tag; without it no payment can be proved unpaid"),
		pipeline.Checked("token decimals", fmt.Sprintf("%s has %d", n.Token.Currency, n.Token.Decimals), n.checkDecimals(ctx, head),
			"correct the asset's address or decimals"),
		pipeline.Checked("token EIP-712 domain", fmt.Sprintf("%q, version %s", n.Token.Name, n.Token.Version), n.checkDomain(ctx, head),
			"use an EIP-3009 token, and set eip712 to what its name() and version() return"),
		clock,
	}
}

func (n *Network) checkDecimals(ctx context.Context, head block) error {
	decimals, err := n.node.read(ctx, n.Token.Address, head.Number.String(), "decimals()")
	if err == nil && decimals != common.BigToHash(big.NewInt(int64(n.Token.Decimals))) {
		return fmt.Errorf("the token has %s decimals, not %d, so every price is wrong", decimals.Big(), n.Token.Decimals)
	}
	return err
}

func (n *Network) checkDomain(ctx context.Context, head block) error {
	if _, err := n.node.read(ctx, n.Token.Address, head.Number.String(), authorizationState, word(n.PayTo), common.Hash{}); err != nil {
		return err
	}
	theirs, err := n.node.read(ctx, n.Token.Address, head.Number.String(), "DOMAIN_SEPARATOR()")
	if err == nil && theirs != n.domainSeparator() {
		return fmt.Errorf("the token's domain is not %q, version %s, so no buyer's signature will verify", n.Token.Name, n.Token.Version)
	}
	return err
}

func checkClock(head block, now time.Time) pipeline.Check {
	// Slow chains leave the newest block several seconds old on a perfect clock.
	const noticeable = 30 * time.Second
	skew := now.Sub(time.Unix(int64(head.Time), 0)).Abs().Round(time.Second)
	check := pipeline.Check{Name: "clock", Result: pipeline.Pass, Detail: fmt.Sprintf("%s from the newest block's time", skew)}
	if skew > noticeable {
		check.Result, check.Remedy = pipeline.Warn, "synchronize this machine's clock, and check that the node is not behind the chain"
	}
	if skew > clockSlack {
		check.Result = pipeline.Fail
	}
	return check
}
