package solana

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
)

// TestPayments implements mechanism.TestPayer.
func (o offer) TestPayments(ctx context.Context, details facilitator.Details) iter.Seq[pipeline.TestPayment] {
	return func(yield func(pipeline.TestPayment) bool) {
		for _, c := range o.charges {
			if !yield(c.testPayment(ctx, details)) {
				return
			}
		}
	}
}

// testPayment signs a transaction with the test wallet, and verifies it as a buyer's would be.
func (c *charge) testPayment(ctx context.Context, details facilitator.Details) pipeline.TestPayment {
	n := c.network
	test := pipeline.TestPayment{Name: n.name}
	seed, err := mechanism.TestKey()
	if err != nil {
		test.Err = err
		test.Remedy = mechanism.TestKeyRemedy
		return test
	}
	key := ed25519.NewKeyFromSeed(seed)
	p, err := c.sign(ctx, key)
	if err != nil {
		test.Err = err
		test.Remedy = "mend what the other checks of " + n.name + " report"
		return test
	}
	test.Payment, test.Err = p.verify(ctx, c, details)
	test.Settle = p.Settle
	test.Remedy = fmt.Sprintf("see that the test wallet %s holds %s on %s and is not pay_to itself; a faucet gives test tokens",
		p.tx.keys[payerIndex], c.price, n.name)
	return test
}

// sign makes a payment of the charge as a client does, with what the facilitator and the node say.
func (c *charge) sign(ctx context.Context, key ed25519.PrivateKey) (*payment, error) {
	n := c.network
	if n.node == nil {
		return nil, errors.New("a transaction needs a recent blockhash, and the network has no rpc")
	}
	support, err := n.facilitator.Supported(ctx)
	if err != nil {
		return nil, err
	}
	sponsored, ok := n.sponsorship(support)
	if !ok {
		return nil, errors.New("the facilitator names no fee payer for this network")
	}
	token, err := n.readMint(ctx)
	if err != nil {
		return nil, err
	}
	recent, err := n.node.latestBlockhash(ctx)
	if err != nil {
		return nil, err
	}

	payer := address(key.Public().(ed25519.PublicKey))
	message := encodeMessage(mustAddress(sponsored.FeePayer), recent, transfer{
		payer:       payer,
		source:      associatedAccount(payer, token.program, n.token.mint),
		destination: associatedAccount(n.payTo, token.program, n.token.mint),
		program:     token.program,
		mint:        n.token.mint,
		units:       c.units,
		decimals:    token.decimals,
		memo:        []byte(rand.Text()),
	})
	var unsigned signature
	raw := slices.Concat([]byte{2}, unsigned[:], ed25519.Sign(key, message), message)
	tx, err := decodeTransaction(raw)
	if err != nil {
		return nil, fmt.Errorf("the test wallet %s cannot be pay_to or the fee payer: %w", payer, err)
	}
	return &payment{payload: payload{Transaction: raw}, tx: tx, network: n, networkID: n.id}, nil
}

// encodeMessage writes the version 0 message that the official clients do. Every length in it fits in one byte.
func encodeMessage(feePayer address, recent blockhash, t transfer) []byte {
	const (
		computeUnits  = 20_000
		microLamports = 1
	)
	// The places of the keys: signers first, and read-only accounts last.
	const (
		source = iota + 2
		destination
		mint
		computeBudget
		program
		memo
	)
	keys := []address{feePayer, t.payer, t.source, t.destination, t.mint, computeBudgetProgram, t.program, memoProgram}
	little := binary.LittleEndian
	calls := []instruction{
		{program: computeBudget, data: little.AppendUint32([]byte{setComputeUnitLimit}, computeUnits)},
		{program: computeBudget, data: little.AppendUint64([]byte{setComputeUnitPrice}, microLamports)},
		{
			program:  program,
			accounts: []byte{source, mint, destination, payerIndex},
			data:     append(little.AppendUint64([]byte{transferChecked}, t.units), byte(t.decimals)),
		},
		{program: memo, data: t.memo},
	}

	const signers, readOnlySigners, readOnlyOthers, lookups = 2, 1, 4, 0
	message := []byte{versionFlag, signers, readOnlySigners, readOnlyOthers, byte(len(keys))}
	for _, key := range keys {
		message = append(message, key[:]...)
	}
	message = slices.Concat(message, recent[:], []byte{byte(len(calls))})
	for _, call := range calls {
		message = slices.Concat(message,
			[]byte{call.program, byte(len(call.accounts))}, call.accounts, []byte{byte(len(call.data))}, call.data)
	}
	return append(message, lookups)
}

var _ mechanism.TestPayer = offer{}
