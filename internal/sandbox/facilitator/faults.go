package facilitator

import (
	"context"
	"net/http"

	"github.com/ethereum/go-ethereum/crypto"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/loopback"
)

// These faults speak x402. Package fault has those of any HTTP service.

// Refuse turns a payment down, at /verify or /settle, for a reason such as "insufficient_funds".
func Refuse(reason string) fault.Fault {
	return func(w http.ResponseWriter, r *http.Request, _ http.HandlerFunc) {
		p, _ := readPayment(r) // refused whatever it says
		p.reject(w, r, http.StatusOK, reason)
	}
}

type impatient struct{}

// Pending sends the transaction and answers settlement_pending with its hash.
// The same request again reports that transaction's outcome.
func Pending(w http.ResponseWriter, r *http.Request, work http.HandlerFunc) {
	work(w, r.WithContext(context.WithValue(r.Context(), impatient{}, true)))
}

// Lie approves a payment unchecked: at /settle, with a transaction that does not exist.
func Lie(w http.ResponseWriter, r *http.Request, _ http.HandlerFunc) {
	p, _ := readPayment(r) // approved whatever it says
	if r.URL.Path == "/verify" {
		loopback.WriteJSON(w, http.StatusOK, verdict{Valid: true, Payer: p.payer()})
		return
	}
	loopback.WriteJSON(w, http.StatusOK, p.settlement(crypto.Keccak256Hash(p.Payload.Signed.Signature).Hex(), ""))
}
