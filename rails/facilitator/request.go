package facilitator

import "slices"

// Requirements is one entry of an x402 version 2 challenge's "accepts".
type Requirements struct {
	Scheme            string `json:"scheme"`
	Network           string `json:"network"`
	Amount            string `json:"amount"`
	Asset             string `json:"asset"`
	PayTo             string `json:"payTo"`
	MaxTimeoutSeconds int64  `json:"maxTimeoutSeconds"`
	Extra             Extra  `json:"extra"`
}

// Extra holds the parts of Requirements that depend on the scheme.
type Extra struct {
	Name           string `json:"name,omitempty"`
	Version        string `json:"version,omitempty"`
	TransferMethod string `json:"assetTransferMethod,omitempty"`
	Flow           string `json:"paymentFlow,omitempty"`
}

// Body assembles the request that /verify and /settle share, from JSON. It is version 2 whatever
// the buyer spoke, since the signature is the same. members, if any, start with a comma and join
// the payment beside its payload.
func Body(requirements, payload, members []byte) []byte {
	return slices.Concat(
		[]byte(`{"x402Version":2,"paymentRequirements":`), requirements,
		[]byte(`,"paymentPayload":{"x402Version":2,"accepted":`), requirements,
		[]byte(`,"payload":`), payload, members, []byte(`}}`))
}
