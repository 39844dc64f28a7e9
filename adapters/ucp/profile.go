package ucp

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"net/http"
	"slices"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/checkout"
)

const (
	profilePath = "/.well-known/ucp"
	// restPrefix keeps UCP's /orders away from the shop's own.
	restPrefix = "/ucp"
	published  = "https://ucp.dev/" + version
	handlerID  = "stripe_payments"
	maxKeys    = 32
)

// The capabilities that the gateway has.
const (
	checkoutCapability    = "dev.ucp.shopping.checkout"
	fulfillmentCapability = "dev.ucp.shopping.fulfillment"
	discountCapability    = "dev.ucp.shopping.discount"
	orderCapability       = "dev.ucp.shopping.order"
)

var capabilities = registry{
	checkoutCapability:    {{Version: version, Spec: published + "/specification/shopping/checkout", Schema: published + "/schemas/shopping/checkout.json"}},
	fulfillmentCapability: {{Version: version, Spec: published + "/specification/fulfillment", Schema: published + "/schemas/shopping/fulfillment.json", Extends: checkoutCapability}},
	discountCapability:    {{Version: version, Spec: published + "/specification/discount", Schema: published + "/schemas/shopping/discount.json", Extends: checkoutCapability}},
	orderCapability:       {{Version: version, Spec: published + "/specification/shopping/order", Schema: published + "/schemas/shopping/order.json"}},
}

// metadata is the "ucp" member of a profile or an answer.
type metadata struct {
	Version      string   `json:"version"`
	Status       string   `json:"status,omitzero"`
	Services     registry `json:"services,omitzero"`
	Capabilities registry `json:"capabilities,omitzero"`
	Handlers     registry `json:"payment_handlers,omitzero"`
}

// registry lists services, capabilities or payment handlers by name.
type registry map[string][]entity

type entity struct {
	ID          string           `json:"id,omitzero"`
	Version     string           `json:"version"`
	Spec        string           `json:"spec,omitzero"`
	Schema      string           `json:"schema,omitzero"`
	Extends     string           `json:"extends,omitzero"`
	Transport   string           `json:"transport,omitzero"`
	Endpoint    string           `json:"endpoint,omitzero"`
	Instruments []instrumentKind `json:"available_instruments,omitempty"`
	Config      handlerConfig    `json:"config,omitzero"`
}

type instrumentKind struct {
	Type string `json:"type"`
}

type handlerConfig struct {
	Environment string `json:"environment"`
	Profile     string `json:"business_profile"`
}

func (a *Adapter) paymentHandlers() registry {
	const handlerVersion = "2026-06-25"
	config := handlerConfig{"sandbox", a.checkout.CardProfile()}
	if a.pipeline.Mode() == journal.Live {
		config.Environment = "production"
	}
	return registry{"com.stripe.payments": {{
		ID: handlerID, Version: handlerVersion, Instruments: []instrumentKind{{"card"}}, Config: config,
		Spec: "https://docs.stripe.com/agentic-commerce/ucp/stripe-payments-handler", Schema: "https://ucp.stripe.com/payments/" + handlerVersion + "/schema.json",
	}}}
}

func (a *Adapter) serveProfile(w http.ResponseWriter, caller *pipeline.Caller) {
	keys, err := a.keys.Published(caller.HTTP.Context())
	if err != nil {
		a.pipeline.Logger().Error("reading the public keys", zap.Error(err))
		writeProblem(w, pipeline.NewProblem(pipeline.Unavailable, "The profile cannot be read at the moment."))
		return
	}
	var services []entity
	serve := func(transport, schema, path string) {
		services = append(services, entity{
			Version: version, Spec: published + "/specification/overview/", Schema: published + "/services/shopping/" + schema,
			Transport: transport, Endpoint: caller.BaseURL + path,
		})
	}
	if a.checkout.Exposed(checkout.UCP) {
		serve("rest", "rest.openapi.json", restPrefix)
	}
	if tools, ok := a.pipeline.Adapters()[checkout.MCP]; ok && a.checkout.Exposed(checkout.MCP) {
		serve("mcp", "mcp.openrpc.json", tools.Protocol().Path)
	}
	w.Header().Set("Cache-Control", "public, max-age=60")
	w.Header().Set("Access-Control-Allow-Origin", "*")
	checkout.WriteJSON(w, http.StatusOK, checkout.Encode(struct {
		UCP  metadata          `json:"ucp"`
		Keys []jose.JSONWebKey `json:"keys"`
	}{metadata{Version: version, Services: registry{"dev.ucp.shopping": services}, Capabilities: capabilities, Handlers: a.handlers}, keys}))
}

// platformProfile is what the gateway keeps of a caller's profile.
type platformProfile struct {
	// shared holds the capabilities that both sides have, at the same version.
	shared     registry
	webhookURL string
	// keys holds nil for a key of a kind that cannot be used.
	keys map[string]crypto.PublicKey
}

func (p *platformProfile) has(capability string) bool { return p.shared[capability] != nil }

// only returns the shared capabilities among these.
func (p *platformProfile) only(names ...string) registry {
	some := registry{}
	for _, name := range names {
		if p.has(name) {
			some[name] = p.shared[name]
		}
	}
	return some
}

// parseProfile reads a platform's profile, and negotiates with it.
func parseProfile(text []byte) (*platformProfile, *pipeline.Problem) {
	var doc struct {
		UCP struct {
			Version      string `json:"version"`
			Capabilities map[string][]struct {
				Version string `json:"version"`
				Config  struct {
					WebhookURL string `json:"webhook_url"`
				} `json:"config"`
			} `json:"capabilities"`
		} `json:"ucp"`
		Keys []jsontext.Value `json:"keys"`
	}
	if len(text) > maxProfileSize || json.Unmarshal(bytes.TrimPrefix(text, []byte("\uFEFF")), &doc) != nil || doc.UCP.Version == "" || len(doc.Keys) > maxKeys {
		return nil, refuse(http.StatusUnprocessableEntity, "profile_malformed", "The profile must be a UCP profile in JSON, of at most %d KiB and %d keys.", maxProfileSize>>10, maxKeys)
	}
	if doc.UCP.Version != version {
		return nil, refuse(http.StatusUnprocessableEntity, "version_unsupported", "The profile is for UCP %.20q, and this business speaks %s.", doc.UCP.Version, version)
	}
	p := &platformProfile{shared: registry{}, keys: map[string]crypto.PublicKey{}}
	for name, ours := range capabilities {
		for _, theirs := range doc.UCP.Capabilities[name] {
			if theirs.Version != version {
				continue
			}
			p.shared[name] = []entity{{Version: version, Extends: ours[0].Extends}}
			if name == orderCapability && len(theirs.Config.WebhookURL) <= maxURLLength {
				p.webhookURL = theirs.Config.WebhookURL
			}
		}
	}
	for name, shared := range p.shared {
		if parent := shared[0].Extends; parent != "" && !p.has(parent) {
			delete(p.shared, name)
		}
	}
	for _, text := range doc.Keys {
		p.addKey(text)
	}
	return p, nil
}

// addKey skips a key that is not for signatures. One that cannot be read spoils no other.
// What is kept is small whatever the profile says, since strangers fill the cache.
func (p *platformProfile) addKey(text jsontext.Value) {
	var purpose struct {
		ID         string   `json:"kid"`
		Use        string   `json:"use"`
		Operations []string `json:"key_ops"`
	}
	if json.Unmarshal(text, &purpose) != nil || len(purpose.ID) > maxKeyLength || purpose.Use == "enc" || purpose.Operations != nil && !slices.Contains(purpose.Operations, "verify") {
		return
	}
	var key jose.JSONWebKey
	_ = key.UnmarshalJSON(text) // its Key stays nil
	switch key.Key.(type) {
	case *ecdsa.PublicKey, ed25519.PublicKey:
		p.keys[purpose.ID] = key.Key
	default:
		p.keys[purpose.ID] = nil
	}
}
