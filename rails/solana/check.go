package solana

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/noderpc"
)

// wantedHistory is how far back a node should reach, to decide the payments of an outage that lasted a night.
const wantedHistory = 24 * time.Hour

// Check implements pipeline.Checker.
func (m *exact) Check(ctx context.Context) []pipeline.Check {
	var checks []pipeline.Check
	for _, n := range m.networks {
		for _, check := range append(n.checkFacilitator(ctx), n.checkNode(ctx)...) {
			check.Name = m.rail + " " + n.name + " " + check.Name
			checks = append(checks, check)
		}
	}
	return checks
}

func (n *network) checkFacilitator(ctx context.Context) []pipeline.Check {
	checks := n.facilitator.Check(ctx, scheme, n.id)
	support := n.facilitator.Known()
	if _, listed := support.Kind(scheme, n.id); !listed {
		return checks
	}
	var err error
	sponsored, ok := n.sponsorship(support)
	if !ok {
		err = errors.New("the facilitator's /supported names no feePayer, so the network is left out of every 402")
	}
	return append(checks, pipeline.Checked("fee payer", sponsored.FeePayer, err, "use a facilitator that pays Solana's fees"))
}

func (n *network) checkNode(ctx context.Context) []pipeline.Check {
	if n.node == nil {
		return []pipeline.Check{{
			Name: "rpc", Result: pipeline.Warn, Remedy: "add `rpc URL` to the network's block",
			Detail: "there is none, so an unknown payment waits for the operator, and pay_to's token account is not checked",
		}}
	}
	var final block
	err := n.node.identify(ctx)
	if err == nil {
		final, err = n.node.newest(ctx, finalized)
	}
	chain := pipeline.Checked("rpc cluster", "the node serves "+n.id, err, "point rpc at a working node of "+n.name)
	if err != nil {
		return []pipeline.Check{chain}
	}

	checks := []pipeline.Check{chain, n.checkHistory(ctx, final), noderpc.CheckClock(final.time)}
	token, err := n.readMint(ctx)
	checks = append(checks, pipeline.Checked("token", fmt.Sprintf("%s has %d decimals", n.token.currency, n.token.decimals),
		err, "correct the network's asset: its mint or its decimals"))
	if err != nil {
		return checks
	}
	receiver := associatedAccount(n.payTo, token.program, n.token.mint)
	return append(checks, pipeline.Checked("token account", "pay_to receives at "+receiver.String(), n.checkReceiver(ctx, receiver),
		fmt.Sprintf("set pay_to to a wallet, and send that wallet some %s once, which opens its token account", n.token.currency)))
}

// checkHistory makes the queries by which a payment is found when its signature is not known.
func (n *network) checkHistory(ctx context.Context, final block) pipeline.Check {
	const (
		name   = "rpc history"
		remedy = "use a node or a plan that keeps transactions; without them a payment whose answer was lost cannot be decided"
	)
	for _, err := range n.node.history(ctx, n.receivers[tokenProgram], final.slot) {
		if err != nil {
			return pipeline.Checked(name, "", err, remedy)
		}
		break
	}
	start, err := n.node.historyStart(ctx)
	if err == nil && time.Since(start) < wantedHistory {
		detail := "the node's history begins only at " + start.UTC().Format(time.RFC3339)
		return pipeline.Check{Name: name, Result: pipeline.Warn, Detail: detail, Remedy: remedy}
	}
	return pipeline.Checked(name, "the node lists an account's transactions, for a day or more", err, remedy)
}

// readMint fails unless the token is as it is configured, and a transfer of it brings the whole price.
func (n *network) readMint(ctx context.Context) (mint, error) {
	found, err := n.node.account(ctx, n.token.mint)
	if err != nil {
		return mint{}, err
	}
	token, ok := found.asMint()
	switch {
	case !ok:
		return token, fmt.Errorf("%s is not a token's mint on this cluster", n.token.mint)
	case token.decimals != n.token.decimals:
		return token, fmt.Errorf("the token has %d decimals, not %d, so every payment is refused", token.decimals, n.token.decimals)
	case token.feeBasisPoints > 0:
		return token, fmt.Errorf("the token's issuer keeps %d basis points of each transfer, "+
			"so you would receive less than the books say", token.feeBasisPoints)
	}
	return token, nil
}

// checkReceiver fails unless payments can arrive. Nobody in the course of a payment opens the account.
func (n *network) checkReceiver(ctx context.Context, receiver address) error {
	wallet, err := n.node.account(ctx, n.payTo)
	if err != nil {
		return err
	}
	if holding, ok := wallet.asTokenAccount(); ok {
		return fmt.Errorf("pay_to is a token account, not a wallet; its wallet is %s", holding.owner)
	}
	found, err := n.node.account(ctx, receiver)
	if err != nil {
		return err
	}
	holding, ok := found.asTokenAccount()
	switch {
	case !ok:
		return fmt.Errorf("pay_to has no account for %s, so every payment fails", n.token.currency)
	case holding.owner != n.payTo:
		return fmt.Errorf("pay_to's token account has been handed to %s, who would get the money", holding.owner)
	case holding.frozen:
		return errors.New("pay_to's token account is frozen, so every payment fails")
	}
	return nil
}
