package money

import "cmp"

var pegs = map[string]string{"USDC": "USD", "USDC.E": "USD", "USDT": "USD", "PYUSD": "USD", "EURC": "EUR"}

// Fiat names the ISO 4217 currency that a stablecoin tracks, for protocols that know no other. Any other currency is its own.
func Fiat(currency string) string { return cmp.Or(pegs[currency], currency) }
