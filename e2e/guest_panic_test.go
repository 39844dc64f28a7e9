package e2e

import (
	"net/http"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
)

func init() { caddy.RegisterModule(clumsyGuest{}) }

// clumsyGuest panics whenever it observes a sale, and at POST /clumsy once it has made one.
type clumsyGuest struct{}

func (clumsyGuest) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.agent_commerce.services.clumsy", New: func() caddy.Module { return new(clumsyGuest) }}
}

func (clumsyGuest) UnmarshalCaddyfile(*caddyfile.Dispenser) error { return nil }

func (clumsyGuest) Observe(*pipeline.Report) { panic("observing") }

func (clumsyGuest) Mount(p *pipeline.Pipeline) error {
	sell := func(_ http.ResponseWriter, caller *pipeline.Caller) {
		p.Call(&pipeline.Request{
			Capability: p.Capability("order"), Channel: "http", Caller: caller, Carrier: pipeline.Headers,
			Input: pipeline.JSONInput([]byte(`{}`)), Wire: pipeline.Wire{Header: caller.HTTP.Header},
		})
		panic("answering")
	}
	return p.Handle(pipeline.Endpoint{Route: route.MustParse(http.MethodPost, "/clumsy"), Serve: sell})
}

func TestAGuestsPanicLeavesNoSaleOpen(t *testing.T) {
	bed := x402Shop(t, "clumsy\n"+purchasesShop)
	call := bed.Post("/order", `{}`)
	served := bed.Buy(call, bed.Wallet.X402)
	if delivery := bed.Receipt(served).Get("delivery.status"); delivery != "delivered" {
		t.Errorf("after an observer's panic, the sale is %s", delivery)
	}

	proof := bed.Prove(call, bed.Wallet.X402)
	if res, err := bed.Post("/clumsy", `{}`).With(proof).Send(t.Context()); err == nil && res.Status == http.StatusOK {
		t.Fatalf("want no answer, got %s", res)
	}
	if owed := operatorList(t, bed.Caddy, "--owed"); len(owed) != 1 {
		t.Errorf("after an adapter's panic, these are owed: %q", owed)
	}
	bed.ExpectTotals(2, 2)
	bed.Stop() // which waits for the journal to close
}
