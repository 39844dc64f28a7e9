// Package mandate mints AP2 mandates, as a person's provider and their agent would. It shares no
// code with the authorizer.
package mandate

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"maps"
	"time"

	"github.com/go-jose/go-jose/v4"
)

// Claims are a JSON object. They are untyped, so that a test can get any of them wrong.
type Claims map[string]any

// With returns a copy with one claim changed. Nil removes it.
func (c Claims) With(name string, value any) Claims {
	changed := maps.Clone(c)
	if changed[name] = value; value == nil {
		delete(changed, name)
	}
	return changed
}

// Signer is a provider or an agent.
type Signer struct {
	key       *ecdsa.PrivateKey
	algorithm jose.SignatureAlgorithm
}

// NewSigner makes an ES256 signer.
func NewSigner() Signer { return NewSignerOn(elliptic.P256(), jose.ES256) }

// NewSignerOn makes a signer on any curve.
func NewSignerOn(curve elliptic.Curve, algorithm jose.SignatureAlgorithm) Signer {
	return Signer{must(ecdsa.GenerateKey(curve, rand.Reader)), algorithm}
}

// JWK is the signer's public key.
func (s Signer) JWK() json.RawMessage {
	return must(jose.JSONWebKey{Key: &s.key.PublicKey}.MarshalJSON())
}

// JWT signs claims.
func (s Signer) JWT(typ string, claims Claims) string {
	options := new(jose.SignerOptions).WithType(jose.ContentType(typ))
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: s.algorithm, Key: s.key}, options))
	return must(must(signer.Sign(must(json.Marshal(claims)))).CompactSerialize())
}

// Sign makes an SD-JWT whose one disclosure is the mandate.
func (s Signer) Sign(typ string, claims, mandate Claims) string {
	disclosure, placeholder := Disclose(mandate)
	return s.JWT(typ, claims.With("_sd_alg", "sha-256").With("delegate_payload", []Claims{placeholder})) + "~" + disclosure + "~"
}

// Issue signs a mandate as a provider.
func (s Signer) Issue(mandate Claims) string { return s.Sign("dc+sd-jwt", Claims{}, mandate) }

// Close appends an agent's closed mandate to an open one.
func (s Signer) Close(open, audience, nonce string, mandate Claims) string {
	return open + "~" + s.Sign("kb+sd-jwt", Claims{"iat": time.Now().Unix(), "aud": audience, "nonce": nonce, "sd_hash": Hash(open)}, mandate)
}

// Open is an open "checkout" or "payment" mandate that lets this agent close it within the hour.
func (s Signer) Open(kind string, constraints ...Claims) Claims {
	return Claims{"vct": "mandate." + kind + ".open.1", "cnf": Claims{"jwk": s.JWK()}, "constraints": constraints, "exp": time.Now().Add(time.Hour).Unix()}
}

// Checkout is a closed mandate for a merchant's checkout.
func Checkout(checkoutJWT string) Claims {
	return Claims{"vct": "mandate.checkout.1", "checkout_jwt": checkoutJWT, "checkout_hash": Hash(checkoutJWT)}
}

// Payment is a closed mandate to pay a merchant so many US cents for a checkout.
func Payment(checkoutJWT, merchant string, cents int) Claims {
	return Claims{
		"vct": "mandate.payment.1", "transaction_id": Hash(checkoutJWT), "payee": Claims{"id": merchant, "name": merchant},
		"payment_amount": Claims{"amount": cents, "currency": "USD"}, "payment_instrument": Claims{"id": "wallet", "type": "x402"},
	}
}

// Disclose returns the disclosure of an array's element, and what stands for it in the array.
func Disclose(element any) (disclosure string, placeholder Claims) {
	disclosure = base64.RawURLEncoding.EncodeToString(must(json.Marshal([]any{rand.Text(), element})))
	return disclosure, Claims{"...": Hash(disclosure)}
}

// Hash is SHA-256 in base64url.
func Hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return base64.RawURLEncoding.EncodeToString(sum[:])
}

// must is for what fails only on a mistake in the calling test.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
