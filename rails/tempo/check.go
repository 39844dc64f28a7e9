package tempo

import (
	"context"
	"errors"
	"fmt"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
)

// Check implements pipeline.Checker.
func (m Mechanism) Check(ctx context.Context) []pipeline.Check {
	const noScheme = "" // there is no facilitator to ask
	return m.CheckNetworks(ctx, noScheme, checkPayable)
}

// checkPayable tries both steps of a sale in ways that move nothing.
func checkPayable(ctx context.Context, network *evm.Network, _ evm.Block) pipeline.Check {
	const name = "payments"
	nothing := transfer{Transfer: evm.Transfer{To: network.PayTo}}
	_, err := network.Node.Simulate(ctx, evm.Call{From: network.PayTo, To: network.Token.Address, Data: nothing.callData()})
	if isRevert(err) {
		err = fmt.Errorf("the token refuses a transfer to %s", network.PayTo)
	}
	if err != nil {
		return pipeline.Checked(name, "", err, "see that the token is not paused, and that its policy lets pay_to receive it")
	}

	// A node that takes transactions finds fault with an empty one.
	_, err = network.Node.Submit(ctx, nil)
	if lacksMethod(err) {
		err = errors.New("the node does not offer eth_sendRawTransactionSync")
	} else if isAnswer(err) {
		err = nil
	}
	return pipeline.Checked(name, "pay_to can receive the token, and the node takes transactions", err,
		"use a node or a plan that allows eth_sendRawTransactionSync")
}
