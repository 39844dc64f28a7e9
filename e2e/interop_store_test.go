package e2e

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/stripe"
)

// interopStore runs examples/store as it is published.
func interopStore(t *testing.T, dialect checkoutDialect) *checkoutBed {
	b := newCheckoutBed(t, dialect)
	b.CopyExamples()
	b.Setenv("STORE", b.Backend.Addr)
	b.Start(exampleText(t, "examples/store/Caddyfile"))
	return b
}

func TestCheckoutChannelsAreListedForOrdersAlone(t *testing.T) {
	t.Parallel()
	b := interopStore(t, checkoutACP)
	catalog := b.Send(b.Get("/.well-known/agent-commerce")).Body.Get("capabilities")
	if strings.Count(catalog, `"acp"`) != 1 || !strings.Contains(catalog, "credit.starter") {
		t.Errorf("the capabilities are %s", catalog)
	}
}

func TestInteropStoreOverACP(t *testing.T) {
	t.Parallel()
	b := interopStore(t, checkoutACP)
	var sessions []buyer.JSON
	runClient(t, "store-acp", map[string]string{"url": b.URL, "token": "sandbox-token", "body": b.cart, "cardToken": b.grant(stripe.CardVisa)}, &sessions)
	for i, status := range []string{b.ready, b.ready, "completed"} {
		b.expect(b.valid(&buyer.Response{Status: 200, Body: sessions[i]}), status, "")
	}
	b.expectBooks(1, 1, checkoutTotal+1000) // by express
	if len(b.Transfers()) != 0 {
		t.Error("an ACP call was charged for")
	}
}

func TestInteropStoreOverMCP(t *testing.T) {
	t.Parallel()
	b := interopStore(t, checkoutUCP)
	checkout := func(tool, body string) string {
		return fmt.Sprintf(`{"name":"%s_checkout","arguments":{"meta":{"ucp-agent":{"profile":"https://agent.example/profile.json"},"idempotency-key":%q},"id":"$id","checkout":%s}}`, tool, rand.Text(), body)
	}
	const tea = `{"line_items":[{"item":{"id":"tea"},"quantity":1}]}`
	steps := []struct{ call, path, want string }{
		{`{"name":"list_products","arguments":{}}`, "products.2.id", "kettle"},
		{`{"name":"search_products","arguments":{"q":"tea"}}`, "products.0.id", "tea"},
		{`{"name":"show_product","arguments":{"id":"mug"}}`, "price", "1200"},
		{checkout("create", tea), "status", "incomplete"},
		{checkout("cancel", "{}"), "status", "canceled"},
		{checkout("create", tea), "status", "incomplete"},
		{checkout("update", b.cart), "status", b.ready},
		{checkout("complete", fmt.Sprintf(b.payment, b.grant(stripe.CardVisa))), "status", "completed"},
		{checkout("get", "{}"), "order.id", "1001"},
	}
	var calls []string
	for _, step := range steps {
		calls = append(calls, step.call)
	}
	var answer struct {
		Tools   []string
		Results []struct {
			Content   buyer.JSON
			Reference string
		}
	}
	runClient(t, "store", map[string]any{"url": b.URL + "/mcp", "privateKey": b.Wallet.PrivateKey(), "calls": calls}, &answer)

	transfers := b.Transfers()
	if len(transfers) != len(steps) {
		t.Fatalf("%d calls and a handshake made %d transfers: %s", len(steps), len(transfers), answer)
	}
	for i, step := range steps {
		result := answer.Results[i]
		if result.Content.Get(step.path) != step.want || result.Reference != transfers[i].Tx.Hex() || transfers[i].Amount != 10_000 {
			t.Errorf("%s got %s, for %+v", step.call, result, transfers[i])
		}
		if result.Content.At("ucp") != nil {
			checkoutValidateUCP(t, result.Content)
		}
		if name := buyer.JSON(step.call).Get("name"); !slices.Contains(answer.Tools, name) {
			t.Errorf("%s is not among %s", name, answer.Tools)
		}
	}
	b.expectBooks(1, 1, checkoutTotal)
}
