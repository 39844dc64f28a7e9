package tempo

import (
	"context"
	"fmt"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/mechanism"
)

const (
	// stockLifetime is how long the transactions of stock clients last, whatever the challenge says.
	stockLifetime = 25 * time.Second
	// timeToSend is what a transaction must have left when it is to be sent. Nodes refuse one with three seconds.
	timeToSend = 5 * time.Second
	// timeToArrive is allowed for signing, for the way to the gateway, and for the buyer's clock.
	timeToArrive = 5 * time.Second
	// longestRun is the longest timeout of a capability whose work comes before its payment.
	longestRun = stockLifetime - timeToArrive - timeToSend
)

// offer implements mechanism.MPPOffer.
type offer struct {
	charges []charge
	flow    pipeline.Flow
}

// charge is one way to pay for a capability.
type charge struct {
	evm.Charge
	// worksFirst says that the backend runs before the transaction is sent.
	worksFirst bool
	// needed is the time that a transaction must have left when it is verified.
	needed time.Duration
}

// Offer implements mechanism.MPP.
func (m Mechanism) Offer(terms pipeline.Terms) (mechanism.MPPOffer, error) {
	prices, err := m.Charges(terms.Prices)
	if err != nil {
		return nil, err
	}
	flow, fits := terms.FlowWithin(longestRun)
	if len(prices) > 0 && !fits {
		return nil, fmt.Errorf("a payment on %s expires %s after it is signed, too soon for `flow %s` with a timeout of %s; "+
			"write `flow upfront`, or a `timeout` of at most %s",
			prices[0].Network.Name, stockLifetime, flow, terms.Capability.Timeout, longestRun)
	}
	o := offer{flow: flow}
	for _, price := range prices {
		c := charge{Charge: price, worksFirst: flow != pipeline.Upfront, needed: timeToSend}
		if c.worksFirst {
			c.needed += terms.Capability.Timeout
		}
		o.charges = append(o.charges, c)
	}
	return o, nil
}

// request is a challenge's terms.
type request struct {
	Amount    string        `json:"amount"`
	Currency  evm.Address   `json:"currency"`
	Recipient evm.Address   `json:"recipient"`
	Details   methodDetails `json:"methodDetails"`
}

type methodDetails struct {
	ChainID uint64   `json:"chainId"`
	Modes   []string `json:"supportedModes"`
}

// Requests implements mechanism.MPPOffer. They offer only pull mode: in push mode the buyer sends the
// transaction, and the money has moved before the gateway can refuse it or find an earlier purchase.
func (o offer) Requests() []any {
	requests := make([]any, len(o.charges))
	for i, c := range o.charges {
		requests[i] = request{
			Amount:    c.Units.String(),
			Currency:  evm.Address(c.Network.Token.Address),
			Recipient: evm.Address(c.Network.PayTo),
			Details:   methodDetails{ChainID: c.Network.ChainID, Modes: []string{"pull"}},
		}
	}
	return requests
}

// Way implements mechanism.MPPOffer.
func (o offer) Way() pipeline.Way { return pipeline.Way{Flow: o.flow} }

// Verify implements mechanism.MPPOffer.
func (o offer) Verify(ctx context.Context, proof mechanism.Proof, chosen int) (journal.Payment, error) {
	return proof.(*payment).verify(ctx, o.charges[chosen])
}
