package x402

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"regexp"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/wire"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/facilitator"
)

// The keys of the extensions that the rail declares.
const (
	ticketExtension     = "redelivery"
	identifierExtension = "payment-identifier"
	bazaarExtension     = "bazaar"
)

var (
	errNotOffered    = errors.New("the payment's scheme, network, asset or terms match none of the offers")
	identifierSyntax = regexp.MustCompile(`^[A-Za-z0-9_-]{16,128}$`)
)

// envelope is a buyer's payment in either version.
type envelope struct {
	Version    int                      `json:"x402Version"`
	Payload    jsontext.Value           `json:"payload"`
	Accepted   facilitator.Requirements `json:"accepted"`
	Extensions extensions               `json:"extensions"`
	// Version 1 has these instead of Accepted, which the scheme that knows them fills in.
	Scheme  string `json:"scheme"`
	Network string `json:"network"`
}

// extensions keeps the buyer's secrets apart from the others, which the facilitator may see.
type extensions struct {
	Redelivery struct {
		Info struct {
			Ticket pipeline.Ticket `json:"ticket"`
		} `json:"info"`
	} `json:"redelivery"`
	Identifier struct {
		Info struct {
			ID string `json:"id"`
		} `json:"info"`
	} `json:"payment-identifier"`
	// The facilitator gets our own listing, so that no buyer can rewrite the merchant's directory entry.
	Bazaar struct{}                  `json:"bazaar"`
	Others map[string]jsontext.Value `json:",embed"`
}

type proof struct {
	envelope
	payment  payment
	identity pipeline.Identity
	refusal  string
}

// Decode implements pipeline.Rail.
func (r *Rail) Decode(req *pipeline.Request) (pipeline.Proof, error) {
	v2, v1, meta := req.Wire.Header[proofHeader], req.Wire.Header[proofHeaderV1], req.Wire.Meta[ProofKey]
	if len(v2)+len(v1)+len(meta) == 0 {
		return nil, nil
	}
	p := new(proof)
	if err := p.read(append(v2[:len(v2):len(v2)], v1...), jsontext.Value(meta)); err != nil {
		return nil, err
	}
	if p.Version != 1 && p.Version != 2 {
		return nil, errors.New("the payment's x402Version must be 2 or 1")
	}
	for _, s := range r.schemes {
		var err error
		if p.payment, err = s.decode(&p.envelope); err != nil {
			return nil, err
		}
		if p.payment != nil {
			if err := p.identify(); err != nil {
				return nil, err
			}
			p.identity.Sender = func(context.Context) (string, bool) { return r.Sender(p.payment.(*evm.Payment)) }
			return p, nil
		}
	}
	return nil, errNotOffered
}

func (e *envelope) read(texts []string, meta jsontext.Value) error {
	const what = "the x402 payment"
	var text string
	switch {
	case meta.Kind() == '"' && json.Unmarshal(meta, &text) == nil:
		texts = append(texts, text)
	case meta != nil && len(texts) == 0:
		return wire.Unmarshal(what, meta, e)
	case meta != nil:
		texts = append(texts, "")
	}
	// Some clients send one payment under both versions' headers.
	for _, other := range texts[1:] {
		if other != texts[0] {
			return errors.New("the request has several x402 payments; send one")
		}
	}
	return wire.Decode(what, texts[0], base64.RawStdEncoding, e)
}

func (p *proof) identify() error {
	id := p.Extensions.Identifier.Info.ID
	if id != "" && !identifierSyntax.MatchString(id) {
		return errors.New("a payment-identifier's id is 16 to 128 letters, digits, dashes and underscores")
	}
	p.identity = pipeline.Identity{ReplayKeys: [][]byte{p.payment.ReplayKey()}, Ticket: p.Extensions.Redelivery.Info.Ticket, IdempotencyKey: id}
	return nil
}

// Identity implements pipeline.Proof.
func (p *proof) Identity() pipeline.Identity { return p.identity }

// Settle implements pipeline.Proof.
func (p *proof) Settle(ctx context.Context, tx *journal.Transaction) pipeline.Settlement {
	settlement := p.payment.Settle(ctx, tx)
	p.refusal = settlement.Reason
	return settlement
}

// Receipt implements pipeline.Proof.
func (p *proof) Receipt(req *pipeline.Request, tx *journal.Transaction, to *pipeline.Wire) {
	header, network := receiptHeader, tx.Payment.Network
	if p.Version == 1 {
		header = receiptHeaderV1
		if network == p.Accepted.Network {
			network = p.Network
		}
	}
	report := settleResponse(tx, network, p.refusal)
	if req.Carrier&pipeline.Headers != 0 {
		to.AddHeader(header, base64.StdEncoding.EncodeToString(report))
	}
	if req.Carrier&pipeline.Metadata != 0 {
		to.SetMeta(ReceiptKey, report)
	}
}

// ReceiptOf returns a transaction's receipt from the journal alone, or nil unless this rail has
// an answer to its settlement.
func ReceiptOf(tx *journal.Transaction) []byte {
	if tx == nil || tx.Payment.Rail != name || tx.Payment.SettledAt.IsZero() && tx.Payment.Status != journal.Refused {
		return nil
	}
	return settleResponse(tx, tx.Payment.Network, "")
}

func settleResponse(tx *journal.Transaction, network, refusal string) []byte {
	paid := tx.Payment.Status == journal.Settled || tx.Payment.Status == journal.Refunded
	report := append(make([]byte, 0, 256), `{"success":true`...)
	if !paid {
		report = appendString(append(report[:0], `{"success":false,"errorReason":`...), cmp.Or(refusal, "settlement_failed"))
	}
	report = appendString(append(report, `,"transaction":`...), tx.Payment.Reference)
	report = appendString(append(report, `,"network":`...), network)
	report = append(appendString(append(report, `,"payer":`...), tx.Payment.Payer), '}')
	return report
}

// appendString appends a JSON string, in which invalid UTF-8 becomes U+FFFD.
func appendString(to []byte, text string) []byte {
	to, _ = jsontext.AppendQuote(to, text)
	return to
}
