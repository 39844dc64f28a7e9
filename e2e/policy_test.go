package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const passwordHash = "$2y$04$qwMfge0m1zb1C2.YbXsEKOJ5NJlmV1ZjQcCZ3EDQVwlRWtale/1UC"

// policyWords are shorthand for placedSite's lines: BOB and EVE are accounts, and ASK is an authentication service.
var policyWords = strings.NewReplacer(
	"BOB", "{; bob "+passwordHash+"; }",
	"EVE", "{; eve "+passwordHash+"; }",
	"ASK", "127.0.0.1:1 {; uri /auth; copy_headers X-User; }",
	"FILES", "capability files {; route GET /files/{name...}; expose http mcp; }",
	"PACKS", "rail credit {; pack small 5.00 USDC; }",
	"SHOP", "{$RAIL_STRIPE}; checkout {; quote POST /quote; order POST /order; expose ucp; }",
)

func TestPolicyRefusesAChannelThatSkipsAuthentication(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	const toMCP = "basic_auth guards GET /v1/report and not POST /mcp"
	for lines, refusal := range map[string]string{
		"basic_auth /v1/* BOB; GATEWAY(expose http mcp); API":                                           "have the same authentication match /mcp under every method, or take mcp out of expose",
		"basic_auth /v1/* BOB; GATEWAY(expose mcp); API":                                                toMCP,
		"forward_auth /v1/* ASK; GATEWAY(expose http a2a); API":                                         "forward_auth guards GET /v1/report and not POST /a2a",
		"@a path /v1/* /a2a; basic_auth @a BOB; GATEWAY(expose http a2a); API":                          "match /a2a and /a2a/*",
		"@a not path /a2a/tasks/*; basic_auth @a BOB; GATEWAY(expose http a2a); API":                    "not POST /a2a/tasks/",
		"@a path /v1/* /mcp; basic_auth @a BOB; GATEWAY(expose mcp; adapter mcp {; path /t; }); API":    "not POST /t",
		"@a method GET; basic_auth @a BOB; GATEWAY(expose http mcp); API":                               toMCP,
		"basic_auth /v1/* BOB; basic_auth /mcp EVE; GATEWAY(expose http mcp); API":                      toMCP,
		"@a {; path /v1/*; not remote_ip 10.0.0.0/8; }; basic_auth @a BOB; GATEWAY(expose mcp); API":    toMCP,
		"@a expression `{path}.startsWith('/v1')`; basic_auth @a BOB; GATEWAY(expose mcp); API":         toMCP,
		"@a query full=1; basic_auth @a BOB; GATEWAY(expose http mcp); API":                             "with a path matcher",
		"basic_auth /files/private/* BOB; GATEWAY(FILES); API":                                          "guards GET /files/private/",
		"@a path *.pdf; basic_auth @a BOB; GATEWAY(FILES); API":                                         "guards GET /files/1234567.pdf",
		"@a path_regexp ^/files/(hr|legal)/; basic_auth @a BOB; GATEWAY(FILES); API":                    "guards GET /files/hr/",
		"basic_auth /api/v1/* BOB; handle_path /api/* {; GATEWAY(expose http mcp); API; }":              "not POST /api/mcp",
		"handle /v1/* {; basic_auth BOB; API; }; handle {; GATEWAY(expose mcp); API; }":                 toMCP,
		"@a path /v1/* /mcp; route {; basic_auth @a BOB; rewrite /t /mcp; GATEWAY(expose mcp); API; }":  "not POST /t",
		"@a {; path /v1/*; not header X-Key k; }; route {; respond @a 401; GATEWAY(expose mcp); API; }": "turns some callers away",
		"@a {; path /v1/*; not remote_ip 10.0.0.0/8; }; redir @a /login; GATEWAY(expose http mcp); API": "turns some callers away",
		"@a {; path /v1/*; not header Cookie *s=k*; }; redir @a /login; GATEWAY(expose http a2a); API":  "turns some callers away",
		"@a {; path /v1/*; not header X-Key k; }; route {; respond @a No; GATEWAY(expose mcp); API; }":  "turns some callers away",
		"route {; respond /files/private/* 403; GATEWAY(FILES); API; }":                                 "turns some callers away guards GET /files/private/",
		"vars /v1/* private yes; @a vars private yes; basic_auth @a BOB; GATEWAY(expose mcp); API":      toMCP,
		"@a not path /mcp; basic_auth @a BOB; GATEWAY(PACKS; adapter mcp); API":                         "which is offered on every channel",
	} {
		expectPlacement(t, bed, policyWords.Replace(lines), refusal)
	}
}

func TestPolicyAcceptsSoundSites(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	for _, lines := range []string{
		"basic_auth BOB; GATEWAY(expose http mcp a2a; PACKS); API",
		"@a path /v1/* /mcp /a2a /a2a/*; forward_auth @a ASK; GATEWAY(expose http mcp a2a; PACKS); API",
		"basic_auth /v1/* BOB; basic_auth /mcp BOB; GATEWAY(expose http mcp); API",
		"forward_auth /v1/* ASK; forward_auth /mcp ASK; GATEWAY(expose http mcp); API",
		"basic_auth /v1/* BOB; GATEWAY(PACKS; FILES); API",
		"basic_auth /mcp BOB; GATEWAY(expose http mcp; PACKS); API",
		"@a path_regexp ^/(admin|staff)/; basic_auth @a BOB; GATEWAY(FILES; pass *); API",
		"@a not path /ucp/* /.well-known/ucp; basic_auth @a BOB; GATEWAY(PACKS; SHOP); API",
		"@a not path /.well-known/*; basic_auth @a BOB; GATEWAY(expose http a2a; PACKS); API",
		"@a path_regexp ^/(v1|mcp|file(s)?|req)/?; basic_auth @a BOB; GATEWAY(expose http mcp); API",
		"route {; respond /v1/* 403; GATEWAY(expose mcp); API; }",
		"@a {; path /v1/* /mcp; not remote_ip 10.0.0.0/8; }; redir @a /login; GATEWAY(expose http mcp); API",
		"@a {; path /v1/*; header Accept *text/html*; }; redir @a /docs; GATEWAY(expose http mcp); API",
		"@a not method OPTIONS; basic_auth @a BOB; GATEWAY(expose http mcp a2a); API",
		"@a {; path /v1/* /mcp; not remote_ip 10.0.0.0/8; }; basic_auth @a BOB; GATEWAY(expose http mcp); API",
		"@a expression `{header.X-Team} != 'ops'`; basic_auth @a BOB; GATEWAY(expose http mcp); API",
		"@a expression `path('/v1/*', '/mcp')`; basic_auth @a BOB; GATEWAY(expose http mcp); API",
		"GATEWAY(expose http mcp); handle /v1/* {; basic_auth BOB; API; }",
		"handle_path /agents/* {; GATEWAY(expose http mcp); API; }; handle {; basic_auth BOB; API; }",
	} {
		expectPlacement(t, bed, policyWords.Replace(lines), "")
	}
}

func policyToolCall(bed *testbed.Bed, tool string) buyer.Request {
	return bed.Post("/mcp", `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"`+tool+`","arguments":{}}}`).
		WithHeader("Accept", "application/json, text/event-stream")
}

func TestPolicyTheSitesHeadersAreNeverTheCallers(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	auth := bed.NewBackend()
	auth.Handle(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("X-User", "alice") })
	bed.Setenv("AUTH", auth.Addr)
	bed.Start(`{
		servers {
			expected_underscore_headers X_Plan
		}
	}
	{$SITE} {
		forward_auth /api/v1/* {$AUTH} {
			uri /auth
			copy_headers X-User
		}
		request_header /api/gold X-Tier gold
		request_header /api/gold +X-Role reader
		request_header /api/gold X-Plan yearly
		request_header /api/gold Accept-Language de
		@unnamed not header X-Request-Id *
		request_header @unnamed X-Request-Id ours
		@member header X-User *
		handle_path /api/* {
			agent_commerce {
				{$RAIL_X402}
				forward_headers X-User X-Tier X-Later
				pass /docs/* /gold /later
				exempt @member
				capability paid {
					route GET /paid
					price 0.08 USDC
				}
				capability open {
					route GET /open
					price free
					expose http mcp
				}
			}
			handle /later {
				request_header X-Later set
				reverse_proxy {$BACKEND}
			}
			reverse_proxy {$BACKEND}
		}
	}`)
	forge := func(call buyer.Request) buyer.Request {
		for _, name := range strings.Fields("X-User X-Tier X-Role X_Plan X-Later") {
			call = call.WithHeader(name, "forged")
		}
		return call
	}
	expect := func(res *buyer.Response, want ...string) {
		t.Helper()
		bed.Expect(res, http.StatusOK, "")
		var got []string
		for _, name := range strings.Fields("X-User X-Tier X-Role X_Plan X-Later") {
			got = append(got, bed.Backend.Last().Header.Values(name)...)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s got %q, want %q", bed.Backend.Last().URL, got, want)
		}
	}
	tool := policyToolCall(bed, "open")
	tool.URL = bed.URL + "/api/mcp"
	expect(bed.Send(forge(tool)))
	expect(bed.Send(forge(bed.Get("/api/open"))))
	expect(bed.Send(forge(bed.Get("/api/docs/a"))))
	expect(bed.Buy(forge(bed.Get("/api/paid")), bed.Wallet.X402)) // so X-User did not make it exempt
	expect(bed.Send(forge(bed.Get("/api/v1/me"))), "alice")
	expect(bed.Send(forge(bed.Get("/api/gold"))), "gold", "reader")
	expect(bed.Send(forge(bed.Get("/api/later"))), "set")
	bed.ExpectTotals(7, 1)

	// A default, and a header that is every client's to send, are left as they are.
	bed.Send(bed.Get("/api/docs/a").WithHeader("X-Request-Id", "theirs").WithHeader("Accept-Language", "fr"))
	if h := bed.Backend.Last().Header; h.Get("X-Request-Id") != "theirs" || h.Get("Accept-Language") != "fr" {
		t.Errorf("the backend got %v", h)
	}
	bed.Send(bed.Get("/api/docs/a"))
	if got := bed.Backend.Last().Header.Get("X-Request-Id"); got != "ours" {
		t.Errorf("the site's default arrived as %q", got)
	}
}

// The remedy that a refusal names must work.
func TestPolicyOneMatcherCoversEveryChannel(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	auth := bed.NewBackend()
	auth.Handle(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Cookie") != "user=alice" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		w.Header().Set("X-User", "alice")
	})
	bed.Start(placedSite("{$SITE}", "@private path /v1/* /mcp /a2a /a2a/*; "+
		"forward_auth @private "+auth.Addr+" {; uri /auth; copy_headers X-User; }; "+
		"GATEWAY(forward_headers X-User; capability me {; route GET /v1/me; price free; expose http mcp a2a; }); API"))
	for _, call := range []buyer.Request{bed.Get("/v1/me"), policyToolCall(bed, "me"), bed.Post("/a2a", "{}"), bed.Get("/a2a/tasks/1")} {
		bed.Expect(bed.Send(call.WithHeader("X-User", "bob")), http.StatusUnauthorized, "")
	}
	bed.ExpectTotals(0, 0)
	bed.Send(policyToolCall(bed, "me").WithHeader("X-User", "bob").WithHeader("Cookie", "user=alice"))
	if got := bed.Backend.Last().Header.Get("X-User"); got != "alice" {
		t.Errorf("the backend was told of %q", got)
	}
}

func TestPolicyDoctorTriesAMadeUpKey(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	site := func(matcher string) string {
		return placedSite("{$SITE}", "@customer "+matcher+"; GATEWAY(journal sqlite {$JOURNAL}; exempt @customer); API")
	}
	bed.Start(site("header X-Api-Key the-real-key"))
	doctorExpect(t, bed.Caddy, nil)
	bed.ExpectTotals(0, 0)
	for _, matcher := range []string{"header X-Api-Key *", `header_regexp Authorization "^Bearer sk_[a-z]{8}$"`, "query key=*"} {
		bed.Reload(site(matcher))
		doctorExpect(t, bed.Caddy, nil, "fail exempt")
	}

	bed.Reload(site("header X-Api-Key *"))
	answer := func(withKey, withEmptyKey int) {
		bed.Backend.Handle(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("X-Api-Key") == "" {
				w.WriteHeader(withEmptyKey)
			} else {
				w.WriteHeader(withKey)
			}
		})
	}
	answer(http.StatusUnauthorized, http.StatusOK)
	doctorExpect(t, bed.Caddy, nil, "fail exempt")
	answer(http.StatusNotFound, http.StatusNotFound)
	doctorExpect(t, bed.Caddy, nil, "warn exempt")
	answer(http.StatusForbidden, http.StatusUnauthorized)
	if report := doctorExpect(t, bed.Caddy, nil); !slices.ContainsFunc(report, func(c pipeline.Check) bool { return c.Name == "exempt" }) {
		t.Errorf("no line about exempt in %v", report)
	}
}

func TestPolicyTheKeysExampleExemptsOnlyItsCustomers(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(exampleText(t, "examples/api-keys.caddyfile"))
	bed.Expect(bed.Send(exampleCall(bed).WithHeader("X-Api-Key", "")), http.StatusPaymentRequired, "payment_required")
	for _, key := range []string{"", "made-up"} {
		bed.Expect(bed.Send(bed.Get("/internal/metrics").WithHeader("X-Api-Key", key)), http.StatusNotFound, "not_found")
	}
	bed.ExpectTotals(0, 0)
	doctorExpect(t, bed.Caddy, nil, "fail exempt") // this backend checks no key
}
