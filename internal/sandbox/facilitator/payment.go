package facilitator

import (
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/permit2"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/token"
)

// minLifetime is how long an authorization must still last, so that its transaction can be mined.
const minLifetime = 6 * time.Second

// payment is the body of /verify and /settle, in either version.
type payment struct {
	Version int `json:"x402Version"`
	Payload struct {
		Version  int  `json:"x402Version"`
		Accepted kind `json:"accepted"` // version 2
		kind          // version 1
		Signed   struct {
			token.Signed
			Permit2 *permit2.Authorization `json:"permit2Authorization"`
		} `json:"payload"`
		Extensions sponsoring `json:"extensions"`
		Resource   struct {
			Description string `json:"description"`
		} `json:"resource"`
	} `json:"paymentPayload"`
	Terms struct {
		kind
		Amount   string         `json:"amount"`            // version 2
		AmountV1 string         `json:"maxAmountRequired"` // version 1
		Asset    common.Address `json:"asset"`
		PayTo    common.Address `json:"payTo"`
		Timeout  int64          `json:"maxTimeoutSeconds"`
		Extra    struct {
			Name    string `json:"name"`
			Version string `json:"version"`
		} `json:"extra"`
	} `json:"paymentRequirements"`
}

type kind struct {
	Scheme  string `json:"scheme"`
	Network string `json:"network"`
}

func readPayment(r *http.Request) (p payment, err error) {
	err = json.NewDecoder(r.Body).Decode(&p)
	return p, err
}

func (p payment) payer() string {
	if signed, ok := p.permit2(); ok {
		return signed.Authorization.From.Hex()
	}
	return p.Payload.Signed.Authorization.From.Hex()
}

// signature tells one payment from another.
func (p payment) signature() string { return string(p.Payload.Signed.Signature) }

func (p payment) settlement(transaction, reason string) settlement {
	s := settlement{Success: reason == "", Reason: reason, Transaction: transaction, Network: p.Terms.Network, Payer: p.payer()}
	if s.Success && p.Terms.Scheme == "upto" {
		s.Amount = p.Terms.Amount
	}
	return s
}

// revertReasons translates the token's revert messages.
var revertReasons = map[string]string{
	"not yet valid":     "invalid_exact_evm_payload_authorization_valid_after",
	"is expired":        "invalid_exact_evm_payload_authorization_valid_before",
	"used or canceled":  "invalid_exact_evm_nonce_already_used",
	"invalid signature": "invalid_exact_evm_payload_signature",
	"exceeds balance":   "insufficient_funds",
}

// objection returns the reason why a payment cannot be settled now, if there is one.
func (f *Facilitator) objection(p payment) string {
	if signed, ok := p.permit2(); ok {
		return f.permit2Objection(p, signed, p.amount())
	}
	accepted, network, amount := p.Payload.Accepted, token.Network, p.Terms.Amount
	if p.Version == 1 {
		accepted, network, amount = p.Payload.kind, token.NetworkV1, p.Terms.AmountV1
	}
	authorization := p.Payload.Signed.Authorization
	switch {
	case p.Version != 1 && p.Version != 2, p.Version != p.Payload.Version:
		return "invalid_x402_version"
	case p.Terms.Scheme != "exact", accepted.Scheme != "exact":
		return "invalid_scheme"
	case p.Terms.Network != network, accepted.Network != network:
		return "invalid_network"
	case p.Terms.Asset != token.Address, p.Terms.Extra.Name == "", p.Terms.Extra.Version == "":
		return "invalid_payment_requirements"
	case authorization.To != p.Terms.PayTo:
		return "invalid_exact_evm_payload_recipient_mismatch"
	case strconv.FormatInt(authorization.Value, 10) != amount, authorization.Value < 0:
		return "invalid_exact_evm_payload_authorization_value_mismatch"
	case authorization.ValidBefore < time.Now().Add(minLifetime).Unix():
		return revertReasons["is expired"]
	case authorization.ValidAfter < 0:
		return revertReasons["not yet valid"]
	}
	_, err := f.chain.Simulate(p.Payload.Signed.Call())
	if err == nil {
		return ""
	}
	for message, reason := range revertReasons {
		if strings.Contains(err.Error(), message) {
			return reason
		}
	}
	return "invalid_exact_evm_transaction_simulation_failed"
}
