package tempo

import (
	"context"
	"crypto/rand"
	"fmt"
	"iter"
	"math/big"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/rlp"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
)

// testGas is enough for a new account's first transfer to another new account.
const testGas = 1_000_000

// TestPayments implements mechanism.TestPayer.
func (o offer) TestPayments(ctx context.Context, _ facilitator.Details) iter.Seq[pipeline.TestPayment] {
	return func(yield func(pipeline.TestPayment) bool) {
		for _, c := range o.charges {
			if !yield(c.testPayment(ctx)) {
				return
			}
		}
	}
}

// testPayment signs a transaction with the test wallet, and verifies it as a buyer's would be.
func (c charge) testPayment(ctx context.Context) pipeline.TestPayment {
	test := pipeline.TestPayment{Name: c.Network.Name}
	wallet, err := evm.OpenTestWallet()
	if err != nil {
		test.Err = err
		test.Remedy = mechanism.TestKeyRemedy
		return test
	}
	test.Remedy = fmt.Sprintf("see that the test wallet %s holds %s and a fee on %s; a faucet gives test tokens",
		wallet.Address, c.Price, c.Network.Name)

	p, err := c.signTestPayment(ctx, wallet)
	if err != nil {
		test.Err = err
		return test
	}
	test.Payment, test.Err = p.verify(ctx, c)
	// Without the bytes, the doctor's search for evidence has only the memo to go by.
	test.Payment.Authorization = nil
	test.Settle = p.Settle
	return test
}

func (c charge) signTestPayment(ctx context.Context, wallet *evm.TestWallet) (*payment, error) {
	var gasPrice hexutil.Big
	if err := c.Network.Node.Ask(ctx, &gasPrice, "eth_gasPrice"); err != nil {
		return nil, unavailable(err)
	}
	paying := transfer{Transfer: evm.Transfer{To: c.Network.PayTo, Value: common.BigToHash(c.Units)}}
	// The memo is not MPP's, so that an audit does not take the transfer for a sale that the books lack.
	paying.memo = evm.Keccak(rand.Text())
	unsigned := body{
		ChainID:     c.Network.ChainID,
		MaxFee:      new(big.Int).Lsh(gasPrice.ToInt(), 1),
		Gas:         testGas,
		Calls:       []call{{To: c.Network.Token.Address, Data: paying.callData()}},
		NonceKey:    expiringNonceKey,
		ValidBefore: uint64(time.Now().Add(stockLifetime).Unix()),
		FeePayer:    rlp.EmptyString,
	}
	raw, err := unsigned.sign(wallet.SignHash)
	if err != nil {
		return nil, err
	}
	p, err := newPayment(raw, []*evm.Network{c.Network})
	if err != nil {
		return nil, err
	}
	p.answersChallenge = true // there is none
	return p, nil
}

var _ mechanism.TestPayer = offer{}
