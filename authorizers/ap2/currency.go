package ap2

import (
	"slices"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// ISO 4217's currencies with other than two decimal places.
var (
	noPlaces    = strings.Fields("BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX VND VUV XAF XOF XPF")
	threePlaces = strings.Fields("BHD IQD JOD KWD LYD OMR TND")
)

// minorUnits rounds a price up, so that a limit in cents is never passed by a fraction of one.
// AP2 knows only ISO 4217 currencies, so a stablecoin counts as the one that it tracks.
func minorUnits(price money.Price) sum {
	currency, unit := money.Fiat(price.Currency), money.Unit/100
	if slices.Contains(noPlaces, currency) {
		unit = money.Unit
	} else if slices.Contains(threePlaces, currency) {
		unit = money.Unit / 1000
	}
	return sum{Amount: int64((price.Amount-1)/unit + 1), Currency: currency}
}
