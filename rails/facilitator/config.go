package facilitator

import (
	"errors"
	"fmt"
	"net/url"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/settings"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// Config locates a facilitator. Every text may be an {env.X} or {file.X} placeholder.
type Config struct {
	// URL is the base of /verify, /settle and /supported.
	URL string `json:"url"`
	// Bearer is a token for the Authorization header.
	Bearer string `json:"bearer,omitempty"`
	// CDPKeyID and CDPKeySecret are a Coinbase Developer Platform API key.
	CDPKeyID     string `json:"cdp_key_id,omitempty"`
	CDPKeySecret string `json:"cdp_key_secret,omitempty"`
	// PayAIKeyID and PayAIKeySecret are a PayAI merchant's API key.
	PayAIKeyID     string `json:"payai_key_id,omitempty"`
	PayAIKeySecret string `json:"payai_key_secret,omitempty"`
	// Minimum is the least that the facilitator settles. A lower price is not offered, and lower usage
	// is rounded up to it. Default: 0.001 USDC with a Coinbase or PayAI key, and otherwise none.
	Minimum *money.Price `json:"minimum,omitempty"`
}

// hostedMinimum is Coinbase's and PayAI's. Coinbase rejects a smaller payment as "invalid_payload", which reads
// as the buyer's fault: https://github.com/x402-foundation/x402/issues/1171
var hostedMinimum = money.Price{Amount: money.Unit / 1000, Currency: "USDC"}

// Open checks the configuration, which may be nil, and returns a client. live is for real money.
func (f *Config) Open(live bool) (*Client, error) {
	if f == nil || f.URL == "" {
		return nil, errors.New("no facilitator; add `facilitator URL`, such as https://x402.org/facilitator for a test network")
	}
	base, err := settings.ResolveURL("facilitator", f.URL)
	if err != nil {
		return nil, err
	}
	if live && base.Scheme != "https" {
		return nil, errors.New("facilitator: its word releases paid results, so real money needs an https URL")
	}
	auth, err := f.auth(base)
	if err != nil {
		return nil, fmt.Errorf("facilitator: %w", err)
	}
	client := New(base, auth)
	switch {
	case f.Minimum != nil:
		if err := f.Minimum.Validate(); err != nil {
			return nil, fmt.Errorf("facilitator: minimum: %w", err)
		}
		client.minimum = *f.Minimum
	case f.CDPKeyID != "":
		client.minimum = hostedMinimum
	case f.PayAIKeyID != "":
		client.minimum = hostedMinimum
		client.namesLowPrices = true
	}
	return client, nil
}

func (f *Config) auth(base *url.URL) (Auth, error) {
	cdp := f.CDPKeyID != "" || f.CDPKeySecret != ""
	payAI := f.PayAIKeyID != "" || f.PayAIKeySecret != ""
	switch {
	case cdp && f.Bearer != "":
		return nil, errors.New("both bearer and cdp are set; keep one")
	case payAI && (cdp || f.Bearer != ""):
		return nil, errors.New("payai is set beside bearer or cdp; keep one")
	case cdp:
		return signedBy(CDP, "cdp", f.CDPKeyID, f.CDPKeySecret)
	case payAI:
		return signedBy(PayAI, "payai", f.PayAIKeyID, f.PayAIKeySecret)
	case f.Bearer != "":
		token, err := settings.ResolveToken("bearer", f.Bearer)
		return Bearer(token), err
	case base.Hostname() == "api.cdp.coinbase.com":
		return nil, errors.New("this facilitator needs an API key; add `cdp KEY_ID KEY_SECRET` to its block")
	}
	return nil, nil
}

// signedBy resolves the two parts of an API key, and passes them to the provider's Auth.
func signedBy(provider func(keyID, secret string) (Auth, error), setting, keyID, secret string) (Auth, error) {
	keyID, err := settings.ResolveToken(setting+" key id", keyID)
	if err != nil {
		return nil, err
	}
	secret, err = settings.Resolve(setting+" key secret", secret)
	if err != nil {
		return nil, err
	}
	return provider(keyID, secret)
}
