package e2e

import (
	"encoding/json"
	"net/http"
	"testing"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
)

// expectBought checks tasks that a client got after its one payment.
func (a a2aAgent) expectBought(tasks ...buyer.JSON) {
	a.t.Helper()
	a.ExpectTotals(1, 1)
	for _, task := range tasks {
		if task.Get("status.state") != "TASK_STATE_COMPLETED" || task.Get("artifacts.0.parts.0.data.body") != a2aInput {
			a.t.Errorf("want the backend's echo: %s", task)
		}
	}
	if receipts := tasks[0].At("status.message.metadata").Member("x402.payment.receipts"); receipts.Get("0.transaction") != a.Transfers()[0].Tx.Hex() {
		a.t.Errorf("the receipts do not name the transfer: %s", receipts)
	}
}

func TestInteropA2AJavaScript(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"1.0", "0.3"} {
		for _, binding := range []string{"JSONRPC", "HTTP+JSON"} {
			t.Run(version+" "+binding, func(t *testing.T) {
				a := startA2A(t, "{$RAIL_X402}")
				order := map[string]any{"url": a.URL, "version": version, "binding": binding, "input": buyer.JSON(a2aInput), "privateKey": a.Wallet.PrivateKey()}
				var challenged, paid buyer.JSON
				runClient(t, "a2a", order, &challenged)
				if challenged.Get("version") != version || challenged.Get("task.status.state") != "TASK_STATE_INPUT_REQUIRED" {
					t.Fatalf("want a challenge in %s: %s", version, challenged)
				}
				a.Restart()
				order["task"] = challenged.At("task")
				runClient(t, "a2a", order, &paid)
				a.expectBought(paid.At("task"), paid.At("fetched"))
			})
		}
	}
}

func TestInteropA2AGo(t *testing.T) {
	t.Parallel()
	for _, binding := range []sdk.TransportProtocol{sdk.TransportProtocolJSONRPC, sdk.TransportProtocolHTTPJSON} {
		t.Run(string(binding), func(t *testing.T) {
			a := startA2A(t, "{$RAIL_X402}")
			check := func(value any, err error) buyer.JSON {
				t.Helper()
				text, errJSON := json.Marshal(value)
				if err != nil || errJSON != nil {
					t.Fatal(err, errJSON)
				}
				return text
			}
			card, err := agentcard.DefaultResolver.Resolve(t.Context(), a.URL)
			check(nil, err)
			connect := func() *a2aclient.Client {
				fresh := &http.Client{Transport: new(http.Transport)} // with no connection from before a restart
				client, err := a2aclient.NewFromCard(t.Context(), card,
					a2aclient.WithJSONRPCTransport(fresh), a2aclient.WithRESTTransport(fresh),
					a2aclient.WithConfig(a2aclient.Config{PreferredTransports: []sdk.TransportProtocol{binding}}))
				check(nil, err)
				return client
			}
			order := sdk.NewDataPart(map[string]any{"resource": card.Skills[0].ID, "input": buyer.JSON(a2aInput)})
			task, err := connect().SendMessage(t.Context(), &sdk.SendMessageRequest{Message: sdk.NewMessage(sdk.MessageRoleUser, order)})
			proof, err := a.Wallet.SignX402(check(task, err).At("status.message.metadata").Member("x402.payment.required"))
			check(nil, err)

			a.Restart()
			client, payment := connect(), sdk.NewMessageForTask(sdk.MessageRoleUser, task, sdk.NewTextPart("Here is the payment."))
			payment.Metadata = map[string]any{"x402.payment.status": "payment-submitted", "x402.payment.payload": proof.JSON}
			paid := check(client.SendMessage(t.Context(), &sdk.SendMessageRequest{Message: payment}))
			a.expectBought(paid, check(client.GetTask(t.Context(), &sdk.GetTaskRequest{ID: payment.TaskID})))
		})
	}
}
