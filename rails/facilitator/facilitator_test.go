package facilitator

import (
	"context"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/web/outbound"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const base = "eip155:8453"

func serve(t *testing.T, auth Auth, handler http.HandlerFunc) (*Client, *httptest.Server) {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	u, _ := url.Parse(server.URL + "/key-in-path")
	return New(u, auth), server
}

func answering(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func failure(reason string) string {
	return `{"success":false,"transaction":"","errorReason":"` + reason + `","errorMessage":"signature 0xSECRET"}`
}

var settleAnswers = []struct {
	name        string
	status      int
	body        string
	want        pipeline.Verdict
	transaction string
}{
	{"success", 200, `{"success":true,"transaction":"0xab","network":"eip155:8453"}`, pipeline.Settled, "0xab"},
	{"success on another network", 200, `{"success":true,"transaction":"0xab","network":"eip155:1"}`, pipeline.Unknown, "0xab"},
	{"success without a transaction", 200, `{"success":true,"network":"eip155:8453"}`, pipeline.Unknown, ""},
	{"success with markup for a transaction", 200, `{"success":true,"transaction":"\"><b>","network":"eip155:8453"}`, pipeline.Unknown, ""},
	{"success under a 500", 500, `{"success":true,"transaction":"0xab","network":"eip155:8453"}`, pipeline.Unknown, "0xab"},
	{"success said twice", 200, `{"success":false,"success":true,"transaction":"0xab","network":"eip155:8453"}`, pipeline.Unknown, ""},
	{"no funds", 200, failure("insufficient_funds"), pipeline.Refused, ""},
	{"bad signature", 400, failure("invalid_exact_evm_signature"), pipeline.Refused, ""},
	{"screened", 400, `{"success":false,"errorReason":"kyt_risk_detected"}`, pipeline.Refused, ""},
	{"refusal with a hash", 200, `{"success":false,"transaction":"0xab","errorReason":"insufficient_funds"}`, pipeline.Unknown, "0xab"},
	{"refusal with a status", 200, `{"success":false,"errorReason":"insufficient_funds","status":"pending"}`, pipeline.Unknown, ""},
	{"refusal under a 500", 500, failure("insufficient_funds"), pipeline.Unknown, ""},
	{"pending", 200, `{"success":false,"transaction":"0xab","errorReason":"settlement_pending"}`, pipeline.Unknown, "0xab"},
	{"nonce used", 200, failure("invalid_exact_evm_nonce_already_used"), pipeline.Unknown, ""},
	{"simulation failed", 200, failure("invalid_exact_evm_transaction_simulation_failed"), pipeline.Unknown, ""},
	{"signature not checked", 200, failure("invalid_exact_evm_failed_to_verify_signature"), pipeline.Unknown, ""},
	{"another amount on Solana", 200, failure("invalid_exact_svm_payload_amount_mismatch"), pipeline.Refused, ""},
	{"no token account", 200, failure("invalid_exact_solana_recipient_ata_missing"), pipeline.NotSent, ""},
	{"simulation failed on Solana", 200, failure("invalid_exact_svm_payload_transaction_simulation_failed"), pipeline.Unknown, ""},
	{"duplicate", 200, failure("duplicate_settlement"), pipeline.Unknown, ""},
	{"send failed", 200, failure("invalid_exact_evm_failed_to_execute_transfer"), pipeline.Unknown, ""},
	{"prose for a reason", 200, failure("bad signature 0xSECRET"), pipeline.Unknown, ""},
	{"unauthorized", 401, `Unauthorized`, pipeline.Unknown, ""},
	{"forbidden", 403, `{"success":false}`, pipeline.Unknown, ""},
	{"the merchant's fault", 400, failure("invalid_network"), pipeline.NotSent, ""},
	{"unpaid bill", 402, `{"errorType":"payment_method_required"}`, pipeline.NotSent, ""},
	{"402 about the payment", 402, failure("invalid_exact_evm_transaction_failed"), pipeline.Unknown, ""},
	{"throttled", 429, ``, pipeline.Unknown, ""},
	{"gateway page", 502, `<html>`, pipeline.Unknown, ""},
	{"empty object", 200, `{}`, pipeline.Unknown, ""},
}

func TestSettleClassifiesAnswers(t *testing.T) {
	for _, c := range settleAnswers {
		t.Run(c.name, func(t *testing.T) {
			client, _ := serve(t, nil, answering(c.status, c.body))
			got := client.Settle(t.Context(), base, []byte(`{}`))
			if got.Verdict != c.want || got.Reference != c.transaction || strings.Contains(got.Reason, "SECRET") {
				t.Errorf("got %+v, want verdict %d and transaction %q", got, c.want, c.transaction)
			}
		})
	}
}

func FuzzClassify(f *testing.F) {
	for _, c := range settleAnswers {
		f.Add(c.status, []byte(c.body))
	}
	f.Fuzz(func(t *testing.T, status int, body []byte) {
		got := classify(outbound.Answer{Status: status, Body: body}, base)
		if got.Verdict == pipeline.Settled && (status != 200 || got.Reference == "") || got.Verdict > pipeline.Settled && got.Reference != "" {
			t.Errorf("%d %s: %+v", status, body, got)
		}
	})
}

func TestSettleIsSentOnceAndVerifyMayRepeat(t *testing.T) {
	var calls, deaths atomic.Int32
	var used sync.Map
	client, _ := serve(t, nil, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		calls.Add(1)
		if _, again := used.LoadOrStore(r.RemoteAddr, true); again { // a connection dies at its second call
			used.Delete(r.RemoteAddr)
			deaths.Add(1)
			panic(http.ErrAbortHandler)
		}
		_, _ = io.WriteString(w, `{"isValid":true,"success":true,"transaction":"0xab","network":"`+base+`"}`)
	})
	// On a busy machine, the transport does not keep every connection.
	untilOneDies := func(call func()) {
		for before := deaths.Load(); deaths.Load() == before; call() {
			if calls.Load() > 100 {
				t.Fatal("no connection is used twice")
			}
		}
	}
	untilOneDies(func() {
		if err := client.Verify(t.Context(), []byte(`{}`)); err != nil {
			t.Fatalf("verify on a connection that dies: %v", err)
		}
	})
	var verdict pipeline.Verdict
	var requests int32
	untilOneDies(func() {
		before := calls.Load()
		verdict = client.Settle(t.Context(), base, []byte(`{}`)).Verdict
		requests = calls.Load() - before
	})
	if verdict != pipeline.Unknown || requests != 1 {
		t.Errorf("got verdict %d after %d requests, want unknown after 1", verdict, requests)
	}
}

func TestSettleFollowsNoRedirectThatMayComeAfterTheWork(t *testing.T) {
	var calls atomic.Int32
	client, _ := serve(t, nil, func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		http.Redirect(w, r, "/elsewhere", http.StatusSeeOther)
	})
	if got := client.Settle(t.Context(), base, []byte(`{}`)); got.Verdict != pipeline.Unknown || calls.Load() != 1 {
		t.Errorf("got %+v after %d requests", got, calls.Load())
	}
}

func TestSettleTellsUnsentFromUnanswered(t *testing.T) {
	ctx, giveUp := context.WithCancel(t.Context())
	client, server := serve(t, nil, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		giveUp()
		<-r.Context().Done()
	})
	if got := client.Settle(ctx, base, []byte(`{}`)); got.Verdict != pipeline.Unknown {
		t.Errorf("a facilitator that hangs: %+v", got)
	}
	server.Close()
	if got := client.Settle(t.Context(), base, []byte(`{}`)); got.Verdict != pipeline.NotSent || strings.Contains(got.Reason, "key-in-path") {
		t.Errorf("a facilitator that is down: %+v", got)
	}
}

func TestVerifyTellsRejectionFromOutage(t *testing.T) {
	for _, c := range []struct {
		status     int
		body, want string
	}{
		{200, `{"isValid":true}`, "valid"},
		{200, `{"isValid":false,"invalidReason":"insufficient_funds"}`, "rejected"},
		{400, `{"isValid":false}`, "rejected"},
		{200, `{"isValid":false,"invalidReason":"invalid_exact_evm_failed_to_verify_signature"}`, "outage"},
		{400, `{"isValid":true}`, "outage"},
		{500, `{"isValid":false,"invalidReason":"insufficient_funds"}`, "outage"},
		{200, `{}`, "outage"},
		{429, ``, "outage"},
	} {
		client, _ := serve(t, nil, answering(c.status, c.body))
		got := "valid"
		if err := client.Verify(t.Context(), []byte(`{}`)); errors.As(err, new(*Rejection)) {
			got = "rejected"
		} else if errors.Is(err, pipeline.ErrUnavailable) {
			got = "outage"
		}
		if got != c.want {
			t.Errorf("%d %s: %s, want %s", c.status, c.body, got, c.want)
		}
	}
}

func TestCDPSignsEachEndpoint(t *testing.T) {
	edPublic, edPrivate, _ := ed25519.GenerateKey(rand.Reader)
	ec, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	sec1, _ := x509.MarshalECPrivateKey(ec)
	pkcs8, _ := x509.MarshalPKCS8PrivateKey(ec)
	sec1PEM := string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: sec1}))
	for name, c := range map[string]struct {
		secret string
		public any
	}{
		"Ed25519":          {base64.StdEncoding.EncodeToString(edPrivate), edPublic},
		"SEC 1":            {sec1PEM, &ec.PublicKey},
		"copied from JSON": {strings.ReplaceAll(sec1PEM, "\n", `\n`), &ec.PublicKey},
		"saved on Windows": {strings.ReplaceAll(sec1PEM, "\n", "\r\n"), &ec.PublicKey},
		"PKCS 8":           {string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: pkcs8})), &ec.PublicKey},
	} {
		t.Run(name, func(t *testing.T) {
			auth, err := CDP("key-1", c.secret)
			if err != nil {
				t.Fatal(err)
			}
			client, _ := serve(t, auth, func(w http.ResponseWriter, r *http.Request) {
				var claims cdpClaims
				token, err := jwt.ParseSigned(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), []jose.SignatureAlgorithm{jose.EdDSA, jose.ES256})
				if err != nil || token.Claims(c.public, &claims) != nil ||
					claims.Validate(jwt.Expected{Issuer: "cdp", Subject: "key-1", Time: time.Now()}) != nil ||
					token.Headers[0].KeyID != "key-1" || token.Headers[0].Nonce == "" ||
					!slices.Equal(claims.URIs, []string{r.Method + " " + r.Host + r.URL.Path}) {
					w.WriteHeader(http.StatusUnauthorized)
				}
				_, _ = io.WriteString(w, `{"isValid":true,"kinds":[]}`)
			})
			_, err = client.Supported(t.Context())
			if err := errors.Join(err, client.Verify(t.Context(), []byte(`{}`))); err != nil {
				t.Error(err)
			}
		})
	}
	if _, err := CDP("key-1", "c2hvcnQ="); err == nil || strings.Contains(err.Error(), "c2hvcnQ") {
		t.Errorf("a short secret: %v", err)
	}
}
