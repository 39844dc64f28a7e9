package e2e

import (
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

// These tests are about requests that the gateway and a backend could read differently.

func TestReadingRefusesInputWithTwoMeanings(t *testing.T) {
	bed := x402Shop(t, `expose http mcp
		capability print {
			route POST /print
			query copies
			input '{"properties":{"page_count":{"type":"integer"},"copies":{"type":"integer"},"body":{"type":"string"}}}'
			quantity 'has(input.page_count) ? input.page_count : 1' max 100
		}
		capability list {
			route GET /list
			input '{"properties":{"limit":{"type":"integer","maximum":10}}}'
			quantity input.limit max 10
		}
		capability flat {
			route POST /flat
			input '{"properties":{"n":{"type":"integer"}}}'
		}
		capability nested {
			route POST /nested
			input '{"properties":{"o":{"properties":{"pages":{"type":"integer"}}},"loose":{"type":"object"},"sort":{"type":"string"}}}'
		}
		capability any {
			route GET /any
		}`)
	typed := func(contentType, body string) buyer.Request {
		return bed.Post("/print", body).WithHeader("Content-Type", contentType)
	}
	const form = "application/x-www-form-urlencoded"
	upload := func(preamble, head string) buyer.Request {
		return typed("multipart/form-data; boundary=b", preamble+"--b\r\nContent-Disposition: "+head+"\r\n\r\n9\r\n--b--\r\n")
	}
	const part = `form-data; name="page_count"`

	for _, call := range []buyer.Request{
		bed.Post("/print?copies=2&trace=1", `{"page_count":9}`), bed.Post("/print?page_count=9", ""), bed.Post("/flat?n=1", `{"other":1}`),
		typed("text/plain", "Dear Sir"), typed(form+"; charset=ISO-8859-1", "page_count=9"), bed.Post("/print?filter[a.b]=1", ""),
		upload("", part), upload("\r\n", part+"\r\nContent-Transfer-Encoding: 8BIT"), upload("", part+"; filename*=UTF-8''a.txt"),
		bed.Post("/nested?sort.order=up", `{"sort":"name"}`),
		bed.Get("/any?ids=1;2;3&sort=up"), bed.Post("/flat", `{"`+strings.Repeat("k", 5000)+`":"text"}`),
	} {
		if res := bed.Send(call); res.Status != 402 {
			t.Errorf("%s %q is an ordinary request: %s", call.URL, call.Body, res)
		}
	}

	for _, c := range []struct {
		cause string
		call  buyer.Request
	}{
		{"in the body", bed.Post("/print?page_count=1", `{"title":"as many pages as the backend's default"}`)},
		{"in the query", bed.Post("/print", `{"copies":1}`)},
		{"in the query", bed.Request("GET", "/list", `{"limit":1}`)},
		{"cannot be checked", typed("text/plain", `{"page_count":99}`)},
		{"cannot be checked", typed("application/json", "\x1f\x8b").WithHeader("Content-Encoding", "gzip")},
		{"cannot be checked", typed(form, "\x00{\x00}&a=1")},
		{"cannot be checked", typed(form+"; charset=utf-16", "a=1")},
		{"boundary", upload(`{"page_count":99}`+"\r\n", part)},
		{"one plain name", upload("", part+"; name*=UTF-8''other")},
		{"one plain name", upload("", `attachment; name="page_count"`)},
		{"Content-Transfer-Encoding", upload("", part+"\r\nContent-Transfer-Encoding: quoted-printable")},
		{"page_count", typed(form, "page.count=99")},
		{"page_count", typed(form, "+page_count=99")},
		{"page_count", typed(form, "page[count=99")},
		{"page_count", bed.Post("/print?[page_count]=99", "")},
		{"its own name", bed.Post("/nested?O.pages=50", `{}`)},
		{"its own name", bed.Post("/nested?loose.pages=50", `{"loose":{"pages":1}}`)},
		{"512 bytes", bed.Post("/flat", `{"`+strings.Repeat("k", 300)+`":{"`+strings.Repeat("k", 300)+`":[0]}}`)},
		{"2000000 values", bed.Post("/flat", `{"k":[`+strings.Repeat("null,", 2_000_000)+`0]}`)},
		{"another route's method", bed.Get("/any?.method=DELETE")},
		{"malformed", bed.Get("/any?a=1;_method=DELETE")},
		{"limit", buyer.NewToolCall(bed.URL+"/mcp", "list", `{"limit":1,"limit[]":99}`)},
	} {
		if res := bed.Send(c.call).Unwrapped(); res.Code() != "input_invalid" || !strings.Contains(res.Body.Get("detail"), c.cause) {
			t.Errorf("%s %.200q: want a refusal that says %q, got %.150s", c.call.URL, c.call.Body, c.cause, res)
		}
	}
	bed.ExpectTotals(0, 0)
}

func TestReadingAGrantNeedsItsQuery(t *testing.T) {
	bed := x402Shop(t, "capability rows {\nroute GET /rows\ngrant 1h\n}")
	token := bed.Buy(bed.Get("/rows?company=acme"), bed.Wallet.X402).Header.Get("Agent-Grant")
	// The backend would see no filter, and answer with every company's rows.
	bed.Expect(bed.Send(bed.Request("GET", "/rows", `{"company":"acme"}`).WithHeader("Agent-Grant", token)), 400, "input_invalid")
	bed.Expect(bed.Send(bed.Get("/rows?company=acme").WithHeader("Agent-Grant", token)), 200, "")
	bed.ExpectTotals(2, 1)
}

func TestReadingAParameterAsAnotherRoute(t *testing.T) {
	bed := x402Shop(t, `capability verify {
			route POST /companies/verify
		}
		capability company {
			route GET /companies/{id}
			price free
		}
		capability remove {
			route DELETE /files/{name}
		}
		capability file {
			route GET /files/{path...}
			price free
		}
		capability report {
			route GET /reports/{path...}
		}
		capability summary {
			route GET /reports/{id}/summary.json
			price free
		}`)
	for path, want := range map[string]int{"/companies/acme": 200, "/files/a": 200, "/reports/7/summary.json": 200, "/companies/verify": 400} {
		// Many backends route by the path alone.
		if res := bed.Send(bed.Get(path)); res.Status != want {
			t.Errorf("GET %s: want %d, got %s", path, want, res)
		}
	}
	bed.ExpectTotals(3, 0)
}

func TestReadingUnderAPrefix(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(`{$SITE} {
		encode gzip
		handle_path /api/* {
			agent_commerce {
				public_url https://example.com/api
				{$RAIL_X402}
				capability a {
					route GET /a
					price 0.08 USDC
				}
			}
			reverse_proxy {$BACKEND}
		}
		handle {
			respond "the web site"
		}
	}`)
	call := bed.Get("/api/a?n=1")
	if url := bed.Send(call).Decoded("Payment-Required").Get("resource.url"); url != "https://example.com/api/a?n=1" {
		t.Errorf("the challenge is for %s", url)
	}
	if res := bed.Buy(call, bed.Wallet.X402); res.Body.Get("path") != "/a" {
		t.Errorf("got %s", res)
	}
	bed.ExpectTotals(1, 1)
}
