package e2e

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/model"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// llmSite sells each API at 0.01 USDC at most, which is 2,500 tokens of output.
var llmSite = func() string {
	site := creditRails
	for _, path := range []string{"chat/completions", "responses", "messages", "embeddings"} {
		site += `capability ` + strings.TrimSuffix(path, "/completions") + ` {
			route POST /v1/` + path + `
			price 0.01 USDC
			expose http mcp
			meter llm {
				model small USDC input 1.00 cached 0.25 cache_write 1.25 output 4.00
				model gpt-5 USDC input 1.00 output 4.00 image_tokens 1000
				allow mirostat code_interpreter
			}
		}
		`
	}
	return testbed.Shop(site)
}()

// post makes a request that is paid from the balance. Its members are sent as they are written.
func (b *llmBed) post(path string, members ...string) buyer.Request {
	call := b.Post("/v1/"+path, "{"+strings.Join(members, ",")+"}")
	return b.account.pays(call).WithHeader("Anthropic-Version", "2023-06-01")
}

const (
	smallModel = `"model":"small"`
	chatPath   = "chat/completions"
)

func saying(prompt string) string { return `"messages":[{"role":"user","content":"` + prompt + `"}]` }

func withParts(parts string) string { return `"messages":[{"role":"user","content":[` + parts + `]}]` }

func TestModelRequestsCannotOutgrowThePrice(t *testing.T) {
	t.Parallel()
	b := newLLMBed(t, llmSite)
	chat := func(members ...string) buyer.Request {
		return b.post(chatPath, append(members, smallModel, saying("hello"))...)
	}
	respond := func(members ...string) buyer.Request { return b.post("responses", append(members, smallModel)...) }
	const image = `{"type":"image_url","image_url":{"url":"data:image/png;base64,AA=="}}`

	for _, c := range []struct {
		cause string
		call  buyer.Request
	}{
		{"max_tokens: must be at most 2", chat(`"max_tokens":2500`)},
		{"max_completion_tokens: must be at most", chat(`"max_tokens":1`, `"max_completion_tokens":2500`)},
		{"max_tokens: must be at most 2", chat(`"max_tokens":300`, `"n":10`)},
		{"max_tokens: must be a whole number", chat(`"max_tokens":-1`)},
		{"max_tokens: must be a whole number", chat(`"max_tokens":0`)},
		{"max_tokens: must be a whole number", chat(`"max_tokens":"99999"`)},
		{"max_tokens: must be a whole number", chat(`"max_tokens":1e30`)},
		{"n: must be a whole number", chat(`"n":1000`)},
		{"stream: must be true or false", chat(`"stream":"yes"`)},
		{"duplicate key", chat(`"max_tokens":1`, `"max_t\u006fkens":99999`)},
		{"duplicate key", chat(`"model":"huge"`)},
		{"Model: is not sold", chat(`"Model":"huge"`)},
		{"MAX_TOKENS: is not sold", chat(`"MAX_TOKENS":99999`)},
		{"n_predict: is not sold", chat(`"n_predict":-1`)},
		{"best_of: is not sold", chat(`"best_of":20`)},
		{"web_search_options: is not sold", chat(`"web_search_options":{}`)},
		{"service_tier: must be auto", chat(`"service_tier":"priority"`)},
		{"modalities: must be", chat(`"modalities":["text","audio"]`)},
		{"messages: is too long", b.post(chatPath, smallModel, saying(strings.Repeat("a", 8000)))},
		{"messages: is too long", chat(`"tools":[{"type":"function","function":{"description":"` + strings.Repeat("a", 8000) + `"}}]`)},
		{"messages: is too long", b.post(chatPath, `"model":"gpt-5"`, withParts(strings.Repeat(image+",", 9)+image))},
		{"images are not sold", b.post(chatPath, smallModel, withParts(image))},
		{"content/0/image_url: is not sold", b.post(chatPath, smallModel, withParts(`{"type":"text","image_url":"http://localhost/a"}`))},
		{"its own name", b.post(chatPath, smallModel, withParts(`{"type":"text","Type":"video_url"}`))},
		{"a role or a type", b.post(chatPath, smallModel, withParts(`{"video_url":"http://localhost/a"}`))},
		{`\"file\" is not sold`, b.post(chatPath, smallModel, withParts(`{"type":"file","file":{"file_id":"f"}}`))},
		{"messages/0/audio: is not sold", b.post(chatPath, smallModel, `"messages":[{"role":"assistant","audio":{"id":"a"}}]`)},
		{"model: must name one of small, gpt-5", b.post(chatPath, saying("hello"))},
		{"model: is not taken in the query", b.post(chatPath+"?model=small", saying("hello"))},
		{"send JSON", chat().WithHeader("Content-Type", "text/plain")},
		{"send JSON", chat().WithHeader("Content-Encoding", "gzip")},

		{"previous_response_id: is not sold", respond(`"previous_response_id":"resp_1"`)},
		{"conversation: is not sold", respond(`"conversation":"conv_1"`)},
		{"prompt: is not sold", respond(`"prompt":{"id":"pmpt_1"}`)},
		{"background: must be false", respond(`"background":true`)},
		{"reasoning/mode", respond(`"reasoning":{"mode":"pro"}`)},
		{`\"web_search\" is not sold`, respond(`"tools":[{"type":"web_search"}]`)},
		{`\"item_reference\" is not sold`, respond(`"input":[{"type":"item_reference","id":"msg_1"}]`)},
		{"a role or a type", respond(`"input":[{"id":"msg_1"}]`)},
		{"stored reasoning", respond(`"input":[{"type":"reasoning","id":"rs_1","summary":[]}]`)},
		{"output/0", respond(`"input":[{"type":"function_call_output","output":[{"type":"input_file","file_id":"f"}]}]`)},

		{"mcp_servers: is not sold", b.post("messages", smallModel, `"mcp_servers":[]`)},
		{"web_fetch", b.post("messages", smallModel, `"tools":[{"type":"web_fetch_20250910","name":"web_fetch"}]`)},
		{"content/0/content/0", b.post("messages", smallModel, withParts(`{"type":"tool_result","content":[{"type":"document"}]}`))},
		{"input: is too long", b.post("embeddings", smallModel, `"input":[`+strings.Repeat("1,", 8000)+`1]`)},
	} {
		if res := b.Send(c.call); res.Status != http.StatusBadRequest || !strings.Contains(res.Body.At("error.message").String(), c.cause) {
			t.Errorf("%.200s: want a 400 for %s, got %.500s", c.call.Body, c.cause, res)
		}
	}
	b.ExpectTotals(0, 1)
	b.expectSpent(0)

	t.Log("the backend gets the request in the buyer's order, with one limit")
	const schema = `"response_format":{"z":1, "a":2.0}`
	for _, c := range []struct {
		call buyer.Request
		want string
	}{
		{chat(schema, `"max_completion_tokens":7`, `"max_tokens":9`), schema + "," + smallModel + "," + saying("hello") + `,"max_tokens":7}`},
		{chat(`"Max_Tokens":null`, `"n":100`), `{"n":100,` + smallModel + "," + saying("hello") + `,"max_tokens":24}`},
		{b.post(chatPath, `"model":"gpt-5"`, `"max_tokens":9`), `{"model":"gpt-5","max_completion_tokens":9}`},
		{chat(streamed, `"stream_options":{"include_usage":false,"Include_Usage":false}`), `"stream_options":{"include_usage":true}}`},
		{b.post("messages?beta=true", smallModel, `"max_tokens":9`), `{` + smallModel + `,"max_tokens":9}`},
		{b.account.pays(buyer.NewToolCall(b.URL+"/mcp", "responses", `{"model":"small","max_output_tokens":9}`)), `{` + smallModel + `,"max_output_tokens":9}`},
	} {
		b.Expect(b.Send(c.call), http.StatusOK, "")
		if got := string(b.Backend.Last().Body); !strings.HasSuffix(got, c.want) {
			t.Errorf("the backend got %s, want %s", got, c.want)
		}
	}
}

func TestModelHoldFollowsTheRequest(t *testing.T) {
	t.Parallel()
	b := newLLMBed(t, llmSite)
	// The bare request may count 256 tokens for the template, and 40 for itself, each at the dearest rate for input.
	for _, c := range []struct{ members, want string }{
		{`"max_tokens":10`, "0.00041"},
		{`"max_tokens":20`, "0.00045"},
		{`"max_tokens":10,"n":2`, "0.000457"},
		{`"max_tokens":10,"mirostat":2`, "0.01"},
		{`"max_tokens":10,"tools":[{"type":"code_interpreter"}]`, "0.01"},
	} {
		res := b.Send(b.Post("/v1/"+chatPath, "{"+smallModel+","+saying("hello")+","+c.members+"}"))
		if got := res.Body.Get("credit.prices.0.amount"); got != c.want || res.Body.Get("error.type") != "billing_error" {
			t.Errorf("%s: want a hold of %s: %s", c.members, c.want, res)
		}
	}
	if probe := b.Send(b.Post("/v1/"+chatPath, "")); probe.Body.Get("credit.prices.0.amount") != "0.01" {
		t.Errorf("want a probe to be shown the maximum: %s", probe)
	}
	mcpExpect(t, b.Send(b.Get("/v1/models/small")).Body.At("pricing.0"),
		"path", "/v1/chat/completions", "currency", "USDC", "input", "1.00", "cached", "0.25", "output", "4.00")
	b.ExpectTotals(0, 1)
}

func TestModelAnswersThatGoWrong(t *testing.T) {
	t.Parallel()
	b := newLLMBed(t, llmSite)
	var spent money.Amount
	expect := func(name, receipt, charged, usage string) {
		t.Helper()
		amount, got := b.charge(receipt)
		if spent += amount; amount.String() != charged || got != usage {
			t.Errorf("%s: want %s charged for %q, got %s for %q", name, charged, usage, amount, got)
		}
	}
	const limit = `"max_tokens":100`

	for _, c := range []struct {
		path, prompt, ending, charged, usage string
	}{
		{chatPath, "break", `"code":"backend_failed"`, "0.000037", "small input=5 output=8 estimated"},
		{"messages", "break", "event: error", "0.000136", "small input=100 output=9 estimated"},
		{"messages", "break at once", "event: error", "0.00", ""},
		{chatPath, "ramble", "past its limit", "0.000405", "small input=5 output=100 estimated"},
		{chatPath, "written", "[DONE]", "0.00028", "small cache_write=40 cached=40 input=20 output=50"},
		{"messages", "written", "message_stop", "0.00028", "small cache_write=40 cached=40 input=20 output=50"},
	} {
		stream, err := b.post(c.path, smallModel, saying(c.prompt), streamed, limit).Open(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		events, _ := io.ReadAll(stream.Body) // one that broke off ends in an error
		_ = stream.Body.Close()
		if !strings.Contains(string(events), c.ending) {
			t.Errorf("%s: the stream lacks %s: %s", c.prompt, c.ending, events)
		}
		expect(c.prompt, stream.Header.Get("Agent-Receipt"), c.charged, c.usage)
	}

	call := b.post(chatPath, smallModel, saying("hello"), limit)
	for _, c := range []struct{ name, body, charged, usage string }{
		{"no usage", `{"choices":[{"message":{"content":"` + model.Text(8) + `"}}]}`, "0.000045", "small input=5 output=10 estimated"},
		{"usage of zeros", `{"choices":[{"message":{"content":"Hi"}}],"usage":{"prompt_tokens":0,"completion_tokens":0}}`, "0.000009", "small input=5 output=1 estimated"},
		{"reasoning in the total alone", `{"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":40}}`, "0.00013", "small input=10 output=30"},
		{"more than was held", `{"usage":{"prompt_tokens":1e9,"completion_tokens":5}}`, "0.000772", "small input=1000000000 output=5"},
		{"an error", `{"error":{"message":"No."}}`, "0.00", ""},
		{"too large to hold", `{"data":[` + strings.Repeat(`"`+strings.Repeat("a", 1<<16)+`",`, 140) + `0],"usage":{"prompt_tokens":7}}`, "0.000007", "small input=7 output=0"},
	} {
		b.Backend.Once(fault.Answer(http.StatusOK, c.body))
		expect(c.name, b.Send(call).Receipt(), c.charged, c.usage)
	}

	b.Backend.Once(fault.Status(http.StatusInternalServerError))
	res := b.Send(call)
	b.Expect(res, http.StatusBadGateway, "backend_failed")
	mcpExpect(t, res.Body.At("error"), "type", "api_error", "message", "The backend failed. Nothing was charged.")
	b.Eventually("the model to be stopped", func() bool { return b.running.Load() == 0 })
	b.expectSpent(spent)
}

// Were such a purchase owed, its retry would get the whole answer for the cost of its input.
func TestModelStreamLeftBeforeItsFirstByteIsNotOwed(t *testing.T) {
	t.Parallel()
	b := newLLMBed(t, llmSite)
	hold, release := fault.Hold()
	b.Backend.Once(hold)
	call := b.post("messages", smallModel, saying("hello"), streamed, `"max_tokens":100`)
	ctx, leave := context.WithCancel(t.Context())
	go func() { _, _ = call.Send(ctx) }()
	b.Eventually("the backend to be called", func() bool { return b.Backend.Count() == 1 })
	leave()
	b.AwaitDisconnect()
	release()

	var first journal.Receipt
	b.Eventually("the first call to end", func() bool {
		first = operatorJSON[[]journal.Receipt](t, b.Command("transactions", "--json", "--payer", b.account.id))[0]
		return first.Delivery.Status != journal.Pending
	})
	left, _ := b.charge(first.ID)
	if left < money.Unit/10_000 || left > 3*money.Unit/10_000 {
		t.Errorf("want the input and what had been generated to be charged: %+v", first)
	}
	again := b.Send(call)
	if charged, _ := b.charge(again.Receipt()); again.Receipt() == first.ID || charged.String() != "0.0003" {
		t.Errorf("want a new purchase, got %s for %s", charged, again)
	}
	b.expectSpent(left + 3*money.Unit/10_000)
}

func TestATokenInTheAPIKeyHeaderReachesNoLog(t *testing.T) {
	t.Parallel()
	b := newLLMBed(t, strings.Replace(llmSite, "agent_commerce {", "log\nagent_commerce {", 1))
	for _, path := range []string{"/v1/" + chatPath, "/nowhere"} {
		b.Send(b.Post(path, "{"+smallModel+","+saying("hello")+"}").WithHeader("X-Api-Key", b.account.token))
	}
	b.Eventually("the last request to be logged", func() bool { return strings.Contains(b.Logs(), "/nowhere") })
	b.ExpectTotals(1, 1)
	if strings.Contains(b.Logs(), b.account.token) || b.Backend.Last().Header.Get("X-Api-Key") != "" {
		t.Error("the token is in the log, or reached the backend")
	}
}

func TestModelSettingsAreChecked(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	const rates = "model m USDC input 1 output 2"
	for _, c := range []struct{ path, lines, more, cause string }{
		{"/a/chat/completions", "", "", "sells no model"},
		{"/b/chat/completions", "model m USDC input 1", "", `add "output RATE"`},
		{"/c/chat/completions", rates + "\n" + rates, "", "one line of rates in that currency, and has 2"},
		{"/d/chat/completions", rates, "price 1 USD", "a price in USD"},
		{"/e/generate", rates, "", "does not say which API"},
		{"/f/messages", rates, "input {\nn integer\n}\nquantity input.n max 5", "remove one of the two"},
	} {
		site := creditRails + "capability model {\nroute POST " + c.path + "\nprice 1 USDC\n" + c.more + "\nmeter llm {\n" + c.lines + "\n}\n}"
		if out := bed.Validate(testbed.Shop(site)); out.Exit == 0 || !strings.Contains(strings.ReplaceAll(out.String(), `\"`, `"`), c.cause) {
			t.Errorf("want an error about %s: %s", c.cause, out)
		}
	}
}
