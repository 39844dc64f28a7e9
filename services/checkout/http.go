package checkout

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/settings"
)

// MaxBody is the largest request that a checkout reads, in bytes.
const MaxBody = 64 << 10

// Secret is a credential that callers present. Its zero value matches nothing.
type Secret [sha256.Size]byte

// NewSecret resolves a setting that holds a credential.
func NewSecret(setting, value string) (Secret, error) {
	token, err := settings.ResolveToken(setting, value)
	return sha256.Sum256([]byte(token)), err
}

// Matches compares in constant time.
func (s Secret) Matches(presented string) bool {
	digest := sha256.Sum256([]byte(presented))
	return subtle.ConstantTimeCompare(s[:], digest[:]) == 1
}

// BearerToken returns the request's bearer token, or "".
func BearerToken(r *http.Request) string {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}

// Encode returns one of our own types as JSON, the same bytes every time.
func Encode(value any) []byte {
	text, err := json.Marshal(value, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		panic(err) // a type that cannot be encoded is a fault of the program
	}
	return text
}

// WriteJSON sends a JSON answer, which no cache may keep unless its headers say so already.
func WriteJSON(w http.ResponseWriter, status int, body []byte) {
	h := w.Header()
	h.Set("Content-Type", "application/json")
	h.Set("Content-Length", strconv.Itoa(len(body)))
	if h.Get("Cache-Control") == "" {
		h.Set("Cache-Control", "no-store")
	}
	w.WriteHeader(status)
	_, _ = w.Write(body) // a caller who misses it repeats the request
}
