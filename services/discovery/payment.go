package discovery

import (
	"slices"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// paymentInfo is an operation's x-payment-info. x402 directories read Price and
// Protocols, and MPP's read Offers; each ignores the rest.
type paymentInfo struct {
	Price     listPrice         `json:"price"`
	Protocols []map[string]kind `json:"protocols"`
	Offers    []offer           `json:"offers,omitempty"`
	Mode      journal.Mode      `json:"mode"`
}

type listPrice struct {
	Mode     pricing       `json:"mode"`
	Currency string        `json:"currency,omitempty"`
	Amount   money.Amount  `json:"amount,omitzero"`
	Min      *money.Amount `json:"min,omitzero"`
	Max      money.Amount  `json:"max,omitzero"`
}

// kind is one of a protocol's ways to pay.
type kind struct {
	Intent   string `json:"intent,omitempty"`
	Method   string `json:"method,omitempty"`
	Currency string `json:"currency,omitempty"`
}

type offer struct {
	kind
	// Amount is null when it depends on the input.
	Amount *string `json:"amount"`
}

func (s *Service) paymentInfo(e *entry) *paymentInfo {
	info := &paymentInfo{Price: listPrice{Mode: fixed}, Mode: s.pipeline.Mode()}
	if e.Pricing != fixed { // directories know no other mode
		info.Price.Mode = dynamic
	}
	if len(e.Prices) > 0 {
		first := e.Prices[0]
		info.Price.Currency = money.Fiat(first.Currency) // which is what directories compare
		if info.Price.Mode == dynamic {
			info.Price.Min, info.Price.Max = new(money.Amount), first.Amount
		} else {
			info.Price.Amount = first.Amount
		}
	}

	advertised := map[string][]pipeline.Advertisement{}
	for rail, offer := range e.capability.Offers {
		if advertiser, ok := offer.(pipeline.Advertiser); ok {
			advertised[rail.Info().Name] = advertiser.Advertise()
		}
	}
	for _, rail := range e.Rails {
		protocol := s.pipeline.Rail(rail).Info().Protocol.Name
		listed := func(entry map[string]kind) bool { _, found := entry[protocol]; return found }
		if advertised[rail] == nil && !slices.ContainsFunc(info.Protocols, listed) {
			info.Protocols = append(info.Protocols, map[string]kind{protocol: {}})
		}
		for _, ad := range advertised[rail] {
			o := offer{kind: kind{ad.Intent, ad.Method, ad.Currency}}
			if e.capability.Pricer == nil {
				o.Amount = &ad.Amount
			}
			info.Protocols, info.Offers = append(info.Protocols, map[string]kind{protocol: o.kind}), append(info.Offers, o)
		}
	}
	return info
}
