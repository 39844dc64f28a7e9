package facilitator

import (
	"errors"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Requirements is one entry of an x402 version 2 challenge's "accepts".
type Requirements struct {
	Scheme            string `json:"scheme"`
	Network           string `json:"network"`
	Amount            string `json:"amount"`
	Asset             string `json:"asset"`
	PayTo             string `json:"payTo"`
	MaxTimeoutSeconds int64  `json:"maxTimeoutSeconds"`
	// Extra is an object whose members depend on the mechanism.
	Extra jsontext.Value `json:"extra"`
}

// Resource says what is being bought.
type Resource struct {
	Description string `json:"description,omitempty"`
	URL         string `json:"url"`
}

// Details are the optional parts of a payment.
type Details struct {
	Resource   Resource                  `json:"resource,omitzero"`
	Extensions map[string]jsontext.Value `json:"extensions,omitzero"`
}

type request struct {
	Version      int          `json:"x402Version"`
	Requirements Requirements `json:"paymentRequirements"`
	Payment      payment      `json:"paymentPayload"`
}

type payment struct {
	Version  int          `json:"x402Version"`
	Accepted Requirements `json:"accepted"`
	Payload  any          `json:"payload"`
	Details
}

// Body encodes the request that /verify and /settle share. It is version 2 whatever the buyer
// spoke, since the signature is the same. Its error is the buyer's fault, and quotes nothing.
func Body(requirements Requirements, payload any, details Details) ([]byte, error) {
	body, err := json.Marshal(request{
		Version:      2,
		Requirements: requirements,
		Payment:      payment{Version: 2, Accepted: requirements, Payload: payload, Details: details},
	}, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		// All else is our own, or has been decoded.
		return nil, errors.New("the payment's extensions are nested too deeply")
	}
	return body, nil
}

// withAmount returns a Body with another amount in its requirements. The option that the buyer accepted stays as it was.
func withAmount(body []byte, units string) ([]byte, error) {
	var r struct {
		Version      int            `json:"x402Version"`
		Requirements Requirements   `json:"paymentRequirements"`
		Payment      jsontext.Value `json:"paymentPayload"`
	}
	if err := json.Unmarshal(body, &r); err != nil {
		return nil, errors.New("the stored authorization is unreadable")
	}
	if r.Requirements.Amount == units {
		return body, nil
	}
	r.Requirements.Amount = units
	return json.Marshal(r)
}

// Bodies returns Body, and the body to keep for a repeat of the settlement. That one
// needs no extensions, among which a listing can be many times the size of the payment.
func Bodies(requirements Requirements, payload any, details Details) (first, repeat []byte, err error) {
	first, err = Body(requirements, payload, details)
	if err != nil || len(details.Extensions) == 0 {
		return first, first, err
	}
	repeat, err = Body(requirements, payload, Details{Resource: details.Resource})
	return first, repeat, err
}
