package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
)

// asFetch adds the headers that Node's fetch sends unasked. curl and Python's requests send the first.
func asFetch(call buyer.Request) buyer.Request {
	return call.WithHeader("Accept", "*/*").WithHeader("Accept-Language", "*")
}

func TestAcrossChannelsAStockClientsLostPurchaseIsFound(t *testing.T) {
	bed := x402Shop(t, "capability order {\nroute POST /order\nexpose http mcp\n}")
	call := bed.Post("/order", `{"item":"pizza"}`)
	lost := loseAnswer(bed, asFetch(call))
	expectNewPurchase(t, bed, call.WithHeader("Accept", "text/csv"), lost)

	tool := mcpCall(bed, "order", `{"item":"pizza"}`)
	proof, err := bed.Wallet.X402(bed.Send(call))
	if err != nil {
		t.Fatal(err)
	}
	if res := bed.Send(tool.WithMetaProof(proof)); !strings.Contains(string(res.Body), lost.Receipt()) {
		t.Errorf("want purchase %s, got %s", lost.Receipt(), res)
	}
	bed.ExpectTotals(2, 2)
}

func TestAcrossChannelsAStoredResultIsDecoded(t *testing.T) {
	bed := startDownloads(t)
	account := buyCredit(bed, bed.Wallet.X402)
	buyThenReplay := func(key string, result []byte) *buyer.Response {
		bed.Backend.Handle(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Content-Encoding", "zstd")
			_, _ = w.Write(compress("zstd", result))
		})
		bed.Receipt(bed.Send(account.pays(asFetch(bed.Get("/download"))).WithHeader("Idempotency-Key", key)))
		return bed.Send(account.pays(mcpCall(bed, "download", `{}`)).WithHeader("Idempotency-Key", key))
	}

	const result = `{"name":"acme"}`
	if res := buyThenReplay("small", []byte(result)); res.Body.Get("result.content.0.text") != result {
		t.Errorf("want the result as text: %s", res)
	}
	if res := buyThenReplay("large", make([]byte, 9<<20)); res.Unwrapped().Code() != "payment_replayed" {
		t.Errorf("a result that is too large once decoded: %.300s", res)
	}
	bed.ExpectTotals(2, 1)
	account.expectLeft(t, bed, "0.98 USDC")
}

func TestADeclinedPaymentPaysForAnotherPathAndFormat(t *testing.T) {
	bed := x402Shop(t, "capability file {\nroute GET /files/{path...}\nflow upfront\n}")
	bed.Backend.Once(fault.Status(http.StatusNotFound), fault.Status(http.StatusNotAcceptable))
	bed.Receipt(bed.Buy(bed.Get("/files/no/such"), bed.Wallet.X402))
	bed.Receipt(bed.Buy(bed.Get("/files/a/report").WithHeader("Accept", "text/csv"), bed.Wallet.X402))
	bed.Expect(bed.Buy(bed.Get("/files/a/report"), bed.Wallet.X402), http.StatusOK, "")
	bed.ExpectTotals(3, 1)
}
