package facilitator

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"net/url"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/google/uuid"
)

// Auth returns the bearer token for one request.
type Auth func(method string, endpoint *url.URL) (token string, err error)

// Bearer sends the same token with every request.
func Bearer(token string) Auth {
	return func(string, *url.URL) (string, error) { return token, nil }
}

// tokenLifetime is what both Coinbase and PayAI recommend.
const tokenLifetime = 2 * time.Minute

// CDP signs a short-lived token for each request, as Coinbase's facilitator requires. secret is
// an Ed25519 key in base64 or a P-256 key in PEM, as Coinbase issues them.
func CDP(keyID, secret string) (Auth, error) {
	key, err := parseCDPSecret(secret)
	if err != nil {
		return nil, err
	}
	options := &jose.SignerOptions{NonceSource: hexNonces{}}
	signer, err := jose.NewSigner(key, options.WithType("JWT").WithHeader("kid", keyID))
	if err != nil {
		return nil, err
	}
	return func(method string, endpoint *url.URL) (string, error) {
		now := time.Now()
		return jwt.Signed(signer).Claims(cdpClaims{
			Claims: jwt.Claims{
				Subject:   keyID,
				Issuer:    "cdp",
				IssuedAt:  jwt.NewNumericDate(now),
				NotBefore: jwt.NewNumericDate(now),
				Expiry:    jwt.NewNumericDate(now.Add(tokenLifetime)),
			},
			URIs: []string{method + " " + endpoint.Host + endpoint.Path},
		}).Serialize()
	}, nil
}

type cdpClaims struct {
	jwt.Claims
	URIs []string `json:"uris"`
}

type hexNonces struct{}

func (hexNonces) Nonce() (string, error) {
	var nonce [16]byte
	_, err := rand.Read(nonce[:])
	return hex.EncodeToString(nonce[:]), err
}

func parseCDPSecret(secret string) (jose.SigningKey, error) {
	// Coinbase's key file is JSON, so a PEM key copied from it has \n spelled out.
	if block, _ := pem.Decode([]byte(strings.ReplaceAll(secret, `\n`, "\n"))); block != nil {
		var key any
		if block.Type == "EC PRIVATE KEY" {
			key, _ = x509.ParseECPrivateKey(block.Bytes)
		} else {
			key, _ = x509.ParsePKCS8PrivateKey(block.Bytes)
		}
		if key, _ := key.(*ecdsa.PrivateKey); key != nil && key.Curve == elliptic.P256() {
			return jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil
		}
	} else if key, err := base64.StdEncoding.DecodeString(secret); err == nil && len(key) == ed25519.PrivateKeySize {
		return jose.SigningKey{Algorithm: jose.EdDSA, Key: ed25519.PrivateKey(key)}, nil
	}
	return jose.SigningKey{}, errors.New("the secret is neither a 64-byte Ed25519 key in base64 nor a P-256 key in PEM; copy it whole from the API key that Coinbase issued")
}

// PayAI signs a short-lived token for each request, with an Ed25519 key in base64 PKCS #8:
// https://docs.payai.network/x402/facilitators/authentication
func PayAI(keyID, secret string) (Auth, error) {
	key, ok := parsePayAISecret(secret)
	if !ok {
		return nil, errors.New("the secret is not an Ed25519 key in base64 PKCS #8; copy it whole from the API key that PayAI issued")
	}
	options := new(jose.SignerOptions).WithType("JWT").WithHeader("kid", keyID)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: key}, options)
	if err != nil {
		return nil, err
	}
	return func(string, *url.URL) (string, error) {
		now := time.Now()
		return jwt.Signed(signer).Claims(jwt.Claims{
			Subject:  keyID,
			Issuer:   "payai-merchant",
			IssuedAt: jwt.NewNumericDate(now),
			Expiry:   jwt.NewNumericDate(now.Add(tokenLifetime)),
			ID:       uuid.NewString(),
		}).Serialize()
	}, nil
}

func parsePayAISecret(secret string) (ed25519.PrivateKey, bool) {
	der, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(strings.TrimSpace(secret), "payai_sk_"))
	if err != nil {
		return nil, false
	}
	parsed, _ := x509.ParsePKCS8PrivateKey(der) // nil is no Ed25519 key either
	key, ok := parsed.(ed25519.PrivateKey)
	return key, ok
}
