package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/token"
)

// The backend's answer is 1 KB of JSON. Its filler survives any envelope that a gateway puts round it.
var (
	filler = strings.Repeat("0123456789", 100)
	result = `{"ok":true,"report":"` + filler + `"}`
)

// services is a backend and a facilitator that answer at once, but for the given times, and count.
type services struct {
	verifyTime, settleTime time.Duration
	runs, settlements      atomic.Int64
	spent                  sync.Map // of nonces
	events                 atomic.Int64
	announced              sync.Map // of webhooks' ids
}

func (s *services) backend(w http.ResponseWriter, r *http.Request) {
	s.runs.Add(1)
	if r.URL.Path == chatPath {
		serveModel(w, r)
		return
	}
	_, _ = io.Copy(io.Discard, r.Body)
	w.Header().Set("Content-Type", "application/json")
	if r.URL.Path == mcpServerPath {
		_, _ = io.WriteString(w, mcpResponse)
		return
	}
	_, _ = io.WriteString(w, result)
}

// facilitator accepts every authorization once. It checks no signature: that work is not a gateway's.
func (s *services) facilitator(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // a cut body has no nonce
	payer, nonce := member(body, "from"), member(body, "nonce")
	if nonce == "" { // Permit2's is a decimal, so the start of its signature stands in
		nonce = fmt.Sprintf("%.66s", member(body, "signature"))
	}
	w.Header().Set("Content-Type", "application/json")
	switch r.URL.Path {
	case tempoPath:
		s.tempoNode(w, body)
	case solanaPath + "/supported", solanaPath + "/verify", solanaPath + "/settle":
		s.solanaFacilitator(w, r, body)
	case "/supported":
		_, _ = fmt.Fprintf(w, `{"kinds":[{"x402Version":2,"scheme":"exact","network":%[1]q},`+
			`{"x402Version":2,"scheme":"upto","network":%[1]q,"extra":{"facilitatorAddress":"0x%040[2]d"}}],`+
			`"extensions":[],"signers":{}}`, token.Network, 1)
	case "/verify":
		time.Sleep(s.verifyTime)
		_, _ = fmt.Fprintf(w, `{"isValid":%t,"payer":%q}`, nonce != "", payer)
	case "/settle":
		if nonce == "" { // doctor's check of the credentials
			http.Error(w, "the payment is empty", http.StatusBadRequest)
			return
		}
		if _, again := s.spent.LoadOrStore(nonce, true); again {
			http.Error(w, "this authorization was settled before", http.StatusInternalServerError)
			return
		}
		time.Sleep(s.settleTime)
		s.settlements.Add(1)
		_, _ = fmt.Fprintf(w, `{"success":true,"payer":%q,"transaction":%q,"network":%q}`, payer, nonce, token.Network)
	default:
		http.NotFound(w, r)
	}
}

// awaitSettlements gives a gateway that answers before it settles some time to catch up.
func (s *services) awaitSettlements(count int64) {
	deadline := time.Now().Add(30 * time.Second)
	for s.settlements.Load() < count && time.Now().Before(deadline) {
		time.Sleep(10 * time.Millisecond)
	}
}

// member finds a hexadecimal member of compact JSON without decoding it, which would make the facilitator the bottleneck.
func member(document []byte, name string) string {
	_, rest, found := bytes.Cut(document, []byte(`"`+name+`":"0x`))
	if !found {
		return ""
	}
	digits, _, _ := bytes.Cut(rest, []byte(`"`))
	return "0x" + string(digits)
}
