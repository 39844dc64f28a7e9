package ucp

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"math/big"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/dunglas/httpsfv"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// This file is the part of RFC 9421, HTTP Message Signatures, that UCP uses.

const (
	maxSignatures = 8
	// maxSignatureAge bounds a signature that says when it was made and not when it expires.
	maxSignatureAge = 5 * time.Minute
)

// signable is an HTTP message as a signature sees it.
type signable struct {
	derived map[string]string
	header  http.Header
	body    []byte
}

func signableRequest(method string, target *url.URL, header http.Header, body []byte) signable {
	authority := strings.ToLower(strings.TrimSuffix(target.Host, map[string]string{"https": ":443", "http": ":80"}[target.Scheme]))
	path, _, _ := strings.Cut(target.RequestURI(), "?")
	return signable{header: header, body: body, derived: map[string]string{
		"@method": method, "@scheme": target.Scheme, "@authority": authority, "@path": path, "@query": "?" + target.RawQuery,
		"@target-uri": target.Scheme + "://" + authority + target.RequestURI(),
	}}
}

// required lists what UCP wants every signature of the message to cover.
func (m signable) required() []string {
	names := []string{"@method", "@authority", "@path"}
	if m.derived["@status"] != "" {
		names = []string{"@status"}
	}
	if len(m.derived["@query"]) > len("?") {
		names = append(names, "@query")
	}
	for _, name := range []string{"ucp-agent", "signature-agent", "idempotency-key", "webhook-id", "webhook-timestamp"} {
		if m.header.Values(name) != nil {
			names = append(names, name)
		}
	}
	if len(m.body) > 0 {
		names = append(names, "content-digest", "content-type")
	}
	return names
}

// base returns the bytes that a signature with this input signs.
func (m signable) base(input httpsfv.InnerList) ([]byte, error) {
	var base []byte
	for _, component := range input.Items {
		identifier, err := httpsfv.Marshal(component)
		if err != nil {
			return nil, err
		}
		value, found := m.value(component)
		if !found {
			return nil, fmt.Errorf("the request has no %.80s", identifier)
		}
		base = fmt.Appendf(base, "%s: %s\n", identifier, value)
	}
	parameters, err := httpsfv.Marshal(httpsfv.List{input})
	return append(append(base, `"@signature-params": `...), parameters...), err
}

func (m signable) value(component httpsfv.Item) (value string, found bool) {
	name, _ := component.Value.(string)
	lines := m.header.Values(name)
	if len(component.Params.Names()) == 0 {
		if value, found = m.derived[name]; found {
			return value, true
		}
		return strings.Join(lines, ", "), lines != nil
	}
	key, _ := parameter[string](component.Params, "key")
	dictionary, err := httpsfv.UnmarshalDictionary(lines)
	if err != nil {
		return "", false
	}
	if member, found := dictionary.Get(key); found {
		value, err = httpsfv.Marshal(httpsfv.List{member})
		return value, err == nil
	}
	return "", false
}

func parameter[T any](params *httpsfv.Params, name string) (T, bool) {
	value, _ := params.Get(name)
	typed, ok := value.(T)
	return typed, ok
}

// member returns a member of a dictionary header, or the zero value.
func member[T any](header http.Header, name, key string) (value T) {
	if dictionary, err := httpsfv.UnmarshalDictionary(header.Values(name)); err == nil {
		found, _ := dictionary.Get(key)
		item, _ := found.(httpsfv.Item)
		value, _ = item.Value.(T)
	}
	return value
}

// sign adds the site's signature to a message's headers.
func (a *Adapter) sign(m signable) error {
	digest := sha256.Sum256(m.body)
	m.header.Set("Content-Digest", "sha-256=:"+base64.StdEncoding.EncodeToString(digest[:])+":")
	input := httpsfv.InnerList{Params: httpsfv.NewParams()}
	for _, name := range m.required() {
		input.Items = append(input.Items, httpsfv.NewItem(name))
	}
	input.Params.Add("created", time.Now().Unix())
	input.Params.Add("keyid", a.keys.KeyID())
	base, err := m.base(input)
	if err != nil {
		return err
	}
	signature, err := a.keys.Sign(base)
	if err != nil {
		return err
	}
	described, err := httpsfv.Marshal(httpsfv.List{input})
	m.header.Set("Signature-Input", "sig1="+described)
	m.header.Set("Signature", "sig1=:"+base64.StdEncoding.EncodeToString(signature)+":")
	return err
}

func badSignature(reason string, args ...any) *pipeline.Problem {
	return refuse(http.StatusUnauthorized, "signature_invalid", "The signature is invalid: "+reason+".", args...)
}

// verify returns nil if one of a request's signatures is good, and otherwise what is wrong with the last.
func (m signable) verify(keys map[string]crypto.PublicKey, now time.Time) *pipeline.Problem {
	inputs, err := httpsfv.UnmarshalDictionary(m.header.Values("Signature-Input"))
	if err != nil || len(inputs.Names()) > maxSignatures {
		return badSignature("Signature-Input is malformed, or has more than %d members", maxSignatures)
	}
	problem := refuse(http.StatusUnauthorized, "signature_missing", "A signed request needs both Signature-Input and Signature.")
	for _, label := range inputs.Names() {
		described, _ := inputs.Get(label)
		input, isList := described.(httpsfv.InnerList)
		if signature := member[[]byte](m.header, "Signature", label); isList && signature != nil {
			if problem = m.verifyOne(input, signature, keys, now); problem == nil {
				break
			}
		}
	}
	return problem
}

func (m signable) verifyOne(input httpsfv.InnerList, signature []byte, keys map[string]crypto.PublicKey, now time.Time) *pipeline.Problem {
	keyID, _ := parameter[string](input.Params, "keyid")
	key, listed := keys[keyID]
	if !listed {
		return refuse(http.StatusUnauthorized, "key_not_found", "The profile has no signing key %.80q.", keyID)
	}
	const maxComponents = 32
	if len(input.Items) > maxComponents {
		return badSignature("it has more than %d components", maxComponents)
	}
	for _, name := range m.required() {
		covers := func(c httpsfv.Item) bool {
			return c.Value == name && (len(c.Params.Names()) == 0 || name == "signature-agent")
		}
		if !slices.ContainsFunc(input.Items, covers) {
			return badSignature("it does not cover %s", name)
		}
	}
	created, dated := parameter[int64](input.Params, "created")
	expires, limited := parameter[int64](input.Params, "expires")
	age := now.Sub(time.Unix(created, 0))
	if limited && now.Unix() > expires || dated && (age < -maxSignatureAge || !limited && age > maxSignatureAge) {
		return badSignature("it has expired, or is from the future")
	}
	if digest := sha256.Sum256(m.body); len(m.body) > 0 || m.header.Get("Content-Digest") != "" {
		if !bytes.Equal(member[[]byte](m.header, "Content-Digest", "sha-256"), digest[:]) {
			return refuse(http.StatusBadRequest, "digest_mismatch", "Content-Digest does not hold the sha-256 of the body.")
		}
	}
	base, err := m.base(input)
	if err != nil {
		return badSignature("%v", err)
	}
	switch valid, supported := signedBy(key, base, signature); {
	case !supported:
		return refuse(http.StatusBadRequest, "algorithm_unsupported", "Sign with a P-256, P-384 or Ed25519 key.")
	case !valid:
		return badSignature("the key %.80q did not sign this request", keyID)
	}
	return nil
}

func signedBy(key crypto.PublicKey, message, signature []byte) (valid, supported bool) {
	switch key := key.(type) {
	case ed25519.PublicKey:
		return len(key) == ed25519.PublicKeySize && ed25519.Verify(key, message, signature), true
	case *ecdsa.PublicKey:
		hash := sha256.New()
		if key.Curve == elliptic.P384() {
			hash = sha512.New384()
		} else if key.Curve != elliptic.P256() {
			return false, false
		}
		hash.Write(message)
		size := hash.Size()
		return len(signature) == 2*size && ecdsa.Verify(key, hash.Sum(nil), new(big.Int).SetBytes(signature[:size]), new(big.Int).SetBytes(signature[size:])), true
	}
	return false, false
}
