package evm

import (
	"context"
	"math"
	"math/big"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// Funds implements pipeline.FundsChecker, by the token's balanceOf in the newest block.
func (a *Acceptor) Funds(ctx context.Context, payment *journal.Payment) (money.Amount, error) {
	for _, network := range a.Networks {
		if network.ID == payment.Network && network.Token.Currency == payment.Price.Currency && network.Node != nil {
			return network.balanceOf(ctx, common.HexToAddress(payment.Payer))
		}
	}
	return 0, a.noRPC(payment.Network)
}

func (n *Network) balanceOf(ctx context.Context, account common.Address) (money.Amount, error) {
	units, err := n.Node.Read(ctx, n.Token.Address, Latest, "balanceOf(address)", Word(account))
	if err != nil {
		return 0, err
	}
	return amountOf(units.Big(), n.Token.Decimals), nil
}

// Allowance returns how much of an account's tokens a spender may move, in the newest block.
func (n *Network) Allowance(ctx context.Context, account, spender common.Address) (money.Amount, error) {
	units, err := n.Node.Read(ctx, n.Token.Address, Latest, "allowance(address,address)", Word(account), Word(spender))
	if err != nil {
		return 0, err
	}
	return amountOf(units.Big(), n.Token.Decimals), nil
}

// amountOf converts a balance, rounding down. One that is too large becomes the largest amount.
func amountOf(units *big.Int, decimals int) money.Amount {
	perToken := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(decimals)), nil)
	amount := new(big.Int).Mul(units, big.NewInt(int64(money.Unit)))
	amount.Quo(amount, perToken)
	if !amount.IsInt64() {
		return math.MaxInt64
	}
	return money.Amount(amount.Int64())
}
