package buyer

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/token"
)

type x402Offer struct {
	Scheme   string         `json:"scheme"`
	Network  string         `json:"network"`
	Amount   int64          `json:"amount,string"`
	AmountV1 int64          `json:"maxAmountRequired,string"`
	Asset    common.Address `json:"asset"`
	PayTo    common.Address `json:"payTo"`
	Timeout  int64          `json:"maxTimeoutSeconds"`
	Extra    struct {
		Name           string         `json:"name"`
		Version        string         `json:"version"`
		TransferMethod string         `json:"assetTransferMethod"`
		Facilitator    common.Address `json:"facilitatorAddress"`
	} `json:"extra"`
}

func (o x402Offer) domain() token.Domain {
	return token.Domain{Name: o.Extra.Name, Version: o.Extra.Version, ChainID: token.ChainID, Contract: o.Asset}
}

type x402Challenge struct {
	Version    int    `json:"x402Version"`
	Accepts    []JSON `json:"accepts"`
	Resource   JSON   `json:"resource"`
	Extensions JSON   `json:"extensions"`
}

type x402Payment struct {
	Version    int    `json:"x402Version"`
	Scheme     string `json:"scheme,omitempty"`
	Network    string `json:"network,omitempty"`
	Accepted   JSON   `json:"accepted,omitempty"`
	Payload    any    `json:"payload"`
	Resource   JSON   `json:"resource,omitempty"`
	Extensions JSON   `json:"extensions,omitempty"`
}

// X402 pays the x402 version 2 challenge in an answer's header.
func (w Wallet) X402(challenge *Response) (Proof, error) {
	required := challenge.Decoded("Payment-Required")
	if required.Get("x402Version") != "2" {
		return Proof{}, fmt.Errorf("no x402 version 2 challenge in the answer: %s", challenge)
	}
	return w.SignX402(required)
}

// X402V1 pays the x402 version 1 challenge in an answer's body.
func (w Wallet) X402V1(challenge *Response) (Proof, error) {
	if challenge.Body.Get("x402Version") != "1" {
		return Proof{}, fmt.Errorf("no x402 version 1 challenge in the answer: %s", challenge)
	}
	return w.SignX402(challenge.Body)
}

// SignX402 pays a PaymentRequired object of either version, however it arrived.
// It takes the first exact offer by EIP-3009 on the sandbox's network.
func (w Wallet) SignX402(required JSON) (Proof, error) {
	var challenge x402Challenge
	if err := json.Unmarshal(required, &challenge); err != nil {
		return Proof{}, fmt.Errorf("reading the x402 challenge: %w", err)
	}
	for _, accepted := range challenge.Accepts {
		var offer x402Offer
		if json.Unmarshal(accepted, &offer) != nil || offer.Scheme != "exact" || offer.isPermit2() {
			continue
		}
		switch {
		case challenge.Version == 2 && offer.Network == token.Network:
			return Proof{Header: "Payment-Signature", JSON: toJSON(x402Payment{
				Version: 2, Accepted: accepted, Payload: w.authorize(offer, offer.Amount),
				Resource: challenge.Resource, Extensions: challenge.Extensions,
			})}, nil
		case challenge.Version == 1 && offer.Network == token.NetworkV1:
			return Proof{Header: "X-Payment", JSON: toJSON(x402Payment{
				Version: 1, Scheme: offer.Scheme, Network: offer.Network, Payload: w.authorize(offer, offer.AmountV1),
			})}, nil
		}
	}
	return Proof{}, fmt.Errorf("no exact offer on %s in the x402 challenge: %s", token.NetworkV1, required)
}

func (w Wallet) authorize(offer x402Offer, amount int64) token.Signed {
	now := time.Now().Unix()
	a := token.Authorization{To: offer.PayTo, Value: amount, ValidAfter: now - 600, ValidBefore: now + offer.Timeout}
	_, _ = rand.Read(a.Nonce[:])
	return w.sign(a, offer.domain())
}
