package facilitator

import (
	"errors"
	"fmt"
	"net/url"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/settings"
)

// Config locates a facilitator. Every field may be an {env.X} or {file.X} placeholder.
type Config struct {
	// URL is the base of /verify, /settle and /supported.
	URL string `json:"url"`
	// Bearer is a token for the Authorization header.
	Bearer string `json:"bearer,omitempty"`
	// CDPKeyID and CDPKeySecret are a Coinbase Developer Platform API key.
	CDPKeyID     string `json:"cdp_key_id,omitempty"`
	CDPKeySecret string `json:"cdp_key_secret,omitempty"`
}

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
	return New(base, auth), nil
}

func (f *Config) auth(base *url.URL) (Auth, error) {
	cdp := f.CDPKeyID != "" || f.CDPKeySecret != ""
	switch {
	case cdp && f.Bearer != "":
		return nil, errors.New("both bearer and cdp are set; keep one")
	case cdp:
		id, err := settings.ResolveToken("cdp key id", f.CDPKeyID)
		if err != nil {
			return nil, err
		}
		secret, err := settings.Resolve("cdp key secret", f.CDPKeySecret)
		if err != nil {
			return nil, err
		}
		return CDP(id, secret)
	case f.Bearer != "":
		token, err := settings.ResolveToken("bearer", f.Bearer)
		return Bearer(token), err
	case base.Hostname() == "api.cdp.coinbase.com":
		return nil, errors.New("this facilitator needs an API key; add `cdp KEY_ID KEY_SECRET` to its block")
	}
	return nil, nil
}
