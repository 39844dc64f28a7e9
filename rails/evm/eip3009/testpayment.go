package eip3009

import (
	"context"
	"crypto/rand"
	"fmt"
	"iter"
	"math/big"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
)

// TestPayments implements mechanism.TestPayer.
func (o x402Offer) TestPayments(ctx context.Context, details facilitator.Details) iter.Seq[pipeline.TestPayment] {
	return testPayments(ctx, o.charges, details)
}

// TestPayments implements mechanism.TestPayer.
func (o mppOffer) TestPayments(ctx context.Context, details facilitator.Details) iter.Seq[pipeline.TestPayment] {
	return testPayments(ctx, o.charges, details)
}

func testPayments(ctx context.Context, charges []*charge, details facilitator.Details) iter.Seq[pipeline.TestPayment] {
	return func(yield func(pipeline.TestPayment) bool) {
		for _, c := range charges {
			if !yield(c.testPayment(ctx, details)) {
				return
			}
		}
	}
}

// testPayment signs an authorization with the test wallet, and verifies it as a buyer's would be.
func (c *charge) testPayment(ctx context.Context, details facilitator.Details) pipeline.TestPayment {
	test := pipeline.TestPayment{Name: c.Network.Name}
	wallet, err := evm.OpenTestWallet()
	if err != nil {
		test.Err = err
		test.Remedy = evm.TestKeyRemedy
		return test
	}

	a := authorization{
		From:        evm.Address(wallet.Address),
		To:          evm.Address(c.Network.PayTo),
		Value:       evm.Number(common.BigToHash(c.Units)),
		ValidBefore: evm.Number(common.BigToHash(big.NewInt(time.Now().Unix() + c.requirements.MaxTimeoutSeconds))),
		Nonce:       new(evm.Nonce),
	}
	_, _ = rand.Read(a.Nonce[:]) // it never fails
	signature, err := wallet.Sign(c.Network.TokenDomain(), a.hash())
	if err != nil {
		test.Err = err
		return test
	}

	p := &payment{payload: payload{Signature: signature, Authorization: a}, network: c.Network.ID, asset: c.Network.Token.Address}
	test.Payment, test.Err = p.verify(ctx, c, details)
	test.Settle = p.Settle
	test.Remedy = fmt.Sprintf("see that the test wallet %s holds %s on %s and is not pay_to itself; a faucet gives test tokens",
		wallet.Address, c.Price, c.Network.Name)
	return test
}

// Interface guards.
var (
	_ mechanism.TestPayer = x402Offer{}
	_ mechanism.TestPayer = mppOffer{}
)
