package evm

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
)

// longestOverrun is how far past a challenge's lifetime an authorization may run. An unknown
// payment cannot be called unpaid before it expires, so expiry must come.
const longestOverrun = time.Hour

// Payment is a signed authorization for one token on one chain.
type Payment struct {
	Network       string // CAIP-2
	Asset         Address
	Authorization Authorization
	Signature     Signature

	// Set by Verify.
	charge *Charge
	body   []byte
}

// Complete reports what a decoded payment lacks. No other method may be called unless it is nil.
func (p *Payment) Complete() error {
	if p.Authorization.Nonce == nil || p.Authorization.From == (Address{}) || len(p.Signature) == 0 {
		return errors.New("the payload needs a signature and an EIP-3009 authorization: from, to, value, validAfter, validBefore and nonce")
	}
	return nil
}

// ReplayKey names what the token's contract lets be spent once. It is the same on every rail.
func (p *Payment) ReplayKey() []byte {
	return journal.Key("eip3009", p.Network, string(p.Asset[:]), string(p.Authorization.From[:]), string(p.Authorization.Nonce[:]))
}

// Verify checks the payment's terms against the charge, and leaves its signature and funds to
// the facilitator. members are as in facilitator.Body.
func (p *Payment) Verify(ctx context.Context, charge *Charge, members []byte) (journal.Payment, error) {
	if err := p.check(charge, time.Now()); err != nil {
		return journal.Payment{}, err
	}
	a, network := &p.Authorization, charge.Network
	payer := common.Address(a.From).Hex()
	body := facilitator.Body(charge.requirements, a.payload(p.Signature, payer, charge.Requirements.PayTo), members)
	if err := network.facilitator.Verify(ctx, body); err != nil {
		if !errors.As(err, new(*facilitator.Rejection)) {
			err = fmt.Errorf("%w: %w", pipeline.ErrUnavailable, err)
		}
		return journal.Payment{}, err
	}
	p.charge, p.body = charge, body
	return journal.Payment{
		Payer:        payer,
		Price:        charge.price,
		Network:      network.ID,
		PayableUntil: time.Unix(a.ValidBefore.seconds(), 0),
		Evidence: transfer{
			token: network.Token.Address, from: common.Address(a.From), to: network.PayTo,
			value: charge.units.Bytes32(), nonce: common.Hash(*a.Nonce),
		}.evidence(),
	}, nil
}

func (p *Payment) check(charge *Charge, now time.Time) error {
	a, want := &p.Authorization, &charge.Requirements
	left := a.ValidBefore.seconds() - now.Unix()
	switch needed := int64(charge.terms.Needed / time.Second); {
	case p.Network != want.Network || common.Address(p.Asset) != charge.Network.Token.Address:
		return errors.New("the payment is in another token, or on another network, than the offer")
	case common.Address(a.To) != charge.Network.PayTo:
		return fmt.Errorf("the authorization's recipient is not %s", want.PayTo)
	case !a.Value.value.Eq(charge.units):
		return fmt.Errorf("the authorization's amount is %s units; the price is exactly %s", a.Value.value.Dec(), want.Amount)
	case a.ValidAfter.seconds() > now.Unix():
		return errors.New("the authorization is not valid yet")
	case left <= 0:
		return errors.New("the authorization has expired")
	case left < needed:
		return fmt.Errorf("the authorization expires in %d seconds, and the call and its settlement may take %d", left, needed)
	case left > want.MaxTimeoutSeconds+int64(longestOverrun/time.Second):
		return fmt.Errorf("the authorization lasts too long; let it expire %d seconds from now", want.MaxTimeoutSeconds)
	}
	return nil
}

// Settle has the facilitator submit a payment that Verify has accepted.
func (p *Payment) Settle(ctx context.Context, _ *journal.Transaction) pipeline.Settlement {
	outcome := p.charge.Network.facilitator.Settle(ctx, p.Network, p.body)
	return pipeline.Settlement{Verdict: verdicts[outcome.Verdict], Reference: outcome.Transaction, Reason: outcome.Reason}
}

var verdicts = [...]pipeline.Verdict{
	facilitator.Unknown:      pipeline.Unknown,
	facilitator.Settled:      pipeline.Settled,
	facilitator.Refused:      pipeline.Refused,
	facilitator.NotAttempted: pipeline.NotSent,
}
