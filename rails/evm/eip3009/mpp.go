package eip3009

import (
	"context"
	"errors"

	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/paymentauth"
)

// credentialType is the one kind of evm credential that an x402 facilitator can settle.
const credentialType = "authorization"

// permit2Address is the same on every chain. The draft requires it even when Permit2 is not offered.
const permit2Address = "0x000000000022D473030F116dDEE9F6B43aC78BA3"

// MPP returns the mechanism as MPP's "evm" method.
func MPP(acceptor *evm.Acceptor) mechanism.MPP { return mppMechanism{base{acceptor}} }

type mppMechanism struct{ base }

// Method implements mechanism.MPP.
func (mppMechanism) Method() string { return "evm" }

type mppOffer struct {
	charges []*charge
	flow    pipeline.Flow
}

// Offer implements mechanism.MPP.
func (m mppMechanism) Offer(terms pipeline.Terms) (mechanism.MPPOffer, error) {
	charges, err := m.charges(terms, extra{TransferMethod: "eip3009"})
	return mppOffer{charges: charges, flow: terms.Flow}, err
}

// Way implements mechanism.MPPOffer. It never defers, because MPP's receipt must name the settlement.
func (o mppOffer) Way() pipeline.Way { return pipeline.Way{Flow: o.flow} }

// mppRequest is an evm challenge's terms.
type mppRequest struct {
	Amount    string        `json:"amount"`
	Currency  string        `json:"currency"`
	Recipient string        `json:"recipient"`
	Details   methodDetails `json:"methodDetails"`
}

type methodDetails struct {
	ChainID         uint64   `json:"chainId"`
	CredentialTypes []string `json:"credentialTypes"`
	Decimals        int      `json:"decimals"`
	Permit2         string   `json:"permit2Address"`
}

// Requests implements mechanism.MPPOffer.
func (o mppOffer) Requests() []any {
	requests := make([]any, len(o.charges))
	for i, c := range o.charges {
		requests[i] = mppRequest{
			Amount:    c.requirements.Amount,
			Currency:  c.requirements.Asset,
			Recipient: c.requirements.PayTo,
			Details: methodDetails{
				ChainID:         c.Network.ChainID,
				CredentialTypes: []string{credentialType},
				Decimals:        c.Network.Token.Decimals,
				Permit2:         permit2Address,
			},
		}
	}
	return requests
}

type mppProof struct {
	*payment
	challenge *paymentauth.Challenge
}

var errMalformedRequest = errors.New("the echoed challenge's request is malformed")

// Decode implements mechanism.MPP.
func (m mppMechanism) Decode(credential *paymentauth.Credential) (mechanism.Proof, error) {
	var signed struct {
		Type      string        `json:"type"`
		Signature evm.Signature `json:"signature"`
		authorization
	}
	if err := credential.DecodePayload(&signed); err != nil {
		return nil, err
	}
	if signed.Type != credentialType {
		return nil, errors.New(`the only evm credential type accepted is "` + credentialType + `"`)
	}
	var request mppRequest
	if err := credential.Challenge.Request.Decode(&request); err != nil {
		return nil, errMalformedRequest
	}
	var asset evm.Address
	if err := asset.UnmarshalText([]byte(request.Currency)); err != nil {
		return nil, errMalformedRequest
	}
	network := evm.NetworkID(request.Details.ChainID)
	p, err := m.newPayment(network, asset, payload{Signature: signed.Signature, Authorization: signed.authorization})
	if err != nil {
		return nil, err
	}
	return &mppProof{payment: p, challenge: &credential.Challenge}, nil
}

// Verify implements mechanism.MPPOffer.
func (o mppOffer) Verify(ctx context.Context, proof mechanism.Proof, chosen int) (journal.Payment, error) {
	p := proof.(*mppProof)
	if !answers(*p.Authorization.Nonce, p.challenge) {
		return journal.Payment{}, errors.New("the authorization's nonce is not derived from this challenge")
	}
	return p.verify(ctx, o.charges[chosen], facilitator.Details{})
}

// answers reports whether the nonce was derived from the challenge, in the draft's way or mppx's.
// This is what puts the challenge, and so the input, under the buyer's signature.
func answers(nonce evm.Nonce, c *paymentauth.Challenge) bool {
	if nonce == evm.Nonce(evm.Keccak(c.ID+c.Realm)) {
		return true
	}
	pair, err := json.Marshal([]string{c.ID, c.Realm})
	return err == nil && nonce == evm.Nonce(evm.Keccak(string(pair)))
}
