package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

// placedSite writes a site block from one line, in which ; ends a line, API is
// the backend's proxy, WEB another server's, and GATEWAY( opens a gateway that sells GET /v1/report.
func placedSite(address, lines string) string {
	lines = strings.NewReplacer(
		"GATEWAY(", "agent_commerce {; {$RAIL_X402}; price 1 USDC; capability report {; route GET /v1/report; }; ", ");", "; };",
		"API", "reverse_proxy {$BACKEND}", "WEB", "reverse_proxy 127.0.0.1:1",
	).Replace(lines)
	return address + " {\n" + strings.ReplaceAll(lines, ";", "\n") + "\n}\n"
}

func expectPlacement(t *testing.T, bed *testbed.Bed, lines, refusal string) {
	t.Helper()
	// Caddy nests the routes of a site with a host name, and not those of one without.
	for _, address := range []string{"{$SITE}", ":8402"} {
		out := bed.Validate(placedSite(address, lines))
		if (out.Exit == 0) != (refusal == "") || !strings.Contains(out.String(), refusal) {
			t.Errorf("%s { %s }\nwant %q, got %s", address, lines, refusal, out)
		}
	}
}

func TestPlacementRefusesWaysRoundTheGateway(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	for lines, refusal := range map[string]string{
		"handle /v1/* {; API; }; handle {; GATEWAY(); API; }":                                                "GET /v1/report goes to reverse_proxy",
		"handle /v1/* {; WEB; }; handle {; GATEWAY(); API; }":                                                "GET /v1/report goes to reverse_proxy localhost:1 before",
		"@get method GET; route {; reverse_proxy @get {$BACKEND}; GATEWAY(); API; }":                         "GET /v1/report goes to",
		"@own not path /shop/*; handle @own {; API; }; route {; GATEWAY(); API; }":                           "GET /v1/report goes to",
		"handle /mcp* {; API; }; handle {; GATEWAY(expose mcp); API; }":                                      "POST /mcp goes to",
		"handle /v2/* {; GATEWAY(); API; }; handle {; API; }":                                                "GET /v1/report goes round",
		"handle /v1/report {; GATEWAY(); API; }; handle {; API; }":                                           "GET /v1/report/ goes round",
		"handle_path /api/* {; GATEWAY(); API; }; API":                                                       "GET /v1/report goes round",
		"handle_path /old/* {; API; }; handle {; GATEWAY(); API; }":                                          "GET /old/v1/report goes round",
		"handle_path /old/* {; reverse_proxy :2; }; handle {; GATEWAY(); reverse_proxy localhost:2; }":       "GET /old/v1/report goes round",
		"@ws header Upgrade websocket; handle @ws {; API; }; handle {; GATEWAY(); API; }":                    "with Upgrade set goes round",
		"handle /v1/* {; GATEWAY(capability b {; route GET /v1/b/{id}; backend GET /b/{id}; }); API; }; API": "GET /b/1234567 goes round",

		"GATEWAY(pass *); handle_path /api/* {; API; }; API":                                                                                        "GET /api/v1/report is let through by pass",
		"GATEWAY(pass *); handle /old {; rewrite * /v1/report; }; API":                                                                              "GET /old is let through",
		"GATEWAY(pass *); @old path_regexp ^/old$; route {; rewrite @old /v1/report; }; API":                                                        "GET /old is let through",
		"GATEWAY(pass /old/*); route {; uri replace /old /v1; }; API":                                                                               "GET /old/report is let through",
		"GATEWAY(pass *); @old path_regexp ^/old/(.*)$; route {; rewrite @old /v1/{re.1}; }; API":                                                   "GET /old/report is let through",
		"GATEWAY(pass *); handle_path /v1/* {; API; }; API":                                                                                         "GET /report is let through",
		"GATEWAY(pass *); handle /v1/* {; API; }; API {; rewrite /v1{path}; }":                                                                      "GET /report is let through",
		"root /srv; GATEWAY(pass *; capability b {; route GET /b.html; }); route {; try_files {path}.html {path}; }; file_server":                   "GET /b is let through",
		"GATEWAY(capability b {; route GET /free/{path...}; price free; }); handle_path /free/* {; API; }; API":                                     "served by the free capability b",
		"GATEWAY(pass *; {$RAIL_STRIPE}; checkout {; quote POST /quote; order POST /order; expose mcp; }); handle /buy {; rewrite * /order; }; API": "POST /buy is let through",

		// The files that are sold lie inside a public folder.
		"GATEWAY(pass *); handle /v1/* {; root /www/paid; file_server; }; handle {; root /www; try_files {path} /index.html; file_server; }": "GET /paid/v1/report is let through by pass and reaches file_server as /www/paid/v1/report, unpaid: keep the files",
		"handle_path /dl/* {; root paid/; GATEWAY(backend_header X-Key secret); file_server; }; handle {; file_server; }":                    "GET /paid/v1/report goes round",
		"handle_path /api/* {; GATEWAY(); php_fastcgi :2; }; handle {; php_fastcgi :2; }":                                                    "GET /v1/report goes round",
		"handle_path /api/* {; GATEWAY(); API {; header_up X-Forwarded-Prefix /api; }; }; handle {; API; }":                                  "GET /v1/report goes round",
	} {
		expectPlacement(t, bed, lines, refusal)
	}

	named := placedSite("&(shop)", "route {; GATEWAY(); API; }") + placedSite("{$SITE}", "handle_path /old/* {; API; }; handle {; invoke shop; }")
	if out := bed.Validate(named); !strings.Contains(out.String(), "GET /old/v1/report goes round") {
		t.Errorf("in a named route: %s", out)
	}
}

func TestPlacementAcceptsSoundSites(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	for _, lines := range []string{
		"handle /health {; API; }; handle /docs/* {; file_server; }; handle {; GATEWAY(capability all {; route GET /{path...}; }); API; }",
		"handle /v1/* {; GATEWAY(capability all {; route GET /{path...}; }); API; }; handle {; API; }",
		"handle_path /api/* {; GATEWAY(); API; }; handle {; WEB; }",
		"handle_path /api/* {; GATEWAY(); API {; header_up Host api.internal; }; }; handle {; API; }",
		"handle /v1/* {; GATEWAY(); API; }; handle /v2/* {; agent_commerce; API; }; respond 404",
		// The backend, or Caddy, decides who else may call.
		"handle_path /agents/* {; GATEWAY(backend_header X-Key secret); API; }; handle {; API; }",
		"handle_path /agents/* {; GATEWAY(); API {; header_up X-Key secret; }; }; handle {; API; }",
		"@staff remote_ip 10.0.0.0/8; handle @staff {; API; }; handle {; GATEWAY(); API; }",
		"@public not remote_ip 10.0.0.0/8; handle @public {; GATEWAY(); API; }; handle {; API; }",
		"@crawler header User-Agent *Bot*; handle @crawler {; GATEWAY(); API; }; handle {; API; }",
		"@customer header X-Api-Key *; handle @customer {; API; }; handle {; GATEWAY(); API; }",
		"handle_path /staff/* {; forward_auth 127.0.0.1:1 {; uri /auth; }; API; }; handle {; GATEWAY(); API; }",
		"@stranger {; path /staff/*; not remote_ip 10.0.0.0/8; }; route {; abort @stranger; handle_path /staff/* {; API; }; GATEWAY(); API; }",

		"rewrite /old /v1/report; GATEWAY(pass *); API",
		"GATEWAY(pass *); handle_path /v1/* {; API; }; WEB",
		"GATEWAY(pass *); route {; rewrite * /base{uri}; }; API",
		"GATEWAY(pass /docs/*); handle_path /api/* {; API; }; API",
		"GATEWAY(pass *); route {; rewrite * /index.php?route={path}; }; API",
		"GATEWAY(pass *); handle /x {; rewrite * /y?{http.request.local}{http.request.duration}{http.request.body}{uuid}{client_ip}{tls_version}; }; API",
		"GATEWAY(pass *); php_fastcgi 127.0.0.1:1; file_server",
		"GATEWAY(pass *); handle /v1/* {; root /paid; file_server; }; handle_path /free/* {; root /free; file_server; }",
		"GATEWAY(pass *); @sold vars {http.agent_commerce.capability} report; handle @sold {; API; }; handle_path /web/* {; WEB; }; WEB",

		// What looks like one backend is two.
		"handle_path /api/* {; root /api; GATEWAY(); php_fastcgi :2; }; handle {; root /blog; php_fastcgi :2; file_server; }",
		"handle {; php_fastcgi :2 {; root /blog; }; }; handle_path /api/* {; GATEWAY(); php_fastcgi :2 {; root /api; }; }",
		"handle_path /api/* {; vars up :2; GATEWAY(); reverse_proxy {vars.up}; }; handle {; vars up :3; reverse_proxy {vars.up}; }",
		"handle_path /dl/* {; fs bucket; GATEWAY(); file_server; }; handle {; file_server; }",
		"root /www; root /v1/* /paid; GATEWAY(pass *); handle_path /static/* {; file_server; }; file_server",
		"root /app; GATEWAY(pass *); handle_path /static/* {; file_server; }; php_fastcgi :2; file_server",
		"handle_path /api/* {; GATEWAY(); @a query a=1; @b not query a=1; reverse_proxy @a :2; reverse_proxy @b :3; }; handle {; WEB; }",
		"handle_path /dl/* {; root /www/paid; GATEWAY(); file_server; }; handle {; root /www; file_server {; hide paid; }; }",
		"handle_path /dl/* {; root /www/paid; GATEWAY(); file_server; }; handle {; root /www; file_server {; hide /www/paid; }; }",
	} {
		expectPlacement(t, bed, lines, "")
	}
	neighbours := placedSite("http://staff.example.com:8402", "API") + placedSite("http://api.example.com:8402", "GATEWAY(); API") + placedSite(":8402", "API")
	if out := bed.Validate(neighbours); out.Exit != 0 {
		t.Errorf("beside other sites: %s", out)
	}
}

// The remedy that the refusal of a later rewrite names must work.
func TestPlacementRewriteBeforeTheGatewayIsCharged(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(placedSite("{$SITE}", "uri /api/* strip_prefix /api; GATEWAY(pass *); API"))
	bed.Expect(bed.Send(bed.Get("/api/v1/report")), http.StatusPaymentRequired, "payment_required")
	bed.Expect(bed.Send(bed.Get("/api/other")), http.StatusOK, "")
	bed.ExpectTotals(1, 0)
}

// A handle block that has no backend for a capability must not sell the next block's page instead.
func TestPlacementPaidCallStaysInItsHandleBlock(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(placedSite("{$SITE}", "handle /v1/* {; GATEWAY(); reverse_proxy /v1/other {$BACKEND}; }; handle {; respond index; }"))
	bed.Expect(bed.Buy(bed.Get("/v1/report"), bed.Wallet.X402), http.StatusBadGateway, "backend_failed")
	bed.ExpectTotals(0, 0)
}
