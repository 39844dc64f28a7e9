package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/buyer"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/facilitator"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/mandate"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/testbed"
)

func receiptsShop(signing string) string {
	return testbed.Shop("{$RAIL_X402}\nsigning {\n" + signing + "\n}\ncapability lookup {\nroute POST /lookup\nprice 0.08 USDC\n}")
}

func publishedKeys(bed *testbed.Bed) buyer.JSON {
	return bed.Send(bed.Get("/.well-known/agent-commerce/jwks.json")).Body
}

func signedReceipt(bed *testbed.Bed, res *buyer.Response) string {
	bed.Receipt(res)
	return string(bed.Send(bed.Get("/.well-known/agent-commerce/receipts/" + res.Receipt() + "/signed")).Body)
}

// verifiedClaims returns the claims of a JWT that one of the site's published keys signed, or nil.
func verifiedClaims(bed *testbed.Bed, token string) buyer.JSON {
	var keys jose.JSONWebKeySet
	signed, err := jose.ParseSignedCompact(token, []jose.SignatureAlgorithm{jose.ES256})
	if err != nil || json.Unmarshal(publishedKeys(bed), &keys) != nil {
		return nil
	}
	claims, _ := signed.Verify(keys)
	return claims
}

func TestReceiptsOutliveTheirKey(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(receiptsShop(""))
	paid := bed.Buy(bed.Post("/lookup", "{}"), bed.Wallet.X402)
	first, keys := signedReceipt(bed, paid), publishedKeys(bed)
	bed.Restart()
	if again := publishedKeys(bed); again.String() != keys.String() || again.At("keys.0.d") != nil {
		t.Fatalf("the keys went from %s to %s", keys, again)
	}

	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	der, _ := x509.MarshalECPrivateKey(key)
	text := "\uFEFF" + strings.ReplaceAll(string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})), "\n", "\r\n")
	configured, tokens := "key_file "+bed.WriteFile("key.pem", text), []string{first}
	for _, signing := range []string{"generation 2", configured} {
		bed.Reload(receiptsShop(signing))
		tokens = append(tokens, signedReceipt(bed, paid))
	}
	for i, token := range tokens {
		if verifiedClaims(bed, token).Get("receipt.id") != paid.Receipt() || publishedKeys(bed).At("keys.2") == nil {
			t.Errorf("receipt %d cannot be checked with %s", i, publishedKeys(bed))
		}
	}

	revoke := "revoke " + keys.Get("keys.0.kid")
	if err := bed.TryReload(receiptsShop(revoke)); err == nil || !strings.Contains(err.Error(), "is revoked") {
		t.Errorf("want a revoked key refused for signing, got %v", err)
	}
	bed.Reload(receiptsShop(configured + "\n" + revoke))
	if verifiedClaims(bed, tokens[0]) != nil || verifiedClaims(bed, tokens[1]) == nil {
		t.Errorf("want only the revoked key gone: %s", publishedKeys(bed))
	}
	if out := bed.Validate(receiptsShop("key_file " + bed.WriteFile("bad.pem", "key"))); out.Exit == 0 || !strings.Contains(out.String(), "P-256") {
		t.Errorf("want a bad key named: %s", out)
	}
}

func TestReceiptsHideTheDigestOfAnUnpaidResult(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(receiptsShop(""))
	bed.Facilitator.Settle.Once(facilitator.Refuse("insufficient_funds"))
	claims := verifiedClaims(bed, signedReceipt(bed, bed.Buy(bed.Post("/lookup", "{}"), bed.Wallet.X402)))
	if claims.Get("receipt.payment.status") != "refused" || claims.At("resultDigest") != nil {
		t.Errorf("got %s", claims)
	}
}

func TestInteropReceiptVerifiesWithJose(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.Start(receiptsShop(""))
	paid := bed.Buy(bed.Post("/lookup", `{"b": 1.50, "a": "ü"}`), bed.Wallet.X402)
	token := signedReceipt(bed, paid)
	parts := strings.Split(token, ".")
	var checked buyer.JSON
	runClient(t, "jose", map[string]any{"jwks": publishedKeys(bed), "tokens": []string{token, parts[0] + ".e30." + parts[2]}}, &checked)
	for path, want := range map[string]string{
		"0.receipt.id": paid.Receipt(), "0.receipt.payment.externalReference": bed.Transfers()[0].Tx.Hex(),
		"0.inputDigest": mandate.Hash(`{"a":"ü","b":1.50}`), "0.resultDigest": mandate.Hash(string(paid.Body)),
		"1.error": "ERR_JWS_SIGNATURE_VERIFICATION_FAILED",
	} {
		if got := checked.Get(path); got != want {
			t.Errorf("%s is %q, want %q", path, got, want)
		}
	}
}
