// Package sandbox is a local world to sell in: a real EVM with a test token,
// an x402 facilitator and stand-ins for Stripe, Tempo and Solana, all on loopback. It shares no
// code with the plugin, which must never import it.
package sandbox

import (
	"errors"
	"net/http"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/chain"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/loopback"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/solana"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/stripe"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/tempo"
)

// Ports says where each service listens. Zero picks a free port.
type Ports struct{ API, Facilitator, RPC, Stripe, Tempo, Solana int }

// World is the services that surround a gateway. Many worlds can share a chain.
type World struct {
	Chain       *chain.Chain
	API         *loopback.Server
	Facilitator *facilitator.Facilitator
	RPC         *chain.RPC
	Stripe      *stripe.Stripe
	Tempo       *tempo.Node
	Solana      *solana.Node
}

// Start starts the services, with api as the merchant's backend.
func Start(c *chain.Chain, api http.Handler, ports Ports) (*World, error) {
	w := &World{Chain: c}
	var errs [6]error
	w.API, errs[0] = loopback.Serve(ports.API, api)
	w.Facilitator, errs[1] = facilitator.Start(c, ports.Facilitator)
	w.RPC, errs[2] = c.Serve(ports.RPC)
	w.Stripe, errs[3] = stripe.Start(ports.Stripe)
	w.Tempo, errs[4] = tempo.Start(ports.Tempo)
	w.Solana, errs[5] = w.Facilitator.Solana.Ledger.Serve(ports.Solana)
	if err := errors.Join(errs[:]...); err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

// Env returns the variables by which Caddyfile.example and the other examples find the services.
func (w *World) Env() map[string]string {
	return map[string]string{
		"BACKEND":           w.API.Addr,
		"FACILITATOR":       w.Facilitator.URL,
		"RPC":               w.RPC.URL,
		"STRIPE_API":        w.Stripe.URL,
		"STRIPE_PROFILE":    stripe.Profile,
		"STRIPE_SECRET_KEY": stripe.SecretKey,
		"SOLANA_RPC":        w.Solana.URL,
		"TEMPO_RPC":         w.Tempo.URL,
	}
}

// Close stops the services, and leaves the chain running.
func (w *World) Close() {
	servers := []*loopback.Server{w.API, w.Facilitator.Server, w.RPC.Server, w.Stripe.Server, w.Tempo.Server, w.Solana.Server}
	for _, server := range servers {
		if server != nil {
			server.Close()
		}
	}
}
