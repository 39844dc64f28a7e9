package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
)

// abortAndRetry gives up on a running call, and repeats it.
func abortAndRetry(s *callShop, client *sdkClient, run int64) {
	s.t.Helper()
	release := s.hold()
	client.call("work")
	s.awaitRuns(run)
	client.do("abort")
	client.expect("thrown", "abort")
	client.await("cancelled")
	release()
	client.call("work")
	client.expectRun(run)
	s.expectTotals(run, int(run))
}

// timeOutAndRetry times out three times on one run, or more often if the gateway is slow to begin it.
func timeOutAndRetry(s *callShop, client *sdkClient, run int64) {
	s.t.Helper()
	release := s.hold()
	timeout := 200
	for timeouts := 0; timeouts < 3; {
		client.send(sdkCommand{Do: "call", Tool: "work", Timeout: timeout})
		if got := client.await("thrown", "failed"); got.Event == "thrown" {
			client.await("cancelled")
		}
		if s.runs.Load() >= run {
			timeouts++
		} else {
			timeout *= 2
		}
	}
	release()
	client.call("work")
	client.expectRun(run)
	s.expectTotals(run, int(run))
}

// overtakeCancellation lets the cancellation arrive only once the retry is waiting for its turn.
func overtakeCancellation(s *callShop, client *sdkClient, run int64) {
	s.t.Helper()
	release := s.hold()
	client.call("work")
	s.awaitRuns(run)
	client.do("stallCancellations")
	client.do("abort")
	client.expect("thrown", "abort")
	client.send(sdkCommand{Do: "call", Tool: "work", Progress: true})
	client.expect("progress", "0")
	client.do("passCancellations")
	client.await("cancelled")
	release()
	client.expectRun(run)
	s.expectTotals(run, int(run))
}

// abortAtOnce sends a call, its cancellation and its retry together, so they arrive in any order.
func abortAtOnce(s *callShop, client *sdkClient, run int64) {
	s.t.Helper()
	release := s.hold()
	client.call("work")
	client.do("abort")
	client.call("work")
	client.expect("thrown", "abort")
	client.await("cancelled")
	release()
	client.expectRun(run)
	s.expectTotals(run, int(run))
}

func TestInteropMCPCancelledCallIsChargedOnce(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{ownTool, statefulGate, statelessGate} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			client := startSDKClient(t)
			for _, payer := range []string{"x402", "mppx", "credit"} {
				t.Run(payer, func(t *testing.T) {
					s := newCallShop(t, kind, payer)
					client.connect(s, "")
					abortAndRetry(s, client, 1)
					timeOutAndRetry(s, client, 2)
					if payer == "credit" { // a wallet's retry begins with a 402, and so is no faster
						overtakeCancellation(s, client, 3)
						abortAtOnce(s, client, 4)
					}
				})
			}
		})
	}
}

func TestPostgresMCPCancellationAtAnotherNode(t *testing.T) {
	t.Parallel()
	client := startSDKClient(t)
	s := newCallShop(t, ownTool, "credit")
	other := s.NewCaddy()
	other.Start(s.config)
	client.connect(s, other.URL+"/mcp")
	abortAndRetry(s, client, 1)
	overtakeCancellation(s, client, 2)
}

func TestInteropMCPWantedCallsAreSeparatePurchases(t *testing.T) {
	t.Parallel()
	client := startSDKClient(t)
	s := newCallShop(t, ownTool, "credit")
	client.connect(s, "")

	release := s.hold()
	for range 3 {
		client.call("work")
	}
	s.awaitRuns(3)
	release()
	results := map[string]bool{}
	for range 3 {
		results[client.collect("work")] = true
	}
	if len(results) != 3 {
		t.Fatalf("three calls got %v", results)
	}
	s.expectTotals(3, 3)

	// The SDK cancels a call that has long finished, when its signal fires.
	client.call("work")
	client.expectRun(4)
	s.awaitCancellationDeadline()
	client.do("abort")
	client.await("cancelled")
	client.call("work")
	client.expectRun(5)
	s.expectTotals(5, 5)
}

// awaitCancellationDeadline waits until no call that has been answered can be cancelled any more.
func (s *callShop) awaitCancellationDeadline() {
	s.t.Helper()
	s.Eventually("the calls to end", func() bool {
		return !strings.Contains(s.Command("transactions", "--json").Stdout, `"pending"`)
	})
	time.Sleep(2100 * time.Millisecond)
}

// mcpSession writes messages by hand, where the order in which they arrive matters.
type mcpSession struct {
	*callShop
	id string
}

func (s *callShop) openSession() mcpSession {
	s.t.Helper()
	hello := `{"protocolVersion":"2025-11-25","capabilities":{"roots":{}},"clientInfo":{"name":"test","version":"1"}}`
	res := s.Send(buyer.NewMCP(s.URL+"/mcp", "initialize", hello))
	session := mcpSession{s, res.Header.Get("Mcp-Session-Id")}
	if session.id == "" {
		s.t.Fatalf("no session in %s", res)
	}
	s.Expect(s.Send(session.message(`"method":"notifications/initialized"`)), http.StatusAccepted, "")
	return session
}

func (s mcpSession) message(members string) buyer.Request {
	call := buyer.NewMCP(s.URL+"/mcp", "", "")
	call.Body = []byte(`{"jsonrpc":"2.0",` + members + `}`)
	if s.id != "" {
		call = call.WithHeader("Mcp-Session-Id", s.id)
	}
	if s.payer == "credit" {
		call = s.account.pays(call)
	}
	return call
}

func (s mcpSession) tool(name string, id int) buyer.Request {
	return s.message(fmt.Sprintf(`"id":%d,"method":"tools/call","params":{"name":%q}`, id, name))
}

func (s mcpSession) cancel(id int) *buyer.Response {
	return s.Send(s.message(fmt.Sprintf(`"method":"notifications/cancelled","params":{"requestId":%d}`, id)))
}

func TestMCPCancellationCountsOnlyInItsSession(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{ownTool, statelessGate} {
		t.Run(kind, func(t *testing.T) {
			s := newCallShop(t, kind, "credit")
			mine, theirs := s.openSession(), s.openSession()
			none, forged := mcpSession{s, ""}, mcpSession{s, "x" + mine.id}
			s.Restart()

			release := s.hold()
			answer := s.Begin(mine.tool("work", 1))
			s.awaitRuns(1)
			s.Expect(theirs.cancel(1), http.StatusAccepted, "")
			s.Expect(none.cancel(1), http.StatusAccepted, "")
			s.Expect(mine.cancel(2), http.StatusAccepted, "")
			if res := forged.cancel(1); res.Status != http.StatusNotFound {
				t.Errorf("a forged session got %s", res)
			}
			release()
			mcpExpect(t, s.Receipt(answer()), "delivery.status", "delivered")
			mcpExpect(t, s.Send(none.tool("work", 1)).Body, "result.structuredContent.run", "2")
			s.expectTotals(2, 2)
			if seen := s.Backend.Last().Header.Get("Mcp-Session-Id"); seen != "" {
				t.Errorf("the backend was sent the session %s", seen)
			}
		})
	}
}

func TestMCPCancellationBeforeThePaymentIsHeld(t *testing.T) {
	t.Parallel()
	s := newCallShop(t, ownTool, "mppx")
	session := s.openSession()
	paid := func(id int) buyer.Request {
		call := session.tool("work", id)
		return call.WithMetaProof(mcpProve(t, s.Bed, call, s.Wallet.X402))
	}

	first := paid(1)
	hold, release := fault.Hold()
	defer release()
	s.Facilitator.Verify.Once(hold)
	answer := s.Begin(first)
	s.Eventually("the verification", func() bool { return s.Facilitator.Verify.Count() > 0 })
	session.cancel(1)
	release()
	mcpExpect(t, answer().Body, "result.isError", "true")
	s.expectTotals(0, 0)

	mcpExpect(t, s.Send(paid(2)).Body, "result.structuredContent.run", "1")
	s.expectTotals(1, 1)
}

func TestMCPGateSessionsNeverShareAResult(t *testing.T) {
	t.Parallel()
	s := newCallShop(t, statefulGate, "credit")
	first, second := s.openSession(), s.openSession()

	release := s.hold()
	answer := s.Begin(first.tool("work", 1))
	s.awaitRuns(1)
	first.cancel(1)
	release()
	mcpExpect(t, s.Receipt(answer()), "delivery.status", "unconfirmed")

	release = s.hold()
	ctx, disconnect := context.WithCancel(t.Context())
	var calling sync.WaitGroup
	calling.Go(func() { _, _ = second.tool("work", 1).Send(ctx) })
	s.awaitRuns(2)
	disconnect()
	calling.Wait()
	s.AwaitDisconnect()
	release()

	mcpExpect(t, s.Send(s.openSession().tool("work", 1)).Body, "result.structuredContent.run", "3")
	mcpExpect(t, s.Send(second.tool("work", 2)).Body, "result.structuredContent.run", "2")
	mcpExpect(t, s.Send(first.tool("work", 2)).Body, "result.structuredContent.run", "1")
	s.expectTotals(3, 3)
}
