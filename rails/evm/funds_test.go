package evm

import (
	"math"
	"math/big"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

func TestAnyBalanceIsAnAmount(t *testing.T) {
	for _, c := range []struct {
		units    *big.Int
		decimals int
		want     money.Amount
	}{
		{big.NewInt(80_000), 6, 80_000_000},
		{big.NewInt(1_999_999_999), 18, 1},
		{new(big.Int).Lsh(big.NewInt(1), 255), 6, math.MaxInt64},
	} {
		if got := amountOf(c.units, c.decimals); got != c.want {
			t.Errorf("%s units of %d decimals: got %s, want %s", c.units, c.decimals, got, c.want)
		}
	}
}
