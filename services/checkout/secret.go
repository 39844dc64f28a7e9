package checkout

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net/http"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/settings"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// The fewest characters that a credential may have. A test site may have one that is easy to type.
const (
	minLiveSecret = 24
	minTestSecret = 8
)

// Secret is a credential that callers present. Its zero value matches nothing.
type Secret [sha256.Size]byte

// NewSecret resolves a setting that holds a credential, for a site that takes the given kind of money.
func NewSecret(setting, value string, mode journal.Mode) (Secret, error) {
	token, err := settings.ResolveToken(setting, value)
	if err != nil {
		return Secret{}, err
	}
	if len(token) < minTestSecret || mode == journal.Live && len(token) < minLiveSecret {
		return Secret{}, fmt.Errorf("%s: it could be guessed, since it needs at least %d characters (%d on a test site); "+
			"make one with: openssl rand -hex 24", setting, minLiveSecret, minTestSecret)
	}
	return sha256.Sum256([]byte(token)), nil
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

// WrongToken counts a request that lacks the right credential. It returns a problem
// once the caller's address has sent too many of them.
func (s *Service) WrongToken(caller *pipeline.Caller) *pipeline.Problem {
	return s.limiter.WrongToken(caller)
}
