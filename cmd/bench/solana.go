package main

import (
	"bytes"
	"crypto/sha512"
	"fmt"
	"net/http"

	"github.com/mr-tron/base58"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/solana"
)

// solanaPath is where the facilitator's server settles on Solana.
const solanaPath = "/solana"

var (
	// solanaLedger only tells buyers the mint and a blockhash.
	solanaLedger   = solana.NewLedger()
	solanaFeePayer = solana.NewKeypair().Address
)

// solanaRow is compared with the EVM call that has its flow, upfront.
var solanaRow = row{
	name: "solana", path: "/paid", pay: onSolana, want: sold, versus: "mpp",
	gateway: shopWith(fmt.Sprintf("rail x402 {\nnetwork solana-devnet\npay_to %s\nfacilitator $FACILITATOR%s\n}",
		solana.ExampleMerchant, solanaPath), ""),
}

func onSolana(w buyer.Wallet, call buyer.Request, challenge *buyer.Response) (buyer.Request, error) {
	proof, err := w.OnSolana(solanaLedger).X402(challenge)
	return call.With(proof), err
}

// solanaFacilitator accepts every transaction once, and gives it a signature of the real length.
func (s *services) solanaFacilitator(w http.ResponseWriter, r *http.Request, body []byte) {
	_, rest, found := bytes.Cut(body, []byte(`"transaction":"`))
	transaction, _, _ := bytes.Cut(rest, []byte(`"`))
	switch r.URL.Path {
	case solanaPath + "/supported":
		_, _ = fmt.Fprintf(w, `{"kinds":[{"x402Version":2,"scheme":"exact","network":%q,"extra":{"feePayer":%q}}]}`,
			solana.Network, solanaFeePayer)
	case solanaPath + "/verify":
		_, _ = fmt.Fprintf(w, `{"isValid":%t}`, found)
	default:
		id := sha512.Sum512(transaction)
		if _, again := s.spent.LoadOrStore(id, true); again || !found {
			http.Error(w, "this transaction is empty, or was settled before", http.StatusInternalServerError)
			return
		}
		s.settlements.Add(1)
		_, _ = fmt.Fprintf(w, `{"success":true,"transaction":%q,"network":%q}`, base58.Encode(id[:]), solana.Network)
	}
}
