package voucher

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Each message is the same JSON in a header and under a metadata key.
const (
	challengeHeader, challengeKey = "Voucher-Required", "voucher/required"
	proofHeader, proofKey         = "Voucher-Payment", "voucher/payment"
	receiptHeader, receiptKey     = "Voucher-Receipt", "voucher/receipt"
)

// send puts a message wherever the request's channel can carry it.
func send(req *pipeline.Request, to *pipeline.Wire, header, key string, message any) {
	text, _ := json.Marshal(message) // only strings
	if req.Carrier&pipeline.Headers != 0 {
		to.AddHeader(header, string(text))
	}
	if req.Carrier&pipeline.Metadata != 0 {
		to.SetMeta(key, text)
	}
}

type offer struct {
	rail   *Rail
	price  money.Price
	needed time.Duration
}

// Challenge implements pipeline.Offer.
func (o *offer) Challenge(req *pipeline.Request, c pipeline.Challenge, to *pipeline.Wire) {
	if c.Problem.Code == pipeline.PaymentRefused {
		return
	}
	send(req, to, challengeHeader, challengeKey, struct {
		money.Price
		Merchant string          `json:"merchant"`
		Ticket   pipeline.Ticket `json:"ticket"`
	}{o.price, o.rail.Merchant, c.Ticket})
}

type proof struct {
	voucher
	rail   *Rail
	text   string
	ticket pipeline.Ticket
}

// Decode implements pipeline.Rail.
func (r *Rail) Decode(req *pipeline.Request) (pipeline.Proof, error) {
	text := req.Wire.Meta[proofKey]
	if text == nil {
		text = []byte(req.Wire.Header.Get(proofHeader))
	}
	if len(text) == 0 {
		return nil, nil
	}
	var message struct {
		Voucher string          `json:"voucher"`
		Ticket  pipeline.Ticket `json:"ticket"`
	}
	if json.Unmarshal(text, &message) != nil {
		return nil, errors.New(`a payment is {"voucher": …, "ticket": …}`)
	}
	v, err := parse(message.Voucher)
	if err != nil {
		return nil, err
	}
	return &proof{voucher: v, rail: r, text: message.Voucher, ticket: message.Ticket}, nil
}

// Identity implements pipeline.Proof. The key comes from signed values, so no respelling of a voucher makes a new one.
func (p *proof) Identity() pipeline.Identity {
	return pipeline.Identity{ReplayKeys: [][]byte{journal.Key(name, string(p.rail.issuer), p.merchant, p.serial)}, Ticket: p.ticket}
}

// Verify implements pipeline.Offer.
func (o *offer) Verify(_ context.Context, _ *pipeline.Request, decoded pipeline.Proof) (none journal.Payment, _ error) {
	p := decoded.(*proof)
	switch {
	case !p.issuedBy(o.rail.issuer):
		return none, errors.New("the issuer did not sign this voucher")
	case p.merchant != o.rail.Merchant || p.value != o.price:
		return none, fmt.Errorf("the voucher must be for %s, made out to %s", o.price, o.rail.Merchant)
	case time.Until(p.expires) < o.needed:
		return none, errors.New("the voucher has expired, or will before the call can finish")
	}
	switch redeemer, err := o.rail.redeemer(p.serial); {
	case err != nil:
		return none, fmt.Errorf("%w: %w", pipeline.ErrUnavailable, err)
	case redeemer != "":
		return none, errors.New("the voucher has been redeemed")
	}
	// A voucher names no payer. Its serial is enough to find it again, and cannot pay.
	return journal.Payment{Price: p.value, Evidence: []byte(p.serial)}, nil
}

// Settle implements pipeline.Proof.
func (p *proof) Settle(_ context.Context, tx *journal.Transaction) pipeline.Settlement {
	return p.rail.redeem(p.serial, p.text, tx)
}

// Receipt implements pipeline.Proof.
func (*proof) Receipt(req *pipeline.Request, tx *journal.Transaction, to *pipeline.Wire) {
	send(req, to, receiptHeader, receiptKey, struct {
		Status    journal.PaymentStatus `json:"status"`
		Reference string                `json:"reference"`
	}{tx.Payment.Status, tx.Payment.Reference})
}
