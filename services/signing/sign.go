package signing

import (
	"context"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Sign returns the ES256 signature of a message as r‖s, the form that RFC 9421 takes.
func (k *Keys) Sign(message []byte) ([]byte, error) {
	digest := sha256.Sum256(message)
	r, s, err := ecdsa.Sign(rand.Reader, k.private, digest[:])
	if err != nil {
		return nil, err
	}
	signature := make([]byte, 64)
	r.FillBytes(signature[:32])
	s.FillBytes(signature[32:])
	return signature, nil
}

// JWT returns the compact JWS of the claims as JSON. Each kind of token needs its own typ, so
// that none can pass for another.
func (k *Keys) JWT(typ string, claims any) (string, error) {
	payload, err := json.Marshal(claims)
	if err != nil {
		return "", err
	}
	key := jose.SigningKey{Algorithm: jose.ES256, Key: jose.JSONWebKey{Key: k.private, KeyID: k.KeyID()}}
	signer, err := jose.NewSigner(key, new(jose.SignerOptions).WithType(jose.ContentType(typ)))
	if err != nil {
		return "", err
	}
	signed, err := signer.Sign(payload)
	if err != nil {
		return "", err
	}
	return signed.CompactSerialize()
}

// ErrForeign is Verify's answer to a token that the site did not sign as that type.
var ErrForeign = errors.New("not signed by this site")

// Verify returns the payload of a compact JWS of the type that one of the published keys signed.
// An error that is not ErrForeign wraps pipeline.ErrUnavailable.
func (k *Keys) Verify(ctx context.Context, typ, token string) ([]byte, error) {
	signed, err := jose.ParseSignedCompact(token, []jose.SignatureAlgorithm{jose.ES256})
	if err != nil || signed.Signatures[0].Protected.ExtraHeaders[jose.HeaderType] != typ {
		return nil, ErrForeign
	}
	keys := []jose.JSONWebKey{k.public}
	if signed.Signatures[0].Protected.KeyID != k.KeyID() {
		if keys, err = k.Published(ctx); err != nil {
			return nil, fmt.Errorf("%w: %w", pipeline.ErrUnavailable, err)
		}
	}
	payload, err := signed.Verify(jose.JSONWebKeySet{Keys: keys})
	if err != nil {
		return nil, ErrForeign
	}
	return payload, nil
}
