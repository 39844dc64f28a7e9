package e2e

import (
	"bytes"
	"encoding/json"
	"mime/multipart"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/cli/openapiimport"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/stripe"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed/hostrules"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// sellDocument starts a site that sells an OpenAPI document's operations on every rail, as routes and as tools.
func sellDocument(t *testing.T, bed *testbed.Bed, path string) openapiimport.Result {
	t.Helper()
	imported, err := openapiimport.File(path, openapiimport.Options{})
	if err != nil {
		t.Fatal(err)
	}
	bed.WriteFile("blocks", string(imported.Caddyfile(nil)))
	bed.Start(testbed.Shop(listedRails + "expose http mcp\nimport blocks"))
	return imported
}

// It also tries every document in the folder that AGENT_COMMERCE_OPENAPI names.
func TestDirectoriesCanListEveryOperation(t *testing.T) {
	t.Parallel()
	folders := []string{"testdata/openapi", "../examples/openapi"}
	if more := os.Getenv("AGENT_COMMERCE_OPENAPI"); more != "" {
		folders = append(folders, more)
	}
	for _, folder := range folders {
		documents, _ := filepath.Glob(filepath.Join(folder, "*.*")) // the pattern is valid
		if len(documents) == 0 {
			t.Errorf("%s has no document", folder)
		}
		for _, path := range documents {
			t.Run(filepath.Base(path), func(t *testing.T) {
				t.Parallel()
				bed := testbed.New(t)
				proxy := behindNginx(t, bed)
				imported := sellDocument(t, bed, path)
				t.Logf("imported %d, skipped %v", len(imported.Capabilities), imported.Skipped)
				for _, note := range imported.Notes {
					// The listing then shows an empty call, which would pass below for a probe.
					if strings.Contains(note.Text, "no valid example") {
						t.Errorf("%s: %s", note.Operation, note.Text)
					}
				}
				for _, c := range imported.Capabilities {
					expectListed(t, bed, proxy, c)
				}
				expectUsableTools(t, bed, len(imported.Capabilities))
				bed.ExpectTotals(0, 0)
			})
		}
	}
}

func expectUsableTools(t *testing.T, bed *testbed.Bed, count int) {
	t.Helper()
	var tools []struct {
		Name        string
		InputSchema json.RawMessage
	}
	listed := bed.Send(buyer.NewMCP(bed.URL+"/mcp", "tools/list", "{}")).Body.At("result.tools")
	if err := json.Unmarshal(listed, &tools); err != nil || len(tools) != count {
		t.Fatalf("%d tools for %d operations: %v", len(tools), count, err)
	}
	for _, tool := range tools {
		if broken := hostrules.Check(tool.Name, tool.InputSchema); broken != nil {
			t.Errorf("tool %s: %q", tool.Name, broken)
		}
	}
}

// expectListed probes an operation through the proxy, and then sends the example that its listing gives.
func expectListed(t *testing.T, bed *testbed.Bed, proxy string, c openapiimport.Capability) {
	t.Helper()
	template := c.Route.Template(func(name string) string { return ":" + name })
	probe := bed.Send(buyer.NewRequest(c.Route.Method, proxy+template, "").WithHeader("Origin", "https://app.example.com"))
	listing := probe.Decoded("Payment-Required").At("extensions.bazaar")
	if probe.Status != 402 || listing == nil {
		t.Errorf("%s: the probe got %s", c.ID, probe)
		return
	}
	call := listedCall(proxy, c, listing.At("info.input"))
	if res := bed.Send(call); res.Status != 402 {
		t.Errorf("%s: the example %s got %s", c.ID, listing.At("info.input"), res)
	}
}

// listedCall makes the request that a listing's example describes.
func listedCall(site string, c openapiimport.Capability, example buyer.JSON) buyer.Request {
	address := site + c.Route.Template(func(name string) string {
		return url.PathEscape(pipeline.Text(pipeline.JSONInput(example.At("pathParams")).Fields[name]))
	})
	if query := formOf(example.At("queryParams")); len(query) > 0 {
		address += "?" + query.Encode()
	}
	method := example.Get("method")
	switch {
	case example.Get("bodyType") == "text":
		return buyer.NewRequest(method, address, example.Get("body")).WithHeader("Content-Type", c.BodyType)
	case c.BodyType == pipeline.FormBody:
		return buyer.NewRequest(method, address, formOf(example.At("body")).Encode()).WithHeader("Content-Type", c.BodyType)
	case c.BodyType == pipeline.MultipartBody:
		return uploadOf(method, address, formOf(example.At("body")))
	}
	return buyer.NewRequest(method, address, string(example.At("body")))
}

// formOf writes an object's arrays as repeated names.
func formOf(object buyer.JSON) url.Values {
	form := url.Values{}
	for name, value := range pipeline.JSONInput(object).Fields {
		items, isArray := value.([]any)
		if !isArray {
			items = []any{value}
		}
		for _, item := range items {
			form.Add(name, pipeline.Text(item))
		}
	}
	return form
}

func uploadOf(method, address string, form url.Values) buyer.Request {
	var body bytes.Buffer
	upload := multipart.NewWriter(&body)
	for name, values := range form {
		for _, value := range values {
			_ = upload.WriteField(name, value) // writes to a buffer cannot fail
		}
	}
	_ = upload.Close()
	return buyer.NewRequest(method, address, body.String()).WithHeader("Content-Type", upload.FormDataContentType())
}

func TestDirectoriesGetTheDocumentsExampleAndOutput(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	sellDocument(t, bed, "testdata/openapi/parcels.yaml")
	bed.Expect(bed.Buy(bed.Get("/reports?day=2025-03-04&depots=100"), bed.Wallet.X402), 200, "")
	mcpExpect(t, buyer.JSON(bed.Facilitator.Verify.Last().Body).At("paymentPayload.extensions.bazaar"),
		"info.input.queryParams", `{"day":"2025-03-04","depots":[100]}`,
		"schema.properties.output.properties.example.properties.grams.type", `["integer","null"]`)

	// Only a request with no input and no payment is a probe, and a wrong path is still refused.
	bed.Expect(bed.Send(bed.Post("/docs/42/ask", "")), 402, "payment_required")
	bed.Expect(bed.Send(bed.Post("/docs/42/ask", "{}")), 402, "payment_required")
	bed.Expect(bed.Send(bed.Post("/docs/many/ask", "")), 400, "input_invalid")
	bed.Expect(bed.Send(bed.Post("/docs/42/ask", `{"code":1}`)), 400, "input_invalid")
	bed.Expect(bed.Buy(bed.Post("/docs/42/ask", ""), bed.Wallet.X402), 400, "input_invalid")
	bed.ExpectTotals(1, 1)
}

func TestInteropDirectoriesReportNoError(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	operations := len(sellDocument(t, bed, "testdata/openapi/parcels.yaml").Capabilities)
	var audit struct {
		Errors, Probed     []string
		Challenged, Listed int
	}
	runClient(t, "directories", map[string]string{"url": bed.URL, "probe": "/docs/42/ask"}, &audit)
	if len(audit.Errors) > 0 || audit.Challenged != operations || audit.Listed != operations {
		t.Errorf("for %d operations: %+v", operations, audit)
	}
	if !slices.Equal(audit.Probed, []string{"POST"}) {
		t.Errorf("the probe found %q for sale", audit.Probed)
	}
	bed.ExpectTotals(0, 0)
}

func TestInteropMPPXValidatePaysForEveryRoute(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	validate := nodeCommand(t, "node_modules/mppx/dist/bin.js", "validate", behindNginx(t, bed), "--output-json")
	operations := len(sellDocument(t, bed, "../examples/openapi/companies.yaml").Capabilities)
	validate.Env = append(validate.Environ(),
		"MPPX_CONFIG="+interopPath(t, "clients/mppx-config.mjs"),
		"MPPX_RPC_URL="+bed.RPC.URL,
		"MPPX_PRIVATE_KEY="+bed.Wallet.PrivateKey(),
		"MPPX_STRIPE_SECRET_KEY="+stripe.SecretKey,
		"MPPX_STRIPE_SPT_URL="+bed.Stripe.URL+"/v1/test_helpers/shared_payment/granted_tokens",
	)
	report, err := validate.Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, report)
	}
	mcpExpect(t, buyer.JSON(report).At("summary"), "failed", "0", "skipped", "0")
	const methods = 2 // a wallet and a card
	bed.ExpectTotals(methods*operations, methods*operations)
}
