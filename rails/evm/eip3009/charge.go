package eip3009

import (
	"time"

	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
)

// extra is the mechanism's part of x402's requirements.
type extra struct {
	// Name and Version are the token's EIP-712 domain's.
	Name           string        `json:"name,omitempty"`
	Version        string        `json:"version,omitempty"`
	TransferMethod string        `json:"assetTransferMethod,omitempty"`
	Flow           pipeline.Flow `json:"paymentFlow,omitempty"`
}

// charge is one way to pay for a capability.
type charge struct {
	evm.Charge
	requirements facilitator.Requirements
	// extra is requirements.Extra, before it was encoded.
	extra extra
	// needed is as in pipeline.Terms.
	needed time.Duration
}

// charges lists the ways to pay on the given terms, the preferred first. It adds each token's domain to extra.
func (b base) charges(terms pipeline.Terms, extra extra) ([]*charge, error) {
	prices, err := b.offered().Charges(terms.Prices)
	if err != nil {
		return nil, err
	}
	var charges []*charge
	for _, price := range prices {
		extra.Name = price.Network.Token.Name
		extra.Version = price.Network.Token.Version
		requirements := price.Requirements(scheme, terms.Lifetime)
		requirements.Extra, err = json.Marshal(extra)
		if err != nil {
			return nil, err
		}
		charges = append(charges, &charge{Charge: price, requirements: requirements, extra: extra, needed: terms.Needed})
	}
	return charges, nil
}
