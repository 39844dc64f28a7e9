// Package bearer handles the tokens that the gateway itself issues, for credit
// and for grants. The journal keeps what a token stands for under its digest,
// so a copy of the journal yields no token.
package bearer

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Kind is one kind of token, each of which stands for a T.
type Kind[T any] struct {
	// Prefix begins every token, and tells it from a backend's own in Authorization.
	Prefix string
	// Header and MetaKey carry the token when Authorization cannot.
	Header, MetaKey string
}

// Mint returns a new token, and the document that makes it valid once committed.
func (k Kind[T]) Mint(p *pipeline.Pipeline, value T, expires time.Time) (string, *journal.Document, error) {
	token := k.Prefix + rand.Text() + rand.Text()
	data, err := json.Marshal(value)
	return token, &journal.Document{Scope: p.Scope(), Kind: k.Prefix, ID: digest(token), ExpiresAt: expires, Data: data}, err
}

// Lookup returns what a token stands for on this site, or journal.ErrNotFound.
func (k Kind[T]) Lookup(ctx context.Context, p *pipeline.Pipeline, token string) (value T, err error) {
	doc, err := p.Journal().Document(ctx, p.Scope(), k.Prefix, digest(token))
	if err == nil {
		err = json.Unmarshal(doc.Data, &value)
	}
	return value, err
}

func digest(token string) string { return hex.EncodeToString(journal.Key("token", token)) }

// Find returns the token that a request carries, or "". One sent with the call
// beats one that a client is configured to send always.
func (k Kind[T]) Find(wire pipeline.Wire) string {
	if raw := wire.Meta[k.MetaKey]; raw != nil {
		var token string
		if json.Unmarshal(raw, &token) != nil {
			return string(raw) // no token, and refused as one
		}
		if token != "" {
			return token
		}
	}
	if values := wire.Header[k.Header]; len(values) > 0 && values[0] != "" {
		return values[0]
	}
	for _, name := range pipeline.SharedHeaders {
		for credential := range strings.SplitSeq(strings.Join(wire.Header[name], ","), ",") {
			if start := strings.Index(credential, k.Prefix); start >= 0 {
				return strings.TrimSpace(credential[start:])
			}
		}
	}
	return ""
}

// Scrub implements pipeline.Scrubber. Clients that append to Authorization put
// several credentials on one line, and the others stay.
func (k Kind[T]) Scrub(header http.Header) {
	for _, name := range pipeline.SharedHeaders {
		k.scrubField(header, name)
	}
}

func (k Kind[T]) scrubField(header http.Header, name string) {
	isOurs := func(credential string) bool { return strings.Contains(credential, k.Prefix) }
	if !slices.ContainsFunc(header[name], isOurs) {
		return
	}
	lines := header[name]
	delete(header, name)
	for _, line := range lines {
		if rest := strings.TrimSpace(strings.Join(slices.DeleteFunc(strings.Split(line, ","), isOurs), ",")); rest != "" {
			header.Add(name, rest)
		}
	}
}
