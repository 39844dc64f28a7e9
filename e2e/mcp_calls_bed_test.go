package e2e

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

// The ways in which a callShop can serve its tool.
const (
	ownTool       = "own tool"
	statefulGate  = "gate with sessions"
	statelessGate = "gate without sessions"
)

const workOutput = `{"type":"object","required":["run"],"properties":{"run":{"type":"integer"}}}`

// callShop sells the tool "work" for 0.01 USDC. Its result is the number of its run.
type callShop struct {
	*testbed.Bed
	t       *testing.T
	config  string
	payer   string
	account creditAccount
	server  *sdk.Server

	runs atomic.Int64
	// held, unless nil, keeps runs from finishing until it is closed.
	held atomic.Pointer[chan struct{}]
	// misfit makes results break the output schema.
	misfit atomic.Bool
}

// newCallShop takes a payer of clients/mcp-session.mjs.
func newCallShop(t *testing.T, kind, payer string) *callShop {
	t.Helper()
	s := &callShop{Bed: testbed.New(t), t: t, payer: payer}
	var adapter, capability string
	if payer == "x402" {
		adapter = "unpaid http402\n"
	}
	if kind == ownTool {
		capability = "capability work {\nroute POST /work\nprice 0.01 USDC\nexpose mcp\noutput `" + workOutput + "`\n}"
		s.Backend.Handle(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, s.work())
		})
	} else {
		adapter += "gate {\nprice 0.01 USDC\n}\n"
		s.serveMCP(kind)
	}
	s.config = testbed.Shop(fmt.Sprintf(`{$RAIL_X402}
		rail mpp
		rail credit {
			pack starter 1.00 USDC
		}
		public_url http://shop.localhost
		flow authorization
		timeout 5m
		adapter mcp {
			%s
		}
		%s`, adapter, capability))
	s.Start(s.config)
	if payer == "credit" {
		s.account = buyCredit(s.Bed, s.Wallet.X402)
	}
	return s
}

func (s *callShop) serveMCP(kind string) {
	options := &sdk.ServerOptions{}
	if kind == statelessGate {
		options.GetSessionID = func() string { return "" }
	}
	s.server = sdk.NewServer(&sdk.Implementation{Name: "merchant", Version: "1"}, options)
	tool := &sdk.Tool{Name: "work", InputSchema: buyer.JSON(`{"type":"object"}`), OutputSchema: buyer.JSON(workOutput)}
	s.server.AddTool(tool, func(context.Context, *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		result := s.work()
		content := []sdk.Content{&sdk.TextContent{Text: result}}
		return &sdk.CallToolResult{Content: content, StructuredContent: json.RawMessage(result)}, nil
	})
	transport := &sdk.StreamableHTTPOptions{Stateless: kind == statelessGate}
	s.Backend.Handle(sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return s.server }, transport).ServeHTTP)
}

// addTool gives the gated server another tool.
func (s *callShop) addTool(name string, work func(context.Context, *sdk.CallToolRequest) error) {
	tool := &sdk.Tool{Name: name, InputSchema: buyer.JSON(`{"type":"object"}`)}
	s.server.AddTool(tool, func(ctx context.Context, req *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		s.runs.Add(1)
		if err := work(ctx, req); err != nil {
			return &sdk.CallToolResult{IsError: true, Content: []sdk.Content{&sdk.TextContent{Text: err.Error()}}}, nil
		}
		return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: "done"}}}, nil
	})
}

func (s *callShop) work() string {
	run := s.runs.Add(1)
	s.waitIfHeld()
	if s.misfit.Load() {
		return `{"run":null}`
	}
	return runResult(run)
}

func runResult(run int64) string { return fmt.Sprintf(`{"run":%d}`, run) }

func (s *callShop) waitIfHeld() {
	if held := s.held.Load(); held != nil {
		<-*held
	}
}

func (s *callShop) hold() (release func()) {
	held := make(chan struct{})
	s.held.Store(&held)
	release = sync.OnceFunc(func() { close(held) })
	s.t.Cleanup(release)
	return release
}

func (s *callShop) awaitRuns(runs int64) {
	s.t.Helper()
	s.Eventually("the tool to run", func() bool { return s.runs.Load() >= runs })
}

// expectTotals checks how often a tool has run, and how often the payer has been charged.
func (s *callShop) expectTotals(runs int64, charges int) {
	s.t.Helper()
	if got := s.runs.Load(); got != runs {
		s.t.Fatalf("the tool ran %d times, want %d", got, runs)
	}
	if s.payer == "credit" {
		left := 100 - charges
		s.account.expectLeft(s.t, s.Bed, fmt.Sprintf("%d.%02d USDC", left/100, left%100))
	} else if got := len(s.Transfers()); got != charges {
		s.t.Fatalf("the buyer paid %d times, want %d", got, charges)
	}
}

// sdkClient is clients/mcp-session.mjs, which takes seconds to start and so serves one shop after another.
type sdkClient struct {
	t      *testing.T
	input  io.Writer
	output *bufio.Scanner
	// unread are the events that came while another was being waited for.
	unread []sdkEvent
}

type sdkCommand struct {
	Do         string `json:"do"`
	URL        string `json:"url,omitempty"`
	OtherNode  string `json:"otherNode,omitempty"`
	Payer      string `json:"payer,omitempty"`
	PrivateKey string `json:"privateKey,omitempty"`
	Token      string `json:"token,omitempty"`
	Tool       string `json:"tool,omitempty"`
	// Timeout is in milliseconds.
	Timeout  int  `json:"timeout,omitempty"`
	Progress bool `json:"progress,omitempty"`
}

type sdkEvent struct{ Event, Text string }

func startSDKClient(t *testing.T) *sdkClient {
	t.Helper()
	input, output := startNode(t, "clients/mcp-session.mjs")
	return &sdkClient{t: t, input: input, output: output}
}

// connect begins a session. Cancellations go to otherNode, unless that is empty.
func (c *sdkClient) connect(s *callShop, otherNode string) {
	s.t.Helper()
	c.t = s.t
	c.send(sdkCommand{
		Do: "connect", URL: s.URL + "/mcp", OtherNode: otherNode,
		Payer: s.payer, PrivateKey: s.Wallet.PrivateKey(), Token: s.account.token,
	})
	c.await("connected")
	c.unread = nil
}

func (c *sdkClient) send(command sdkCommand) {
	c.t.Helper()
	if err := json.NewEncoder(c.input).Encode(command); err != nil {
		c.t.Fatal(err)
	}
}

func (c *sdkClient) do(command string) { c.send(sdkCommand{Do: command}) }
func (c *sdkClient) call(tool string)  { c.send(sdkCommand{Do: "call", Tool: tool}) }

// await returns the earliest unread event of one of these kinds.
func (c *sdkClient) await(kinds ...string) sdkEvent {
	c.t.Helper()
	for {
		if i := slices.IndexFunc(c.unread, func(e sdkEvent) bool { return slices.Contains(kinds, e.Event) }); i >= 0 {
			event := c.unread[i]
			c.unread = slices.Delete(c.unread, i, i+1)
			return event
		}
		var event sdkEvent
		if !c.output.Scan() || json.Unmarshal(c.output.Bytes(), &event) != nil {
			c.t.Fatalf("the client ended before %q, after %v", kinds, c.unread)
		}
		c.unread = append(c.unread, event)
	}
}

// expect checks the next event of a kind, or the end of a call if that comes first.
func (c *sdkClient) expect(kind, text string) {
	c.t.Helper()
	if got := c.await(kind, "result", "failed", "thrown"); got.Event != kind || !strings.Contains(got.Text, text) {
		c.t.Fatalf("the client got %v, want %s with %q", got, kind, text)
	}
}

// collect returns a call's result. Like a model, it calls again when it is told to.
func (c *sdkClient) collect(tool string) string {
	c.t.Helper()
	for {
		got := c.await("result", "failed", "thrown")
		if got.Event == "result" {
			return got.Text
		}
		if !strings.Contains(got.Text, "being processed") {
			c.t.Fatalf("the client got %v", got)
		}
		c.call(tool)
	}
}

func (c *sdkClient) expectRun(run int64) {
	c.t.Helper()
	if got := c.collect("work"); got != runResult(run) {
		c.t.Fatalf("the client got %s, want the result of run %d", got, run)
	}
}
