package facilitator

import (
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/ethereum/go-ethereum/common"
	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"golang.org/x/time/rate"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/loopback"
)

// Provider makes the facilitator refuse what a real one refuses, in that one's words.
type Provider interface {
	serve(w http.ResponseWriter, r *http.Request, work http.HandlerFunc)
}

// PoseAs puts a provider in front of every endpoint.
func (f *Facilitator) PoseAs(provider Provider) { f.provider.Store(&provider) }

// KeyID names the one API key that Coinbase and PayAI know here.
const KeyID = "sandbox"

var (
	keySeed = sha256.Sum256([]byte("the sandbox's API key, which is no secret"))
	key     = ed25519.NewKeyFromSeed(keySeed[:])
)

// CoinbaseSecret returns the key as Coinbase issues it.
func CoinbaseSecret() string { return base64.StdEncoding.EncodeToString(key) }

// PayAISecret returns the key as PayAI issues it.
func PayAISecret() string {
	der, _ := x509.MarshalPKCS8PrivateKey(key) // it takes every Ed25519 key
	return "payai_sk_" + base64.StdEncoding.EncodeToString(der)
}

// minimumAmount is 0.001 USDC, at both Coinbase and PayAI.
const minimumAmount = 1000

// Coinbase follows the x402 paths of https://github.com/coinbase/cdp-sdk/blob/main/openapi.yaml.
type Coinbase struct {
	// FreeSettlements is how many it makes before it wants a payment method. The real one allows 1,000 a month.
	FreeSettlements int64
	// Screened is a recipient that fails its screening.
	Screened common.Address

	settled atomic.Int64
}

// coinbaseError is the file's Error schema.
type coinbaseError struct {
	Type        string `json:"errorType"`
	Message     string `json:"errorMessage"`
	Correlation string `json:"correlationId"`
}

func (c *Coinbase) serve(w http.ResponseWriter, r *http.Request, work http.HandlerFunc) {
	fail := func(status int, kind, message string) {
		loopback.WriteJSON(w, status, coinbaseError{Type: kind, Message: message, Correlation: "41deb8d59a9dc9a7-IAD"})
	}
	// Each token is for one method and address: https://github.com/coinbase/cdp-sdk/blob/main/go/auth/jwt.go
	claims, ok := readToken(r, "cdp")
	if !ok || !slices.Contains(claims.URIs, r.Method+" "+r.Host+r.URL.Path) {
		fail(http.StatusUnauthorized, "unauthorized", "The request is not properly authenticated.")
		return
	}
	if r.Method == http.MethodGet {
		work(w, r)
		return
	}
	// Only /settle lists PaymentMethodRequiredError. The file does not say whether the body is checked first.
	if isSettle(r) && c.settled.Load() >= c.FreeSettlements {
		fail(http.StatusPaymentRequired, "payment_method_required", "A valid payment method is required to complete this operation.")
		return
	}

	p := peekPayment(r)
	const longestDescription = 500 // the Description schema's maxLength
	switch {
	case !p.hasRequiredTerms() || utf8.RuneCountInString(p.Payload.Resource.Description) > longestDescription:
		fail(http.StatusBadRequest, "invalid_request", "'paymentPayload' is invalid.")
	case p.amount() < minimumAmount: // https://github.com/x402-foundation/x402/issues/1171
		p.reject(w, r, http.StatusBadRequest, "invalid_payload")
	case p.Terms.PayTo == c.Screened:
		p.reject(w, r, http.StatusBadRequest, "invalid_exact_evm_payload_authorization_to_address_kyt")
	default:
		answer := perform(r, work)
		if answer.reason() != "" { // x402VerifyInvalidError and x402SettleError
			answer.status = http.StatusBadRequest
		}
		if answer.Success {
			c.settled.Add(1)
		}
		answer.send(w)
	}
}

// PayAI follows the pages under https://docs.payai.network/x402/facilitators.
type PayAI struct {
	// FreeSettlements is how many it makes without an API key. The real one allows 10,000 a month ("pricing").
	FreeSettlements int64

	settled, inFlight atomic.Int64
	edge              sync.Once
	limiter           *rate.Limiter
}

func (p *PayAI) serve(w http.ResponseWriter, r *http.Request, work http.HandlerFunc) {
	// "capacity-and-limits": 50 requests a second with a burst of 250, and 100 connections.
	p.edge.Do(func() { p.limiter = rate.NewLimiter(50, 250) })
	inFlight := p.inFlight.Add(1)
	defer p.inFlight.Add(-1)
	if inFlight > 100 || !p.limiter.Allow() {
		http.Error(w, "<html><body><h1>429 Too Many Requests</h1></body></html>", http.StatusTooManyRequests)
		return
	}

	// "authentication" gives 401 for a token that is missing or expired.
	anonymous := r.Header.Get("Authorization") == ""
	needsKey := isSettle(r) && p.settled.Load() >= p.FreeSettlements
	claims, valid := readToken(r, "payai-merchant")
	if anonymous && needsKey || !anonymous && (!valid || claims.ID == "") {
		http.Error(w, "Unauthorized", http.StatusUnauthorized)
		return
	}

	// "pricing" states the minimum, and no reason code. This one is from Coinbase's list.
	if payment := peekPayment(r); payment.hasRequiredTerms() && payment.amount() < minimumAmount {
		payment.reject(w, r, http.StatusBadRequest, "amount_too_low")
		return
	}
	answer := perform(r, work)
	if answer.Success {
		p.settled.Add(1)
	}
	answer.send(w)
}

// GoExample answers 500 to every payment that it rejects, as does
// https://github.com/x402-foundation/x402/blob/main/examples/go/facilitator/basic/main.go.
type GoExample struct{}

func (GoExample) serve(w http.ResponseWriter, r *http.Request, work http.HandlerFunc) {
	answer := perform(r, work)
	reason := answer.reason()
	if reason == "" {
		answer.send(w)
		return
	}
	if reason == "insufficient_funds" {
		reason = "invalid_exact_evm_insufficient_balance"
	}
	loopback.WriteJSON(w, http.StatusInternalServerError, map[string]string{"error": reason + ": the payment was rejected"})
}

type tokenClaims struct {
	jwt.Claims
	URIs []string `json:"uris"`
}

// readToken reports whether the request has an unexpired token that the sandbox's key has signed.
func readToken(r *http.Request, issuer string) (tokenClaims, bool) {
	var claims tokenClaims
	token, err := jwt.ParseSigned(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), []jose.SignatureAlgorithm{jose.EdDSA})
	if err != nil || token.Headers[0].KeyID != KeyID {
		return claims, false
	}
	if err := token.Claims(key.Public(), &claims); err != nil || claims.Expiry == nil {
		return claims, false
	}
	return claims, claims.Validate(jwt.Expected{Issuer: issuer, Subject: KeyID, Time: time.Now()}) == nil
}

func isSettle(r *http.Request) bool { return r.URL.Path == "/settle" }

// peekPayment reads as much of the payment as it can, and leaves the body for the endpoint.
func peekPayment(r *http.Request) payment {
	if onSolana, ok := peekSolana(r); ok {
		return onSolana.outline()
	}
	var p payment
	body, _ := r.GetBody() // set by fault.Point, and never fails
	_ = json.NewDecoder(body).Decode(&p)
	return p
}

// hasRequiredTerms checks the required members of Coinbase's x402V2PaymentRequirements.
func (p payment) hasRequiredTerms() bool {
	terms := p.Terms
	var none common.Address
	return terms.Scheme != "" && terms.Network != "" && terms.Asset != none && terms.PayTo != none &&
		terms.Amount+terms.AmountV1 != "" && terms.Timeout != 0
}

func (p payment) amount() int64 {
	amount, _ := strconv.ParseInt(p.Terms.Amount+p.Terms.AmountV1, 10, 64) // a payment has one of the two
	return amount
}

// reject turns the payment down in the form of the request's endpoint.
func (p payment) reject(w http.ResponseWriter, r *http.Request, status int, reason string) {
	if isSettle(r) {
		loopback.WriteJSON(w, status, p.settlement("", reason))
		return
	}
	loopback.WriteJSON(w, status, verdict{Reason: reason, Payer: p.payer()})
}

// plainAnswer is what the sandbox's own facilitator says, before a provider rewords it.
type plainAnswer struct {
	Success       bool   `json:"success"`
	InvalidReason string `json:"invalidReason"`
	ErrorReason   string `json:"errorReason"`

	status int
	body   json.RawMessage
}

func perform(r *http.Request, work http.HandlerFunc) plainAnswer {
	recorder := httptest.NewRecorder()
	work(recorder, r)
	answer := plainAnswer{status: recorder.Code, body: recorder.Body.Bytes()}
	_ = json.Unmarshal(answer.body, &answer) // every endpoint answers in JSON
	return answer
}

func (a plainAnswer) reason() string { return a.InvalidReason + a.ErrorReason }

func (a plainAnswer) send(w http.ResponseWriter) { loopback.WriteJSON(w, a.status, a.body) }
