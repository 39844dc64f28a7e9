package solana

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
)

// longestWork is how long a backend may run before its payment is sent. Of a transaction's half
// minute, the rest goes to the age of the buyer's blockhash, to verifying and to settling.
const longestWork = 15 * time.Second

// extra is the mechanism's part of x402's requirements, and of a facilitator's kind.
type extra struct {
	FeePayer string `json:"feePayer"`
	// Versions are the transaction versions that the facilitator takes. Without them, clients build version 0.
	Versions []int         `json:"transactionVersions,omitempty"`
	Flow     pipeline.Flow `json:"paymentFlow,omitempty"`
}

// longestExtra stands in until the facilitator has answered.
var longestExtra = extra{FeePayer: strings.Repeat("1", 44), Versions: []int{0, 1}}

// sponsorship reads the fee payer and the versions from what the network's facilitator supports.
func (n *network) sponsorship(support *facilitator.Support) (extra, bool) {
	kind, _ := support.Kind(scheme, n.id)
	var said extra
	if err := json.Unmarshal(kind.Extra, &said); err != nil {
		return extra{}, false
	}
	if _, err := parseAddress(said.FeePayer); err != nil {
		return extra{}, false
	}
	sponsored := extra{FeePayer: said.FeePayer}
	for _, version := range longestExtra.Versions {
		if slices.Contains(said.Versions, version) {
			sponsored.Versions = append(sponsored.Versions, version)
		}
	}
	return sponsored, true
}

type offer struct {
	charges []*charge
	flow    pipeline.Flow
}

// charge is one price on one network.
type charge struct {
	network *network
	price   money.Price
	units   uint64
	flow    pipeline.Flow
	// work is how long the backend may run.
	work time.Duration
	// requirements lacks its Extra, which depends on the facilitator.
	requirements facilitator.Requirements
	// stated spares each challenge the work of stating the charge again.
	stated atomic.Pointer[statement]
}

// statement is a charge as challenges show it, given one answer of the facilitator's.
type statement struct {
	support *facilitator.Support
	option  mechanism.X402Option
}

// Offer implements mechanism.X402.
func (m *exact) Offer(terms pipeline.Terms) (mechanism.X402Offer, error) {
	flow, fits := terms.FlowWithin(longestWork)
	o := offer{flow: flow}
	for _, price := range terms.Prices {
		for _, n := range m.networks {
			if n.token.currency != price.Currency || n.facilitator.CanSettle(price) != nil {
				continue
			}
			units, err := n.token.units(price)
			if err != nil {
				return nil, err
			}
			o.charges = append(o.charges, &charge{
				network: n, price: price, units: units, flow: o.flow, work: terms.Capability.Timeout,
				requirements: facilitator.Requirements{
					Scheme:            scheme,
					Network:           n.id,
					Amount:            strconv.FormatUint(units, 10),
					Asset:             n.token.mint.String(),
					PayTo:             n.payTo.String(),
					MaxTimeoutSeconds: int64(terms.Lifetime / time.Second),
				},
			})
		}
	}
	if len(o.charges) > 0 && !fits {
		return nil, fmt.Errorf("a payment on %s expires in about 30 seconds, too soon for `flow %s` with a timeout of %s: "+
			"use `flow upfront`, or `timeout %s` or less", o.charges[0].network.name, flow, terms.Capability.Timeout, longestWork)
	}
	return o, nil
}

// Way implements mechanism.X402Offer.
func (o offer) Way(mechanism.X402Proof) pipeline.Way {
	return pipeline.Way{Flow: o.flow, Undated: true}
}

// Accepts implements mechanism.X402Offer.
func (o offer) Accepts() []mechanism.X402Option {
	options := make([]mechanism.X402Option, len(o.charges))
	for i, c := range o.charges {
		options[i] = c.option()
	}
	return options
}

func (c *charge) option() mechanism.X402Option {
	support := c.network.facilitator.Known()
	if last := c.stated.Load(); last != nil && last.support == support {
		return last.option
	}
	option := mechanism.X402Option{Requirements: c.requirements, NetworkV1: c.network.nameV1}
	sponsored, ok := c.network.sponsorship(support)
	if !ok {
		sponsored = longestExtra
		option.Awaits = c.network.facilitator
	}
	option.Extra = c.encodeExtra(sponsored)
	c.stated.Store(&statement{support: support, option: option})
	return option
}

// encodeExtra adds the charge's flow, unless that is x402's default.
func (c *charge) encodeExtra(sponsored extra) jsontext.Value {
	if c.flow != pipeline.Authorization {
		sponsored.Flow = c.flow
	}
	encoded, _ := json.Marshal(sponsored) // it holds only ASCII and numbers
	return encoded
}

// Verify implements mechanism.X402Offer.
func (o offer) Verify(ctx context.Context, proof mechanism.X402Proof, details facilitator.Details) (journal.Payment, error) {
	p := proof.(*payment)
	for _, c := range o.charges {
		if p.chose(c) {
			return p.verify(ctx, c, details)
		}
	}
	return journal.Payment{}, mechanism.ErrNotOffered
}
