// Package routes gives the official x402 Go facilitator the HTTP routes that the SDK leaves to its host.
package routes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"time"

	x402 "github.com/x402-foundation/x402/go/v2"
)

// Serve serves a facilitator on a loopback port, which it prints.
func Serve(facilitator *x402.X402Facilitator) error {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /supported", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, facilitator.GetSupported())
	})
	mux.Handle("POST /verify", step(func(ctx context.Context, payload, requirements []byte) (any, error) {
		verdict, err := facilitator.Verify(ctx, payload, requirements)
		if no, ok := errors.AsType[*x402.VerifyError](err); ok {
			return x402.VerifyResponse{InvalidReason: no.InvalidReason, Payer: no.Payer}, nil
		}
		return verdict, err
	}))
	mux.Handle("POST /settle", step(func(ctx context.Context, payload, requirements []byte) (any, error) {
		settlement, err := facilitator.Settle(ctx, payload, requirements)
		if no, ok := errors.AsType[*x402.SettleError](err); ok {
			return x402.SettleResponse{ErrorReason: no.ErrorReason, Payer: no.Payer, Network: no.Network, Transaction: no.Transaction}, nil
		}
		return settlement, err
	}))

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Printf("http://%s\n", listener.Addr())
	return (&http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}).Serve(listener)
}

// step is /verify or /settle, which take the same request.
type step func(ctx context.Context, payload, requirements []byte) (any, error)

func (s step) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Payload      json.RawMessage `json:"paymentPayload"`
		Requirements json.RawMessage `json:"paymentRequirements"`
	}
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	result, err := s(r.Context(), request.Payload, request.Requirements)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	reply(w, result)
}

func reply(w http.ResponseWriter, result any) {
	w.Header().Set("Content-Type", "application/json")
	if err := json.NewEncoder(w).Encode(result); err != nil {
		log.Print(err)
	}
}
