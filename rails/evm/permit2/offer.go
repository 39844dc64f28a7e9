package permit2

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
)

// extra is the mechanisms' part of x402's requirements.
type extra struct {
	// Name and Version are the token's EIP-712 domain's, in which a buyer may sign an EIP-2612 permit.
	Name           string        `json:"name,omitempty"`
	Version        string        `json:"version,omitempty"`
	TransferMethod string        `json:"assetTransferMethod"`
	Flow           pipeline.Flow `json:"paymentFlow,omitempty"`
	// Facilitator is the only account that can settle an upto payment.
	Facilitator *evm.Address `json:"facilitatorAddress,omitempty"`
	// Minimum is the number of units that any smaller usage is rounded up to.
	Minimum string `json:"minimumAmount,omitempty"`
}

// charge is one way to pay for a capability.
type charge struct {
	evm.Charge
	scheme *scheme
	// requirements lack Extra, which can change with the facilitator's address.
	requirements facilitator.Requirements
	extra        extra
	// needed is as in pipeline.Terms.
	needed time.Duration
	// shown is the option as the last challenge had it.
	shown atomic.Pointer[shownOption]
}

// shownOption is an option, and the answer from /supported that it was made for.
type shownOption struct {
	mechanism.X402Option
	support *facilitator.Support
}

type offer struct {
	charges []*charge
	terms   pipeline.Terms
}

func (b base) offer(terms pipeline.Terms) (mechanism.X402Offer, error) {
	prices, err := b.offered.Charges(terms.Prices)
	if err != nil {
		return nil, err
	}
	if len(prices) == 0 {
		return mechanism.NoX402Offer, nil
	}
	o := &offer{terms: terms}
	for _, price := range prices {
		token := price.Network.Token
		c := &charge{
			Charge:       price,
			scheme:       b.scheme,
			requirements: price.Requirements(b.scheme.name, terms.Lifetime),
			extra:        extra{Name: token.Name, Version: token.Version, TransferMethod: "permit2"},
			needed:       terms.Needed,
		}
		if terms.Flow != pipeline.Authorization { // the schemes' default goes unsaid
			c.extra.Flow = terms.Flow
		}
		if minimum := minimumOn(price.Network); b.scheme == upto && minimum > 0 {
			units, err := minimum.Units(token.Decimals)
			if err != nil {
				return nil, err
			}
			c.extra.Minimum = units.String()
		}
		o.charges = append(o.charges, c)
	}
	return o, nil
}

// Accepts implements mechanism.X402Offer.
func (o *offer) Accepts() []mechanism.X402Option {
	options := make([]mechanism.X402Option, len(o.charges))
	for i, c := range o.charges {
		options[i] = c.option()
	}
	return options
}

// option encodes the charge again only when the facilitator has said something new.
func (c *charge) option() mechanism.X402Option {
	var support *facilitator.Support
	if c.scheme == upto {
		support = c.Network.Facilitator.Known()
	}
	if shown := c.shown.Load(); shown != nil && shown.support == support {
		return shown.X402Option
	}

	settler, supported := uptoSettler(support, c.Network)
	option := mechanism.X402Option{Requirements: c.requirementsFor(settler), Extensions: sponsoringFor(c.Network.Token)}
	if c.scheme == upto && !supported {
		option.Awaits = c.Network.Facilitator
	}
	c.shown.Store(&shownOption{X402Option: option, support: support})
	return option
}

// uptoSettler returns the account from which a facilitator settles upto payments on a network, if it does.
func uptoSettler(support *facilitator.Support, network *evm.Network) (settler evm.Address, supported bool) {
	kind, listed := support.Kind(upto.name, network.ID)
	if !listed {
		return evm.Address{}, false
	}
	var stated extra
	if err := json.Unmarshal(kind.Extra, &stated); err != nil || stated.Facilitator == nil {
		return evm.Address{}, false
	}
	return *stated.Facilitator, true
}

// requirementsFor completes the requirements. Only upto names the settler.
func (c *charge) requirementsFor(settler evm.Address) facilitator.Requirements {
	stated := c.extra
	if c.scheme == upto {
		stated.Facilitator = &settler
	}
	requirements := c.requirements
	requirements.Extra, _ = json.Marshal(stated) // it holds only texts that have been read as JSON
	return requirements
}

// chosenBy returns the charge that a proof is for, or nil. It ignores maxTimeoutSeconds, so that a
// reload which changes a time-out spoils no challenge. The signed deadline is checked instead.
func (o *offer) chosenBy(p *payment) *charge {
	for _, c := range o.charges {
		sameToken := p.network == c.Network.ID && common.Address(p.asset) == c.Network.Token.Address
		sameTransfer := p.echoed.Amount == c.requirements.Amount && strings.EqualFold(p.echoed.PayTo, c.requirements.PayTo)
		sameFlow := c.extra.Flow == "" || p.echoedFlow == c.extra.Flow
		if sameToken && sameTransfer && sameFlow {
			return c
		}
	}
	return nil
}

// Way implements mechanism.X402Offer.
func (o *offer) Way(proof mechanism.X402Proof) pipeline.Way {
	p := proof.(*payment)
	way := pipeline.Way{Flow: o.terms.DeferrableFlow()}
	// The payer's next permit cannot be signed until this one is on the chain, so an early answer would gain nothing.
	if p.scheme == exact && p.sponsoring != nil {
		way.Flow = o.terms.Flow
	}
	if c := o.chosenBy(p); c != nil && p.scheme == upto {
		way.PartialCapture = true
		way.Minimum = minimumOn(c.Network)
		way.Unit = c.Network.Token.Unit()
	}
	return way
}

// Verify implements mechanism.X402Offer.
func (o *offer) Verify(ctx context.Context, proof mechanism.X402Proof, details facilitator.Details) (journal.Payment, error) {
	p := proof.(*payment)
	c := o.chosenBy(p)
	if c == nil {
		return journal.Payment{}, mechanism.ErrNotOffered
	}
	if c.scheme == upto {
		// The settler that the buyer signed for is left to the facilitator, which may have several.
		if _, err := c.awaitSettler(ctx); err != nil {
			return journal.Payment{}, err
		}
	}
	return p.verify(ctx, c, details)
}

// VerifyLocally implements mechanism.X402LocalVerifier.
func (o *offer) VerifyLocally(proof mechanism.X402Proof, details facilitator.Details) (journal.Payment, bool) {
	p := proof.(*payment)
	c := o.chosenBy(p)
	if c == nil || c.scheme == upto { // only the facilitator knows its own accounts
		return journal.Payment{}, false
	}
	payment, err := p.prepare(c, details)
	if err != nil || !p.Signature.IsCanonical() {
		return journal.Payment{}, false
	}
	return payment, p.isSignedOn(c.Network)
}

// awaitSettler is uptoSettler for a request that cannot do without the facilitator's word.
func (c *charge) awaitSettler(ctx context.Context) (evm.Address, error) {
	support, err := c.Network.Facilitator.Await(ctx)
	if err != nil {
		return evm.Address{}, err
	}
	settler, supported := uptoSettler(support, c.Network)
	if !supported {
		return evm.Address{}, mechanism.ErrNotOffered
	}
	return settler, nil
}
