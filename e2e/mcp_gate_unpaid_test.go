package e2e

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

// mcpGateWith returns mcpGateShop with more lines in its gate.
func mcpGateWith(lines string) string {
	return testbed.Shop(strings.Replace(mcpGateShop, "gate /rpc {", "gate /rpc {\n"+lines, 1))
}

func (g *mcpGate) bodiless(method string) buyer.Request {
	call := g.raw("")
	call.Method = method
	return call
}

func (g *mcpGate) handle(name string, handler func(context.Context, *sdk.ServerSession) string) {
	tool := &sdk.Tool{Name: name, InputSchema: buyer.JSON(`{"type":"object"}`)}
	g.server.AddTool(tool, func(ctx context.Context, req *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		text := handler(ctx, req.Session)
		return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: text}}}, ctx.Err()
	})
}

// holdTool makes a tool run until the test lets it finish.
func (g *mcpGate) holdTool(t *testing.T, name string) (finish func()) {
	t.Helper()
	finished := make(chan struct{})
	finish = sync.OnceFunc(func() { close(finished) })
	t.Cleanup(finish)
	g.handle(name, func(context.Context, *sdk.ServerSession) string {
		g.runs.Add(1)
		<-finished
		return "finished"
	})
	return finish
}

func TestMCPGateClosesResourcesAndPrompts(t *testing.T) {
	g := newMCPGate(t, &sdk.StreamableHTTPOptions{Stateless: true})
	const uri = "report://acme"
	g.server.AddResource(&sdk.Resource{Name: "report", URI: uri},
		func(context.Context, *sdk.ReadResourceRequest) (*sdk.ReadResourceResult, error) {
			return &sdk.ReadResourceResult{Contents: []*sdk.ResourceContents{{URI: uri, Text: "the goods"}}}, nil
		})
	g.server.AddPrompt(&sdk.Prompt{Name: "brief"}, func(context.Context, *sdk.GetPromptRequest) (*sdk.GetPromptResult, error) {
		return &sdk.GetPromptResult{Description: "the goods"}, nil
	})
	expectOpen := func(resources, prompts bool) {
		t.Helper()
		client := mcpConnect(t, g.URL+"/mcp") // by server/discover
		offered := client.InitializeResult().Capabilities
		if offered.Tools == nil || (offered.Resources != nil) != resources || (offered.Prompts != nil) != prompts {
			t.Errorf("the client was offered %+v", offered)
		}
		hello := g.Send(g.rpc("initialize", `{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"t"}}`))
		if (hello.Body.At("result.capabilities.resources") != nil) != resources {
			t.Errorf("initialize got %s", hello)
		}
		if _, err := client.ReadResource(t.Context(), &sdk.ReadResourceParams{URI: uri}); (err == nil) != resources {
			t.Errorf("reading a resource gave the error %v", err)
		}
		if _, err := client.GetPrompt(t.Context(), &sdk.GetPromptParams{Name: "brief"}); (err == nil) != prompts {
			t.Errorf("getting a prompt gave the error %v", err)
		}
	}

	expectOpen(false, false)
	before := g.Backend.Count()
	for _, method := range []string{"resources/list", "resources/subscribe", "prompts/list", "completion/complete"} {
		res := g.Send(g.rpc(method, ""))
		if res.Body.Get("error.code") != "-32601" || g.Backend.Count() != before {
			t.Errorf("%s got %s", method, res)
		}
	}
	g.Reload(mcpGateWith("open resources"))
	expectOpen(true, false)
	g.Reload(testbed.Shop("{$RAIL_X402}\nadapter mcp {\ngate {\nprice free\n}\n}"))
	expectOpen(true, true)
}

//nolint:staticcheck // servers still log and sample
func TestMCPGateKeepsAPaidToolOffTheFreeStream(t *testing.T) {
	g := newMCPGate(t, &sdk.StreamableHTTPOptions{JSONResponse: true}) // so all that a tool says goes to the GET stream
	const goods = "the goods"
	g.handle("other", func(ctx context.Context, session *sdk.ServerSession) string {
		_ = session.Log(ctx, &sdk.LoggingMessageParams{Level: "error", Data: goods})
		_ = session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{ProgressToken: 1, Message: goods})
		_, err := session.ListRoots(ctx, &sdk.ListRootsParams{Meta: sdk.Meta{"about": goods}})
		return fmt.Sprint("asked: ", err)
	})
	g.Expect(g.Send(g.rpc("logging/setLevel", `{"level":"debug"}`)), 200, "")
	stream, err := g.bodiless(http.MethodGet).WithHeader("Accept", "text/event-stream").Open(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = stream.Body.Close() }()

	g.Facilitator.Settle.Once(facilitator.Refuse("insufficient_funds"))
	g.Expect(g.Send(g.paid(t, g.tool("other"), g.Wallet.X402)).Unwrapped(), 402, "payment_refused")
	// The server pings last, so what the tool said would have come by then.
	var pinging sync.WaitGroup
	defer pinging.Wait()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for session := range g.server.Sessions() {
		pinging.Go(func() { _ = session.Ping(ctx, nil) })
	}
	for lines := bufio.NewScanner(stream.Body); !strings.Contains(lines.Text(), `"ping"`); {
		if !lines.Scan() || strings.Contains(lines.Text(), goods) {
			t.Fatalf("the stream ended, or gave away %q", lines.Text())
		}
	}
}

func TestMCPGateScreensASubscription(t *testing.T) {
	g := newMCPGate(t, &sdk.StreamableHTTPOptions{Stateless: true})
	g.Backend.Once(func(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) {
		w.Header().Set("Content-Type", "text/event-stream")
		for _, members := range []string{
			`"method":"notifications/subscriptions/acknowledged"`,
			`"method":"notifications/message","params":{"data":"the goods"}`,
			`"method":"notifications/resources/updated","params":{"uri":"the goods"}`,
			`"id":"agent-commerce-1","result":{"content":"the goods"}`,
			"\"id\":1,\ndata: \"result\":{}",
		} {
			fmt.Fprintf(w, "data: {\"jsonrpc\":\"2.0\",%s}\n\n", members)
		}
	})
	got := g.Send(g.rpc("subscriptions/listen", "")).Body.String()
	if strings.Contains(got, "the goods") || !strings.Contains(got, "acknowledged") || !strings.Contains(got, `data: "result"`) {
		t.Errorf("the client got %s", got)
	}
}

// expectRunIsPaid does all that a client can to a running call, at another node if there is one.
func (g *mcpGate) expectRunIsPaid(t *testing.T, tool string, paid buyer.Request, node string) {
	t.Helper()
	finish, runs := g.holdTool(t, tool), g.runs.Load()
	answer := g.Begin(paid)
	g.Eventually("the tool to start", func() bool { return g.runs.Load() > runs })
	ownID := buyer.JSON(g.Backend.Last().Body).At("id").String()
	send := func(call buyer.Request, path string) int {
		call.URL = node + path
		return g.Send(call).Status
	}
	for _, id := range []string{"1", ownID} {
		send(g.raw(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":`+id+`}}`), "/mcp")
	}
	if status := send(g.bodiless(http.MethodDelete), "/mcp"); status != http.StatusMethodNotAllowed {
		t.Errorf("ending the session got %d", status)
	}
	if status := send(g.bodiless(http.MethodDelete), "/docs"); status != http.StatusNotFound {
		t.Errorf("ending the session on a passed path got %d", status)
	}
	finish()
	res := answer()
	mcpExpect(t, res.Body, "result.content.0.text", "finished")
	mcpExpect(t, g.Receipt(res.Unwrapped()), "payment.status", "settled", "delivery.status", "unconfirmed")

	if status := send(g.bodiless(http.MethodDelete), "/mcp"); status != http.StatusNoContent {
		t.Errorf("ending the session afterwards got %d", status)
	}
	g.open()
}

func TestMCPGateChargesARunWhateverTheClientSends(t *testing.T) {
	g := newMCPGate(t, nil)
	g.Reload(testbed.Shop(mcpGateShop + "\nrail credit {\npack starter 1.00 USDC\n}"))
	account := buyCredit(g.Bed, g.Wallet.X402)
	for _, tool := range []string{"other", "search"} { // one of each flow
		g.expectRunIsPaid(t, tool, g.paid(t, g.tool(tool), g.Wallet.X402), g.URL)
		g.expectRunIsPaid(t, tool, account.pays(g.tool(tool)), g.URL)
	}
	g.expectTotals(t, 4, 1_000_000, 10_000, 50_000)
	account.expectLeft(t, g.Bed, "0.94 USDC")
}

func TestPostgresGateSessionEndsAtAnotherNode(t *testing.T) {
	g := newMCPGate(t, nil)
	shop := testbed.Shop("public_url http://shop.localhost\n" + mcpGateShop)
	g.Reload(shop)
	other := g.NewCaddy()
	other.Start(shop)
	g.open()
	g.expectRunIsPaid(t, "other", g.paid(t, g.tool("other"), g.Wallet.X402), other.URL)
	g.expectTotals(t, 1, 10_000)
}

func TestMCPGateStartsNoRunInASessionThatIsEnding(t *testing.T) {
	g := newMCPGate(t, nil)
	paid, before := g.paid(t, g.tool("other"), g.Wallet.X402), g.Backend.Count()
	hold, release := fault.Hold()
	defer release()
	g.Backend.Once(hold)
	ended := g.Begin(g.bodiless(http.MethodDelete))
	g.Eventually("the DELETE to arrive", func() bool { return g.Backend.Count() > before })
	g.Expect(g.Send(paid).Unwrapped(), 502, "backend_failed")
	release()
	g.Expect(ended(), 204, "")
	g.expectTotals(t, 0)
}

func TestMCPGateSessionBelongsToItsOpener(t *testing.T) {
	g := newMCPGate(t, nil)
	as := func(key string, call buyer.Request) *buyer.Response { return g.Send(call.WithHeader("X-Api-Key", key)) }
	hello := as("alice", g.rpc("initialize", `{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"t"}}`))
	g.session = hello.Header.Get("Mcp-Session-Id")
	g.Restart()

	before := g.Backend.Count()
	for _, call := range []buyer.Request{g.tool("status"), g.tool("other"), g.bodiless("GET"), g.bodiless("DELETE")} {
		if res := as("bob", call); res.Status != 404 || g.Backend.Count() != before {
			t.Errorf("another caller's %s got %s", call.Method, res)
		}
	}
	g.Expect(as("alice", g.rpc("ping", "").WithHeader("Cookie", "affinity=node2")), 200, "")
	g.session = g.Backend.Last().Header.Get("Mcp-Session-Id")
	if res := as("alice", g.rpc("ping", "")); res.Status != 404 {
		t.Errorf("the server's own id got %s", res)
	}
}
