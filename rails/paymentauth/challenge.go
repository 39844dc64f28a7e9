// Package paymentauth implements the "Payment" HTTP authentication scheme of the Machine Payments
// Protocol, which the mpp and stripe rails share: signed challenges, credentials and receipts, in
// headers and in MCP metadata.
package paymentauth

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

var b64 = base64.RawURLEncoding

// encode cannot fail: it is given only strings, numbers and our own JSON. Invalid UTF-8 becomes U+FFFD.
func encode(value any) []byte {
	raw, _ := json.Marshal(value, jsontext.AllowInvalidUTF8(true))
	return raw
}

// Challenge holds a challenge's parameters as they appear in a header.
type Challenge struct {
	ID      string `json:"id"`
	Realm   string `json:"realm"`
	Method  string `json:"method"`
	Intent  string `json:"intent"`
	Request Terms  `json:"request"`
	Digest  string `json:"digest,omitempty"`
	Expires string `json:"expires,omitempty"`
	Header  string `json:"header,omitempty"`
	Opaque  string `json:"opaque,omitempty"`
}

// Terms is a challenge's request: canonical JSON in base64url.
type Terms string

// encodeTerms canonicalizes request by RFC 8785, which clients apply again before they echo it.
func encodeTerms(request any) (Terms, error) {
	raw, err := json.Marshal(request)
	if err != nil {
		return "", err
	}
	canonical := jsontext.Value(raw)
	err = canonical.Canonicalize()
	return Terms(b64.EncodeToString(canonical)), err
}

// UnmarshalJSON accepts the string that headers carry and the object that MCP does.
func (t *Terms) UnmarshalJSON(raw []byte) (err error) {
	if jsontext.Value(raw).Kind() == '{' {
		*t, err = encodeTerms(jsontext.Value(raw))
		return err
	}
	return json.Unmarshal(raw, (*string)(t))
}

// Decode reads the request into a method's own type.
func (t Terms) Decode(request any) error {
	raw, err := b64.DecodeString(string(t))
	if err != nil {
		return err
	}
	return json.Unmarshal(raw, request)
}

var quoter = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// String returns the value of a WWW-Authenticate header.
func (c *Challenge) String() string {
	var b strings.Builder
	b.Grow(256 + len(c.Realm) + len(c.Request) + len(c.Opaque))
	b.WriteString(`Payment id="`)
	b.WriteString(c.ID)
	for _, param := range [...][2]string{
		{"realm", quoter.Replace(c.Realm)}, {"method", c.Method}, {"intent", c.Intent}, {"request", string(c.Request)},
		{"digest", c.Digest}, {"expires", c.Expires}, {"header", c.Header}, {"opaque", c.Opaque},
	} {
		if param[1] != "" {
			b.WriteString(`", `)
			b.WriteString(param[0])
			b.WriteString(`="`)
			b.WriteString(param[1])
		}
	}
	b.WriteByte('"')
	return b.String()
}

// signer derives a challenge's id from its other parameters, so that none needs to be stored.
type signer struct{ secret []byte }

func newSigner(secret []byte) *signer { return &signer{secret: secret} }

func (s *signer) id(c *Challenge) string {
	slots := []string{c.Realm, c.Method, c.Intent, string(c.Request), c.Expires, c.Digest}
	if c.Header != "" {
		slots = append(slots, c.Header)
	}
	slots = append(slots, c.Opaque)
	mac := hmac.New(sha256.New, s.secret)
	mac.Write([]byte(strings.Join(slots, "|")))
	return b64.EncodeToString(mac.Sum(nil))
}

func (s *signer) issued(c *Challenge) bool {
	return hmac.Equal([]byte(c.ID), []byte(s.id(c)))
}
