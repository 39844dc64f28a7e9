package e2e

import (
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
)

func TestPricedInputIsWhatTheBackendReads(t *testing.T) {
	bed := x402Shop(t, `expose http mcp
		rail credit {
			pack starter 1.00 USDC
		}
		capability nested {
			route POST /nested
			input {
				o object
			}
			quantity 'has(input.o.pages) ? input.o.pages : 1' max 100
		}
		capability print {
			route POST /print
			input '{"properties":{"pages":{"type":"integer"},"body":{"type":"string"}}}'
			quantity input.pages max 100
		}
		capability scan {
			route POST /scan
			body_type text/plain
			input '{"properties":{"pages":{"type":"integer"},"body":{"type":"string"}}}'
			quantity input.pages max 100
		}
		capability chat {
			route POST /chat
			input '{"properties":{"max_tokens":{"type":"integer","maximum":9},"o":{"properties":{"n":{"maximum":1}}}}}'
			meter {
				rate 0.001 USDC header X-Tokens
			}
		}
		capability rows {
			route GET /rows
			grant 1h
		}`)
	text := func(path string) buyer.Request {
		return bed.Post(path, "Dear Sir").WithHeader("Content-Type", "text/plain")
	}
	for _, c := range []struct {
		cause string
		call  buyer.Request
	}{
		{"its own name", bed.Post("/nested", `{"o":{"pages":1,"PAGES":50}}`)},
		{"its own name", bed.Post("/nested", `{"o":{"Pages":50}}`)},
		{"its own name", buyer.NewToolCall(bed.URL+"/mcp", "nested", `{"o":{"pages":1,"pageſ":50}}`)},
		{"its own name", bed.Post("/chat", `{"o":{"n":1,"N":50}}`)},
		{"its own name", bed.Post("/chat", `{"maxTokens":5000}`)},
		{"in the body", bed.Post("/print?pages=1", `{}`)},
		{"in the body", bed.Post("/print?pages=1", `{"body":"Dear Sir"}`)},
		{"in the body", text("/print?pages=1")},
		{"in the body", bed.Post("/chat?max_tokens=1", `{}`)},
		{"one field", bed.Get("/rows?company=acme&COMPANY=other")},
	} {
		res := bed.Send(c.call).Unwrapped()
		if res.Code() != "input_invalid" || !strings.Contains(res.Body.Get("detail"), c.cause) {
			t.Errorf("%s %s: want a refusal that says %q, got %s", c.call.URL, c.call.Body, c.cause, res)
		}
	}
	bed.ExpectTotals(0, 0)

	bed.Expect(bed.Buy(text("/scan?pages=1"), bed.Wallet.X402), 200, "")
	bed.Expect(bed.Buy(bed.Post("/print?pages=2", ""), bed.Wallet.X402), 200, "")
	if seen := bed.Backend.Last(); string(seen.Body) != `{"pages":2}` || seen.Header.Get("Content-Type") != "application/json" {
		t.Errorf("a backend that reads the body got %q with %v", seen.Body, seen.Header)
	}
	bed.ExpectTotals(2, 2)
}
