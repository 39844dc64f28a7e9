// Command buyer makes one purchase with the official x402 Go client. It reads
// the same JSON order, and prints the same JSON answer, as the Node clients.
package main

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"os"
	"strings"

	x402 "github.com/x402-foundation/x402/go/v2"
	x402http "github.com/x402-foundation/x402/go/v2/http"
	exact "github.com/x402-foundation/x402/go/v2/mechanisms/evm/exact/client"
	upto "github.com/x402-foundation/x402/go/v2/mechanisms/evm/upto/client"
	signers "github.com/x402-foundation/x402/go/v2/signers/evm"
)

type order struct {
	URL        string `json:"url"`
	Body       string `json:"body"`
	PrivateKey string `json:"privateKey"`
	// RPC lets the client see that it needs an allowance, and sign a gas-sponsoring extension.
	RPC string `json:"rpc"`
}

type answer struct {
	Status    int    `json:"status"`
	Body      string `json:"body"`
	Reference string `json:"reference"`
}

func main() {
	var o order
	if err := json.NewDecoder(os.Stdin).Decode(&o); err != nil {
		log.Fatal(err)
	}
	a, err := buy(o)
	if err != nil {
		log.Fatal(err)
	}
	if err := json.NewEncoder(os.Stdout).Encode(a); err != nil {
		log.Fatal(err)
	}
}

func buy(o order) (answer, error) {
	signer, err := signers.NewClientSignerFromPrivateKey(o.PrivateKey)
	if err != nil {
		return answer{}, err
	}
	client := x402.Newx402Client().
		Register("eip155:*", exact.NewExactEvmScheme(signer, &exact.ExactEvmSchemeConfig{RPCURL: o.RPC})).
		Register("eip155:*", upto.NewUptoEvmScheme(signer, &upto.UptoEvmSchemeConfig{RPCURL: o.RPC}))
	payer := x402http.NewClient(client)

	req, err := http.NewRequestWithContext(context.Background(), http.MethodPost, o.URL, strings.NewReader(o.Body))
	if err != nil {
		return answer{}, err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := x402http.WrapClient(&http.Client{}, payer).Do(req)
	if err != nil {
		return answer{}, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return answer{}, err
	}

	a := answer{Status: resp.StatusCode, Body: string(body)}
	if header := resp.Header.Get("Payment-Response"); header != "" {
		settlement, err := payer.GetPaymentSettleResponse(map[string]string{"PAYMENT-RESPONSE": header})
		if err != nil {
			return answer{}, err
		}
		a.Reference = settlement.Transaction
	}
	return a, nil
}
