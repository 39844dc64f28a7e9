package eip3009

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
)

// authorization is what the buyer signs.
type authorization struct {
	From        evm.Address `json:"from"`
	To          evm.Address `json:"to"`
	Value       evm.Number  `json:"value"`
	ValidAfter  evm.Number  `json:"validAfter"`
	ValidBefore evm.Number  `json:"validBefore"`
	Nonce       *evm.Nonce  `json:"nonce"`
}

func (a *authorization) payer() common.Address { return common.Address(a.From) }

func (a *authorization) recipient() common.Address { return common.Address(a.To) }

// hash is the authorization as an EIP-712 message.
func (a *authorization) hash() common.Hash {
	const structType = "TransferWithAuthorization(address from,address to,uint256 value," +
		"uint256 validAfter,uint256 validBefore,bytes32 nonce)"
	return evm.HashStruct(structType, evm.Word(a.payer()), evm.Word(a.recipient()),
		common.Hash(a.Value), common.Hash(a.ValidAfter), common.Hash(a.ValidBefore), common.Hash(*a.Nonce))
}

// payload is a signed authorization, as x402 writes it.
type payload struct {
	Signature     evm.Signature `json:"signature"`
	Authorization authorization `json:"authorization"`
}

// payment is a payload for one token on one chain. It implements mechanism.Proof.
type payment struct {
	payload
	network string // CAIP-2
	asset   common.Address
	// accepted are the rail's networks.
	accepted []*evm.Network

	// These are set by prepare, for Settle.
	facilitator *facilitator.Client
	body        []byte
}

func (b base) newPayment(network string, asset evm.Address, signed payload) (*payment, error) {
	if signed.Authorization.Nonce == nil || signed.Authorization.From == (evm.Address{}) || len(signed.Signature) == 0 {
		return nil, errors.New("the payload needs a signature and an EIP-3009 authorization: " +
			"from, to, value, validAfter, validBefore and nonce")
	}
	return &payment{payload: signed, network: network, asset: common.Address(asset), accepted: b.Networks}, nil
}

// isOn reports whether the payment is in the network's token, on its chain.
func (p *payment) isOn(network *evm.Network) bool {
	return p.network == network.ID && p.asset == network.Token.Address
}

// ReplayKey implements mechanism.Proof. A token's contract lets each payer spend a nonce once.
func (p *payment) ReplayKey() []byte {
	a := &p.Authorization
	return journal.Key("eip3009", p.network, string(p.asset[:]), string(a.From[:]), string(a.Nonce[:]))
}

// Sender implements mechanism.Proof. A payment that has expired, or is made out to another
// recipient, is never authentic: anybody could have copied it from the chain, and no claim would show that.
func (p *payment) Sender(context.Context) (payer string, authentic bool) {
	a := &p.Authorization
	if a.ValidBefore.Seconds() <= time.Now().Unix() {
		return a.payer().Hex(), false
	}
	for _, network := range p.accepted {
		if p.isOn(network) && a.recipient() == network.PayTo {
			return a.payer().Hex(), p.Signature.IsBy(a.payer(), network.TokenDomain(), a.hash())
		}
	}
	return a.payer().Hex(), false
}

// verify checks the payment's terms against the charge, and leaves its signature and funds to the facilitator.
func (p *payment) verify(ctx context.Context, c *charge, details facilitator.Details) (journal.Payment, error) {
	payment, err := p.prepare(c, details)
	if err != nil {
		return journal.Payment{}, err
	}
	return payment, p.facilitator.Verify(ctx, p.body)
}

// prepare checks the payment's terms against the charge, and readies it to be sent to the facilitator.
func (p *payment) prepare(c *charge, details facilitator.Details) (journal.Payment, error) {
	if err := p.checkTerms(c, time.Now()); err != nil {
		return journal.Payment{}, err
	}
	body, repeat, err := facilitator.Bodies(c.requirements, p.payload, details)
	if err != nil {
		return journal.Payment{}, err
	}
	p.facilitator = c.Network.Facilitator
	p.body = body

	a := &p.Authorization
	transfer := evm.Transfer{Token: p.asset, From: a.payer(), To: a.recipient(), Value: common.Hash(a.Value)}
	return journal.Payment{
		Payer:         a.payer().Hex(),
		Price:         c.Price,
		Network:       p.network,
		Authorization: repeat,
		PayableUntil:  time.Unix(a.ValidBefore.Seconds(), 0),
		Evidence:      evidence{Transfer: transfer, nonce: common.Hash(*a.Nonce)}.encode(),
	}, nil
}

func (p *payment) checkTerms(c *charge, now time.Time) error {
	a := &p.Authorization
	switch {
	case !p.isOn(c.Network):
		return errors.New("the payment is in another token, or on another network, than the offer")
	case a.recipient() != c.Network.PayTo:
		return fmt.Errorf("the authorization's recipient is not %s", c.requirements.PayTo)
	case a.Value.Big().Cmp(c.Units) != 0:
		return fmt.Errorf("the authorization's amount is %s units; the price is exactly %s", a.Value.Big(), c.Units)
	}
	return evm.Validity{From: a.ValidAfter, Until: a.ValidBefore}.Check(now, c.needed, c.requirements.MaxTimeoutSeconds)
}

// Settle implements mechanism.Proof.
func (p *payment) Settle(ctx context.Context, _ *journal.Transaction) pipeline.Settlement {
	return p.facilitator.Settle(ctx, p.network, p.body)
}

// Resend implements pipeline.Resender. The token's contract spends a nonce once, so a repeat is
// safe. For the same reason, the facilitator's refusal may mean that the first attempt has paid.
func (b base) Resend(ctx context.Context, tx *journal.Transaction, _ string) pipeline.Settlement {
	for _, network := range b.Networks {
		if network.ID != tx.Payment.Network || len(tx.Payment.Authorization) == 0 {
			continue
		}
		if repeat := network.Facilitator.Settle(ctx, network.ID, tx.Payment.Authorization); repeat.Verdict == pipeline.Settled {
			return repeat
		}
		break
	}
	return pipeline.Settlement{}
}
