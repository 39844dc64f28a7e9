package buyer

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/sandbox/token"
)

// MPPChallenge is one offer of the Machine Payments Protocol. It also decodes from MCP's metadata.
type MPPChallenge struct {
	ID          string `json:"id"`
	Realm       string `json:"realm"`
	Method      string `json:"method"`
	Intent      string `json:"intent"`
	Request     JSON   `json:"request"` // a base64url string over HTTP, an object over MCP
	Expires     string `json:"expires,omitempty"`
	Digest      string `json:"digest,omitempty"`
	Opaque      string `json:"opaque,omitempty"`
	Header      string `json:"header,omitempty"`
	Description string `json:"description,omitempty"`
}

var (
	authParam  = regexp.MustCompile(`(\w+)="((?:[^"\\]|\\.)*)"`)
	quotedPair = regexp.MustCompile(`\\(.)`)
)

// MPPChallenges returns the answer's MPP challenges, which must each have their own line.
func (r *Response) MPPChallenges() []MPPChallenge {
	challenges := slices.Clone(r.metaChallenges)
	for _, line := range r.Header.Values("WWW-Authenticate") {
		if !strings.HasPrefix(line, "Payment ") {
			continue
		}
		params := map[string]string{}
		for _, match := range authParam.FindAllStringSubmatch(line, -1) {
			params[match[1]] = quotedPair.ReplaceAllString(match[2], "$1")
		}
		var challenge MPPChallenge
		if json.Unmarshal(toJSON(params), &challenge) == nil {
			challenges = append(challenges, challenge)
		}
	}
	return challenges
}

// Terms returns the challenge's request as an object, or nil if it is malformed.
func (c MPPChallenge) Terms() JSON {
	var encoded string
	if json.Unmarshal(c.Request, &encoded) != nil {
		return c.Request
	}
	decoded, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil {
		return nil
	}
	return decoded
}

func (c MPPChallenge) credential(payload JSON, source string) Proof {
	return Proof{Header: cmp.Or(c.Header, "Authorization"), JSON: toJSON(struct {
		Challenge MPPChallenge `json:"challenge"`
		Payload   JSON         `json:"payload"`
		Source    string       `json:"source,omitempty"`
	}{c, payload, source})}
}

func payMPP(r *Response, method string, pay func(MPPChallenge) (Proof, error)) (Proof, error) {
	for _, challenge := range r.MPPChallenges() {
		if challenge.Method == method && challenge.Intent == "charge" {
			return pay(challenge)
		}
	}
	return Proof{}, fmt.Errorf("no MPP %s charge in the answer: %s", method, r)
}

// MPP pays the first evm charge in an answer.
func (w Wallet) MPP(challenge *Response) (Proof, error) { return payMPP(challenge, "evm", w.SignMPP) }

// SignMPP pays an evm charge in the sandbox's token, with the nonce that mppx derives.
func (w Wallet) SignMPP(c MPPChallenge) (Proof, error) {
	var terms struct {
		Amount    int64          `json:"amount,string"`
		Currency  common.Address `json:"currency"`
		Recipient common.Address `json:"recipient"`
		Details   struct {
			ChainID int64 `json:"chainId"`
		} `json:"methodDetails"`
	}
	if err := json.Unmarshal(c.Terms(), &terms); err != nil {
		return Proof{}, fmt.Errorf("reading the MPP request: %w", err)
	}
	if terms.Currency != token.Address || terms.Details.ChainID != token.ChainID {
		return Proof{}, fmt.Errorf("the MPP charge is not in the sandbox's token: %s", c.Terms())
	}
	expires, err := time.Parse(time.RFC3339, c.Expires)
	if err != nil {
		return Proof{}, fmt.Errorf("reading the MPP challenge's expiry: %w", err)
	}
	signed := w.sign(token.Authorization{
		To: terms.Recipient, Value: terms.Amount, ValidBefore: expires.Unix(),
		Nonce: crypto.Keccak256Hash(toJSON([]string{c.ID, c.Realm})),
	}, token.OwnDomain)
	payload := toJSON(signed.Authorization).Set("type", "authorization").Set("signature", signed.Signature)
	return c.credential(payload, "did:pkh:"+token.Network+":"+w.Address.Hex()), nil
}
