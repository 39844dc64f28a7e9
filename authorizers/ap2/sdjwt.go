package ap2

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	_ "crypto/sha256" // for hashes
	_ "crypto/sha512"
	"encoding/base64"
	"strings"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/go-json-experiment/json"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/jsonvalue"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// This file reads one SD-JWT (RFC 9901).

var (
	b64    = base64.RawURLEncoding.Strict()
	hashes = map[string]crypto.Hash{"sha-256": crypto.SHA256, "sha-384": crypto.SHA384, "sha-512": crypto.SHA512}
)

func digest(hash crypto.Hash, text string) string {
	h := hash.New()
	h.Write([]byte(text))
	return b64.EncodeToString(h.Sum(nil))
}

// token is an SD-JWT with its disclosures in place. Nothing in it counts until its signature is checked.
type token struct {
	// text is all of it, to the final tilde; jwt is what comes before the disclosures.
	text, jwt  string
	jws        *jose.JSONWebSignature
	typ, keyID string
	hash       crypto.Hash
	// withheld says that something undisclosed could be a limit.
	withheld bool

	claims
}

type claims struct {
	validity
	Issuer   string       `json:"iss"`
	Audience jwt.Audience `json:"aud"`
	Nonce    string       `json:"nonce"`
	// SDHash or JWTHash ties an agent's token to the one before it.
	SDHash   string    `json:"sd_hash"`
	JWTHash  string    `json:"issuer_jwt_hash"`
	Mandates []mandate `json:"delegate_payload"`
}

func parseToken(text string) (*token, error) {
	parts := strings.Split(text, "~")
	if len(parts) < 2 || parts[len(parts)-1] != "" {
		return nil, badCredential("it is not an SD-JWT that ends in a tilde")
	}
	t := &token{text: text, jwt: parts[0]}
	var err error
	if t.jws, err = jose.ParseSignedCompact(t.jwt, []jose.SignatureAlgorithm{jose.ES256}); err != nil {
		return nil, badCredential("it is not a JWT signed with the algorithm ES256")
	}
	// Base64 has several spellings of one value, and a mandate is known by the hash of its text.
	for part := range strings.SplitSeq(t.jwt, ".") {
		if raw, err := b64.DecodeString(part); err != nil || b64.EncodedLen(len(raw)) != len(part) {
			return nil, badCredential("it is not in canonical base64url")
		}
	}
	header := t.jws.Signatures[0].Protected
	t.keyID = header.KeyID
	t.typ, _ = header.ExtraHeaders[jose.HeaderType].(string)

	value, _ := jsonvalue.Parse(t.jws.UnsafePayloadWithoutVerification())
	payload, isObject := value.(map[string]any)
	if !isObject {
		return nil, badCredential("its payload is not a JSON object")
	}
	if t.hash = hashes[cmp.Or(pipeline.Text(payload["_sd_alg"]), "sha-256")]; t.hash == 0 {
		return nil, badCredential("its _sd_alg is not sha-256, sha-384 or sha-512")
	}
	if t.withheld, err = disclose(payload, parts[1:len(parts)-1], t.hash); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(jsonvalue.Append(nil, payload), &t.claims); err != nil {
		return nil, badCredential("a claim has the wrong type")
	}
	if len(t.Mandates) != 1 {
		return nil, badCredential("its delegate_payload must disclose exactly one mandate")
	}
	return t, nil
}

func (t *token) signedBy(key *ecdsa.PublicKey) bool {
	if key == nil {
		return false
	}
	_, err := t.jws.Verify(key)
	return err == nil
}

// signed is the part of the token that nobody can vary: the signature and the disclosures can be.
func (t *token) signed() string { return t.jwt[:strings.LastIndexByte(t.jwt, '.')] }

// disclosures replaces digests by what they stand for.
type disclosures struct {
	unused   map[string][]any
	seen     map[string]bool
	withheld bool
}

// disclose puts the encoded disclosures into the payload. Each must be used exactly once.
func disclose(payload map[string]any, encoded []string, hash crypto.Hash) (withheld bool, err error) {
	d := disclosures{unused: map[string][]any{}, seen: map[string]bool{}}
	for _, text := range encoded {
		raw, err := b64.DecodeString(text)
		value, _ := jsonvalue.Parse(raw)
		disclosure, _ := value.([]any)
		key := digest(hash, text)
		if err != nil || len(disclosure) < 2 || d.unused[key] != nil {
			return false, badCredential("a disclosure is malformed or repeated")
		}
		d.unused[key] = disclosure[1:] // after the salt
	}
	if _, err := d.resolve(payload, "", 0); err != nil {
		return false, err
	}
	if len(d.unused) > 0 {
		return false, badCredential("a disclosure is not among those that were signed")
	}
	return d.withheld, nil
}

// take returns a digest's disclosure, which has so many members after its salt, or nil if it is withheld.
func (d *disclosures) take(reference any, members int) ([]any, error) {
	key, isText := reference.(string)
	disclosure := d.unused[key]
	if !isText || d.seen[key] || disclosure != nil && len(disclosure) != members {
		return nil, badCredential("a disclosure's digest is malformed, repeated or out of place")
	}
	d.seen[key] = true
	delete(d.unused, key)
	return disclosure, nil
}

// resolve returns a value with its disclosures in place. name is the claim that holds it.
func (d *disclosures) resolve(value any, name string, depth int) (_ any, err error) {
	if depth > jsonvalue.MaxDepth {
		return nil, badCredential("its disclosures nest too deeply")
	}
	switch value := value.(type) {
	case []any:
		return d.resolveArray(value, name, depth)
	case map[string]any:
		if err := d.addClaims(value); err != nil {
			return nil, err
		}
		for name, member := range value {
			if value[name], err = d.resolve(member, name, depth+1); err != nil {
				return nil, err
			}
		}
	}
	return value, nil
}

func (d *disclosures) addClaims(object map[string]any) error {
	digests, isArray := object["_sd"].([]any)
	if !isArray && object["_sd"] != nil {
		return badCredential("_sd is not a list of disclosures' digests")
	}
	delete(object, "_sd")
	for _, reference := range digests {
		disclosure, err := d.take(reference, 2)
		if err != nil {
			return err
		}
		if disclosure == nil {
			d.withheld = true
			continue
		}
		name, isText := disclosure[0].(string)
		if _, taken := object[name]; !isText || taken || name == "_sd" || name == "..." {
			return badCredential("a disclosure's name is reserved or taken")
		}
		object[name] = disclosure[1]
	}
	return nil
}

func (d *disclosures) resolveArray(items []any, name string, depth int) ([]any, error) {
	resolved := make([]any, 0, len(items))
	for _, item := range items {
		if object, _ := item.(map[string]any); len(object) == 1 && object["..."] != nil {
			disclosure, err := d.take(object["..."], 1)
			if err != nil {
				return nil, err
			}
			if disclosure == nil {
				// Hiding an entry of these lists can only narrow what is allowed.
				d.withheld = d.withheld || name != "allowed" && name != "acceptable_items" && name != "delegate_payload"
				continue
			}
			item = disclosure[0]
		}
		item, err := d.resolve(item, "", depth+1)
		if err != nil {
			return nil, err
		}
		resolved = append(resolved, item)
	}
	return resolved, nil
}
