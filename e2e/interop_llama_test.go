package e2e

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed/llama"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// The model's words are one token each, and it never stops by itself.
func TestInteropModelClientsBuyFromLlamaCpp(t *testing.T) {
	t.Parallel()
	b := &llmBed{Bed: testbed.New(t), t: t}
	b.Setenv("BACKEND", llama.Start(t, b.Bed))
	b.Start(strings.Replace(llmExample(t), "meter llm {", "meter llm {\ndefault_output 20", 1))
	b.account = buyCredit(b.Bed, b.Wallet.X402)

	const prompt = "Say something."
	rows := []struct {
		call  llmCall
		words int
	}{
		{ask("chat", prompt), 20},
		{ask("chat", prompt, streamed), 20},
		{ask("chat", prompt, streamed, askForUsage, `"max_completion_tokens":7`), 7},
		{ask("chat", strings.Repeat("ü?", 500), `"max_tokens":1`), 1},
		{ask("responses", prompt), 20},
		{ask("responses", prompt, streamed, `"max_output_tokens":16`), 16},
		{ask("messages", prompt, `"max_tokens":9`), 9},
		{ask("messages", prompt, streamed, `"max_tokens":9`), 9},
		{ask("embeddings", prompt, `"model":"embed"`), 0},
		{ask("chat", prompt, streamed, `"max_tokens":8000`).leavingAfter(3), 3},
	}
	order := b.onCredit()
	for _, row := range rows {
		order.Calls = append(order.Calls, row.call)
	}
	var seen []llmSeen
	runClient(t, "llm", order, &seen)

	var total money.Amount
	for i, row := range rows {
		var receipt journal.Receipt
		if seen[i].Error.Class != "" || json.Unmarshal(b.receipt(seen[i].Receipt), &receipt) != nil || receipt.Usage == nil {
			t.Fatalf("%s %s: %+v, %+v", row.call.API, row.call.Body, seen[i], receipt)
		}
		counts := receipt.Usage.Counts
		input, cached, output := money.Amount(counts["input"]), money.Amount(counts["cached"]), money.Amount(counts["output"])
		worth := input*1000 + cached*250 + output*4000
		if row.call.API == "embeddings" {
			worth = input * 100
		} else if got := len(strings.Fields(seen[i].Text)); got != row.words {
			t.Errorf("%s: want %d words, got %q", row.call.Body, row.words, seen[i].Text)
		}
		total += receipt.Payment.Amount
		t.Logf("%s: %+v, and the client saw %s", row.call.API, receipt.Usage, seen[i].Usage)
		if receipt.Payment.Amount != worth {
			t.Errorf("%s: want %s charged: %+v", row.call.Body, worth, receipt)
		}
		if row.call.LeaveAfter > 0 { // the server may have run ahead by any number of words
			if int(output) < row.words {
				t.Errorf("a stream that was left after %d words used %+v", row.words, receipt.Usage)
			}
			continue
		}
		if int(output) != row.words || input+cached < money.Amount(len(prompt)) || receipt.Usage.Estimated {
			t.Errorf("%s: want the server's own count, with %d tokens of output: %+v", row.call.Body, row.words, receipt.Usage)
		}
		if told := seen[i].Usage.Get("prompt_tokens"); told != "" && told != strconv.Itoa(int(input+cached)) {
			t.Errorf("%s: the client was told of %s tokens of input, and the receipt has %+v", row.call.Body, told, receipt.Usage)
		}
	}
	b.expectSpent(total)
}
