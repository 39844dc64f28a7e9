package e2e

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/big"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/fault"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/stripe"
)

var (
	checkoutECKey, _    = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	_, checkoutEdKey, _ = ed25519.GenerateKey(nil)
)

func checkoutPublicKeys() []any {
	return []any{
		jose.JSONWebKey{Key: checkoutECKey.Public(), KeyID: "ec"}, jose.JSONWebKey{Key: checkoutEdKey.Public(), KeyID: "ed"},
		buyer.JSON(`{"kid":"future","kty":"AKP"}`),
	}
}

// checkoutSignatureBase is RFC 9421's, written apart from the gateway's.
func checkoutSignatureBase(input string, derived map[string]string, header http.Header) []byte {
	list, _, _ := strings.Cut(input[1:], ")")
	var base []byte
	for quoted := range strings.FieldsSeq(list) {
		name := strings.Trim(quoted, `"`)
		base = fmt.Appendf(base, "%s: %s%s\n", quoted, derived[name], header.Get(name))
	}
	return append(base, `"@signature-params": `+input...)
}

func checkoutDigest(body []byte) string {
	digest := sha256.Sum256(body)
	return "sha-256=:" + base64.StdEncoding.EncodeToString(digest[:]) + ":"
}

// checkoutSign signs a request as a platform does, with more parameters if given.
func checkoutSign(r buyer.Request, keyID, parameters string) buyer.Request {
	if len(r.Body) > 0 {
		r = r.WithHeader("Content-Digest", checkoutDigest(r.Body))
	}
	input := `("@method" "@authority" "@path"`
	for _, name := range []string{"ucp-agent", "idempotency-key", "content-digest", "content-type"} {
		if r.Header.Get(name) != "" {
			input += ` "` + name + `"`
		}
	}
	input += `);keyid="` + keyID + `"` + parameters
	target, _ := url.Parse(r.URL)
	base := checkoutSignatureBase(input, map[string]string{"@method": r.Method, "@authority": target.Host, "@path": target.Path}, r.Header)
	signature := ed25519.Sign(checkoutEdKey, base)
	if keyID == "ec" {
		digest := sha256.Sum256(base)
		first, second, _ := ecdsa.Sign(rand.Reader, checkoutECKey, digest[:])
		signature = append(first.FillBytes(make([]byte, 32)), second.FillBytes(make([]byte, 32))...)
	}
	return r.WithHeader("Signature-Input", "sig1="+input).WithHeader("Signature", "sig1=:"+base64.StdEncoding.EncodeToString(signature)+":")
}

// expectSigned checks a message against the key in the site's profile.
func (b *checkoutBed) expectSigned(derived map[string]string, header http.Header, body []byte, covered string) {
	b.t.Helper()
	var key jose.JSONWebKey
	if err := key.UnmarshalJSON(b.Send(b.Get("/.well-known/ucp")).Body.At("keys.0")); err != nil {
		b.t.Fatal(err)
	}
	input := strings.TrimPrefix(header.Get("Signature-Input"), "sig1=")
	signature, _ := base64.StdEncoding.DecodeString(strings.Trim(strings.TrimPrefix(header.Get("Signature"), "sig1="), ":"))
	if !strings.HasPrefix(input, "("+covered+")") || !strings.Contains(input, `keyid="`+key.KeyID) || len(signature) != 64 || header.Get("Content-Digest") != checkoutDigest(body) {
		b.t.Fatalf("not signed over %s: %v", covered, header)
	}
	digest := sha256.Sum256(checkoutSignatureBase(input, derived, header))
	if !ecdsa.Verify(key.Key.(*ecdsa.PublicKey), digest[:], new(big.Int).SetBytes(signature[:32]), new(big.Int).SetBytes(signature[32:])) {
		b.t.Errorf("the signature is wrong: %v", header)
	}
}

func TestCheckoutUCPSignaturesAndOrders(t *testing.T) {
	t.Parallel()
	b := newCheckoutBed(t, checkoutUCP)
	b.Start(checkoutSite("", "", ""))
	create := b.call(http.MethodPost, "", b.cart)
	signed := checkoutSign(create, "ec", "")
	altered := signed
	altered.Body = []byte(strings.Replace(b.cart, "mug", "tea", 1))
	b.expectError(b.send(altered), 400, "digest_mismatch")
	b.expectError(b.send(altered.WithHeader("Content-Digest", checkoutDigest(altered.Body))), 401, "signature_invalid")
	b.expectError(b.send(checkoutSign(create.WithHeader("Idempotency-Key", ""), "ec", "").WithHeader("Idempotency-Key", rand.Text())), 401, "signature_invalid")
	b.expectError(b.send(checkoutSign(create, "ec", ";created=1700000000")), 401, "signature_invalid")
	b.expectError(b.send(checkoutSign(create, "lost", "")), 401, "key_not_found")
	b.expectError(b.send(checkoutSign(create, "future", "")), 400, "algorithm_unsupported")
	b.expectError(b.send(signed.WithHeader("Signature", "")), 401, "signature_missing")

	session := "/" + b.expect(b.send(signed), b.ready, "").Get("id")
	b.expectError(b.send(b.call(http.MethodGet, session, "")), 200, "not_found") // naming the profile proves nothing
	update := buyer.JSON(b.cart).Set("discounts.codes", []string{"WELCOME10", "STALE"}).
		Set("fulfillment.methods", buyer.JSON(`[{"id":"method","selected_destination_id":"destination","groups":[{"id":"group","selected_option_id":"express"}]}]`))
	out := b.expect(b.send(checkoutSign(b.call(http.MethodPut, session, update.String()), "ed", "")), b.ready, "discount_code_invalid")
	if out.Get("totals.1.amount") != "-240" || out.Get("totals.4.amount") != "3832" || out.Get("messages.0.path") != "$.discounts.codes[1]" {
		t.Errorf("with a discount and express post: %s", out)
	}
	done := b.send(checkoutSign(b.completion(session, b.grant(stripe.CardVisa)), "ec", ""))
	b.expect(done, "completed", "")
	b.expectSigned(map[string]string{"@status": "200"}, done.Header, done.Body, `"@status" "content-digest" "content-type"`)
	b.expectBooks(1, 1, 3832)

	b.Expect(b.report(`{"event_id":"e1","order_id":"1001","type":"shipped","tracking":{"number":"42"}}`), 204, "")
	b.Expect(b.report(`{"event_id":"e2","order_id":"1001","type":"refunded"}`), 204, "")
	b.Eventually("three webhooks", func() bool { return b.webhooks.Count() == 3 })
	for _, hook := range b.webhooks.Requests() {
		checkoutValidate(t, hook.Body, "shopping/order.json")
		b.expectSigned(map[string]string{"@method": "POST", "@authority": b.platform.Addr, "@path": "/webhook"}, hook.Header, hook.Body,
			`"@method" "@authority" "@path" "ucp-agent" "webhook-id" "webhook-timestamp" "content-digest" "content-type"`)
	}
	get := b.Get("/ucp/orders/1001").WithHeader("UCP-Agent", create.Header.Get("UCP-Agent"))
	b.expectError(b.send(get), 401, "signature_missing")
	b.expectError(b.send(checkoutSign(get.WithHeader("UCP-Agent", `profile="`+b.profileURL+`?another"`), "ec", "")), 200, "not_found")
	order := b.Send(checkoutSign(get, "ec", "")).Body
	if order.String() != string(b.webhooks.Last().Body) || order.Get("line_items.0.status") != "fulfilled" || order.Get("adjustments.0.totals.0.amount") != "-3832" {
		t.Errorf("the order is %s", order)
	}
}

// Caddy removes the site's prefix before the gateway sees a request, and may compress the answer after it.
func TestCheckoutUCPSignaturesSurviveOtherDirectives(t *testing.T) {
	t.Parallel()
	b := newCheckoutBed(t, checkoutUCP)
	b.sessions = "/shop" + b.sessions
	site := checkoutSite("", "", "public_url "+b.URL+"/shop")
	b.Start(strings.Replace(site, "agent_commerce {", "encode gzip\nhandle_path /shop/* {\nagent_commerce {", 1) + "}\n")
	session := "/" + b.expect(b.send(checkoutSign(b.call(http.MethodPost, "", b.cart), "ec", "")), b.ready, "").Get("id")
	done := b.Send(checkoutSign(b.completion(session, b.grant(stripe.CardVisa)), "ec", "").WithHeader("Accept-Encoding", "gzip"))
	if done.Header.Get("Content-Digest") != checkoutDigest(done.Body) {
		t.Errorf("the digest is not of what was sent: %v", done.Header)
	}
	b.expectBooks(1, 1, checkoutTotal)
}

func TestCheckoutUCPProfiles(t *testing.T) {
	t.Parallel()
	b := newCheckoutBed(t, checkoutUCP)
	as := func(url string) buyer.Request {
		return b.call(http.MethodPost, "", b.cart).WithHeader("UCP-Agent", `profile="`+url+`"`)
	}
	serving := func(profile fault.Fault) *buyer.Response {
		b.platform.Once(profile)
		return b.send(as(b.profileURL + "?" + rand.Text()))
	}
	b.Start(checkoutSite("", "require_proof", ""))
	b.expectError(b.send(as(b.profileURL)), 400, "invalid_profile_url")
	if b.platform.Count() != 0 {
		t.Error("by default, the gateway fetched from its own machine")
	}

	b.reconfigure(checkoutSite("", "", ""))
	b.expectError(b.send(as("")), 400, "invalid_profile_url")
	b.expectError(b.send(as(b.profileURL).WithHeader("Idempotency-Key", "1")), 400, "input_invalid")
	b.open()
	if b.platform.Count() != 1 {
		t.Errorf("the profile was fetched %d times", b.platform.Count())
	}
	b.expectError(serving(func(w http.ResponseWriter, r *http.Request, _ http.HandlerFunc) {
		http.Redirect(w, r, "/profile", http.StatusFound)
	}), 424, "profile_unreachable")
	b.expectError(serving(fault.Answer(200, "<html>")), 422, "profile_malformed")
	b.expectError(serving(fault.Answer(200, b.profile.String()+strings.Repeat(" ", 300_000))), 422, "profile_malformed")
	b.expectError(serving(fault.Answer(200, `{"ucp":{"version":"2026-01-11"}}`)), 422, "version_unsupported")
	const only = `{"ucp":{"version":"2026-08-25","capabilities":{"dev.ucp.shopping.%s":[{"version":"2026-08-25"}]}}}`
	b.expectError(serving(fault.Answer(200, fmt.Sprintf(only, "discount"))), 200, "capabilities_incompatible")
	if out := b.expect(serving(fault.Answer(200, fmt.Sprintf(only, "checkout"))), b.notReady, "missing"); strings.Contains(out.Get("ucp.capabilities"), "fulfillment") || out.At("fulfillment") != nil {
		t.Errorf("without the fulfillment extension: %s", out)
	}

	b.reconfigure(checkoutSite("", "allow_loopback\nlisted_only\nplatform {$PLATFORM}/profile {\napi_key platform-key\n}", ""))
	b.expectError(b.send(as(b.profileURL+"?unlisted")), 403, "profile_not_trusted")
	b.expectError(b.send(as(b.profileURL)), 401, "signature_missing")
	b.expectError(b.send(as(b.profileURL).WithHeader("X-API-Key", "wrong")), 401, "unauthorized")
	b.expect(b.send(as(b.profileURL).WithHeader("X-API-Key", "platform-key")), b.ready, "")
}

func TestCheckoutTools(t *testing.T) {
	t.Parallel()
	b := newCheckoutBed(t, checkoutUCP)
	b.Start(checkoutSite("", "allow_loopback\nrequire_proof", ""))
	call := func(tool, id, checkout string, meta buyer.JSON) buyer.Request {
		arguments := buyer.JSON(nil).Set("meta.ucp-agent.profile", b.profileURL).Set("id", id).Set("checkout", buyer.JSON(checkout))
		if tool == "complete_checkout" {
			arguments = arguments.Set("meta.idempotency-key", "key-for-the-session-"+id)
		}
		message := buyer.JSON(`{"jsonrpc":"2.0","method":"tools/call"}`).Set("id", rand.Text()).Set("params.name", tool).Set("params.arguments", arguments)
		if meta != nil {
			message = message.Set("params._meta", meta)
		}
		return b.Post("/mcp", message.String()).WithHeader("Accept", "application/json, text/event-stream")
	}
	signed := func(r buyer.Request) buyer.JSON { return b.Send(checkoutSign(r, "ec", "")).Body.At("result") }
	expect := func(result buyer.JSON, status string) string {
		t.Helper()
		checkoutValidateUCP(t, result.At("structuredContent"))
		if result.Get("structuredContent.status") != status {
			t.Fatalf("want a checkout that is %q, got %s", status, result)
		}
		return result.Get("structuredContent.id")
	}
	if refused := b.Send(call("create_checkout", "", b.cart, nil)).Body; refused.Get("error.code") != "-32000" || refused.Get("error.data.code") != "signature_missing" {
		t.Errorf("an unsigned call got %s", refused)
	}
	id := expect(signed(call("create_checkout", "", b.cart, nil)), b.ready)
	b.expect(b.send(checkoutSign(b.call(http.MethodGet, "/"+id, ""), "ec", "")), b.ready, "") // one session, on either transport

	// The access price is a purchase of its own, here by card too.
	b.reconfigure(checkoutSite("tool_price 0.50 USD", "allow_loopback\nrequire_proof", ""))
	if missing := signed(call("get_checkout", "cs_none", "{}", nil)); expect(missing, "") != "" || missing.Get("structuredContent.messages.0.code") != "not_found" {
		t.Errorf("an unknown session was put up for sale: %s", missing)
	}
	access := func(tool, checkout string) buyer.JSON {
		var challenge buyer.MPPChallenge
		offered := signed(call(tool, id, checkout, nil)).At("_meta").Member("org.paymentauth/payment-required").At("challenges.0")
		if err := json.Unmarshal(offered, &challenge); err != nil {
			t.Fatal(err)
		}
		proof, err := b.Card.SignMPP(challenge)
		if err != nil {
			t.Fatal(err)
		}
		return buyer.JSON(`{"org.paymentauth/credential":` + proof.JSON.String() + `}`)
	}
	payment := fmt.Sprintf(b.payment, b.grant(stripe.CardVisa))
	paid := access("complete_checkout", payment)
	b.expectBooks(0, 0, 0)
	for range 2 {
		expect(signed(call("complete_checkout", id, payment, paid)), "completed")
		b.expectBooks(1, 2, checkoutTotal+50)
	}
	checkoutExpectForgetful(t, b, buyer.JSON(payment).Get("payment.instruments.0.credential.token"))
}
