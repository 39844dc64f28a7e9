package tempo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
)

// leastGas is what any transaction costs before it does anything.
const leastGas = 21_000

// checkOnChain asks the node what the transaction's bytes cannot tell.
func (p *payment) checkOnChain(ctx context.Context, c charge) error {
	if p.tx.Gas < leastGas {
		return errors.New(reasonGas)
	}
	if c.worksFirst {
		if err := p.checkSendable(ctx); err != nil {
			return err
		}
	}
	// A key that the transaction itself registers is judged by the node, when it is sent.
	if p.tx.byAccessKey() && len(p.tx.KeyAuthorization) == 0 {
		if err := p.checkAccessKey(ctx); err != nil {
			return err
		}
	}
	// The gas limit is left out, since a plain call can need more gas than the transaction does.
	_, err := p.network.Node.Simulate(ctx, evm.Call{From: p.transfer.From, To: p.transfer.Token, Data: p.transfer.callData()})
	if err == nil {
		return nil
	}
	if isRevert(err) {
		return errors.New("the transfer would fail: the account has insufficient funds, or the token's rules forbid it")
	}
	return unavailable(err)
}

func unavailable(err error) error { return fmt.Errorf("%w: %w", pipeline.ErrUnavailable, err) }

// checkSendable refuses what a node would turn down only after the backend had worked for nothing.
func (p *payment) checkSendable(ctx context.Context) error {
	const why = "this call runs before it is paid, so "
	if len(p.tx.KeyAuthorization) > 0 {
		return errors.New(why + "its access key must be on the chain already; send the key's authorization first")
	}
	if p.tx.NonceKey.Cmp(expiringNonceKey) != 0 {
		return errors.New(why + "its transaction must have an expiring nonce")
	}
	var head evm.Block
	if err := p.network.Node.Ask(ctx, &head, "eth_getBlockByNumber", evm.Latest, false); err != nil {
		return unavailable(err)
	}
	if head.BaseFee != nil && p.tx.MaxFee.Cmp(head.BaseFee.ToInt()) < 0 {
		return errors.New(reasonLowFee)
	}
	return nil
}

// keychain is the contract that holds every account's access keys.
var (
	keychain       = common.HexToAddress("0xaAAAaaAA00000000000000000000000000000000")
	getKeySelector = selector("getKey(address,address)")
)

// checkAccessKey returns nil if the account has authorized the key, and that still holds.
func (p *payment) checkAccessKey(ctx context.Context) error {
	// These are the words of getKey's answer. An unknown key's are zero.
	const (
		_ = iota // its kind
		idWord
		expiryWord
		_ // whether it has spending limits
		revokedWord
		words
	)
	key := evm.Word(p.tx.accessKey)
	answer, err := p.network.Node.Simulate(ctx, evm.Call{
		To: keychain, Data: slices.Concat(getKeySelector, evm.Word(p.tx.account).Bytes(), key[:]),
	})
	if err != nil {
		return unavailable(err)
	}
	if len(answer) < words*common.HashLength {
		return unavailable(errors.New("the node has no keychain"))
	}
	word := func(i int) common.Hash { return common.Hash(answer[i*common.HashLength:]) }
	switch {
	case word(idWord) != key || word(revokedWord) != (common.Hash{}):
		return fmt.Errorf("%s has not authorized the access key %s, or has revoked it", p.tx.account, p.tx.accessKey)
	case word(expiryWord).Big().Uint64() <= uint64(time.Now().Unix()):
		return fmt.Errorf("the access key %s has expired", p.tx.accessKey)
	}
	return nil
}
