package e2e

import (
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

func TestBackendsGetWhatTheyAccept(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	sellDocument(t, bed, "testdata/openapi/files.yaml")
	targets := map[string]string{
		"/repos/r/contents/src/main.go":     "",
		"/files/a/b.txt":                    "",
		"/files/team%2Fapp/b":               "",
		"/projects/team%2Fapp/issues":       "",
		"/items/?since=2026-01-31T12:00:00": "",
		"/items/?active=True&x=True":        "/items/?active=true&x=True",
		"/items/?active=t":                  "/items/?active=true",
		"/items/?active=N":                  "/items/?active=false",
		"/items/?active=0":                  "/items/?active=false",
	}
	for sent, want := range targets {
		if want == "" {
			want = sent
		}
		bed.Expect(bed.Buy(bed.Get(sent), bed.Wallet.X402), 200, "")
		if got := bed.Backend.Last().URL.RequestURI(); got != want {
			t.Errorf("%s arrived as %s", sent, got)
		}
	}
	bed.Expect(bed.Send(bed.Get("/items/?active=maybe")), 400, "input_invalid")

	// As FastAPI does, this backend takes a part for a file only if it has a file name.
	bed.Backend.Handle(func(w http.ResponseWriter, r *http.Request) {
		if file, _, err := r.FormFile("file"); err == nil {
			content, _ := io.ReadAll(file)
			_, _ = io.WriteString(w, "file "+string(content))
		} else {
			_, _ = io.WriteString(w, "deskew "+r.FormValue("deskew"))
		}
	})
	scan := `{"file":"` + base64.StdEncoding.EncodeToString([]byte("scan")) + `"}`
	res, err := mcpCall(bed, "ocr", scan).BuyTool(t.Context(), bed.Wallet.X402)
	if err != nil {
		t.Fatal(err)
	}
	if res.Body.String() != "file scan" {
		t.Errorf("the tool got %s", res)
	}
	res = bed.Buy(uploadOf("POST", bed.URL+"/ocr", url.Values{"file": {"scan"}, "deskew": {"False"}}), bed.Wallet.X402)
	if res.Body.String() != "deskew false" {
		t.Errorf("the upload got %s", res)
	}
	bed.ExpectTotals(len(targets)+2, len(targets)+2)
}

func TestBackendsGetAToolsFileAsAnUpload(t *testing.T) {
	bed := x402Shop(t, `expose mcp
	capability upload {
		route POST /upload
		body_type multipart/form-data
		input {
			scan file required
		}
	}
	capability note {
		route POST /note
		input '{"properties":{"text":{"type":"string","format":"binary"}}}'
	}`)
	// A model that is not told sends the text itself, which may happen to be valid base64.
	tools := listedTools(t, bed.Send(buyer.NewMCP(bed.URL+"/mcp", "tools/list", "")))
	if !strings.Contains(tools["upload"].Get("inputSchema.properties.scan.description"), "base64") {
		t.Errorf("the listing does not say how to give a file: %s", tools["upload"])
	}
	if strings.Contains(tools["note"].String(), "base64") {
		t.Errorf("the listing asks for base64 that nothing decodes: %s", tools["note"])
	}

	bed.Backend.Handle(func(w http.ResponseWriter, r *http.Request) {
		if _, file, err := r.FormFile("scan"); err == nil {
			_, _ = io.WriteString(w, file.Filename)
		}
	})
	for content, want := range map[string]string{"%PDF-1.7": "scan.pdf", "a,b": "scan"} {
		arguments := `{"scan":"` + base64.StdEncoding.EncodeToString([]byte(content)) + `"}`
		res, err := mcpCall(bed, "upload", arguments).BuyTool(t.Context(), bed.Wallet.X402)
		if err != nil || res.Body.String() != want {
			t.Errorf("want the name %s, got %s, %v", want, res, err)
		}
	}
	bed.ExpectTotals(2, 2)
}

func TestBackendsReadTheInputThatWasPriced(t *testing.T) {
	bed := x402Shop(t, `capability report {
		route POST /report
		body_type application/x-www-form-urlencoded
		input '{"properties":{"full":{"type":"boolean"},"since":{"type":"string","format":"date-time"}}}'
		quantity 'input.full ? 10 : timestamp(input.since) < timestamp("2020-01-01T00:00:00Z") ? 5 : 1' max 10
	}`)
	form := func(body string) (amount, received string) {
		call := bed.Post("/report", body).WithHeader("Content-Type", pipeline.FormBody)
		amount = bed.Send(call).Decoded("Payment-Required").Get("accepts.0.amount")
		return amount, bed.Buy(call, bed.Wallet.X402).Body.Get("body")
	}
	if amount, received := form("full=ON"); amount != "800000" || received != "full=true" {
		t.Errorf("%s was asked for %s", amount, received)
	}
	const since = "&since=2026-01-31T12:00:00Z"
	if amount, received := form("full=False" + since); amount != "80000" || received != "full=false"+since {
		t.Errorf("%s was asked for %s", amount, received)
	}
	// Only the backend knows which zone this is in, so it has no price.
	noZone := bed.Post("/report", "full=0&since=2020-01-01T00:00:00").WithHeader("Content-Type", pipeline.FormBody)
	bed.Expect(bed.Send(noZone), 400, "input_invalid")
	bed.ExpectTotals(2, 2)
}

func TestPathsSlashesInAParameterSpellNoOtherRoute(t *testing.T) {
	bed := x402Shop(t, `
		capability project {
			route GET /projects/{id%2F}
			price free
		}
		capability group {
			route GET /groups/{id%2F}
			exempt *
		}
		capability tree {
			route GET /tree/{rest...}
			price free
		}
		capability export {
			route GET /projects/{id}/export
		}
		capability part {
			route GET /projects/{id}/parts/{part}
		}
		capability member {
			route GET /groups/{id}/{member}
		}
		capability leaf {
			route GET /leaf/{id}
			backend GET /tree/{id}/leaf
		}
		capability plain {
			route GET /plain/{id}
			price free
		}`)
	for _, target := range strings.Fields(`/projects/1%2Fexport /projects/1%2fExport.json /projects/a%2Fb%2Fexport
		/projects/1%2Fparts%2F2 /projects/1%252Fexport /projects/1%5Cexport /projects/1%2F%2Fexport /projects/..%2Fleaf%2F1
		/projects/1%2Fexport%2F /projects/1%2Fexport%3Bx /groups/1%2Fann /tree/1%2Fleaf /tree/a%2Fb/leaf /plain/a%2Fb`) {
		if status, body := rawAnswer(t, bed, "GET", target); status != http.StatusBadRequest {
			t.Errorf("%s got %d %s", target, status, body)
		}
	}
	bed.ExpectTotals(0, 0)
	bed.Expect(bed.Send(bed.Get("/projects/team%2Fapp")), 200, "")
	bed.Expect(bed.Send(bed.Get("/groups/1%2Fa%2Fb")), 200, "")
}

func TestPathsSlashesInAParameterSpellNoSecludedRoute(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	const checkout = "{$RAIL_STRIPE}\ncheckout {\nquote POST /shop/agent/quote\norder POST /shop/agent/orders\nexpose mcp\n}\n"
	for i, parameter := range []string{"{name%2F}", "{name...}"} {
		bed.Start(testbed.Shop(checkout + "capability any {\nroute POST /shop/" + parameter + "\nprice free\nexpose http mcp\n}"))
		for _, name := range []string{"agent%2Forders", "Agent%2fquote.json", "agent%2Forders%3Bx"} {
			bed.Expect(bed.Send(bed.Post("/shop/"+name, "{}")), 400, "input_invalid")
		}
		mcpExpect(t, bed.Send(mcpCall(bed, "any", `{"name":"agent/orders"}`)).Body, "result.isError", "true")
		bed.Expect(bed.Send(bed.Post("/shop/agent%2Fother", "{}")), 200, "")
		bed.ExpectTotals(i+1, 0)
		bed.Stop()
	}
}

func TestPathsAnEscapedSlashMakesAnotherPurchase(t *testing.T) {
	bed := x402Shop(t, "capability tree {\nroute GET /tree/{rest...}\n}")
	buy := func(path string) int {
		return bed.Buy(bed.Get(path).WithHeader("Idempotency-Key", "one-purchase-key"), bed.Wallet.X402).Status
	}
	if first, second := buy("/tree/a/b"), buy("/tree/a%2Fb"); first != 200 || second != 409 {
		t.Errorf("one key got %d and %d", first, second)
	}
	bed.ExpectTotals(1, 1)
}

func TestOnboardingFromARunningServerWithMCPAndCredit(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"swagger":"2.0","basePath":"/v1","paths":{"/pets":{"get":{"operationId":"pets"}}}}`)
	}))
	defer server.Close()
	blocks := bed.WriteFile("blocks", onboard(t, bed, "import-openapi", server.URL+"/openapi.json"))
	onboardSite(t, bed, "--import", blocks, "--mcp", "--credit", "0.50")

	account := buyCredit(bed, bed.Wallet.X402)
	res := bed.Send(account.pays(mcpCall(bed, "pets", "{}")))
	mcpExpect(t, res.Body, "result.structuredContent.path", "/v1/pets")
	account.expectLeft(t, bed, "0.49 USDC")
	bed.ExpectTotals(1, 1)
}

func TestOnboardingRefusesAnEmptyImport(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	empty := bed.WriteFile("blocks", "")
	out := bed.Run("agent-commerce", "init", "--pay-to", bed.Merchant.Address.Hex(), "--import", empty)
	if out.Exit == 0 || !strings.Contains(out.Stderr, "is empty") {
		t.Errorf("init: %s", out)
	}
	out = bed.Validate(testbed.Shop("{$RAIL_X402}\nprice 0.08 USDC\nimport blocks"))
	if out.Exit == 0 || !strings.Contains(out.Stderr, "nothing to sell") {
		t.Errorf("validate: %s", out)
	}
}
