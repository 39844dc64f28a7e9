package signing

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/go-jose/go-jose/v4"
	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/route"
)

// JWKSPath is where a site publishes its public keys.
const JWKSPath = pipeline.WellKnown + "/jwks.json"

const (
	publicKeys = "public-key" // the documents' kind and group
	maxKeys    = 1000
)

func (k *Keys) publish(ctx context.Context) error {
	j, scope := k.pipeline.Journal(), k.pipeline.Scope()
	_, err := j.Document(ctx, scope, publicKeys, k.KeyID())
	if errors.Is(err, journal.ErrNotFound) {
		doc := &journal.Document{Scope: scope, Kind: publicKeys, ID: k.KeyID(), Group: publicKeys}
		if doc.Data, err = k.public.MarshalJSON(); err == nil {
			err = j.Save(ctx, doc)
		}
	}
	if err != nil && !errors.Is(err, journal.ErrStaleDocument) { // stale: another node was first
		return fmt.Errorf("publishing the signing key: %w", err)
	}
	return nil
}

// Published returns the public keys, this node's first. It reads the journal, since another node
// may have a newer one.
func (k *Keys) Published(ctx context.Context) ([]jose.JSONWebKey, error) {
	docs, err := k.pipeline.Journal().Grouped(ctx, k.pipeline.Scope(), publicKeys, publicKeys, maxKeys)
	if err != nil {
		return nil, err
	}
	keys := []jose.JSONWebKey{k.public}
	for _, doc := range docs {
		if doc.ID == k.KeyID() || slices.Contains(k.Revoked, doc.ID) {
			continue
		}
		var key jose.JSONWebKey
		if err := key.UnmarshalJSON(doc.Data); err != nil {
			return nil, fmt.Errorf("public key %s: %w", doc.ID, err)
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// Mount implements pipeline.Mounter.
func (k *Keys) Mount(p *pipeline.Pipeline) error {
	k.pipeline = p
	return p.Handle(pipeline.Endpoint{Route: route.MustParse(http.MethodGet, JWKSPath), Serve: k.serve})
}

func (k *Keys) serve(w http.ResponseWriter, caller *pipeline.Caller) {
	w.Header().Set("Access-Control-Allow-Origin", "*")
	keys, err := k.Published(caller.HTTP.Context())
	if err != nil {
		k.pipeline.Logger().Error("reading the public keys", zap.Error(err))
		pipeline.NewProblem(pipeline.Unavailable, "The keys cannot be read at the moment.").Write(w)
		return
	}
	w.Header().Set("Content-Type", "application/jwk-set+json")
	w.Header().Set("Cache-Control", "public, max-age=60")
	_ = json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: keys}) // fails only if the caller has left
}
