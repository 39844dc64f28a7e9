package webhook

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/config/settings"
	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/web/outbound"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
)

// These are the specification's: https://github.com/standard-webhooks/standard-webhooks/blob/main/spec/standard-webhooks.md
const (
	secretPrefix   = "whsec_"
	minSecretBytes = 24
	maxSecretBytes = 64
	requestTimeout = 15 * time.Second
)

// Receiver is an endpoint of the merchant's.
type Receiver struct {
	// URL is where events are posted. It never reaches a log.
	URL string `json:"url,omitempty"`
	// Secrets each sign every event, so that the receiver can change from one to another.
	// A secret is whsec_ and 24 to 64 bytes in base64, best given as {env.X} or {file.X}.
	Secrets []string `json:"secrets,omitempty"`
	// Name stands for the receiver in logs and metrics, and lets it keep its backlog when its
	// URL changes. By default, a receiver is known by its URL and shown by its host.
	Name string `json:"name,omitempty"`
	// Events are the types to send. A first word, such as "order", selects all that begin with it. Default: all.
	Events []string `json:"events,omitempty"`

	url     *url.URL
	secrets [][]byte
	// key names the receiver in the journal, and label to people.
	key, label string
}

func (r *Receiver) provision() (err error) {
	r.url, err = settings.ResolveURL("the URL", r.URL)
	if err != nil {
		return err
	}
	if len(r.Secrets) == 0 {
		return errors.New("it has no secret")
	}
	for _, setting := range r.Secrets {
		secret, err := parseSecret(setting)
		if err != nil {
			return err
		}
		r.secrets = append(r.secrets, secret)
	}
	for _, pattern := range r.Events {
		if !slices.ContainsFunc(eventTypes, func(eventType string) bool { return selects(pattern, eventType) }) {
			return fmt.Errorf("events: there is no event %q; use any of %s", pattern, strings.Join(eventTypes, ", "))
		}
	}
	if r.Name != "" {
		r.key = digest("name", r.Name)
		r.label = r.Name
	} else {
		r.key = digest("url", r.url.String())
		r.label = r.url.Host
	}
	return nil
}

func digest(parts ...string) string { return hex.EncodeToString(journal.Key(parts...)[:16]) }

func parseSecret(setting string) ([]byte, error) {
	text, err := settings.Resolve("the secret", setting)
	if err != nil {
		return nil, err
	}
	encoded, hasPrefix := strings.CutPrefix(text, secretPrefix)
	secret, err := base64.StdEncoding.DecodeString(encoded)
	if !hasPrefix || err != nil || len(secret) < minSecretBytes || len(secret) > maxSecretBytes {
		return nil, fmt.Errorf("the secret must be %s and then %d to %d bytes in base64; make one with: "+
			"echo %[1]s$(openssl rand -base64 32)", secretPrefix, minSecretBytes, maxSecretBytes)
	}
	return secret, nil
}

func selects(pattern, eventType string) bool {
	return eventType == pattern || strings.HasPrefix(eventType, pattern+".")
}

func (r *Receiver) wants(eventType string) bool {
	if len(r.Events) == 0 {
		return true
	}
	return slices.ContainsFunc(r.Events, func(pattern string) bool { return selects(pattern, eventType) })
}

// refusal is an answer other than 2xx.
type refusal struct {
	status int
	// retryAfter is for how long the receiver has asked to be left alone, if it has.
	retryAfter time.Duration
}

func (r *refusal) Error() string { return fmt.Sprintf("the receiver answered HTTP %d", r.status) }

// post makes one attempt to deliver a body. Its error holds no URL, and nothing that the receiver wrote.
func (r *Receiver) post(ctx context.Context, id string, body []byte, now time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	timestamp := strconv.FormatInt(now.Unix(), 10)
	header := outbound.JSONHeader()
	header.Set("Webhook-Id", id)
	header.Set("Webhook-Timestamp", timestamp)
	header.Set("Webhook-Signature", r.sign(id, timestamp, body))
	// Receivers tell a repeat by its id, so a request may be sent again on a connection that had gone stale.
	request := outbound.Request{Method: http.MethodPost, URL: r.url, Header: header, Body: body, Repeatable: true, Pool: r.key}
	answer, err := outbound.Do(ctx, request)
	if err != nil {
		return err
	}
	if answer.Status < http.StatusOK || answer.Status >= http.StatusMultipleChoices {
		return &refusal{status: answer.Status, retryAfter: answer.Pause(now)}
	}
	return nil
}

// sign returns a signature for each secret, separated by spaces.
func (r *Receiver) sign(id, timestamp string, body []byte) string {
	var signatures []string
	for _, secret := range r.secrets {
		mac := hmac.New(sha256.New, secret)
		mac.Write([]byte(id + "." + timestamp + "."))
		mac.Write(body)
		signatures = append(signatures, "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	}
	return strings.Join(signatures, " ")
}
