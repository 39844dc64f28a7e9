package permit2

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/wire"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
)

// payment is a buyer's decoded payment. It implements mechanism.X402Proof.
type payment struct {
	payload
	scheme  *scheme
	network string // CAIP-2
	// sponsoring is nil if the payer has allowed Permit2 to spend already.
	sponsoring sponsoring
	// echoed is the option that the buyer chose. asset and echoedFlow are read from it.
	echoed     facilitator.Requirements
	asset      evm.Address
	echoedFlow pipeline.Flow
	// accepted are the rail's networks.
	accepted []*evm.Network

	// verified is set by prepare, for Settle.
	verified settlement
}

// Decode implements mechanism.X402. Version 1 has no Permit2 payments.
func (b base) Decode(sent *mechanism.X402Payment) (mechanism.X402Proof, error) {
	chosen := sent.Accepted
	if sent.Version != 2 || chosen.Scheme != b.scheme.name || !strings.HasPrefix(chosen.Network, evm.IDPrefix) {
		return nil, nil
	}
	if len(b.offered.Networks) == 0 {
		return nil, nil
	}
	p := &payment{scheme: b.scheme, network: chosen.Network, echoed: chosen, accepted: b.Networks}
	if err := wire.Unmarshal("the payment's payload", sent.Payload, &p.payload); err != nil {
		return nil, err
	}
	a := p.Authorization
	if a == nil { // the same scheme, by another mechanism
		return nil, nil
	}
	if a.Nonce == nil || a.From == (evm.Address{}) || len(p.Signature) == 0 {
		return nil, errors.New("the payload needs a signature and a permit2Authorization: " +
			"from, permitted, spender, nonce, deadline and witness")
	}
	if b.scheme == exact {
		a.Witness.Facilitator = evm.Address{} // it is not signed, so it must not reach the facilitator
	}
	if err := p.asset.UnmarshalText([]byte(chosen.Asset)); err != nil {
		return nil, errors.New("the payment's accepted.asset is not an address")
	}
	if chosen.Extra != nil {
		var echoed extra
		if err := wire.Unmarshal("the payment's accepted.extra", chosen.Extra, &echoed); err != nil {
			return nil, err
		}
		p.echoedFlow = echoed.Flow
	}
	var err error
	p.sponsoring, err = decodeSponsoring(sent.BuyerExtensions)
	if err != nil {
		return nil, err
	}
	return p, nil
}

// Network implements mechanism.X402Proof.
func (p *payment) Network() string { return p.network }

// ReplayKey implements mechanism.Proof. Permit2 lets each payer spend a nonce once, whatever the token or the scheme.
func (p *payment) ReplayKey() []byte {
	a := p.Authorization
	return journal.Key("permit2", p.network, string(a.From[:]), string(a.Nonce[:]))
}

// PermitKey implements mechanism.Sponsored.
func (p *payment) PermitKey() []byte {
	if p.sponsoring == nil {
		return nil
	}
	a := p.Authorization
	return journal.Key("permit2 allowance", p.network, string(a.Permitted.Token[:]), string(a.From[:]), p.sponsoring.name())
}

// Sender implements mechanism.Proof. A payment that has expired, or is made out to another
// recipient, is never authentic: anybody could have copied it from the chain, and no claim would show that.
func (p *payment) Sender(context.Context) (payer string, authentic bool) {
	a := p.Authorization
	payer = a.payer().Hex()
	if a.Deadline.Seconds() <= time.Now().Unix() {
		return payer, false
	}
	for _, network := range p.accepted {
		if p.network == network.ID && p.checkParties(network) == nil {
			return payer, p.isSignedOn(network)
		}
	}
	return payer, false
}

func (p *payment) isSignedOn(network *evm.Network) bool {
	return p.Signature.IsBy(p.Authorization.payer(), domainOn(network), p.Authorization.hash(p.scheme))
}

// verify checks the payment's terms against the charge, and leaves its signatures, funds and allowance to the facilitator.
func (p *payment) verify(ctx context.Context, c *charge, details facilitator.Details) (journal.Payment, error) {
	payment, err := p.prepare(c, details)
	if err != nil {
		return journal.Payment{}, err
	}
	return payment, explain(c.Network.Facilitator.Verify(ctx, p.verified.body))
}

// prepare checks the payment's terms against the charge, and readies it to be sent to the facilitator.
func (p *payment) prepare(c *charge, details facilitator.Details) (journal.Payment, error) {
	if err := p.checkTerms(c, time.Now()); err != nil {
		return journal.Payment{}, err
	}
	a := p.Authorization
	requirements := c.requirementsFor(a.Witness.Facilitator)
	details.Extensions = withSponsoring(details.Extensions, p.sponsoring)
	body, err := facilitator.Body(requirements, p.payload, details)
	if err != nil {
		return journal.Payment{}, err
	}

	// A repeat of the settlement needs the allowance, but no listing, which can be many times the size of the payment.
	essentials := facilitator.Details{Resource: details.Resource, Extensions: withSponsoring(nil, p.sponsoring)}
	repeat, err := facilitator.Body(requirements, p.payload, essentials)
	if err != nil {
		return journal.Payment{}, err
	}
	e := newEvidence(p.scheme, c.Network, a.payer(), common.Hash(*a.Nonce))
	p.verified = settlement{network: c.Network, evidence: e, body: body}
	return journal.Payment{
		Payer:         a.payer().Hex(),
		Price:         c.Price,
		Network:       p.network,
		Authorization: repeat,
		// Permit2 takes an authorization throughout the second of its deadline.
		PayableUntil: time.Unix(a.Deadline.Seconds()+1, 0),
		Evidence:     e.encode(),
	}, nil
}

// explain adds the remedy to the rejection that every new wallet meets.
func explain(err error) error {
	rejection, ok := errors.AsType[*facilitator.Rejection](err)
	if !ok || rejection.Reason != "permit2_allowance_required" {
		return err
	}
	return fmt.Errorf("%w: approve Permit2 (%s) on the token, or give the client an RPC URL so that it signs "+
		"a gas-sponsoring extension", err, permit2Address)
}

// checkParties checks whose money the authorization moves, through what, and to whom.
func (p *payment) checkParties(network *evm.Network) error {
	a := p.Authorization
	switch {
	case common.Address(a.Permitted.Token) != network.Token.Address:
		return fmt.Errorf("the authorization's token is not %s", network.Token.Address)
	case common.Address(a.Spender) != p.scheme.proxy:
		return fmt.Errorf("the authorization's spender is not x402's %s proxy, %s", p.scheme.name, p.scheme.proxy)
	case common.Address(a.Witness.To) != network.PayTo:
		return fmt.Errorf("the authorization's recipient is not %s", network.PayTo)
	}
	return nil
}

func (p *payment) checkTerms(c *charge, now time.Time) error {
	a := p.Authorization
	if err := p.checkParties(c.Network); err != nil {
		return err
	}
	if amount := a.Permitted.Amount.Big(); amount.Cmp(c.Units) != 0 {
		return fmt.Errorf("the authorization's amount is %s units; the offer is for exactly %s", amount, c.Units)
	}
	if p.scheme == upto && a.Witness.Facilitator == (evm.Address{}) {
		return errors.New("the authorization's witness names no facilitator")
	}
	validity := evm.Validity{From: a.Witness.ValidAfter, Until: a.Deadline}
	if err := validity.Check(now, c.needed, c.requirements.MaxTimeoutSeconds); err != nil {
		return err
	}
	if p.sponsoring == nil {
		return nil
	}
	return p.sponsoring.check(a)
}

// Settle implements mechanism.Proof.
func (p *payment) Settle(ctx context.Context, tx *journal.Transaction) pipeline.Settlement {
	return p.verified.send(ctx, tx.Payment.Price.Amount)
}

var _ mechanism.Sponsored = (*payment)(nil)
