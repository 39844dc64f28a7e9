package evm

import "github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"

// Destinations implements pipeline.Payee.
func (t *Till) Destinations(currency string) (all []pipeline.Destination) {
	for _, network := range t.Networks {
		if network.Token.Currency == currency {
			all = append(all, pipeline.Destination{Network: network.ID, Account: network.PayTo.Hex()})
		}
	}
	return all
}
