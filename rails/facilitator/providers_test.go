package facilitator

import (
	"errors"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/web/outbound"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

func TestOnlyWhatNoBuyerCanCauseIsAnOutage(t *testing.T) {
	for _, c := range []struct {
		status int
		body   string
		outage bool
	}{
		{402, `{"errorType":"payment_method_required"}`, true},
		{401, ``, true},
		{429, ``, true},
		{502, `<html>`, true},
		{400, failure("request_blocked_by_location"), true},
		{400, failure("settle_exact_node_failure"), true},
		{400, failure("amount_too_low"), false},
		{400, failure("insufficient_funds"), false},
		{400, failure("invalid_exact_evm_nonce_already_used"), false},
		{400, `{"errorType":"invalid_request"}`, false},
		{413, ``, false},
		{500, `{"error":"duplicate_settlement: duplicate transaction"}`, false},
		{500, failure("invalid_exact_evm_transaction_failed"), false},
		{500, `{"error":"invalid_exact_evm_insufficient_balance: signature 0xSECRET"}`, false},
	} {
		got := classify(outbound.Answer{Status: c.status, Body: []byte(c.body)}, base)
		if got.Outage != c.outage || strings.Contains(got.Reason, "SECRET") {
			t.Errorf("%d %s: %+v", c.status, c.body, got)
		}
	}
}

func TestVerifyReadsOnlyAReasonCodeFromA500(t *testing.T) {
	for body, buyers := range map[string]bool{
		`{"error":"invalid_exact_evm_insufficient_balance: SECRET"}`:  true,
		`{"error":"invalid_exact_evm_failed_to_get_balance: SECRET"}`: false,
		`{"error":"invalid_exact_evm_token_name_mismatch"}`:           false,
		`{"error":"timeout: SECRET"}`:                                 false,
		`{"errorType":"SECRET 1","correlationId":"SECRET 2"}`:         false,
	} {
		client, _ := serve(t, nil, answering(http.StatusInternalServerError, body))
		err := client.Verify(t.Context(), []byte(`{}`))
		if err == nil || errors.Is(err, pipeline.ErrUnavailable) == buyers || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s: %v", body, err)
		}
	}
}

func TestRedirectKeepsCredentialsAndTLS(t *testing.T) {
	from, _ := url.Parse("https://me:secret@example.com/x402/settle")
	for location, want := range map[string]string{
		"/v2/settle":                          "https://me:secret@example.com/v2/settle",
		"https://example.com/v2/settle":       "https://me:secret@example.com/v2/settle",
		"https://www.example.com/x402/settle": "https://www.example.com/x402/settle",
		"https://example.com:8443/settle":     "https://example.com:8443/settle",
		"http://example.com/x402/settle":      "",
		"mailto:someone":                      "",
		"":                                    "",
	} {
		var got string
		if target, err := redirectTarget(from, location); err == nil {
			got = target.String()
		}
		if got != want {
			t.Errorf("%q leads to %q, want %q", location, got, want)
		}
	}
}

func TestPayAINamesABadSecretWithoutQuotingIt(t *testing.T) {
	if _, err := PayAI("key-1", "payai_sk_c2hvcnQ="); err == nil || strings.Contains(err.Error(), "c2hvcnQ") {
		t.Errorf("got %v", err)
	}
}
