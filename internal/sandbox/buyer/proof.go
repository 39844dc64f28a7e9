package buyer

import (
	"encoding/base64"
	"encoding/json"
	"strings"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/token"
)

// Proof is an x402 payment, an MPP credential or a credit token.
type Proof struct {
	Header string // the request header that carries it over HTTP
	JSON   JSON   // what MCP and A2A carry in their metadata
}

const creditHeader = "Agent-Credit"

// Credit returns the proof that pays with a credit token.
func Credit(token string) Proof { return Proof{Header: creditHeader, JSON: toJSON(token)} }

// Value returns the value of the proof's header.
func (p Proof) Value() string {
	if p.Header == creditHeader {
		return strings.Trim(string(p.JSON), `"`)
	}
	if strings.HasSuffix(p.Header, "Authorization") {
		return "Payment " + base64.RawURLEncoding.EncodeToString(p.JSON)
	}
	return base64.StdEncoding.EncodeToString(p.JSON)
}

// Set returns a copy altered after signing: Set("payload.authorization.value", "1"),
// or Set("extensions", nil) to remove a member.
func (p Proof) Set(path string, value any) Proof {
	p.JSON = p.JSON.Set(path, value)
	return p
}

// Signed returns the authorization in a wallet's proof. It is all that the chain
// makes public, and can be sent there, or set as the "payload" of an x402 proof.
func (p Proof) Signed() token.Signed {
	payload := p.JSON.At("payload")
	if payload.At("authorization") == nil { // MPP keeps it flat
		payload = payload.Set("authorization", payload)
	}
	var signed token.Signed
	_ = json.Unmarshal(payload, &signed) // a card's proof has none
	return signed
}
