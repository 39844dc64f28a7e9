package permit2

import (
	"context"
	"crypto/rand"
	"errors"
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

// TestPayments implements mechanism.TestPayer. It skips upto where the facilitator lacks it, of which Check warns.
func (o *offer) TestPayments(ctx context.Context, details facilitator.Details) iter.Seq[pipeline.TestPayment] {
	return func(yield func(pipeline.TestPayment) bool) {
		for _, c := range o.charges {
			test := c.testPayment(ctx, details)
			if errors.Is(test.Err, mechanism.ErrNotOffered) {
				continue
			}
			if !yield(test) {
				return
			}
		}
	}
}

// testPayment signs a payment with the test wallet, and verifies it as a buyer's would be.
// By upto it then takes the least that it can, which is what a facilitator's minimum would refuse.
func (c *charge) testPayment(ctx context.Context, details facilitator.Details) pipeline.TestPayment {
	test := pipeline.TestPayment{Name: c.Network.Name + " " + c.scheme.name + " by Permit2"}
	var settler evm.Address
	if c.scheme == upto {
		settler, test.Err = c.awaitSettler(ctx)
		if test.Err != nil {
			return test
		}
	}
	wallet, err := evm.OpenTestWallet()
	if err != nil {
		test.Err = err
		test.Remedy = evm.TestKeyRemedy
		return test
	}
	p, err := c.signWith(ctx, wallet, settler)
	if err != nil {
		test.Err = err
		test.Remedy = "check the network's asset and rpc"
		return test
	}

	test.Payment, test.Err = p.verify(ctx, c, details)
	test.Settle = p.Settle
	test.Remedy = fmt.Sprintf("see that the test wallet %s holds %s on %s, is not pay_to itself, and has approved Permit2 "+
		"if the token takes no permits", wallet.Address, c.Price, c.Network.Name)
	if c.scheme == upto && test.Err == nil {
		test.Payment.Price.Amount = max(minimumOn(c.Network), c.Network.Token.Unit())
	}
	return test
}

func (c *charge) signWith(ctx context.Context, wallet *evm.TestWallet, settler evm.Address) (*payment, error) {
	deadline := time.Now().Unix() + c.requirements.MaxTimeoutSeconds
	a := &authorization{
		From:      evm.Address(wallet.Address),
		Permitted: permitted{Token: evm.Address(c.Network.Token.Address), Amount: evm.Number(common.BigToHash(c.Units))},
		Spender:   evm.Address(c.scheme.proxy),
		Nonce:     new(evm.Number),
		Deadline:  evm.Number(common.BigToHash(big.NewInt(deadline))),
		Witness:   witness{To: evm.Address(c.Network.PayTo), Facilitator: settler},
	}
	_, _ = rand.Read(a.Nonce[:]) // it never fails
	signature, err := wallet.Sign(domainOn(c.Network), a.hash(c.scheme))
	if err != nil {
		return nil, err
	}
	p := &payment{payload: payload{Signature: signature, Authorization: a}, scheme: c.scheme, network: c.Network.ID}
	p.sponsoring, err = c.signPermit(ctx, wallet, a)
	return p, err
}

// signPermit returns a permit if the wallet needs one and can have one, as a stock client does.
func (c *charge) signPermit(ctx context.Context, wallet *evm.TestWallet, a *authorization) (sponsoring, error) {
	network := c.Network
	if network.Node == nil || network.Token.Name == "" {
		return nil, nil
	}
	allowance, err := network.Allowance(ctx, wallet.Address, permit2Address)
	if err != nil || allowance >= c.Price.Amount {
		return nil, err
	}
	nonce, err := network.Node.Read(ctx, network.Token.Address, evm.Latest, "nonces(address)", evm.Word(wallet.Address))
	if err != nil {
		return nil, err
	}
	signed := &permit{Nonce: evm.Number(nonce), Deadline: a.Deadline, grant: grant{
		From: a.From, Asset: a.Permitted.Token, Spender: evm.Address(permit2Address),
		Amount: a.Permitted.Amount, Version: extensionVersion,
	}}
	signed.Signature, err = wallet.Sign(network.TokenDomain(), signed.hash())
	return signed, err
}

var _ mechanism.TestPayer = (*offer)(nil)
