package llm

import (
	"cmp"
	"math/big"

	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// tokens counts a call's tokens by their rate. No token is counted twice.
type tokens struct {
	input, cached, cacheWrite, output int64
}

// rates are a model's in one currency, for a million tokens.
type rates struct {
	Currency   string       `json:"currency"`
	Input      money.Amount `json:"input"`
	Cached     money.Amount `json:"cached"`
	CacheWrite money.Amount `json:"cache_write"`
	Output     money.Amount `json:"output"`
}

func (m *Model) rates() rates {
	return rates{
		Currency: m.Currency, Input: *m.Input, Output: *cmp.Or(m.Output, new(money.Amount)),
		Cached: *cmp.Or(m.Cached, m.Input), CacheWrite: *cmp.Or(m.CacheWrite, m.Input),
	}
}

var million = big.NewInt(1e6)

func times(rate money.Amount, count int64) *big.Int {
	product := big.NewInt(count)
	return product.Mul(product, big.NewInt(int64(rate)))
}

// cost prices the tokens exactly, rounding down to a billionth.
func (r rates) cost(t tokens) money.Amount {
	sum := times(r.Input, t.input)
	sum.Add(sum, times(r.Cached, t.cached))
	sum.Add(sum, times(r.CacheWrite, t.cacheWrite))
	sum.Add(sum, times(r.Output, t.output))
	sum.Quo(sum, million)
	if !sum.IsInt64() {
		return money.Max
	}
	return money.Amount(sum.Int64())
}

// worstCase returns rates by which all input costs what its dearest kind does.
func (r rates) worstCase() rates {
	r.Input = max(r.Input, r.Cached, r.CacheWrite)
	return r
}

// outputWithin returns how many tokens of output a price covers, beside so many of input. It is
// negative if the price does not cover the input.
func (r rates) outputWithin(price money.Amount, input int64) int64 {
	left := times(price, million.Int64())
	left.Sub(left, times(r.worstCase().Input, input))
	switch {
	case left.Sign() < 0:
		return -1
	case left.Cmp(times(r.Output, maxTokens)) >= 0:
		return maxTokens
	}
	return left.Quo(left, big.NewInt(int64(r.Output))).Int64()
}

// holdStep is the smallest amount that a dollar token can move.
const holdStep = money.Unit / 1e6

// hold returns what to hold for a call that a price covers: its most, rounded up so that a wallet can sign for it.
func (r rates) hold(most tokens, price money.Amount) money.Amount {
	cost := r.worstCase().cost(most)
	steps := max(1, (cost-1)/holdStep+1)
	if steps > price/holdStep {
		return price
	}
	return steps * holdStep
}
