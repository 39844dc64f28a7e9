package stripe

import (
	"math/big"

	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// PriceOf converts an amount in minor units, as checkout protocols count, to the price that the
// rail charges as exactly that amount.
func (*Rail) PriceOf(minorUnits int64, currency string) (money.Price, error) {
	amount, err := money.FromUnits(big.NewInt(minorUnits), decimals(currency))
	return money.Price{Amount: amount, Currency: currency}, err
}
