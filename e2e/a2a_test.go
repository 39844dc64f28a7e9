package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

const (
	a2aInput = `{"company_id":"acme"}`
	a2aGoods = `
		expose a2a
		capability company.verify {
			description "Checks a company."
			route POST /verify
			input {
				company_id string required
			}
			price 0.08 USDC
		}
		capability echo {
			route POST /echo
			price free
		}
		capability hidden {
			route POST /hidden
			price free
			expose http
		}`
)

// a2aAgent is a gateway as an A2A client sees it.
type a2aAgent struct {
	*testbed.Bed
	t   *testing.T
	url string
}

func startA2A(t *testing.T, lines string) a2aAgent {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(withAccessLog(testbed.Shop(lines + a2aGoods)))
	return a2aAgent{bed, t, bed.URL + "/a2a"}
}

func a2aState(res *buyer.Response) string {
	return strings.TrimPrefix(res.Task().Get("status.state"), "TASK_STATE_")
}

// expect sends a request, whose task must come back in a state and with a problem code.
func (a a2aAgent) expect(call buyer.Request, state, code string) *buyer.Response {
	a.t.Helper()
	res := a.Send(call)
	if a2aState(res) != state || res.UnwrappedTask().Code() != code {
		a.t.Fatalf("want %s with code %q, got %s", state, code, res)
	}
	if sold := res.UnwrappedTask(); state == "COMPLETED" && sold.Receipt() != "" {
		a.Receipt(sold) // until its delivery is recorded, the task reads as working
	}
	return res
}

func (a a2aAgent) expectError(call buyer.Request, code string) {
	a.t.Helper()
	if res := a.Send(call); res.Body.Get("error.code") != code {
		a.t.Fatalf("want error %s, got %s", code, res)
	}
}

func (a a2aAgent) about(method, task string) buyer.Request {
	return buyer.NewA2A(a.url, method, fmt.Sprintf(`{"id":%q}`, task))
}

// begin returns a new task's id, and its challenge.
func (a a2aAgent) begin(input string) (string, *buyer.Response) {
	a.t.Helper()
	res := a.expect(buyer.NewSkillCall(a.url, "company.verify", input), "INPUT_REQUIRED", "payment_required")
	return res.Task().Get("id"), res
}

func (a a2aAgent) payment(challenge *buyer.Response, pay buyer.Method) buyer.Request {
	a.t.Helper()
	proof, err := pay(challenge.UnwrappedTask())
	if err != nil {
		a.t.Fatal(err)
	}
	return buyer.NewTaskMessage(a.url, challenge.Task().Get("id")).WithMessageProof(proof)
}

func TestA2ACardAndHelp(t *testing.T) {
	a := startA2A(t, "{$RAIL_X402}")
	card := a.Send(a.Get("/.well-known/agent-card.json")).Body
	for path, want := range map[string]string{
		"skills.0.id": "company.verify", "skills.0.examples.0": `{"resource":"company.verify","input":{"company_id":"<company_id>"}}`,
		"supportedInterfaces.0.url": a.url, "url": a.url, "protocolVersion": "0.3",
		"capabilities.extensions.0.uri": "https://github.com/google-a2a/a2a-x402/v0.1",
	} {
		if got := card.Get(path); got != want {
			t.Errorf("%s is %q, want %q", path, got, want)
		}
	}
	if skills := card.Get("skills"); !strings.Contains(skills, "0.08 USDC") || strings.Contains(skills, "hidden") {
		t.Errorf("want prices and nothing hidden: %s", skills)
	}

	extension := card.Get("capabilities.extensions.1.uri")
	help := a.Send(buyer.NewA2A(a.url, "SendMessage", `{"message":{"messageId":"1","role":"ROLE_USER","parts":[{"text":"Hello"}]}}`).
		WithHeader("A2A-Extensions", "https://other.example, "+extension))
	if !strings.Contains(help.Body.Get("result.message.parts.0.text"), card.Get("skills.0.examples.0")) || help.Header.Get("A2A-Extensions") != extension {
		t.Errorf("want an example, and the extension acknowledged: %s", help)
	}

	call := buyer.NewSkillCall(a.url, "echo", "{}")
	a.expect(buyer.NewSkillCall(a.url, "hidden", "{}"), "REJECTED", "not_found")
	a.expect(buyer.NewSkillCall(a.url, "echo", "[]"), "REJECTED", "input_invalid")
	a.expectError(buyer.NewSkillCall(a.url, "echo", `{"a":1,"a":2}`), "-32602")
	a.expectError(call.WithHeader("A2A-Version", "2.0"), "-32009")
	a.expectError(buyer.NewA2A(a.url, "SendMessage", "{}"), "-32602")
	a.expectError(a.about("GetTask", "unknown"), "-32001")
	a.expectError(a.Post("/a2a", "{"), "-32700")
	a.Expect(a.Send(call.WithHeader("Content-Type", "text/plain")), 415, "input_invalid")
	subscribe := a.about("SubscribeToTask", "unknown")
	a.expectError(subscribe, "-32004")
	if res := a.Send(subscribe.WithHeader("Accept", "text/event-stream")); !strings.Contains(string(res.Body), "data: ") || !strings.Contains(string(res.Body), "-32004") {
		t.Errorf("want streaming refused in an event: %s", res)
	}
	a.ExpectTotals(0, 0)
}

func TestA2AKeepsNumbersAndBytesInEveryDialect(t *testing.T) {
	a := startA2A(t, "{$RAIL_X402}")
	const input, data = `{"n":12345678901234567890123}`, `{"resource":"echo","input":{"n":12345678901234567890123}}`
	a.Backend.Handle(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(a.Backend.Last().Body)
	})
	for result, call := range map[string]buyer.Request{
		"result.task.artifacts.0.parts.0.data": buyer.NewSkillCall(a.url+"/", "echo", input).WithHeader("A2A-Version", "1.0.1"),
		"task.artifacts.0.parts.0.data":        a.Post("/a2a/message:send", `{"message":{"messageId":"1","role":"ROLE_USER","parts":[{"data":`+data+`}]}}`),
		"task.artifacts.0.parts.0.data.data":   a.Post("/a2a/v1/message:send", `{"message":{"messageId":"1","role":"ROLE_USER","content":[{"data":{"data":`+data+`}}]}}`),
		"result.artifacts.0.parts.0.data": a.Post("/a2a", "\uFEFF"+`{"jsonrpc":"2.0","id":1,"method":"message/send","params":{"message":`+
			`{"kind":"message","messageId":"1","role":"user","parts":[{"kind":"data","data":`+data+`}]}}}`),
	} {
		if res := a.Send(call); res.Body.Get(result) != input {
			t.Errorf("want %s at %s: %s", input, result, res)
		}
	}

	const image = "\x89PNG\x00\xff"
	for contentType, want := range map[string][3]string{
		"image/png": {image, "raw", base64.StdEncoding.EncodeToString([]byte(image))}, "text/csv": {"a,b", "text", "a,b"}, "application/json": {"{", "text", "{"},
	} {
		a.Backend.Handle(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", contentType)
			_, _ = w.Write([]byte(want[0]))
		})
		part := a.expect(buyer.NewSkillCall(a.url, "echo", "{}"), "COMPLETED", "").Task().At("artifacts.0.parts.0")
		if part.Get(want[1]) != want[2] || part.Get("mediaType") != contentType {
			t.Errorf("%s came as %s", contentType, part)
		}
	}
}

func TestA2ATaskBuysOnce(t *testing.T) {
	a := startA2A(t, "{$RAIL_X402}")
	task, challenge := a.begin(a2aInput)
	if challenge.TaskMeta("x402.payment.status").String() != `"payment-required"` {
		t.Errorf("want the extension's status: %s", challenge)
	}
	unfunded := a.expect(a.payment(challenge, buyer.NewWallet().X402), "INPUT_REQUIRED", "payment_invalid")
	if unfunded.TaskMeta("x402.payment.error").String() != `"INSUFFICIENT_FUNDS"` {
		t.Errorf("want the extension's error: %s", unfunded)
	}
	other := a.payment(challenge, a.Wallet.X402)
	other.Body = buyer.JSON(other.Body).Set("params.message.parts", buyer.JSON(`[{"data":{"resource":"company.verify","input":{"company_id":"other"}}}]`))
	a.expectError(other, "-32602")

	payment := a.payment(a.expect(a.about("GetTask", task), "INPUT_REQUIRED", "payment_required"), a.Wallet.X402)
	paid := a.expect(payment, "COMPLETED", "")
	if paid.TaskMeta("x402.payment.receipts").Get("0.transaction") != a.Transfers()[0].Tx.Hex() || paid.TaskMeta("x402.payment.status").String() != `"payment-completed"` {
		t.Errorf("want the extension's receipt: %s", paid)
	}
	for _, again := range []buyer.Request{
		payment, a.about("GetTask", task), a.payment(challenge, a.Wallet.X402), a.payment(challenge, a.NewWallet().X402),
	} {
		if res := a.expect(again, "COMPLETED", ""); res.Task().Get("artifacts") != paid.Task().Get("artifacts") {
			t.Errorf("want the same result: %s", res)
		}
	}
	a.expectError(buyer.NewTaskMessage(a.url, task), "-32004")
	a.expectError(a.about("CancelTask", task), "-32002")
	a.ExpectTotals(1, 1)

	signature := buyer.JSON(payment.Body).At("params.message.metadata").Member("x402.payment.payload").Get("payload.signature")
	if shown := a.Send(a.about("GetTask", task)); strings.Contains(shown.String(), signature) {
		t.Errorf("the task shows the proof: %s", shown)
	}
	a.Expect(a.Send(a.Get("/a2a/tasks/"+task)), 200, "")
	a.Stop()
	expectTokenUnseen(t, a.Bed, signature)
	if strings.Contains(a.Logs(), task) {
		t.Error("the task's id is in the log")
	}
}

func TestA2APaymentsRaceForOneTask(t *testing.T) {
	a := startA2A(t, "{$RAIL_X402}")
	task, challenge := a.begin(a2aInput)
	var payments []buyer.Request
	for range 12 {
		payments = append(payments, a.payment(challenge, a.Wallet.X402))
	}
	for _, res := range a.SendAll(payments...) {
		if state := a2aState(res); state != "WORKING" && state != "COMPLETED" {
			t.Errorf("a task that is being paid asks for more: %s", res)
		}
	}
	a.Eventually("the task's end", func() bool { return a2aState(a.Send(a.about("GetTask", task))) != "WORKING" })
	a.expect(a.about("GetTask", task), "COMPLETED", "")
	a.ExpectTotals(1, 1)
}

func TestA2ARepeatedMessageSpendsCreditOnce(t *testing.T) {
	a := startA2A(t, "{$RAIL_X402}\nrail credit {\npack starter 1 USDC\n}")
	if card := a.Send(a.Get("/.well-known/agent-card.json")); !strings.Contains(card.Body.Get("skills"), `"credit.starter"`) {
		t.Errorf("the pack is no skill: %s", card)
	}
	pack := a.Send(a.payment(a.Send(buyer.NewSkillCall(a.url, "credit.starter", "{}")), a.Wallet.X402)).UnwrappedTask()
	call := buyer.NewSkillCall(a.url, "company.verify", a2aInput).WithMessageProof(buyer.Credit(pack.Body.Get("token")))
	first := a.expect(call, "COMPLETED", "")
	a.expect(call, "COMPLETED", "")
	a.expect(a.about("GetTask", first.Task().Get("id")), "COMPLETED", "")
	a.ExpectTotals(1, 1)
}

func TestA2ACancel(t *testing.T) {
	a := startA2A(t, "{$RAIL_X402}")
	task, challenge := a.begin(a2aInput)
	a.expect(a.about("CancelTask", task), "CANCELED", "")
	a.expect(a.about("GetTask", task), "CANCELED", "")
	a.expectError(a.payment(challenge, a.Wallet.X402), "-32004")
	task, _ = a.begin(a2aInput)
	a.expect(buyer.NewTaskMessage(a.url, task).WithMessageMeta("x402.payment.status", "payment-rejected"), "CANCELED", "")
	a.ExpectTotals(0, 0)
}

func TestA2AUnknownPaymentIsNeverChallenged(t *testing.T) {
	a := startA2A(t, "rail x402 {\nnetwork base-sepolia\npay_to {$MERCHANT}\nfacilitator {$FACILITATOR}\n}\nrail mpp")
	task, challenge := a.begin(a2aInput)
	a.Facilitator.Settle.Set(fault.WorkThen(fault.Drop))
	payment := a.payment(challenge, a.Wallet.X402)
	a.expect(payment, "WORKING", "payment_unknown")
	a.Facilitator.Settle.Heal()
	for _, again := range []buyer.Request{
		payment, a.about("GetTask", task), buyer.NewTaskMessage(a.url, task),
		a.payment(challenge, buyer.NewWallet().X402), a.payment(challenge, a.NewWallet().MPP),
	} {
		if res := a.expect(again, "WORKING", "payment_unknown"); res.Challenged() || res.UnwrappedTask().Challenged() || res.Task().At("artifacts") != nil {
			t.Errorf("want no challenge and no result: %s", res)
		}
	}
	a.expectError(a.about("CancelTask", task), "-32002")
	a.ExpectTotals(1, 1)
}

func TestA2ATaskIsCollectedAfterACrash(t *testing.T) {
	a := startA2A(t, "{$RAIL_X402}")
	task, challenge := a.begin(a2aInput)
	a.Facilitator.Settle.Once(fault.WorkThen(fault.Hang))
	payment := a.payment(challenge, a.Wallet.X402)
	a.Begin(payment) // its answer is lost
	a.Eventually("the transfer", func() bool { return len(a.Transfers()) == 1 })
	a.Kill()
	a.Restart()

	var res *buyer.Response
	a.Eventually("the result", func() bool {
		if res = a.Send(a.about("GetTask", task)); a2aState(res) != "WORKING" && a2aState(res) != "COMPLETED" {
			t.Fatalf("a paid task went wrong: %s", res)
		}
		return res.Task().At("artifacts") != nil
	})
	a.Eventually("the delivery's record", func() bool { return a.Receipt(res.UnwrappedTask()).Get("delivery.status") == "delivered" })
	a.ExpectTotals(1, 1)
}

func TestA2ALargeInputIsRepeatedNotKept(t *testing.T) {
	a := startA2A(t, "{$RAIL_X402}")
	input := `{"company_id":"` + strings.Repeat("x", 70<<10) + `"}`
	_, challenge := a.begin(input)
	payment := a.payment(challenge, a.Wallet.X402)
	a.expect(payment, "INPUT_REQUIRED", "input_invalid")
	payment.Body = buyer.JSON(payment.Body).Set("params.message.parts", buyer.JSON(`[{"data":{"resource":"company.verify","input":`+input+`}}]`))
	a.expect(payment, "COMPLETED", "")
	a.ExpectTotals(1, 1)
}

func TestA2AOneClientCannotCrowdOutAnother(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	// Caddy's authentication is stood in for by a handler that names the user from a header.
	shop := func(adapter string) string {
		return "{$SITE} {\nroute {\nmap {header.User} {http.auth.user.id} {\n~(.+) ${1}\n}\nagent_commerce {\njournal sqlite {$JOURNAL}\n{$RAIL_X402}\nadapter a2a {\n" +
			adapter + "\n}" + a2aGoods + "\n}\nreverse_proxy {$BACKEND}\n}\n}"
	}
	bed.Start(shop("max_tasks 32"))
	a := a2aAgent{bed, t, bed.URL + "/a2a"}
	call := func() buyer.Request { return buyer.NewSkillCall(a.url, "company.verify", a2aInput) }
	task, challenge := a.begin(a2aInput)
	a.begin(a2aInput)
	a.expect(call(), "REJECTED", "rate_limited")
	bed.Restart()
	a.expect(call(), "REJECTED", "rate_limited")
	a.expect(call().WithHeader("User", "another"), "INPUT_REQUIRED", "payment_required")
	a.expectError(a.about("GetTask", task).WithHeader("User", "another"), "-32001")

	a.expect(a.payment(challenge, a.Wallet.X402), "COMPLETED", "")
	bed.Reload(shop("max_tasks 32\ntask_lifetime 100ms"))
	task, _ = a.begin(a2aInput)
	bed.Eventually("expiry", func() bool { return a.Send(a.about("GetTask", task)).Body.Get("error.code") == "-32001" })
}

func TestA2ATaskListsEverySettlement(t *testing.T) {
	a := startA2A(t, "{$RAIL_X402}")
	task, challenge := a.begin(a2aInput)
	a.Facilitator.Settle.Once(facilitator.Refuse("insufficient_funds"))
	a.expect(a.payment(challenge, a.Wallet.X402), "INPUT_REQUIRED", "payment_refused")
	challenge = a.expect(a.about("GetTask", task), "INPUT_REQUIRED", "payment_required")
	if challenge.TaskMeta("x402.payment.receipts").Get("0.success") != "false" {
		t.Errorf("want the refusal: %s", challenge)
	}
	for _, call := range []buyer.Request{a.payment(challenge, a.NewWallet().X402), a.about("GetTask", task)} {
		receipts := a.expect(call, "COMPLETED", "").TaskMeta("x402.payment.receipts")
		if receipts.Get("0.success") != "false" || receipts.Get("1.transaction") != a.Transfers()[0].Tx.Hex() || receipts.At("2") != nil {
			t.Errorf("want the refusal and then the payment: %s", receipts)
		}
	}
}

func TestA2ACollectedResultHasItsGrant(t *testing.T) {
	a := startA2A(t, "{$RAIL_X402}\ncapability edition {\nroute GET /edition\nprice 0.08 USDC\nforward_headers X-Edition\ngrant 1h\nexpose http a2a\n}")
	challenge := a.Send(buyer.NewSkillCall(a.url, "edition", "{}"))
	a.expect(a.payment(challenge, a.Wallet.X402).WithHeader("X-Edition", "1"), "COMPLETED", "")
	collect := func(edition string) string {
		res := a.expect(a.about("GetTask", challenge.Task().Get("id")).WithHeader("X-Edition", edition), "COMPLETED", "")
		return strings.Trim(string(res.TaskMeta("agent-commerce/grant")), `"`)
	}
	a.Expect(a.Send(a.Get("/edition").WithHeader("X-Edition", "1").WithHeader("Agent-Grant", collect("1"))), 200, "")
	a.expectError(a.about("GetTask", challenge.Task().Get("id")).WithHeader("X-Edition", "2"), "-32001")
	a.ExpectTotals(2, 1)
}

func TestA2ATaskThatRepeatsAnUnknownPaymentOutlivesTheWait(t *testing.T) {
	a := startA2A(t, "rail x402 {\nnetwork base-sepolia\npay_to {$MERCHANT}\nfacilitator {$FACILITATOR}\n}\nadapter a2a {\ntask_lifetime 100ms\n}")
	call := buyer.NewSkillCall(a.url, "company.verify", a2aInput)
	_, challenge := a.begin(a2aInput)
	proof, err := a.Wallet.X402(challenge.UnwrappedTask())
	if err != nil {
		t.Fatal(err)
	}
	a.Facilitator.Settle.Set(fault.Drop)
	a.expect(call.WithMessageProof(proof), "WORKING", "payment_unknown")
	repeat := a.expect(call.WithMessageProof(proof), "WORKING", "payment_unknown").Task().Get("id")
	task, _ := a.begin(a2aInput)
	a.Eventually("a later task's expiry", func() bool { return a.Send(a.about("GetTask", task)).Body.Get("error.code") == "-32001" })
	a.expect(a.about("GetTask", repeat), "WORKING", "payment_unknown")
}

func TestA2ALeavesAPaymentInAHeaderItsOwnIdentifier(t *testing.T) {
	a := startA2A(t, "{$RAIL_X402}")
	for range 2 {
		_, challenge := a.begin(a2aInput)
		proof, err := a.Wallet.X402(challenge.UnwrappedTask())
		if err != nil {
			t.Fatal(err)
		}
		payment := proof.JSON.Set("extensions.payment-identifier.info.id", "one-purchase-0001")
		call := buyer.NewSkillCall(a.url, "company.verify", a2aInput)
		a.expect(call.WithHeader("Payment-Signature", base64.StdEncoding.EncodeToString(payment)), "COMPLETED", "")
	}
	a.ExpectTotals(1, 1)
}
