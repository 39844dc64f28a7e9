package e2e

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

func TestA2ARESTRefusesStreamsByStatus(t *testing.T) {
	a := startA2A(t, "{$RAIL_X402}")
	const current = `{"message":{"messageId":"1","role":"ROLE_USER","parts":[{"text":"Hello"}]}}`
	const legacy = `{"message":{"messageId":"1","role":"ROLE_USER","content":[{"text":"Hello"}]}}`
	for _, call := range []buyer.Request{
		a.Post("/a2a/message:stream", current), a.Post("/a2a/tasks/1:subscribe", ""), a.Get("/a2a/tasks/1:subscribe"),
		a.Post("/a2a/v1/message:stream", legacy), a.Get("/a2a/v1/tasks/1:subscribe"),
	} {
		for _, accept := range []string{"text/event-stream", "application/json", "*/*"} {
			res := a.Send(call.WithHeader("Accept", accept))
			isJSON := res.Header.Get("Content-Type") == "application/json" && strings.HasPrefix(string(res.Body), "{")
			if res.Status != http.StatusBadRequest || !isJSON || !strings.Contains(string(res.Body), "does not stream") {
				t.Errorf("%s, accepting %s, got %s", call.URL, accept, res)
			}
		}
	}
}

// legacyMessage is a message/send of A2A 0.3, whose message has these members too.
func (a a2aAgent) legacyMessage(members string) buyer.Request {
	return a.Post("/a2a", fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"message/send",`+
		`"params":{"message":{"kind":"message","messageId":%q,"role":"user",%s}}}`, rand.Text(), members))
}

func legacyText(text string) string { return fmt.Sprintf(`"parts":[{"kind":"text","text":%q}]`, text) }

const verifyOrder = `{"resource":"company.verify","input":` + a2aInput + `}`

// The sample of google-agentic-commerce/a2a-x402 (python/examples/adk-demo/client_agent) speaks 0.3, sends
// only text, names no extension, and reads x402's version 1.
func TestA2ASellsToAClientLikeTheX402Sample(t *testing.T) {
	a := startA2A(t, "{$RAIL_X402}")
	challenge := a.Send(a.legacyMessage(legacyText(verifyOrder)))
	task := challenge.Task().Get("id")
	fetched := a.Send(a.Post("/a2a", `{"jsonrpc":"2.0","id":1,"method":"tasks/get","params":{"id":"`+task+`"}}`))
	for _, res := range []*buyer.Response{challenge, fetched} {
		mcpExpect(t, res.TaskMeta("x402.payment.required"), "x402Version", "1",
			"accepts.0.maxAmountRequired", "80000", "accepts.0.network", "base-sepolia", "accepts.0.resource", a.url)
	}
	proof, err := a.Wallet.SignX402(challenge.TaskMeta("x402.payment.required"))
	if err != nil {
		t.Fatal(err)
	}
	payment := a.legacyMessage(`"taskId":"` + task + `",` + legacyText("send_signed_payment_payload"))
	paid := a.Send(payment.WithMessageProof(proof))
	mcpExpect(t, paid.Task(), "status.state", "completed", "artifacts.0.parts.0.data.body", a2aInput)
	a.ExpectTotals(1, 1)

	const extension = "https://github.com/google-a2a/a2a-x402/v0.1"
	inData := a.legacyMessage(`"parts":[{"kind":"data","data":` + verifyOrder + `}]`)
	for _, c := range []struct {
		call    buyer.Request
		version string
	}{
		{inData, "2"},
		{inData.WithHeader("X-A2A-Extensions", extension), "1"},
		{buyer.NewSkillCall(a.url, "company.verify", a2aInput).WithHeader("A2A-Extensions", extension), "2"},
	} {
		mcpExpect(t, a.Send(c.call).TaskMeta("x402.payment.required"), "x402Version", c.version)
	}
}

func TestA2AFindsOneOrderInText(t *testing.T) {
	a := startA2A(t, "{$RAIL_X402}")
	const order = `{"resource":"echo","input":{"n":12345678901234567890123}}`
	say := func(text string) buyer.Request {
		return buyer.NewA2A(a.url, "SendMessage",
			fmt.Sprintf(`{"message":{"messageId":%q,"role":"ROLE_USER","parts":[{"text":%q}]}}`, rand.Text(), text))
	}
	for _, text := range []string{order, "Please run this:\n```json\n" + order + "\n```"} {
		done := a.expect(say(text), "COMPLETED", "")
		mcpExpect(t, done.Task(), "artifacts.0.parts.0.data.body", `{"n":12345678901234567890123}`)
	}
	rest := a.Post("/a2a/v1/message:send", fmt.Sprintf(`{"message":{"messageId":"1","role":"ROLE_USER","content":[{"text":%q}]}}`, order))
	mcpExpect(t, a.Send(rest).Body, "task.status.state", "TASK_STATE_COMPLETED")

	for _, text := range []string{order + " or " + verifyOrder, `{"resource":"echo","resource":"company.verify"}`, `{"resource":{}}`, "} {"} {
		if res := a.Send(say(text)); !strings.Contains(res.Body.Get("result.message.parts.0.text"), "Choose a skill") {
			t.Errorf("%s got %s", text, res)
		}
	}
	a.ExpectTotals(3, 0)
}

func TestA2AListsNoTaskToAnAnonymousCaller(t *testing.T) {
	a := startA2A(t, "{$RAIL_X402}")
	_, challenge := a.begin(a2aInput)
	inContext := fmt.Sprintf(`{"contextId":%q,"pageSize":5}`, challenge.Task().Get("contextId"))
	mcpExpect(t, a.Send(buyer.NewA2A(a.url, "ListTasks", inContext)).Body, "result.tasks", "[]", "result.pageSize", "5")
	mcpExpect(t, a.Send(a.Get("/a2a/tasks")).Body, "tasks", "[]", "totalSize", "0")
	for _, params := range []string{`{"pageSize":101}`, `{"historyLength":-1}`, `{"pageToken":"next"}`} {
		a.expectError(buyer.NewA2A(a.url, "ListTasks", params), "-32602")
	}
}

func TestA2ADoesNotTellAUserThatItHasNoTasks(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(behindBasicAuth("*", testbed.Shop("{$RAIL_X402}"+a2aGoods)))
	credentials := "Basic " + base64.StdEncoding.EncodeToString([]byte("alice:sesame"))
	a := a2aAgent{bed, t, bed.URL + "/a2a"}
	a.expectError(buyer.NewA2A(a.url, "ListTasks", "{}").WithHeader("Authorization", credentials), "-32004")
}

func TestA2ANamesFilesAndLinks(t *testing.T) {
	a := startA2A(t, "{$RAIL_X402}\ncapability job {\nroute POST /teams/{team}/jobs\nprice 0.01 USDC\n}")
	answerWith := func(header, value, body string) {
		a.Backend.Handle(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/csv")
			w.Header().Set(header, value)
			_, _ = w.Write([]byte(body))
		})
	}
	parts := func() buyer.JSON {
		return a.expect(buyer.NewSkillCall(a.url, "echo", "{}"), "COMPLETED", "").Task().At("artifacts.0.parts")
	}
	for disposition, want := range map[string]string{
		`attachment; filename="../../q1.csv"`: "q1.csv", `attachment; filename*=UTF-8''%C3%BC.csv`: "ü.csv", "inline": "",
	} {
		answerWith("Content-Disposition", disposition, "a,b")
		mcpExpect(t, parts(), "0.text", "a,b", "0.filename", want)
		legacy := a.Send(a.legacyMessage(legacyText(`{"resource":"echo"}`)))
		mcpExpect(t, legacy.Task(), "artifacts.0.parts.0.metadata.agent-commerce/filename", want)
	}
	for location, want := range map[string]string{
		"/jobs/1": a.URL + "/jobs/1", "https://files.example.com/1": "https://files.example.com/1", "javascript:go()": "",
	} {
		answerWith("Location", location, "queued")
		mcpExpect(t, parts(), "0.text", "queued", "1.url", want)
	}

	answerWith("Location", "jobs/7", "")
	challenge := a.Send(buyer.NewSkillCall(a.url, "job", `{"team":"red"}`))
	paid := a.expect(a.payment(challenge, a.Wallet.X402), "COMPLETED", "")
	mcpExpect(t, paid.Task(), "artifacts.0.parts.0.url", a.URL+"/teams/red/jobs/7")
}

func TestA2ACardCanBeCached(t *testing.T) {
	a := startA2A(t, "{$RAIL_X402}")
	fetch := a.Get("/.well-known/agent-card.json")
	card := a.Send(fetch)
	if !strings.Contains(card.Header.Get("Cache-Control"), "max-age=") || card.Header.Get("Content-Type") != "application/json" {
		t.Errorf("got %v", card.Header)
	}
	tag := card.Header.Get("Etag")
	a.Expect(a.Send(fetch.WithHeader("If-None-Match", tag)), http.StatusNotModified, "")

	a.Reload(testbed.Shop("{$RAIL_X402}" + strings.Replace(a2aGoods, "0.08", "0.09", 1)))
	a.Expect(a.Send(fetch.WithHeader("If-None-Match", tag)), http.StatusOK, "")
}
