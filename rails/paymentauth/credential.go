package paymentauth

import (
	"errors"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/wire"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Credential is a buyer's answer to a challenge. Nothing in it is trusted before Offer.Check.
type Credential struct {
	Challenge Challenge      `json:"challenge"`
	Payload   jsontext.Value `json:"payload"`

	place  place
	ticket pipeline.Ticket
}

// place is where a credential came.
type place int

const (
	inMetadata place = iota
	inAuthorization
	inAsideHeader
)

// Decode finds a credential for the scheme's method and reads its payload into the method's own
// type. It returns nil, nil if there is none.
func (s *Scheme) Decode(req *pipeline.Request, payload any) (*Credential, error) {
	c, parsed := req.Parsed.(*Credential)
	if !parsed {
		var err error
		if c, err = find(&req.Wire); err != nil {
			return nil, fault{err, "malformed-credential"}
		} else if c == nil {
			return nil, nil
		}
		req.Parsed = c
	}
	if c.Challenge.Method != s.method || c.Challenge.Intent != intent {
		return nil, nil
	}
	if err := wire.Unmarshal("the credential's payload", c.Payload, payload); err != nil {
		return nil, InvalidPayload(err)
	}
	var bound binding
	if wire.Decode("opaque", c.Challenge.Opaque, b64, &bound) == nil {
		c.ticket = bound.Ticket
	}
	return c, nil
}

// InvalidPayload marks an error in a method's own payload.
func InvalidPayload(err error) error { return fault{err, "invalid-payload"} }

func find(in *pipeline.Wire) (*Credential, error) {
	const what = "the Payment credential"
	var (
		texts []string
		found place
	)
	collect := func(header string, at place) {
		for _, line := range in.Header[header] {
			if _, credentials := splitAuthorization(line); credentials != nil {
				texts, found = append(texts, credentials...), at
			}
		}
	}
	collect("Authorization", inAuthorization)
	collect(asideHeader, inAsideHeader)
	meta := in.Meta[credentialKey]
	if len(texts) == 0 && meta == nil {
		return nil, nil
	}

	c := &Credential{place: found}
	var err error
	switch {
	case len(texts) == 0:
		err = wire.Unmarshal(what, meta, c)
	case len(texts) == 1 && meta == nil:
		err = wire.Decode(what, texts[0], b64, c)
	default:
		err = errors.New("the request has several Payment credentials; send one")
	}
	if err == nil && (c.Challenge.ID == "" || c.Challenge.Method == "") {
		err = errors.New(what + " does not echo a challenge")
	}
	return c, err
}

// Identity returns the credential's identity, given the key of the proof in its payload. The
// challenge is used up too, since a second wallet or token could answer it.
func (c *Credential) Identity(proofKey []byte) pipeline.Identity {
	return pipeline.Identity{ReplayKeys: [][]byte{proofKey, journal.Key("payment-challenge", c.Challenge.ID)}, Ticket: c.ticket}
}

// Receipt holds what a method adds to the scheme's receipt.
type Receipt struct {
	ChainID    uint64 `json:"chainId,omitzero"`
	ExternalID string `json:"externalId,omitempty"`
}

// AddReceipt reports a settled payment. The scheme has no receipt for any other.
func (c *Credential) AddReceipt(req *pipeline.Request, tx *journal.Transaction, extra Receipt, to *pipeline.Wire) {
	if tx.Payment.Status != journal.Settled {
		return
	}
	document, _ := json.Marshal(struct { // strings always encode
		Status      string `json:"status"`
		Method      string `json:"method"`
		Timestamp   string `json:"timestamp"`
		Reference   string `json:"reference"`
		ChallengeID string `json:"challengeId"`
		Receipt
	}{"success", c.Challenge.Method, tx.Payment.SettledAt.UTC().Format(time.RFC3339), tx.Payment.Reference, c.Challenge.ID, extra},
		jsontext.AllowInvalidUTF8(true))
	if req.Carrier&pipeline.Headers != 0 {
		to.AddHeader(receiptHeader, b64.EncodeToString(document))
	}
	if req.Carrier&pipeline.Metadata != 0 {
		to.SetMeta(receiptKey, document)
	}
}
