package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/gagliardetto/solana-go"
	"github.com/gagliardetto/solana-go/rpc"
	x402 "github.com/x402-foundation/x402/go/v2"
	"github.com/x402-foundation/x402/go/v2/mechanisms/svm"
	exact "github.com/x402-foundation/x402/go/v2/mechanisms/svm/exact/facilitator"

	"github.com/caddyagentcommerce/caddy-agent-commerce/interop/x402go/routes"
)

func facilitate(node, privateKey string) error {
	key, err := solana.PrivateKeyFromBase58(privateKey)
	if err != nil {
		return err
	}
	scheme := exact.NewExactSvmScheme(feePayer{Client: rpc.New(node), key: key})
	return routes.Serve(x402.Newx402Facilitator().Register([]x402.Network{svm.SolanaDevnetCAIP2}, scheme))
}

// feePayer is the key and the connection to the chain, which the SDK leaves to its host.
type feePayer struct {
	*rpc.Client
	key solana.PrivateKey
}

func (f feePayer) GetAddresses(context.Context, string) []solana.PublicKey {
	return []solana.PublicKey{f.key.PublicKey()}
}

func (f feePayer) SignTransaction(_ context.Context, tx *solana.Transaction, _ solana.PublicKey, _ string) error {
	message, err := tx.Message.MarshalBinary()
	if err != nil {
		return err
	}
	tx.Signatures[0], err = f.key.Sign(message)
	return err
}

func (f feePayer) SimulateTransaction(
	ctx context.Context, tx *solana.Transaction, _ string, _ *svm.FacilitatorSimulateTransactionOptions,
) error {
	simulated, err := f.Client.SimulateTransaction(ctx, tx)
	if err != nil {
		return err
	}
	if simulated.Value.Err != nil {
		return fmt.Errorf("the simulation failed: %v", simulated.Value.Err)
	}
	return nil
}

func (f feePayer) SendTransaction(ctx context.Context, tx *solana.Transaction, _ string) (solana.Signature, error) {
	return f.Client.SendTransaction(ctx, tx)
}

func (f feePayer) ConfirmTransaction(ctx context.Context, id solana.Signature, _ string) error {
	statuses, err := f.GetSignatureStatuses(ctx, false, id)
	if err != nil {
		return err
	}
	if status := statuses.Value[0]; status == nil || status.Err != nil {
		return errors.New("the transaction is not confirmed")
	}
	return nil
}
