package e2e

import (
	"context"
	"fmt"
	"net/http"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

func connectMCP(bed *testbed.Bed) suiteClient {
	return func(input string, proof *buyer.Proof) (suiteAnswer, error) {
		call := mcpCall(bed, "lookup", input)
		if proof != nil && proof.JSON.At("payload") != nil {
			call = call.WithMetaProof(*proof)
		} else if proof != nil { // a standing token, which a client is configured to send as a header
			call = call.With(*proof)
		}
		res, err := call.Send(context.Background())
		if err != nil {
			return suiteAnswer{}, err
		}
		answer, err := readHTTPAnswer(res.Unwrapped())
		answer.Text = string(res.Body)
		if isError := res.Body.Get("result.isError") == "true"; res.Status == http.StatusOK && isError != (answer.Code != "" || answer.Declined) {
			return answer, fmt.Errorf("isError is wrong: %s", res)
		}
		return answer, err
	}
}

// declareMCPGate sells "lookup" as a tool of the backend's own.
func declareMCPGate(terms string) string { return "adapter mcp {\ngate {\n" + terms + "\n}\n}" }

func connectMCPGate(bed *testbed.Bed) suiteClient {
	bed.Backend.Handle(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprintf(w, `data: {"jsonrpc":"2.0","id":%s,"result":{"content":[{"type":"text","text":%q}]}}`+"\n\n", buyer.JSON(bed.Backend.Last().Body).At("id"), goods)
	})
	return connectMCP(bed)
}
