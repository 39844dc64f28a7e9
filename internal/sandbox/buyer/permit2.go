package buyer

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"math/big"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/ethereum/go-ethereum/params"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/permit2"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/token"
)

// The extensions by which a wallet without gas lets Permit2 spend.
const (
	permitExtension   = "eip2612GasSponsoring"
	approvalExtension = "erc20ApprovalGasSponsoring"
)

// Reading returns the same wallet with a node. Like a stock client, it then looks up whether Permit2 may
// spend enough, and signs a gas-sponsoring extension if not.
func (w Wallet) Reading(node *ethclient.Client) Wallet {
	w.node = node
	return w
}

// AlteringPermit2 returns the same wallet, changing each Permit2 authorization before it is signed.
func (w Wallet) AlteringPermit2(alter func(*permit2.Authorization)) Wallet {
	w.alterPermit2 = alter
	return w
}

// Upto pays the x402 challenge in an answer's header by the upto scheme.
func (w Wallet) Upto(challenge *Response) (Proof, error) {
	return w.SignPermit2("upto", challenge.Decoded("Payment-Required"))
}

// Permit2 pays the x402 challenge in an answer's header by the exact scheme, through Permit2.
func (w Wallet) Permit2(challenge *Response) (Proof, error) {
	return w.SignPermit2("exact", challenge.Decoded("Payment-Required"))
}

// SignPermit2 pays a version 2 PaymentRequired object, however it arrived.
// It takes the scheme's first Permit2 offer on the sandbox's network.
func (w Wallet) SignPermit2(scheme string, required JSON) (Proof, error) {
	var challenge x402Challenge
	if err := json.Unmarshal(required, &challenge); err != nil {
		return Proof{}, fmt.Errorf("reading the x402 challenge: %w", err)
	}
	for _, accepted := range challenge.Accepts {
		var offer x402Offer
		if json.Unmarshal(accepted, &offer) != nil {
			continue
		}
		if offer.Scheme != scheme || offer.Network != token.Network || !offer.isPermit2() {
			continue
		}
		signed := w.authorizePermit2(offer)
		extensions, err := w.sponsored(challenge.Extensions, offer, signed.Authorization.Deadline)
		if err != nil {
			return Proof{}, fmt.Errorf("letting Permit2 spend: %w", err)
		}
		return Proof{Header: "Payment-Signature", JSON: toJSON(x402Payment{
			Version: 2, Accepted: accepted, Payload: signed, Resource: challenge.Resource, Extensions: extensions,
		})}, nil
	}
	return Proof{}, fmt.Errorf("no %s offer by Permit2 on %s in the x402 challenge: %s", scheme, token.NetworkV1, required)
}

func (o x402Offer) isPermit2() bool { return o.Extra.TransferMethod == "permit2" }

func (w Wallet) authorizePermit2(offer x402Offer) permit2.Signed {
	a := permit2.Authorization{
		From:      w.Address,
		Permitted: permit2.Permitted{Token: offer.Asset, Amount: offer.Amount},
		Spender:   permit2.ExactProxy,
		Deadline:  time.Now().Unix() + offer.Timeout,
		Witness:   permit2.Witness{To: offer.PayTo},
	}
	if offer.Scheme == "upto" {
		a.Spender = permit2.UptoProxy
		a.Witness.Facilitator = offer.Extra.Facilitator
	}
	_, _ = rand.Read(a.Nonce[:])
	if w.alterPermit2 != nil {
		w.alterPermit2(&a)
	}
	return a.Sign(w.Key)
}

// sponsored returns the challenge's extensions, with one of them filled in if the wallet needs an allowance.
func (w Wallet) sponsored(extensions JSON, offer x402Offer, deadline int64) (JSON, error) {
	if w.node == nil {
		return extensions, nil
	}
	allowance, err := w.read(offer.Asset, token.Call("allowance(address,address)", w.Address, permit2.Address))
	if err != nil || allowance.Cmp(big.NewInt(offer.Amount)) >= 0 {
		return extensions, err
	}
	switch {
	case extensions.At(permitExtension) != nil && offer.Extra.Name != "":
		permit, err := w.signPermit(offer, deadline)
		return extensions.Set(permitExtension+".info", permit), err
	case extensions.At(approvalExtension) != nil:
		approval, err := w.signApproval(offer.Asset)
		return extensions.Set(approvalExtension+".info", approval), err
	}
	return extensions, nil
}

func (w Wallet) signPermit(offer x402Offer, deadline int64) (token.Permit, error) {
	nonce, err := w.read(offer.Asset, token.Call("nonces(address)", w.Address))
	permit := token.Permit{
		From: w.Address, Asset: offer.Asset, Spender: permit2.Address,
		Amount: offer.Amount, Nonce: nonce.Int64(), Deadline: deadline, Version: "1",
	}
	return permit.Sign(w.Key, offer.domain()), err
}

func (w Wallet) signApproval(asset common.Address) (token.Approval, error) {
	approval := token.Approval{
		From: w.Address, Asset: asset, Spender: permit2.Address, Amount: abi.MaxUint256.String(), Version: "1",
	}
	nonce, err := w.node.NonceAt(context.Background(), w.Address, nil)
	if err != nil {
		return approval, err
	}
	tx, err := types.SignNewTx(w.Key, types.LatestSignerForChainID(big.NewInt(token.ChainID)), &types.DynamicFeeTx{
		Nonce: nonce, To: &asset, Data: token.Call("approve(address,uint256)", permit2.Address, abi.MaxUint256),
		Gas: 70_000, GasTipCap: big.NewInt(params.GWei), GasFeeCap: big.NewInt(100 * params.GWei),
	})
	if err != nil {
		return approval, err
	}
	approval.Transaction, err = tx.MarshalBinary()
	return approval, err
}

func (w Wallet) read(contract common.Address, call []byte) (*big.Int, error) {
	answer, err := w.node.CallContract(context.Background(), ethereum.CallMsg{To: &contract, Data: call}, nil)
	return new(big.Int).SetBytes(answer), err
}

// SignedPermit2 returns the authorization in a Permit2 proof.
func (p Proof) SignedPermit2() permit2.Signed {
	var signed permit2.Signed
	_ = json.Unmarshal(p.JSON.At("payload"), &signed) // another kind of proof has none
	return signed
}
