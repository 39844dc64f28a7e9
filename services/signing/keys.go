// Package signing holds a site's P-256 keys, with which it signs receipts, checkouts and messages.
package signing

import (
	"cmp"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/go-jose/go-jose/v4"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/settings"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

func init() { caddy.RegisterModule(Keys{}) }

// Keys is the service that holds a site's signing key. Every site has it. The public half of each
// key that the site has ever run with stays published, so a change of key breaks no old signature.
type Keys struct {
	// KeyFile is a PEM file with a P-256 private key. By default a key is generated into the
	// journal, where every node finds it.
	KeyFile string `json:"key_file,omitempty"`
	// Generation numbers the generated key, from 1. Raising it rotates the key.
	Generation int `json:"generation,omitempty"`
	// Revoked are the ids of keys that are no longer published or trusted, as after a leak.
	Revoked []string `json:"revoked,omitempty"`

	pipeline *pipeline.Pipeline
	private  *ecdsa.PrivateKey
	public   jose.JSONWebKey
}

// Of returns the site's keys. A guest may ask from Mount on, and sign once the site has started.
func Of(p *pipeline.Pipeline) *Keys { return pipeline.Guests[*Keys](p)[0] }

// CaddyModule implements caddy.Module.
func (Keys) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.agent_commerce.services.signing", New: func() caddy.Module { return new(Keys) }}
}

// UnmarshalCaddyfile reads the service's block.
//
//	signing {
//		key_file   <path>
//		generation <number>
//		revoke     <key id>
//	}
func (k *Keys) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return settings.Block{
		"key_file":   settings.Strings(&k.KeyFile),
		"generation": settings.Int(&k.Generation, 1),
		"revoke": settings.Repeated(func(d *caddyfile.Dispenser) error {
			k.Revoked = append(k.Revoked, "")
			return settings.Args(d, &k.Revoked[len(k.Revoked)-1])
		}),
	}.ParseModule(d)
}

// Provision loads the configured key, if there is one.
func (k *Keys) Provision(caddy.Context) error {
	switch {
	case k.Generation < 0:
		return errors.New("generation must be 1 or more")
	case k.KeyFile == "":
		return nil
	case k.Generation != 0:
		return errors.New("generation numbers a generated key, and key_file replaces it: keep one")
	}
	key, err := readPrivateKey(k.KeyFile)
	if err != nil {
		return fmt.Errorf("key_file: %w; make a key with: openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256", err)
	}
	return k.use(key)
}

// Start loads or generates the key, and publishes it before anything is signed with it.
func (k *Keys) Start(ctx context.Context) error {
	if k.private == nil {
		name := "signing-key-" + strconv.Itoa(cmp.Or(k.Generation, 1))
		secret, err := k.pipeline.Journal().Secret(ctx, k.pipeline.Scope(), name, generate)
		if err != nil {
			return fmt.Errorf("loading the signing key: %w", err)
		}
		key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), secret)
		if err != nil {
			return fmt.Errorf("the journal's signing key: %w", err)
		}
		if err := k.use(key); err != nil {
			return err
		}
	}
	return k.publish(ctx)
}

func generate() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	return key.Bytes()
}

func (k *Keys) use(key *ecdsa.PrivateKey) error {
	k.private = key
	k.public = jose.JSONWebKey{Key: &key.PublicKey, Algorithm: string(jose.ES256), Use: "sig"}
	thumbprint, err := k.public.Thumbprint(crypto.SHA256)
	if err != nil {
		return err
	}
	k.public.KeyID = base64.RawURLEncoding.EncodeToString(thumbprint)
	if slices.Contains(k.Revoked, k.public.KeyID) {
		return fmt.Errorf("the signing key %s is revoked: raise generation, or name another key_file", k.public.KeyID)
	}
	return nil
}

// KeyID names the key that signs: its RFC 7638 thumbprint.
func (k *Keys) KeyID() string { return k.public.KeyID }

var (
	_ caddy.Provisioner     = (*Keys)(nil)
	_ caddyfile.Unmarshaler = (*Keys)(nil)
	_ pipeline.Mounter      = (*Keys)(nil)
	_ pipeline.Starter      = (*Keys)(nil)
)
