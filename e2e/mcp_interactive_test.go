package e2e

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

func TestInteropMCPOwnToolReportsWhileItWaits(t *testing.T) {
	t.Parallel()
	client := startSDKClient(t)
	s := newCallShop(t, ownTool, "x402")
	client.connect(s, "")
	finishRun := s.hold()
	hold, finishSettling := fault.Hold()
	defer finishSettling()
	s.Facilitator.Settle.Once(hold)

	client.send(sdkCommand{Do: "call", Tool: "work", Progress: true})
	first := client.await("progress")
	finishRun()
	s.Eventually("the settlement", func() bool { return s.Facilitator.Settle.Count() > 0 })
	if next := client.await("progress"); next == first {
		t.Errorf("progress stayed at %s", next.Text)
	}
	finishSettling()
	client.expectRun(1)
	s.expectTotals(1, 1)
}

func TestInteropMCPGateRelaysWhatAPaidToolSays(t *testing.T) {
	t.Parallel()
	client := startSDKClient(t)
	s := newCallShop(t, statefulGate, "mppx")
	s.addTool("talks", func(ctx context.Context, req *sdk.CallToolRequest) error {
		report := func(done float64) error {
			return req.Session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{
				ProgressToken: req.Params.GetProgressToken(), Progress: done, Message: goods,
			})
		}
		before := report(7)
		s.waitIfHeld()
		_, err := req.Session.Elicit(ctx, &sdk.ElicitParams{Message: goods, RequestedSchema: buyer.JSON(`{"type":"object","properties":{}}`)})
		return errors.Join(before, err, report(8))
	})
	client.connect(s, "")
	awaitProgress := func(want string) {
		t.Helper()
		for got := ""; got != want; {
			got = client.await("progress", "result", "failed", "thrown").Text
			if got != want && (strings.Contains(got, goods) || !strings.ContainsAny(got[:1], "0123456789")) {
				t.Fatalf("the client got %q, want the progress %q", got, want)
			}
		}
	}

	release := s.hold()
	client.send(sdkCommand{Do: "call", Tool: "talks", Progress: true})
	awaitProgress("7")
	s.expectTotals(1, 0)
	release()
	client.expect("asked", goods)
	s.expectTotals(1, 1)
	awaitProgress("8 " + goods)
	client.expect("result", "done")
	s.expectTotals(1, 1)
}

//nolint:staticcheck // servers still log
func TestMCPGateSettlesBeforeALog(t *testing.T) {
	t.Parallel()
	s := newCallShop(t, statefulGate, "mppx")
	s.addTool("logs", func(ctx context.Context, req *sdk.CallToolRequest) error {
		return req.Session.Log(ctx, &sdk.LoggingMessageParams{Level: "error", Data: goods})
	})
	session := s.openSession()
	s.Send(session.message(`"id":1,"method":"logging/setLevel","params":{"level":"debug"}`))
	buy := func(id int, wallet buyer.Wallet) string {
		call := session.tool("logs", id)
		return s.Send(call.WithMetaProof(mcpProve(t, s.Bed, call, wallet.X402))).Body.String()
	}

	if got := buy(2, s.Wallet); !regexp.MustCompile(`(?s)` + goods + `.*x402/payment-response`).MatchString(got) {
		t.Errorf("a paid call got %s", got)
	}
	s.Facilitator.Settle.Once(facilitator.Refuse("insufficient_funds"))
	if got := buy(3, s.NewWallet()); strings.Contains(got, goods) || !strings.Contains(got, "payment_refused") {
		t.Errorf("a refused payment got %s", got)
	}
	s.expectTotals(2, 1)
}

// listen opens the session's stream at a node, and returns a function that waits for the server's next request.
func (s mcpSession) listen(node string) (nextRequest func() buyer.JSON) {
	s.t.Helper()
	get := s.message("")
	get.Method = http.MethodGet
	get.URL = node + "/mcp"
	get.Body = nil
	stream, err := get.Open(s.t.Context())
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = stream.Body.Close() })
	lines := bufio.NewScanner(stream.Body)
	return func() buyer.JSON {
		s.t.Helper()
		for lines.Scan() {
			if data, ok := strings.CutPrefix(lines.Text(), "data: "); ok && buyer.JSON(data).At("id") != nil {
				return buyer.JSON(data)
			}
		}
		s.t.Fatal("the stream ended")
		return nil
	}
}

// askOnTheSessionStream makes a request that names no call, as many servers do.
func askOnTheSessionStream(ctx context.Context, session *sdk.ServerSession) error {
	_, err := session.ListRoots(ctx, nil) //nolint:staticcheck // any request of the server's will do
	return err
}

func TestPostgresMCPGateSettlesBeforeARequestAtAnotherNode(t *testing.T) {
	t.Parallel()
	s := newCallShop(t, statefulGate, "mppx")
	s.addTool("asks", func(_ context.Context, req *sdk.CallToolRequest) error {
		return askOnTheSessionStream(t.Context(), req.Session)
	})
	other := s.NewCaddy()
	other.Start(s.config)
	session := s.openSession()
	nextRequest := session.listen(other.URL)

	call := session.tool("asks", 1)
	answer := s.Begin(call.WithMetaProof(mcpProve(t, s.Bed, call, s.Wallet.X402)))
	request := nextRequest()
	s.expectTotals(1, 1)
	s.Send(session.message(`"id":` + request.At("id").String() + `,"result":{"roots":[]}`))
	mcpExpect(t, answer().Body, "result.content.0.text", "done")
	s.expectTotals(1, 1)
}

func TestMCPGateDeclinesARequestAfterAnUnpaidRun(t *testing.T) {
	t.Parallel()
	s := newCallShop(t, statefulGate, "mppx")
	session := s.openSession()
	session.listen(s.URL)
	call := session.tool("work", 1)
	s.Facilitator.Settle.Once(facilitator.Refuse("insufficient_funds"))
	s.Expect(s.Send(call.WithMetaProof(mcpProve(t, s.Bed, call, s.Wallet.X402))).Unwrapped(), 402, "payment_refused")

	var err error
	for open := range s.server.Sessions() {
		err = askOnTheSessionStream(t.Context(), open)
	}
	if !strings.Contains(fmt.Sprint(err), "cannot be reached") {
		t.Errorf("the server's request got %v", err)
	}
	s.expectTotals(1, 0)
}

func TestInteropMCPResultThatTheClientWouldRejectIsNotCharged(t *testing.T) {
	t.Parallel()
	client := startSDKClient(t)
	for kind, payer := range map[string]string{ownTool: "mppx", statefulGate: "credit", statelessGate: "x402"} {
		t.Run(kind, func(t *testing.T) {
			s := newCallShop(t, kind, payer)
			client.connect(s, "")
			s.misfit.Store(true)
			for range 2 {
				client.call("work")
				client.expect("failed", "/properties/run/type")
			}
			s.expectTotals(2, 0)
			s.misfit.Store(false)
			client.call("work")
			client.expectRun(3)
			s.expectTotals(3, 1)
		})
	}
}

func TestMCPGateDoesNotSellAMalformedResult(t *testing.T) {
	t.Parallel()
	s := newCallShop(t, statelessGate, "credit")
	for _, result := range []string{
		`{"content":"text"}`, `{"content":[{"type":"text","text":null}]}`, `{"content":[{"type":"video"}]}`,
		`{"content":[],"structuredContent":[1]}`,
	} {
		s.Backend.Once(fault.Answer(http.StatusOK, `{"jsonrpc":"2.0","id":1,"result":`+result+`}`))
		call := mcpSession{s, ""}.tool("work", 1).WithHeader("Idempotency-Key", result)
		s.Expect(s.Send(call).Unwrapped(), http.StatusBadGateway, "backend_failed")
	}
	s.expectTotals(0, 0)
}

// mcpConformanceGate takes any Host, as a site that DNS rebinding could reach does.
// The suite has no wallet, so Caddy adds a credit token to its requests.
const mcpConformanceGate = `:%s {
	bind 127.0.0.1
	request_header /mcp Authorization "Bearer %[2]s"
	agent_commerce {
		journal sqlite {$JOURNAL}
		public_url http://127.0.0.1:%[1]s
		{$RAIL_X402}
		rail credit {
			pack starter 1.00 USDC
		}
		adapter mcp {
			gate {
				price 0.01 USDC
				open resources prompts completion
			}
		}
	}
	reverse_proxy %[3]s {
		header_up Host {upstream_hostport}
	}
}`

var passedScenario = regexp.MustCompile(`(?m)^✓ ([\w-]+): \d+ passed, 0 failed`)

func TestInteropMCPConformanceThroughAPaidGate(t *testing.T) {
	t.Parallel()
	server := startNodeServer(t, "servers/mcp-conformance.mjs")
	bed := testbed.New(t)
	port := bed.URL[strings.LastIndex(bed.URL, ":")+1:]
	bed.Start(fmt.Sprintf(mcpConformanceGate, port, "none", server))
	account := buyCredit(bed, bed.Wallet.X402)
	bed.Reload(fmt.Sprintf(mcpConformanceGate, port, account.token, server))

	expectAllToPass := func(url string) {
		t.Helper()
		const suite, scenarios = "node_modules/@modelcontextprotocol/conformance/dist/index.js", 32
		cmd := nodeCommand(t, suite, "server", "--url", url+"/mcp", "--suite", "all")
		cmd.Dir = bed.Dir
		output, err := cmd.CombinedOutput()
		if passed := len(passedScenario.FindAll(output, -1)); err != nil || passed != scenarios {
			t.Fatalf("%s passed %d of %d scenarios: %v\n%s", url, passed, scenarios, err, output)
		}
	}
	expectAllToPass("http://" + server)
	expectAllToPass(bed.URL)
	account.expectLeft(t, bed, "0.88 USDC") // the suite calls 13 tools, and one of them fails

	// The suite's scenario for polling is too old a client for the server to close its stream.
	client := startSDKClient(t)
	client.connect(&callShop{Bed: bed, t: t}, "")
	client.call("test_reconnection")
	client.expect("result", "Done.")
	account.expectLeft(t, bed, "0.87 USDC")
}
