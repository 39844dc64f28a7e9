package paymentauth

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/settings"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// The scheme's headers and metadata keys.
const (
	challengeHeader = "Www-Authenticate"
	// asideHeader carries the credential of a buyer who needs Authorization for something else.
	asideHeader   = "Payment-Authorization"
	receiptHeader = "Payment-Receipt"

	challengeKey  = "org.paymentauth/payment-required"
	credentialKey = "org.paymentauth/credential"
	receiptKey    = "org.paymentauth/receipt"
)

const (
	intent         = "charge"
	shortestSecret = 32
)

// Draft is the revision of the scheme that is implemented.
const Draft = "draft-httpauth-payment-02"

// SecretHeaders is for pipeline.RailInfo. A challenge is secret because it holds the ticket.
var SecretHeaders = []string{challengeHeader, asideHeader, receiptHeader}

// Signing is embedded in the configuration of each rail that uses the scheme.
type Signing struct {
	// ChallengeSecret signs challenges. It has at least 32 bytes, and may be an {env.X} or
	// {file.X} placeholder. Default: one that is generated once and kept in the journal.
	ChallengeSecret string `json:"challenge_secret,omitempty"`
}

// AddSettings adds the Caddyfile's challenge_secret to a rail's block.
func (c *Signing) AddSettings(block settings.Block) settings.Block {
	block["challenge_secret"] = settings.Strings(&c.ChallengeSecret)
	return block
}

// Scheme issues and checks one rail's challenges.
type Scheme struct {
	rail, method string
	signer       *signer
}

// NewScheme returns the scheme for a rail and its payment method, such as "evm".
func (c Signing) NewScheme(rail, method string) (*Scheme, error) {
	s := &Scheme{rail: rail, method: method}
	if c.ChallengeSecret == "" {
		return s, nil
	}
	secret, err := settings.Resolve("challenge_secret", c.ChallengeSecret)
	if err != nil {
		return nil, err
	}
	if len(secret) < shortestSecret {
		return nil, fmt.Errorf("challenge_secret is under %d bytes; lengthen it, or remove it to have one generated", shortestSecret)
	}
	s.signer = newSigner([]byte(secret))
	return s, nil
}

// Start loads the generated secret, unless one is configured.
func (s *Scheme) Start(ctx context.Context, p *pipeline.Pipeline) error {
	if s.signer != nil {
		return nil
	}
	secret, err := p.Journal().Secret(ctx, p.Scope(), "payment-challenge", func() ([]byte, error) {
		secret := make([]byte, shortestSecret)
		_, err := rand.Read(secret)
		return secret, err
	})
	if err != nil {
		return fmt.Errorf("loading the challenge secret: %w", err)
	}
	s.signer = newSigner(secret)
	return nil
}

// Scrub removes a buyer's Payment credentials and a backend's Payment challenges, which clients
// would pay too. It leaves every other scheme's.
func Scrub(header http.Header) {
	for _, name := range [...]string{"Authorization", challengeHeader} {
		var kept []string
		for _, line := range header[name] {
			// A challenge has commas of its own, so it cannot be cut out of its line.
			if rest, payments := splitAuthorization(line); rest != "" && (payments == nil || name != challengeHeader) {
				kept = append(kept, rest)
			}
		}
		if kept == nil {
			delete(header, name)
		} else {
			header[name] = kept
		}
	}
}

// splitAuthorization separates a header line's Payment credentials from the rest. Clients that
// append to a header put two schemes on one line, with a comma between.
func splitAuthorization(line string) (rest string, credentials []string) {
	const scheme = "Payment"
	others := slices.DeleteFunc(strings.Split(line, ","), func(part string) bool {
		part = strings.TrimSpace(part)
		end := strings.IndexAny(part+" ", " \t")
		if !strings.EqualFold(part[:end], scheme) {
			return false
		}
		credentials = append(credentials, strings.TrimSpace(part[end:]))
		return true
	})
	return strings.TrimSpace(strings.Join(others, ",")), credentials
}
