package report

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/internal/db"
)

// Whatever a value is, the terms never rule out a block for a beginning and an ending of it.
func FuzzTermsAdmitEveryBeginning(f *testing.F) {
	f.Add("0x71C7656EC7ab88b098defB751B7401B5f6d8976F", "eip155:1", uint8(7), uint8(4))
	f.Add("9xQeWvG816bUx9EPjHmaT23yvVM2ZWbrrpZb9PusVFin", "solana:x", uint8(20), uint8(3))
	f.Add("bal_00d9", "", uint8(2), uint8(0))
	f.Add("pi_a", "", uint8(3), uint8(4))
	f.Add("https://a.example/0x1…2", "", uint8(200), uint8(2))
	f.Fuzz(func(t *testing.T, value, network string, begins, ends uint8) {
		patternsOf(value)
		outline{terms: terms(value)}.hasAny(&journal.Filter{Site: "a"})

		beginning := value[:min(len(value), int(begins))]
		ending := value[len(value)-min(len(value), int(ends)):]
		if value == "" || !utf8.ValidString(strings.Join([]string{value, beginning, ending}, " ")) {
			return
		}
		row := &summarized{network: network}
		row.searchable[slices.Index(db.SearchColumns[:], "payer")] = value
		block := outline{terms: termsOf([]*summarized{row})}
		patterns := []journal.Pattern{
			{Column: "payer", Beginning: beginning, Ending: ending},
			{Column: "payer", Beginning: value, Whole: true},
		}
		if possible := block.mayMatch(&journal.Filter{}, patterns); len(possible) != len(patterns) {
			t.Errorf("of %+v, %q is said to match only %+v", patterns, value, possible)
		}
	})
}
