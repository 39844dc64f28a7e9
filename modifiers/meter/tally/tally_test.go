package tally

import (
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
)

const (
	events = "text/event-stream; charset=utf-8"
	lines  = "application/x-ndjson"
	plain  = "application/json"
)

// seen is what a Tally made of an answer, and what it passed on.
type seen struct {
	count                     string
	output, unreported        Text
	failed, ended, unreadable bool
	passed                    string
}

// read sends an answer in pieces of a size, and watches /usage/n and /usage/output_tokens.
func read(contentType, body string, piece int, complete, hideUsage bool) seen {
	buyer := httptest.NewRecorder()
	t := New(buyer, Options{Watch: NewWatch("/usage/n", "/usage/output_tokens"), WholeEvents: hideUsage, HideUsage: hideUsage})
	defer t.Close()
	t.Header().Set("Content-Type", contentType)
	for part := range slices.Chunk([]byte(body), piece) {
		_, _ = t.Write(part)
	}
	t.End(complete)
	count, _ := t.Count("/usage/n")
	return seen{count, t.Output(), t.Unreported(), t.Failed(), t.Ended(), t.Unreadable(), buyer.Body.String()}
}

var answers = []struct {
	contentType, body string
	complete          bool
	want              string
}{
	{plain, "{\n\"a\": [1, {\"usage\": {\"n\": 1}}],\n\"usage\": {\"m\": {}, \"n\": 42}\n}", true, "42"},
	{plain, "\uFEFF" + `{"usage":{"n":0}}`, true, "0"},
	{plain, `{"text":"{\"usage\":{\"n\":0}}","usage":null}`, true, ""},
	{plain, `{"us\u0061ge":{"n":"7"}}`, true, "7"},
	{plain, `{"usage":{"n":7},"text":"`, false, ""},
	{plain, `"text"`, true, ""},
	{events, "data: {\"usage\":null}\n\ndata: {\"usage\":{\"n\":9}}\n\ndata: [DONE]\n\n", true, "9"},
	{events, ": ping\r\nevent: end\r\ndata:{\"usage\":\r\ndata:{\"n\":9}}\r\n\r\ndata: {}\r\n\r\n", true, "9"},
	{events, "data: {\"usage\":{\"n\":1}}\n\ndata: {\"usage\":{\"n\":2}}", true, "2"},
	{events, "data: {\"usage\":{\"n\":1}}\n\n", false, "1"},
	{events, "data: {\"usage\":{\"n\":9}}\n\ndata: [DONE]\n", false, "9"},
	{events, "data: {\"response\":{\"usage\":{\"n\":3}}}\n\n", true, "3"},
	{events, "data: {\"message\":{\"usage\":{\"n\":4}}}\n\ndata: {\"usage\":{\"n\":null}}\n\n", true, "4"},
	{lines, "{\"usage\":{\"n\":1}}\n{\"usage\":{\"n\":5}}\n{}\n", true, "5"},
}

func TestUsageIsFoundHoweverTheAnswerIsCut(t *testing.T) {
	for _, c := range answers {
		for _, piece := range []int{1, 7, 1 << 10} {
			if got := read(c.contentType, c.body, piece, c.complete, false); got.count != c.want || got.passed != c.body {
				t.Errorf("%q in pieces of %d: got %+v, want %q", c.body, piece, got, c.want)
			}
		}
	}
}

func sse(data ...string) string { return "data: " + strings.Join(data, "\n\ndata: ") + "\n\n" }

func TestOutputIsMeasuredOnce(t *testing.T) {
	for name, c := range map[string]struct {
		body               string
		output, unreported Text
	}{
		"chat": {sse(
			`{"choices":[{"delta":{"role":"assistant","content":""}}]}`,
			`{"choices":[{"delta":{"reasoning":"hm","reasoning_content":"hm"}}]}`,
			`{"choices":[{"delta":{"tool_calls":[{"function":{"arguments":"{\"a\""}}]}}]}`,
		), Text{2, 6}, Text{2, 6}},
		"responses": {sse(
			`{"type":"response.created","response":{"output":[{"text":"no"}]}}`,
			`{"delta":"four","type":"response.output_text.delta"}`,
			`{"text":"four","type":"response.output_text.done"}`,
		), Text{1, 4}, Text{1, 4}},
		"messages": {sse(
			`{"type":"content_block_delta","delta":{"thinking":"a"}}`, `{"type":"ping"}`,
			`{"type":"message_delta","usage":{"output_tokens":1}}`,
			`{"type":"content_block_delta","delta":{"partial_json":"bc"}}`,
		), Text{2, 3}, Text{1, 2}},
		"of no known shape": {sse(`{"tok":"a"}`, `plain`), Text{2, 6}, Text{2, 6}},
	} {
		if got := read(events, c.body, 5, false, false); got.output != c.output || got.unreported != c.unreported {
			t.Errorf("%s: got %+v, want %v and %v", name, got, c.output, c.unreported)
		}
	}
}

func TestOnlyTheUsageChunkIsHidden(t *testing.T) {
	before := ": ping\n" + sse(`{"choices":[],"prompt_filter_results":[]}`, `{"choices":[{"delta":{}}],"usage":{"n":1}}`)
	after := sse("[DONE]")
	for _, piece := range []int{1, 1 << 10} {
		got := read(events, before+sse(`{"choices":[],"usage":{"n":2}}`)+after, piece, true, true)
		if got.passed != before+after || got.count != "2" || !got.ended {
			t.Errorf("in pieces of %d: %+v", piece, got)
		}
	}
}

// A buyer who hangs up at finish_reason has had the whole answer, so its usage must be known by then.
func TestAFinishWaitsForTheUsage(t *testing.T) {
	word := sse(`{"choices":[{"delta":{"content":"a"},"finish_reason":null}]}`)
	finish := sse(`{"choices":[{"delta":{},"finish_reason":"stop"}],"usage":null}`)
	usage := sse(`{"choices":[],"usage":{"n":2}}`)

	buyer := httptest.NewRecorder()
	answer := New(buyer, Options{Watch: NewWatch("/usage/n"), WholeEvents: true, HideUsage: true})
	defer answer.Close()
	answer.Header().Set("Content-Type", events)
	for _, step := range []struct{ sent, passed string }{{word, word}, {finish, word}, {usage, word + finish}} {
		_, _ = answer.Write([]byte(step.sent))
		if got := buyer.Body.String(); got != step.passed {
			t.Errorf("after %q the buyer has %q", step.sent, got)
		}
	}

	for _, complete := range []bool{true, false} {
		if got := read(events, word+finish, 7, complete, true); got.passed != word+finish {
			t.Errorf("of a stream with no usage (complete: %t), the buyer has %q", complete, got.passed)
		}
	}
}

func TestLargeAnswers(t *testing.T) {
	const usage = `"usage":{"n":1}}`
	long := `"` + strings.Repeat("a", maxValue+1<<17) + `"`
	many := strings.Repeat(`"`+strings.Repeat("a", 1<<10)+`",`, 2*maxValue>>10)
	for name, c := range map[string]struct {
		contentType, body string
		unreadable        bool
	}{
		"a body of many values":              {plain, `{"data":[` + many + `0],` + usage, false},
		"a body with one long value":         {plain, `{"data":` + long + `,` + usage, true},
		"a long event before the last count": {events, sse(long, "{"+usage), false},
		"a long event after it":              {lines, "{" + usage + "\n" + long + "\n", true},
	} {
		got := read(c.contentType, c.body, 1<<16, true, true)
		if got.unreadable != c.unreadable || !c.unreadable && got.count != "1" || len(got.passed) < len(long) {
			t.Errorf("%s: counted %q, unreadable: %t", name, got.count, got.unreadable)
		}
	}
}

func FuzzTally(f *testing.F) {
	for _, c := range answers {
		f.Add(c.body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		for _, contentType := range []string{events, lines, plain} {
			whole, cut := read(contentType, body, 1<<20, true, true), read(contentType, body, 3, true, true)
			if whole != cut {
				t.Errorf("%s: %+v whole, and %+v in pieces", contentType, whole, cut)
			}
			if whole.passed != body && !strings.ContainsAny(body, "u\\") {
				t.Errorf("%s: passed on %q", contentType, whole.passed)
			}
		}
	})
}
