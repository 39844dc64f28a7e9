package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

func TestConfigMistakesFailValidation(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	// Each case is a capability's lines, then after | the site's. ; ends a line and ' is a backtick.
	for lines, want := range map[string]string{
		"route GET /a":                                                      "no price",
		"price 1 USDC":                                                      "no route",
		"route GET /a; prise 1 USDC":                                        `unknown setting "prise"`,
		"route GET /a; price -1 USDC":                                       "not an amount",
		"route GET /a; price 0,08 USDC":                                     "not an amount",
		"route GET /a; price 0 USDC":                                        "price free",
		"route GET /a; price 0.0000001 USDC":                                "finer than",
		"route GET /a; price 1 EUR":                                         "cannot charge",
		"route GET /a; price 1 USDC; price 2 USDC":                          "two prices",
		"route GET /a; price 1 USDC; price free":                            "both free and priced",
		"route GET /a; price 1 USDC; payments stripe":                       "no such rail",
		"route GET /a; price 1 USDC; expose ftp":                            "no such channel",
		"route GET /a; price 1 USDC; flow later":                            "unknown flow",
		"route GET /a; price 1 USDC; timeout 10":                            "positive duration",
		"route GET /a; price 1 USDC; charge_on 500":                         "5xx never",
		"route GET /a; price 1 USDC; forward_headers Range":                 "never forwards",
		"route GET /a; price 1 USDC; authorize ap2":                         "no such authorizer",
		"route GET /a; price 1 USDC; backend_header K {env.NOT_SET}":        "NOT_SET",
		"route GET /a; route GET /b; price free":                            "set twice",
		"route GET /a/*; price 1 USDC":                                      "{name...}",
		"route GET /a/:id; price 1 USDC":                                    "{name}",
		"route GET /a/<id>; price 1 USDC":                                   "{name}",
		"route POST /a; price 1 USDC; body_type json":                       "media type",
		"route GET /a/../b; price 1 USDC":                                   "dot segment",
		"route GET /a; backend GET /b/{id}; price free":                     "needs {id}",
		"route GET /a; price free; input '{'":                               "not valid JSON",
		`route GET /a; price free; input '{"type":"objekt"}'`:               "not a valid JSON Schema",
		`route GET /a; price free; input '{"type":"array"}'`:                "must describe an object",
		`route GET /a; price free; input '{"$ref":"file:///x.json"}'`:       "outside the schema",
		"route GET /a; price free; input file missing.json":                 "missing.json",
		"route GET /a; price free; input {; id string requierd; }":          "[required]",
		"route GET /a; price free; description " + strings.Repeat("x", 501): "500 characters",

		"route GET /a/{x}; price 1 USDC | capability b {; route GET /a/{y}; price 2 USDC; }":                                                                                "overlaps",
		"route GET /a; price 1 USDC | capability b {; route GET /A/; price free; }":                                                                                         "same backend route",
		"route GET /a; price 1 USDC | capability b {; route GET /b; backend GET /a; price free; }":                                                                          "same backend route",
		"route GET /a; price 1 USDC | capability a {; route GET /b; price free; }":                                                                                          "id is taken",
		"route GET /a; price 1 USDC; input {; n integer; } | capability b {; route GET /b; backend GET /a; price free; input {; n integer; }; }":                            "same backend route",
		"route GET /a; price 1 USDC | capability b {; route GET /b; backend GET /a; price free; input {; }; }; capability c {; route GET /c; backend GET /a; price free; }": "same backend route",
		"route GET /a; price 1 USDC | pass @undefined":                                                                                                                      "undefined",
		"route GET /a; price 1 USDC | rail paypal":                                                                                                                          "x402",
		"route GET /a; price 1 USDC | public_url api.example.com":                                                                                                           "https://",
		"route GET /a; price 1 USDC | rail stripe {; secret_key sk_live_x; profile profile_1; live; }":                                                                      "test money would buy",
	} {
		capability, site, _ := strings.Cut(strings.NewReplacer(";", "\n", "'", "`").Replace(lines), "|")
		out := bed.Validate(testbed.Shop("{$RAIL_X402}\ncapability a {\n" + capability + "\n}\n" + site))
		if text := strings.ReplaceAll(out.String(), `\"`, `"`); out.Exit == 0 || !strings.Contains(text, want) || site == "" && !strings.Contains(text, bed.Config) {
			t.Errorf("%s\nwant %q and its place, got %s", lines, want, out)
		}
	}
	if out := bed.Validate("{$SITE} {\nagent_commerce /api/* {\n}\n}"); !strings.Contains(out.String(), "takes no matcher") {
		t.Errorf("a matcher on the directive: %s", out)
	}
	for site, refused := range map[string]bool{
		"route {; reverse_proxy {$BACKEND}; agent_commerce; }":                                               true,
		"handle {; file_server; }; route {; agent_commerce; }":                                               true,
		"route {; reverse_proxy /own {$BACKEND}; forward_auth {$BACKEND} {; uri /auth; }; agent_commerce; }": false,
		"handle /docs/* {; file_server; }; handle {; agent_commerce; reverse_proxy {$BACKEND}; }":            false,
	} {
		out := bed.Validate("{$SITE} {\n" + strings.ReplaceAll(site, ";", "\n") + "\n}")
		if (out.Exit != 0) != refused || strings.Contains(out.String(), "comes first") != refused {
			t.Errorf("%s: %s", site, out)
		}
	}
	if _, err := os.Stat(bed.Journal); err == nil {
		t.Error("validation created the journal")
	}
}

func TestConfigSavedOnWindows(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.WriteFile("input.json", "\uFEFF{\r\n\"required\": [\"id\"]\r\n}\r\n")
	bed.Configure(testbed.Shop("{$RAIL_X402}\ncapability a {\nroute POST /a\nprice 1 USDC\ninput file input.json\noutput `{\n\"type\": \"object\"\n}`\n}"))
	clean, err := os.ReadFile(bed.Config)
	if err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(bed.Config, []byte("\uFEFF"+strings.ReplaceAll(string(clean), "\n", "\r\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	bed.Restart()
	bed.Expect(bed.Send(bed.Post("/a", `{"other":1}`)), 400, "input_invalid")
	bed.Expect(bed.Send(bed.Post("/a", `{"id":1}`)), 402, "payment_required")
}

func TestConfigAdaptsToJSON(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Configure(`api.example.com {
		@site path / /docs/*
		agent_commerce {
			pass @site
			timeout 10s
			capability files {
				description "Serves {file} from {path.0}, not \{\$HOME}"
				route GET /{dir}/{path...}
				price 0.10 usdc
				keep_results off
				input {
					query string required "Such as {uuid}"
				}
			}
		}
	}`)
	out := bed.Run("adapt", "--config", bed.Config, "--adapter", "caddyfile")
	handler := buyer.JSON(out.Stdout).At("apps.http.servers.srv0.routes.0.handle.0.routes.0.handle.0")
	for path, want := range map[string]string{
		"handler": "agent_commerce", "site": "api.example.com", "timeout": "10000000000", "pass.0.path.1": "/docs/*",
		"capabilities.0.route": "GET /{dir}/{path...}", "capabilities.0.keep_results": "-1",
		"capabilities.0.description":                        "Serves {file} from {path.0}, not {$HOME}",
		"capabilities.0.prices.0":                           `{"amount":"0.10","currency":"USDC"}`,
		"capabilities.0.input.required":                     `["query","dir","path"]`,
		"capabilities.0.input.properties.query.description": "Such as {uuid}",
	} {
		if got := handler.Get(path); got != want {
			t.Errorf("%s is %q, want %q\n%s", path, got, want, out)
		}
	}
}

func TestConfigKeepsASchemasLongNumbers(t *testing.T) {
	bed := x402Shop(t, `capability a {
		route GET /a
		input '{"properties":{"n":{"type":"integer","maximum":9007199254740993}}}'
	}`)
	bed.Expect(bed.Send(bed.Get("/a?n=9007199254740993")), 402, "payment_required")
	bed.Expect(bed.Send(bed.Get("/a?n=9007199254740994")), 400, "input_invalid")
}
