package checkout

import (
	"strings"
	"testing"
)

const soundQuote = `{"currency":"usd","lines":[{"id":"mug","title":"Mug","unit_amount":1200,"quantity":2}],"discount":100,"tax":50,
	"options":[{"id":"post","title":"Post","type":"shipping","amount":500}],"option_id":"post","total":2850}`

func readQuote(text string) (*Quote, error) {
	q := new(Quote)
	if err := (&recording{body: []byte(text)}).decode(q); err != nil {
		return nil, err
	}
	return q, q.check(&Cart{Items: []Item{{"mug", 2}}})
}

func TestQuoteKeepsToTheContract(t *testing.T) {
	if _, err := readQuote("\uFEFF" + soundQuote); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ from, to, want string }{
		{"2850", "2851", "total is 2851"},
		{"2850", "28.50", "whole numbers"},
		{`"usd"`, `"dollars"`, "three-letter"},
		{`"discount":100`, `"discount":-100`, "negative"},
		{`"quantity":2`, `"quantity":9007199254740991`, "too large"},
		{`"option_id":"post"`, `"option_id":"air"`, "not among"},
		{`"type":"shipping"`, `"type":"pickup"`, "options[0]"},
		{`"id":"mug"`, `"id":"cup"`, "no problem says why"},
		{`"tax"`, `"problems":[{"code":"needs_buyer","message":"Sign in."}],"tax"`, "continue_url"},
		{`"tax"`, `"problems":[{"code":"payment_declined","message":"No."}],"tax"`, "problems[0]"},
	} {
		if _, err := readQuote(strings.Replace(soundQuote, c.from, c.to, 1)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("with %s, want %q, got %v", c.to, c.want, err)
		}
	}
}

// The bill of any quote that is accepted adds up to what is charged.
func FuzzQuote(f *testing.F) {
	f.Add(soundQuote)
	f.Fuzz(func(t *testing.T, text string) {
		q, err := readQuote(text)
		if err != nil {
			return
		}
		var sum int64
		for _, line := range q.Lines {
			sum += line.Amount()
		}
		rows := q.Totals(-1)
		for _, row := range rows[1 : len(rows)-1] {
			sum += row.Amount
		}
		if sum != q.Total || rows[0].Amount < 0 {
			t.Errorf("%v does not come to %d", rows, q.Total)
		}
	})
}
