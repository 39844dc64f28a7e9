package x402

import (
	"context"
	"errors"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/wire"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
)

// exactEIP3009 is the "exact" scheme on EVM chains, paid by transferWithAuthorization.
type exactEIP3009 struct{ till *evm.Till }

func (s exactEIP3009) options(terms pipeline.Terms) ([]option, error) {
	var extra facilitator.Extra
	if terms.Flow != pipeline.Authorization { // the scheme's default goes unsaid
		extra.Flow = string(terms.Flow)
	}
	charges, err := s.till.Charges(terms, extra)
	options := make([]option, len(charges))
	for i, charge := range charges {
		options[i] = option{
			Requirements: charge.Requirements,
			verify: func(ctx context.Context, p payment, members []byte) (journal.Payment, error) {
				if p, ok := p.(*evm.Payment); ok {
					return p.Verify(ctx, charge, members)
				}
				return journal.Payment{}, errNotOffered
			},
		}
		if charge.Network.V1 {
			options[i].v1Network = charge.Network.Name
		}
	}
	return options, err
}

func (s exactEIP3009) decode(e *envelope) (payment, error) {
	if e.Version == 1 {
		for _, network := range s.till.Networks {
			if network.V1 && network.Name == e.Network {
				e.Accepted = facilitator.Requirements{Scheme: e.Scheme, Network: network.ID, Asset: network.Token.Address.String()}
			}
		}
	}
	if e.Accepted.Scheme != "exact" || !strings.HasPrefix(e.Accepted.Network, "eip155:") {
		return nil, nil
	}
	var payload struct {
		Signature     evm.Signature     `json:"signature"`
		Authorization evm.Authorization `json:"authorization"`
		Permit2       jsontext.Value    `json:"permit2Authorization"`
	}
	if err := wire.Unmarshal("the payment's payload", e.Payload, &payload); err != nil {
		return nil, err
	}
	if payload.Permit2 != nil {
		return nil, nil
	}
	p := &evm.Payment{Network: e.Accepted.Network, Authorization: payload.Authorization, Signature: payload.Signature}
	if p.Asset.UnmarshalText([]byte(e.Accepted.Asset)) != nil {
		return nil, errors.New("the payment's accepted.asset is not an address")
	}
	return p, p.Complete()
}
