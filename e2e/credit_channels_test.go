package e2e

import (
	"errors"
	"net/http"
	"strings"
	"sync"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddyagentcommerce/caddy-agent-commerce/examples/store/shop"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// creditRail joins the suite with one pack for each bed, and counts charges by what is left of it.
func creditRail() suiteRail {
	const pack, price = 5 * money.Unit, 8 * money.Unit / 100
	var accounts sync.Map
	account := func(bed *testbed.Bed) creditAccount {
		if _, bought := accounts.Load(bed); !bought {
			accounts.Store(bed, buyCredit(bed, bed.Wallet.X402))
		}
		found, _ := accounts.Load(bed)
		return found.(creditAccount)
	}
	return suiteRail{
		name: "credit", config: "{$RAIL_X402}\nrail credit {\npack starter " + pack.String() + " USDC\n}", prepaid: true,
		pay: func(bed *testbed.Bed, unpaid suiteAnswer) (buyer.Proof, error) {
			if !strings.Contains(unpaid.Text, "credit.starter") {
				return buyer.Proof{}, errors.New("no pack is named in " + unpaid.Text)
			}
			return buyer.Credit(account(bed).token), nil
		},
		payBadly: func(*testbed.Bed, suiteAnswer) (buyer.Proof, error) { return buyer.Credit("agc_credit_unknown"), nil },
		charges: func(bed *testbed.Bed) int {
			left, _ := money.ParseAmount(bed.Send(account(bed).pays(bed.Get(creditPath))).Body.Get("balance"))
			return int((pack - left) / price)
		},
	}
}

// bearerTransport is an MCP client's one configured header.
type bearerTransport string

func (token bearerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+string(token))
	return http.DefaultTransport.RoundTrip(r)
}

// connectWithCredit returns the official MCP client, which knows nothing of payment.
func connectWithCredit(t *testing.T, bed *testbed.Bed, token string) *sdk.ClientSession {
	t.Helper()
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test", Version: "1"}, nil).Connect(t.Context(),
		&sdk.StreamableClientTransport{Endpoint: bed.URL + "/mcp", HTTPClient: &http.Client{Transport: bearerTransport(token)}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = session.Close() })
	return session
}

func TestCreditAndGrantsOverMCP(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(withAccessLog(testbed.Shop("expose mcp\n" + creditSite + `
		capability start {
			route POST /jobs
			price 0.10 USD
			grant 1h
		}
		capability poll {
			route GET /jobs/{id}
			price granted
		}`)))
	pack, err := mcpCall(bed, "credit_starter", "").BuyTool(t.Context(), bed.Card.MPP)
	if err != nil {
		t.Fatal(err)
	}
	token := pack.Body.Get("token")

	result, err := connectWithCredit(t, bed, token).CallTool(t.Context(), &sdk.CallToolParams{Name: "lookup"})
	if err != nil || result.IsError {
		t.Fatalf("a client with one header got %+v, %v", result, err)
	}
	call := func(tool, arguments, key, token string) buyer.JSON {
		return bed.Send(mcpCall(bed, tool, arguments).WithMeta("agent-commerce/"+key, token)).Body.At("result")
	}
	mcpExpect(t, call("lookup", "", "credit", token), "isError", "", "_meta.agent-commerce/credit-balance.balance", "0.98")
	mcpExpect(t, call("credit_balance", "", "credit", token), "structuredContent.balance", "0.98", "structuredContent.currency", "USD")

	bed.Backend.Handle(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			w.Header().Set("Location", "/jobs/7")
			w.WriteHeader(http.StatusAccepted)
		}
	})
	started := call("start", "", "credit", token)
	mcpExpect(t, started, "_meta.agent-commerce/grant-terms.location", "/jobs/7")
	grant := started.Get("_meta.agent-commerce/grant")
	mcpExpect(t, call("poll", `{"id":"7"}`, "grant", grant), "isError", "")
	mcpExpect(t, call("poll", `{"id":"8"}`, "grant", grant), "structuredContent.code", "authorization_invalid")
	bed.ExpectTotals(4, 1)

	bed.Stop()
	expectTokenUnseen(t, bed, token)
	expectTokenUnseen(t, bed, grant)
}

func TestCreditByCardInTheStore(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.CopyExamples()
	bed.Backend.Handle(shop.New(shop.SandboxKey).ServeHTTP)
	bed.Setenv("STORE", bed.Backend.Addr)
	bed.Start(exampleText(t, "examples/store/Caddyfile"))

	account := buyCredit(bed, bed.Card.MPP)
	session := connectWithCredit(t, bed, account.token)
	for _, call := range []struct{ tool, arguments, want string }{
		{"list_products", `{}`, "Copper kettle"},
		{"search_products", `{"q":"tea"}`, "Black tea"},
		{"create_checkout", `{"meta":{"ucp-agent":{"profile":"https://agent.example/profile.json"}},"checkout":{"line_items":[{"item":{"id":"mug"},"quantity":1}]}}`, "Enamel mug"},
	} {
		result, err := session.CallTool(t.Context(), &sdk.CallToolParams{Name: call.tool, Arguments: buyer.JSON(call.arguments)})
		if err != nil {
			t.Fatal(err)
		}
		if text := result.Content[0].(*sdk.TextContent).Text; result.IsError || !strings.Contains(text, call.want) {
			t.Errorf("%s answered %s", call.tool, text)
		}
	}
	account.expectLeft(t, bed, "0.97 USD")
	bed.ExpectTotals(3, 1)
}

func TestCreditOverA2A(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(withAccessLog(testbed.Shop("expose a2a\n" + creditSite)))
	agent := bed.URL + "/a2a"
	unpaid := bed.Send(buyer.NewSkillCall(agent, "credit.starter", `{}`))
	proof, err := bed.Wallet.X402(unpaid.UnwrappedTask())
	if err != nil {
		t.Fatal(err)
	}
	token := bed.Send(buyer.NewTaskMessage(agent, unpaid.Task().Get("id")).WithMessageProof(proof)).UnwrappedTask().Body.Get("token")

	// The token comes with an unpaid task, whose input is stored, as well as with a paid one.
	bed.Send(buyer.NewSkillCall(agent, "credit.starter", `{}`).WithMessageProof(buyer.Credit(token)))
	paid := bed.Send(buyer.NewSkillCall(agent, "lookup", `{}`).WithMessageProof(buyer.Credit(token)))
	mcpExpect(t, paid.TaskMeta("agent-commerce/credit-balance"), "balance", "0.99")
	bed.Receipt(paid.UnwrappedTask()) // waits for the record of its delivery
	if later := bed.Send(buyer.NewA2A(agent, "GetTask", `{"id":"`+paid.Task().Get("id")+`"}`)); later.UnwrappedTask().Body.Get("run") != "1" {
		t.Errorf("the task lost its result: %s", later)
	}
	bed.ExpectTotals(1, 1)
	bed.Stop()
	expectTokenUnseen(t, bed, token)
}
