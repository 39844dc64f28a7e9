// Command facilitator serves the official x402 Go facilitator on a loopback
// port, which it prints. The SDK holds all the payment logic; it leaves the
// HTTP routes and the connection to the chain to its host.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"time"

	x402 "github.com/x402-foundation/x402/go/v2"
	exact "github.com/x402-foundation/x402/go/v2/mechanisms/evm/exact/facilitator"
)

func main() {
	rpc := flag.String("rpc", "", "JSON-RPC URL of the chain")
	flag.Parse()
	chain, err := dial(*rpc, os.Getenv("PRIVATE_KEY"))
	if err != nil {
		log.Fatal(err)
	}
	network := x402.Network("eip155:" + chain.id.String())
	facilitator := x402.Newx402Facilitator().Register([]x402.Network{network}, exact.NewExactEvmScheme(chain, nil))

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
		log.Fatal(err)
	}
	fmt.Printf("http://%s\n", listener.Addr())
	log.Fatal((&http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}).Serve(listener))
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
