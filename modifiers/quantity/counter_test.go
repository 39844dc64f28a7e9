package quantity

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/schema"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// On synctest's clock, a busy machine cannot use up the time for an expression.
func TestCount(t *testing.T) { synctest.Test(t, testCount) }

func testCount(t *testing.T) {
	declared, err := schema.Compile([]byte(`{"properties":{"n":{},"text":{},"items":{}}}`))
	if err != nil {
		t.Fatal(err)
	}
	many := `{"items":[` + strings.Repeat("1,", 2000) + `1]}`
	for _, c := range []struct {
		expression, input string
		want              int64
		failure           string
	}{
		{"input.n", `{"n":3}`, 3, ""},
		{"input.n * 2", `{"n":3.0}`, 6, ""},
		{"input.n", `{"n":1e2}`, 100, ""},
		{"has(input.n) ? input.n : 1", `{}`, 1, ""},
		{"(size(input.text) + 3) / 4", `{"text":"héllo"}`, 2, ""},
		{"int(math.ceil(double(input.n)))", `{"n":2.5}`, 3, ""},
		{"size(input.items.filter(i, i > 0))", many, 2001, ""},
		{"input.n", `{"n":2.5}`, 0, "whole number"},
		{"input.n", `{"n":"3"}`, 0, "whole number"},
		{"input.n", `{"n":18446744073709551617}`, 0, "whole number"},
		{"input.n * 4", `{"n":4611686018427387905}`, 0, "overflow"},
		{"input.n", `{}`, 0, "no such key"},
		{"size(input.items.map(a, input.items.map(b, a + b)))", many, 0, "cannot be priced"},
		{"input.m", `{}`, 0, "does not declare"},
		{`input["m"]`, `{}`, 0, "does not declare"},
		{`"m" in input ? 2 : 1`, `{}`, 0, "does not declare"},
		{"input.n.pages", `{"n":{"pages":2,"title":1,"TITLE":2},"text":{"PAGES":1}}`, 2, ""},
		{"input.n.pages", `{"n":{"pages":1,"PAGES":50}}`, 0, "its own name"},
		{"has(input.n.page_count) ? input.n.page_count : 1", `{"n":{"pageCount":50}}`, 0, "its own name"},
		{`"pages" in input.n || true ? 1 : 2`, `{"n":{"pageſ":50}}`, 0, "its own name"},
		{`input.n["pages"]`, `{"n":{"pages":1,"pages[]":50}}`, 0, "its own name"},
		{"size(input.items.filter(i, i.big))", `{"items":[{"big":true},{"big":false,"Big":true}]}`, 0, "its own name"},
		{"size(input.n.filter(k, input.n[k] > 1))", `{"n":{"a":2,"b":1}}`, 1, ""},
		{`input.n == {"a": 1} && {"a": 1} == input.n ? size(input.n) : 9`, `{"n":{"a":1}}`, 1, ""},
		{"1.5", `{}`, 0, "gives a double"},
		{"size(", `{}`, 0, "Syntax error"},
	} {
		var got int64
		counter, err := compile(c.expression, declared)
		if err == nil {
			got, err = counter.count(t.Context(), pipeline.JSONInput([]byte(c.input)).Fields)
		}
		if got != c.want || (err != nil) != (c.failure != "") || err != nil && !strings.Contains(err.Error(), c.failure) {
			t.Errorf("%s over %.40s: got %d, %v; want %d, %q", c.expression, c.input, got, err, c.want, c.failure)
		}
	}
}
