package facilitator

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/web/outbound"
)

// The reason codes here are those of x402VerifyInvalidReason and x402SettleErrorReason in Coinbase's
// https://github.com/coinbase/cdp-sdk/blob/main/openapi.yaml, and of the official SDKs' facilitators.

// merchantFault is a reason that no buyer can put right.
type merchantFault struct {
	remedy string
	// partial is set if other capabilities of the site may still sell.
	partial bool
}

var (
	unsupported = merchantFault{remedy: "use a facilitator that settles this scheme on this network"}
	wrongToken  = merchantFault{remedy: "correct the network's asset; doctor checks it against the chain"}
)

// merchantFaults includes the reasons about the scheme, the network and the token, because the
// facilitator gets those from our own offer and never from the buyer.
var merchantFaults = map[string]merchantFault{
	"invalid_x402_version":                 unsupported,
	"invalid_scheme":                       unsupported,
	"scheme_mismatch":                      unsupported,
	"unsupported_scheme":                   unsupported,
	"invalid_exact_evm_scheme":             unsupported,
	"invalid_exact_evm_unsupported_scheme": unsupported,
	"invalid_network":                      unsupported,
	"network_mismatch":                     unsupported,
	"unsupported_network":                  unsupported,
	"no_facilitator_for_network":           unsupported,
	"invalid_exact_evm_network_mismatch":   unsupported,
	"invalid_upto_evm_scheme":              unsupported,
	"invalid_upto_evm_network_mismatch":    unsupported,

	"permit2_proxy_not_deployed": {remedy: "x402's Permit2 proxy is not on this chain; doctor checks it", partial: true},

	"invalid_payment_requirements":             wrongToken,
	"invalid_exact_evm_extra_field":            wrongToken,
	"invalid_exact_evm_missing_eip712_domain":  wrongToken,
	"invalid_exact_evm_token_name_mismatch":    wrongToken,
	"invalid_exact_evm_token_version_mismatch": wrongToken,
	"invalid_exact_evm_eip3009_not_supported":  wrongToken,

	"invalid_exact_evm_payload_authorization_to_address_kyt": {
		remedy: "the facilitator's screening refuses pay_to; use another address",
	},
	"request_blocked_by_location": {
		remedy: "the facilitator does not serve this server's location; use another facilitator",
	},
	"amount_too_low": {
		remedy: "raise the price to the facilitator's minimum, or sell it through prepaid credit", partial: true,
	},
	"invalid_amount": {
		remedy: "the facilitator does not take this price; change it", partial: true,
	},
	"invalid_bazaar_extension": {
		remedy: "the facilitator refuses this capability's listing; add `bazaar off` to the rail", partial: true,
	},
}

// refusals are the buyer's faults that facilitators report only before they have sent a transaction.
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

	"invalid_permit2_signature":          true,
	"invalid_permit2_spender":            true,
	"invalid_permit2_recipient_mismatch": true,
	"permit2_amount_mismatch":            true,
	"permit2_token_mismatch":             true,
	"permit2_deadline_expired":           true,
	"permit2_not_yet_valid":              true,
	"upto_facilitator_mismatch":          true,

	"unsupported_transaction_version": true,

	"payment_expired": true,
	"invalid_exact_evm_payload_authorization_valid_after":  true,
	"invalid_exact_evm_payload_authorization_valid_before": true,

	"invalid_exact_evm_payload_authorization_from_address_kyt": true,
	"kyt_risk_detected":     true,
	"self_send_not_allowed": true,
}

// isOutage reports whether a reason says that the facilitator itself has failed.
func isOutage(reason string) bool {
	switch reason {
	case "unknown_error", "unexpected_verify_error", "unexpected_settle_error", "settle_exact_node_failure",
		"invalid_exact_solana_transaction_signing_failed":
		return true
	}
	return false
}

// isFailureToCheck reports whether a rejection is no verdict on the payment, as when the facilitator's node is down.
func isFailureToCheck(reason string) bool {
	if strings.HasSuffix(reason, "parse_signature") {
		return false
	}
	return isOutage(reason) || strings.Contains(reason, "failed_to_")
}

// explain adds the remedy to a reason that is the merchant's fault.
func (f merchantFault) explain(reason string) string {
	return "the facilitator answered " + reason + ": " + f.remedy
}

const unspecified = "unspecified"

var (
	codeShape        = regexp.MustCompile(`^[a-z][a-z0-9_]{0,99}$`)
	schemeReason     = regexp.MustCompile(`^(invalid_exact|(invalid_)?(upto|permit2|eip2612|erc20_approval))_`)
	correlationShape = regexp.MustCompile(`^[\w-]{1,40}$`)
)

// reasonCode keeps prose, which some facilitators put where the code belongs, out of logs and answers.
func reasonCode(reason string) string {
	if !codeShape.MatchString(reason) {
		return unspecified
	}
	return reason
}

// errorBody is what facilitators send in place of a verdict.
type errorBody struct {
	// Type and Correlation are Coinbase's. Its support asks for the second.
	Type        string `json:"errorType"`
	Correlation string `json:"correlationId"`
	// Text is the Go SDK's error, which begins with a reason code and a colon.
	Text string `json:"error"`
}

func readErrorBody(body []byte) errorBody {
	var failure errorBody
	_ = json.Unmarshal(body, &failure) // a proxy's page has none of these
	return failure
}

// paymentReason returns the reason code in the error's text, or "" if the text is not about the payment.
// The official Go facilitator answers 500 to every payment that it rejects:
// https://github.com/x402-foundation/x402/blob/main/examples/go/facilitator/basic/main.go
func (e errorBody) paymentReason() string {
	code, _, _ := strings.Cut(e.Text, ":")
	_, ours := merchantFaults[code]
	if ours || refusals[code] || schemeReason.MatchString(code) || code == "duplicate_settlement" {
		return reasonCode(code)
	}
	return ""
}

// isUnpaidBill reports whether an answer is Coinbase's demand that the merchant pay for its service.
func isUnpaidBill(answer outbound.Answer) bool {
	return turnedAway(answer.Status) && readErrorBody(answer.Body).Type == "payment_method_required"
}

// unexpected describes an answer that has no verdict, by those of its fields that are safe to log.
func unexpected(answer outbound.Answer) error {
	details := fmt.Sprintf("HTTP %d", answer.Status)
	failure := readErrorBody(answer.Body)
	if codeShape.MatchString(failure.Type) {
		details += ", " + failure.Type
	}
	if reason := failure.paymentReason(); reason != "" {
		details += ", " + reason
	}
	if correlationShape.MatchString(failure.Correlation) {
		details += ", correlation id " + failure.Correlation
	}
	switch {
	case isUnpaidBill(answer):
		return fmt.Errorf("%w (%s): its free allowance is used up; add a payment method to the account", ErrCredentials, details)
	case turnedAway(answer.Status):
		return fmt.Errorf("%w (%s)", ErrCredentials, details)
	}
	return fmt.Errorf("%s without a usable answer", details)
}
