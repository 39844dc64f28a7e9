package ap2

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"os"

	"github.com/go-jose/go-jose/v4"
)

// Issuer is a provider that signs mandates for its users.
type Issuer struct {
	// Name is the iss of its mandates, which they may leave out.
	Name string `json:"name"`
	// KeyFile holds its P-256 public keys, as a JWKS, a JWK or PEM.
	KeyFile string `json:"key_file"`

	keys []jose.JSONWebKey
}

func (i *Issuer) load() error {
	if i == nil || i.Name == "" {
		return errors.New("an issuer needs a name and a key file")
	}
	text, err := os.ReadFile(i.KeyFile)
	if err != nil {
		return fmt.Errorf("issuer %s: %w", i.Name, err)
	}
	keys, err := parseKeys(bytes.TrimPrefix(text, []byte("\uFEFF")))
	for _, key := range keys {
		if p256(key.Key) != nil && key.Use != "enc" {
			i.keys = append(i.keys, key)
		}
	}
	if err != nil || i.keys == nil {
		return fmt.Errorf("issuer %s: %s must hold a P-256 public key, as a JWKS, a JWK or PEM", i.Name, i.KeyFile)
	}
	return nil
}

func parseKeys(text []byte) ([]jose.JSONWebKey, error) {
	if block, _ := pem.Decode(text); block != nil {
		key, err := x509.ParsePKIXPublicKey(block.Bytes)
		return []jose.JSONWebKey{{Key: key}}, err
	}
	var set jose.JSONWebKeySet
	if err := json.Unmarshal(text, &set); err != nil || set.Keys != nil {
		return set.Keys, err
	}
	keys := make([]jose.JSONWebKey, 1)
	return keys, keys[0].UnmarshalJSON(text)
}

// p256 returns the key if it is one for ES256, and otherwise nil.
func p256(key any) *ecdsa.PublicKey {
	if public, ok := key.(*ecdsa.PublicKey); ok && public.Curve == elliptic.P256() {
		return public
	}
	return nil
}

// trusts reports whether a configured issuer signed the token. Keys that a token names or carries are ignored.
func (a *Authorizer) trusts(root *token) bool {
	for _, issuer := range a.Issuers {
		if root.Issuer != "" && root.Issuer != issuer.Name {
			continue
		}
		for _, key := range issuer.keys {
			if (key.KeyID == "" || root.keyID == "" || key.KeyID == root.keyID) && root.signedBy(p256(key.Key)) {
				return true
			}
		}
	}
	return false
}
