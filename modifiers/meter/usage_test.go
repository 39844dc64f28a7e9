package meter

import (
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// reported sends an answer in pieces of a size, and returns the count at /usage/n.
func reported(contentType, body string, piece int, complete bool) string {
	u := &usage{ResponseWriter: httptest.NewRecorder(), rates: []Rate{{Pointer: "/usage/n"}}, counts: make([]string, 1)}
	u.Header().Set("Content-Type", contentType)
	for part := range slices.Chunk([]byte(body), piece) {
		_, _ = u.Write(part)
	}
	u.end(complete)
	return u.counts[0]
}

const (
	events = "text/event-stream; charset=utf-8"
	lines  = "application/x-ndjson"
	plain  = "application/json"
)

var answers = []struct {
	contentType, body string
	complete          bool
	want              string
}{
	{plain, "{\n\"a\": [1, {\"usage\": {\"n\": 1}}],\n\"usage\": {\"m\": {}, \"n\": 42}\n}", true, "42"},
	{plain, "\uFEFF" + `{"usage":{"n":0}}`, true, "0"},
	{plain, `{"text":"{\"usage\":{\"n\":0}}","usage":null}`, true, ""},
	{plain, `{"usage":{"n":"7"}}`, true, ""},
	{plain, `{"usage":{"n":7},"text":"`, false, ""},
	{events, "data: {\"usage\":null}\n\ndata: {\"usage\":{\"n\":9}}\n\ndata: [DONE]\n\n", true, "9"},
	{events, ": ping\r\nevent: end\r\ndata:{\"usage\":\r\ndata:{\"n\":9}}\r\n\r\ndata: {}\r\n\r\n", true, "9"},
	{events, "data: {\"usage\":{\"n\":1}}\n\ndata: {\"usage\":{\"n\":2}}", true, "2"},
	{events, "data: {\"usage\":{\"n\":1}}\n\n", false, ""},
	{events, "data: {\"usage\":{\"n\":9}}\n\ndata: [DONE]\n", false, "9"},
	{lines, "{\"usage\":{\"n\":1}}\n{\"usage\":{\"n\":5}}\n{}\n", true, "5"},
}

func TestUsageIsFoundHoweverTheAnswerIsCut(t *testing.T) {
	for _, c := range answers {
		for _, piece := range []int{1, 7, 1 << 10} {
			if got := reported(c.contentType, c.body, piece, c.complete); got != c.want {
				t.Errorf("%q in pieces of %d: got %q, want %q", c.body, piece, got, c.want)
			}
		}
	}
	if got := reported(lines, "{\"usage\":{\"n\":1}}\n"+strings.Repeat(" ", maxDocument+1), 1<<16, true); got != "" {
		t.Errorf("took the running total %q from a stream that it could not follow", got)
	}
}

func FuzzUsage(f *testing.F) {
	for _, c := range answers {
		f.Add(c.body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		for _, contentType := range []string{events, lines, plain} {
			if whole, cut := reported(contentType, body, 1<<20, true), reported(contentType, body, 3, true); whole != cut {
				t.Errorf("%s: %q whole, and %q in pieces", contentType, whole, cut)
			}
		}
	})
}

func TestTotal(t *testing.T) {
	rates := []Rate{{Price: money.Price{Amount: 3}}, {Price: money.Price{Amount: 10}}}
	for counts, want := range map[[2]string]money.Amount{
		{"2", "5"}: 56, {"0", "0"}: 0, {"0.5", "1.25"}: 14, {"1", strings.Repeat("9", 30)}: 100,
		{"2", ""}: -1, {"-2", "5"}: -1, {"1e9999999", "5"}: -1,
	} {
		if got, err := total(rates, counts[:], 100); (err != nil) != (want < 0) || err == nil && got != want {
			t.Errorf("%q: got %d, %v; want %d", counts, got, err, want)
		}
	}
}
