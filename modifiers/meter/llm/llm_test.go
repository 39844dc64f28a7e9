package llm

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/jsonvalue"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// However the backend splits its input between the rates, the hold covers it, and the price covers the hold.
func TestHoldCoversAnyUsageWithinTheLimit(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	amount := func() money.Amount { return money.Amount(random.Int64N(1 << random.IntN(63))) }
	covered := 0
	for range 20_000 {
		r := rates{Input: amount(), Cached: amount(), CacheWrite: amount(), Output: amount()}
		price := amount() + 1
		input := random.Int64N(1 << random.IntN(25))
		limit := r.outputWithin(price, input)
		if limit < 0 {
			continue
		}
		covered++
		hold := r.hold(tokens{input: input, output: limit}, price)
		cached := random.Int64N(input + 1)
		written := random.Int64N(input - cached + 1)
		cost := r.cost(tokens{input: input - cached - written, cached: cached, cacheWrite: written, output: limit})
		if cost > hold || hold > price || hold <= 0 || hold != price && hold%holdStep != 0 {
			t.Fatalf("%+v, %d in and %d out: cost %s, held %s of %s", r, input, limit, cost, hold, price)
		}
		if more := r.worstCase().cost(tokens{input: input, output: limit + 1}); limit < maxTokens && more < price {
			t.Fatalf("%+v, %d in: %s covers more than %d out", r, input, price, limit)
		}
	}
	if covered < 1000 {
		t.Errorf("only %d cases were within their price", covered)
	}
}

// Taking a request apart and putting it together must change nothing, and asking for usage must leave one way to read it.
func FuzzObject(f *testing.F) {
	f.Add([]byte(` { "z" : [1, 2.0] , "a\u0062":{"c":"}"}, "messages":[], "stream":true }`))
	f.Add([]byte(`{"prompt":"","stream":true,"stream_options":{"includeUsage":false},"Stream_Options":null}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		sent, err := jsonvalue.Parse(text)
		if _, isObject := sent.(map[string]any); err != nil || !isObject {
			readObject(text)
			return
		}
		again, err := jsonvalue.Parse(readObject(text).encode())
		if err != nil || !bytes.Equal(jsonvalue.Append(nil, sent), jsonvalue.Append(nil, again)) {
			t.Errorf("%s became %s: %v", text, readObject(text).encode(), err)
		}
		if changed, _ := AskForUsage(text); changed != nil {
			if _, err := jsonvalue.Parse(changed); err != nil || readObject(changed).lacksUsage() {
				t.Errorf("%s became %s: %v", text, changed, err)
			}
		}
	})
}
