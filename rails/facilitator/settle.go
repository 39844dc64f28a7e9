package facilitator

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/web/outbound"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Settle asks the facilitator, once, to submit the payment in body on the CAIP-2 network. The
// outcome's reason is safe to log, and an unknown outcome may have a reference too.
func (c *Client) Settle(ctx context.Context, network string, body []byte) pipeline.Settlement {
	answer, err := c.call(ctx, http.MethodPost, c.settle, body)
	switch {
	case errors.Is(err, outbound.ErrNotSent):
		return pipeline.Settlement{Verdict: pipeline.NotSent, Reason: err.Error()}
	case err != nil:
		return pipeline.Settlement{Reason: err.Error()}
	}
	return classify(answer.Status, answer.Body, network)
}

// classify reads a settle answer. Whatever is not listed here is unknown.
//
//	200, success, a transaction, our network          settled
//	200 or 400, no transaction, a reason in refusals  refused
//	401, 403, or a 402 that is not about the payment  not sent
func classify(status int, body []byte, network string) pipeline.Settlement {
	var answer struct {
		Success     *bool  `json:"success"`
		Transaction string `json:"transaction"`
		Network     string `json:"network"`
		Reason      string `json:"errorReason"`
		// Status marks a failure that is not final, in a draft of the specification.
		Status jsontext.Value `json:"status"`
	}
	err := json.Unmarshal(body, &answer)
	readable := err == nil && answer.Success != nil
	var outcome pipeline.Settlement
	if isTransactionID(answer.Transaction) {
		outcome.Reference = answer.Transaction
	}
	switch {
	case turnedAway(status) && answer.Transaction == "" && (status != http.StatusPaymentRequired || !readable):
		outcome.Verdict = pipeline.NotSent
		outcome.Reason = unexpected(status).Error()
	case !readable:
		outcome.Reason = unexpected(status).Error()
	case !*answer.Success:
		outcome.Reason = reasonCode(answer.Reason)
		if carriesVerdict(status) && answer.Transaction == "" && answer.Status == nil && refusals[outcome.Reason] {
			outcome.Verdict = pipeline.Refused
		}
	case status == http.StatusOK && outcome.Reference != "" && answer.Network == network:
		outcome.Verdict = pipeline.Settled
	default:
		outcome.Reason = "success was reported without a transaction on " + network
	}
	return outcome
}

// isTransactionID admits EVM hashes and Solana signatures, and nothing that could break out of
// a header, a link or a JSON string.
func isTransactionID(id string) bool {
	return id != "" && len(id) <= 128 && !strings.ContainsFunc(id, func(r rune) bool {
		return (r < '0' || r > '9') && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z')
	})
}

// refusals are the reasons that facilitators give only before they have sent a transaction.
// A used nonce and a failed simulation are absent on purpose: both may mean "already paid".
var refusals = map[string]bool{
	"insufficient_funds":                     true,
	"invalid_exact_evm_insufficient_funds":   true,
	"invalid_exact_evm_insufficient_balance": true,
	"permit2_insufficient_balance":           true,
	"permit2_allowance_required":             true,

	"signature_invalid":                           true,
	"invalid_exact_evm_signature":                 true,
	"invalid_exact_evm_signature_format":          true,
	"invalid_exact_evm_non_canonical_signature":   true,
	"invalid_exact_evm_payload_signature":         true,
	"invalid_exact_evm_payload_signature_address": true,
	"invalid_exact_evm_payload_missing_signature": true,

	"invalid_exact_evm_recipient_mismatch":         true,
	"invalid_exact_evm_payload_recipient_mismatch": true,

	"invalid_exact_evm_authorization_value":                  true,
	"invalid_exact_evm_required_amount":                      true,
	"invalid_exact_evm_payload_authorization_value":          true,
	"invalid_exact_evm_payload_authorization_value_mismatch": true,
	"invalid_exact_evm_payload_authorization_value_too_low":  true,
	"amount_too_low": true,

	"payment_expired": true,
	"invalid_exact_evm_payload_authorization_valid_after":  true,
	"invalid_exact_evm_payload_authorization_valid_before": true,

	"invalid_scheme":                       true,
	"scheme_mismatch":                      true,
	"unsupported_scheme":                   true,
	"invalid_exact_evm_scheme":             true,
	"invalid_exact_evm_unsupported_scheme": true,

	"invalid_network":                    true,
	"network_mismatch":                   true,
	"unsupported_network":                true,
	"no_facilitator_for_network":         true,
	"invalid_exact_evm_network_mismatch": true,

	"kyt_risk_detected":     true,
	"self_send_not_allowed": true,
}
