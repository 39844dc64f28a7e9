package mpp

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/ethereum/go-ethereum/crypto"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/paymentauth"
)

// credentialType is the one kind of evm credential that an x402 facilitator can settle.
const credentialType = "authorization"

// permit2Address is the same on every chain. The draft requires it even when Permit2 is not offered.
const permit2Address = "0x000000000022D473030F116dDEE9F6B43aC78BA3"

// request is an evm challenge's terms.
type request struct {
	Amount    string `json:"amount"`
	Currency  string `json:"currency"`
	Recipient string `json:"recipient"`
	Details   struct {
		ChainID         uint64   `json:"chainId"`
		CredentialTypes []string `json:"credentialTypes"`
		Decimals        int      `json:"decimals"`
		Permit2         string   `json:"permit2Address"`
	} `json:"methodDetails"`
}

type offer struct {
	*paymentauth.Offer
	charges []*evm.Charge // one for each of the offer's requests
}

// Offer implements pipeline.Rail.
func (r *Rail) Offer(terms pipeline.Terms) (pipeline.Offer, error) {
	charges, err := r.Charges(terms, facilitator.Extra{TransferMethod: "eip3009"})
	if err != nil {
		return nil, err
	}
	o := &offer{charges: charges[:min(len(charges), maxChallenges)]}
	var requests []any
	for _, charge := range o.charges {
		terms := request{Amount: charge.Requirements.Amount, Currency: charge.Requirements.Asset, Recipient: charge.Requirements.PayTo}
		terms.Details.ChainID, terms.Details.Decimals = charge.Network.ChainID, charge.Network.Token.Decimals
		terms.Details.CredentialTypes, terms.Details.Permit2 = []string{credentialType}, permit2Address
		requests = append(requests, terms)
	}
	o.Offer, err = r.scheme.Offer(terms, requests)
	return o, err
}

type proof struct {
	evm.Payment
	credential *paymentauth.Credential
	identity   pipeline.Identity
}

// Decode implements pipeline.Rail.
func (r *Rail) Decode(req *pipeline.Request) (pipeline.Proof, error) {
	var payload struct {
		Type      string        `json:"type"`
		Signature evm.Signature `json:"signature"`
		evm.Authorization
	}
	credential, err := r.scheme.Decode(req, &payload)
	if credential == nil {
		return nil, err
	}
	if payload.Type != credentialType {
		return nil, paymentauth.InvalidPayload(errors.New(`the only evm credential type accepted is "` + credentialType + `"`))
	}
	p := &proof{credential: credential, Payment: evm.Payment{Authorization: payload.Authorization, Signature: payload.Signature}}
	var terms request
	if credential.Challenge.Request.Decode(&terms) != nil || p.Asset.UnmarshalText([]byte(terms.Currency)) != nil {
		return nil, paymentauth.InvalidPayload(errors.New("the echoed challenge's request is malformed"))
	}
	if err := p.Complete(); err != nil {
		return nil, paymentauth.InvalidPayload(err)
	}
	p.Network = caipPrefix + strconv.FormatUint(terms.Details.ChainID, 10)
	p.identity = credential.Identity(p.ReplayKey())
	p.identity.Sender = func(context.Context) (string, bool) { return r.Sender(&p.Payment) }
	return p, nil
}

const caipPrefix = "eip155:"

// Verify implements pipeline.Offer.
func (o *offer) Verify(ctx context.Context, req *pipeline.Request, decoded pipeline.Proof) (journal.Payment, error) {
	p := decoded.(*proof)
	chosen, err := o.Check(req, p.credential)
	if err != nil {
		return journal.Payment{}, err
	}
	if !answers(*p.Authorization.Nonce, &p.credential.Challenge) {
		return journal.Payment{}, errors.New("the authorization's nonce is not derived from this challenge")
	}
	return p.Payment.Verify(ctx, o.charges[chosen], nil)
}

// answers reports whether the nonce was derived from the challenge, in mppx's way or the draft's.
// This is what puts the challenge, and so the input, under the buyer's signature.
func answers(nonce evm.Nonce, c *paymentauth.Challenge) bool {
	return nonce == evm.Nonce(crypto.Keccak256Hash([]byte(`["`+c.ID+`","`+c.Realm+`"]`))) ||
		nonce == evm.Nonce(crypto.Keccak256Hash([]byte(c.ID+c.Realm)))
}

// Identity implements pipeline.Proof.
func (p *proof) Identity() pipeline.Identity { return p.identity }

// Receipt implements pipeline.Proof.
func (p *proof) Receipt(req *pipeline.Request, tx *journal.Transaction, to *pipeline.Wire) {
	// On redelivery the payment may be on another chain than this proof.
	chainID, _ := strconv.ParseUint(strings.TrimPrefix(tx.Payment.Network, caipPrefix), 10, 64)
	p.credential.AddReceipt(req, tx, paymentauth.Receipt{ChainID: chainID}, to)
}
