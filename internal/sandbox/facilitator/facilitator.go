// Package facilitator is an x402 facilitator, versions 1 and 2, for the exact
// and upto schemes on the sandbox chain. The contracts judge every signature.
package facilitator

import (
	"errors"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/chain"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/loopback"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/solana"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/token"
)

// Facilitator is a running facilitator.
type Facilitator struct {
	*loopback.Server

	// Each endpoint counts and keeps its requests, and takes faults.
	Supported, Verify, Settle fault.Point

	Solana *Solana

	chain    *chain.Chain
	bearer   atomic.Pointer[string]
	provider atomic.Pointer[Provider]
	noUpto   atomic.Bool
	pending  sync.Map // signature → *chain.Tx, for those reported as pending
}

// Start serves a facilitator on a port, or on a free one if that is 0.
func Start(c *chain.Chain, port int) (_ *Facilitator, err error) {
	f := &Facilitator{chain: c, Solana: newSolana()}
	mux := http.NewServeMux()
	mux.Handle("GET /supported", f.Supported.Wrap(f.authenticated(f.supported)))
	mux.Handle("POST /verify", f.Verify.Wrap(f.authenticated(f.Solana.or(f.verify))))
	mux.Handle("POST /settle", f.Settle.Wrap(f.authenticated(f.Solana.or(f.settle))))
	f.Server, err = loopback.Serve(port, mux)
	return f, err
}

// RequireBearer makes every endpoint answer 401 without this bearer token.
func (f *Facilitator) RequireBearer(secret string) { f.bearer.Store(&secret) }

func (f *Facilitator) authenticated(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if secret := f.bearer.Load(); secret != nil && r.Header.Get("Authorization") != "Bearer "+*secret {
			http.Error(w, "Unauthorized", http.StatusUnauthorized)
			return
		}
		if provider := f.provider.Load(); provider != nil {
			(*provider).serve(w, r, next)
			return
		}
		next(w, r)
	}
}

func (f *Facilitator) supported(w http.ResponseWriter, _ *http.Request) {
	type versioned struct {
		Version int `json:"x402Version"`
		kind
		Extra any `json:"extra,omitempty"`
	}
	kinds := []versioned{
		{Version: 2, kind: kind{"exact", token.Network}},
		{Version: 1, kind: kind{"exact", token.NetworkV1}},
		{Version: 2, kind: kind{"exact", solana.Network}, Extra: f.Solana.extra()},
	}
	if !f.noUpto.Load() {
		extra := map[string]string{"facilitatorAddress": f.chain.Relayer().Hex()}
		kinds = append(kinds, versioned{Version: 2, kind: kind{"upto", token.Network}, Extra: extra})
	}
	loopback.WriteJSON(w, http.StatusOK, struct {
		Kinds      []versioned         `json:"kinds"`
		Extensions []string            `json:"extensions"`
		Signers    map[string][]string `json:"signers"`
	}{
		Kinds:      kinds,
		Extensions: []string{permitExtension, approvalExtension},
		Signers:    map[string][]string{"eip155:*": {f.chain.Relayer().Hex()}, "solana:*": f.Solana.signers()},
	})
}

type verdict struct {
	Valid  bool   `json:"isValid"`
	Reason string `json:"invalidReason,omitempty"`
	Payer  string `json:"payer,omitempty"`
}

type settlement struct {
	Success     bool   `json:"success"`
	Reason      string `json:"errorReason,omitempty"`
	Transaction string `json:"transaction"`
	Network     string `json:"network"`
	Payer       string `json:"payer,omitempty"`
	Amount      string `json:"amount,omitempty"`
}

func (f *Facilitator) verify(w http.ResponseWriter, r *http.Request) {
	p, err := readPayment(r)
	if err != nil {
		loopback.WriteJSON(w, http.StatusBadRequest, verdict{Reason: "invalid_payload"})
		return
	}
	reason := f.objection(p)
	loopback.WriteJSON(w, http.StatusOK, verdict{Valid: reason == "", Reason: reason, Payer: p.payer()})
}

func (f *Facilitator) settle(w http.ResponseWriter, r *http.Request) {
	p, err := readPayment(r)
	if err != nil {
		loopback.WriteJSON(w, http.StatusBadRequest, settlement{Reason: "invalid_payload"})
		return
	}
	tx, reason := f.broadcast(p)
	switch {
	case tx == nil:
		loopback.WriteJSON(w, http.StatusOK, p.settlement("", reason))
		return
	case r.Context().Value(impatient{}) != nil:
		f.pending.Store(p.signature(), tx)
		reason = "settlement_pending"
	default:
		if err := tx.Wait(); errors.Is(err, chain.ErrReverted) {
			reason = "invalid_exact_evm_transaction_failed"
		} else if err != nil {
			reason = "invalid_exact_evm_failed_to_get_receipt"
		}
	}
	loopback.WriteJSON(w, http.StatusOK, p.settlement(tx.Hash.Hex(), reason))
}

// broadcast returns the payment's transaction, or the reason why there is none.
// Like real facilitators, it remembers only the transactions that it called pending.
func (f *Facilitator) broadcast(p payment) (*chain.Tx, string) {
	if earlier, ok := f.pending.LoadAndDelete(p.signature()); ok {
		return earlier.(*chain.Tx), ""
	}
	if signed, ok := p.permit2(); ok {
		return f.broadcastPermit2(p, signed)
	}
	if reason := f.objection(p); reason != "" {
		return nil, reason
	}
	tx, err := f.chain.Relay(p.Payload.Signed.Call())
	if err != nil {
		return nil, "invalid_exact_evm_failed_to_execute_transfer"
	}
	return tx, ""
}
