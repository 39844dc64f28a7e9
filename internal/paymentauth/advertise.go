package paymentauth

import "github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"

// Advertise implements pipeline.Advertiser.
func (o *Offer) Advertise() []pipeline.Advertisement {
	ads := make([]pipeline.Advertisement, len(o.requests))
	for i, request := range o.requests {
		var charge struct {
			Amount   string `json:"amount"`
			Currency string `json:"currency"`
		}
		_ = request.Decode(&charge) // our own JSON
		ads[i] = pipeline.Advertisement{Intent: intent, Method: o.scheme.method, Amount: charge.Amount, Currency: charge.Currency}
	}
	return ads
}
