package paymentauth

import (
	"errors"
	"time"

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

// Decode finds a credential for the scheme's method. It returns nil, nil if there is none.
func (s *Scheme) Decode(req *pipeline.Request) (*Credential, error) {
	c, err := find(&req.Wire)
	if err != nil {
		return nil, fault{err, "malformed-credential"}
	}
	if c == nil || c.Challenge.Method != s.method || c.Challenge.Intent != intent {
		return nil, nil
	}
	// A malformed binding leaves the credential without a ticket, and fails Offer.Check.
	var bound binding
	if err := wire.Decode("opaque", c.Challenge.Opaque, b64, &bound); err == nil {
		c.ticket = bound.Ticket
	}
	return c, nil
}

// DecodePayload reads the payload into the method's own type.
func (c *Credential) DecodePayload(payload any) error {
	return wire.Unmarshal("the credential's payload", c.Payload, payload)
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
				texts = append(texts, credentials...)
				found = at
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

type receipt struct {
	Status      string `json:"status"`
	Method      string `json:"method"`
	Timestamp   string `json:"timestamp"`
	Reference   string `json:"reference"`
	ChallengeID string `json:"challengeId"`
	Receipt
}

// AddReceipt reports a settled payment. The scheme has no receipt for any other.
func (c *Credential) AddReceipt(req *pipeline.Request, tx *journal.Transaction, extra Receipt, to *pipeline.Wire) {
	if tx.Payment.Status != journal.Settled {
		return
	}
	document := encode(receipt{
		Status:      "success",
		Method:      c.Challenge.Method,
		Timestamp:   tx.Payment.SettledAt.UTC().Format(time.RFC3339),
		Reference:   tx.Payment.Reference,
		ChallengeID: c.Challenge.ID,
		Receipt:     extra,
	})
	if req.Carrier&pipeline.Headers != 0 {
		to.AddHeader(receiptHeader, b64.EncodeToString(document))
	}
	if req.Carrier&pipeline.Metadata != 0 {
		to.SetMeta(receiptKey, document)
	}
}
