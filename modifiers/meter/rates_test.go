package meter

import (
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

func TestTotal(t *testing.T) {
	rates := []Rate{{Price: money.Price{Amount: 3}}, {Price: money.Price{Amount: 10}}}
	for counts, want := range map[[2]string]money.Amount{
		{"2", "5"}: 56, {"0", "0"}: 0, {"0.5", "1.25"}: 14, {"1", strings.Repeat("9", 30)}: money.Max,
		{"2", ""}: -1, {"-2", "5"}: -1, {"1e9999999", "5"}: -1,
	} {
		if got, err := total(rates, counts[:]); (err != nil) != (want < 0) || err == nil && got != want {
			t.Errorf("%q: got %d, %v; want %d", counts, got, err, want)
		}
	}
}
