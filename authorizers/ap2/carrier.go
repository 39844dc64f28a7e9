package ap2

import (
	"encoding/base64"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/input/wire"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// place is where a token travels, in each carrier. AP2 names none; the mandates' keys are its samples'.
type place struct{ header, key string }

var (
	challengePlace       = place{"Ap2-Checkout", "ap2.checkouts"}
	checkoutPlace        = place{"Ap2-Checkout-Mandate", "ap2.mandates.CheckoutMandateSdJwt"}
	paymentPlace         = place{"Ap2-Payment-Mandate", "ap2.mandates.PaymentMandateSdJwt"}
	checkoutReceiptPlace = place{"Ap2-Checkout-Receipt", "ap2.CheckoutReceipt"}
	paymentReceiptPlace  = place{"Ap2-Payment-Receipt", "ap2.PaymentReceipt"}
)

// envelopeHeader carries a checkout mandate as other gateways' clients send it.
const envelopeHeader = "Agent-Authorization"

// SecretHeaders implements pipeline.Authorizer.
func (*Authorizer) SecretHeaders() []string {
	return []string{challengePlace.header, checkoutPlace.header, paymentPlace.header, checkoutReceiptPlace.header, paymentReceiptPlace.header, envelopeHeader}
}

// offer is a checkout, with what a client would otherwise have to read out of it.
type offer struct {
	JWT      string      `json:"checkout_jwt"`
	Price    money.Price `json:"price"`
	Audience string      `json:"aud"`
	Nonce    string      `json:"nonce"`
}

// Challenge implements pipeline.Authorizer. It offers a checkout for each price, and writes nothing.
func (a *Authorizer) Challenge(req *pipeline.Request, to *pipeline.Wire) {
	var offers []offer
	for _, price := range req.Prices {
		c := a.newCheckout(req, price)
		signed, err := a.keys.JWT(checkoutType, c)
		if err != nil {
			a.pipeline.Logger().Error("signing a checkout", zap.Error(err))
			return
		}
		offers = append(offers, offer{signed, price, a.Audience, c.ID})
		line := pipeline.HeaderLineBytes(challengePlace.header, signed)
		if req.Carrier&pipeline.Headers != 0 && line <= a.pipeline.SpareHeaderBytes(to) {
			to.AddHeader(challengePlace.header, signed)
		}
	}
	list, _ := json.Marshal(offers, jsontext.AllowInvalidUTF8(true)) // strings always encode
	if req.Carrier&pipeline.Metadata != 0 {
		to.SetMeta(challengePlace.key, list)
	}
	if req.Carrier&pipeline.Headers != 0 {
		to.Body = append(to.Body, pipeline.Member{Name: "ap2", Value: list})
	}
}

// read finds and parses the mandates.
func (p *purchase) read(from *pipeline.Wire) (err error) {
	var enveloped []string
	for _, text := range from.Header[envelopeHeader] {
		var envelope struct {
			Method  string `json:"method"`
			Payload string `json:"payload"`
		}
		if err := wire.Decode(envelopeHeader, text, base64.RawURLEncoding, &envelope); err != nil {
			return badCredential("%v", err)
		}
		if envelope.Method == "ap2" {
			enveloped = append(enveloped, envelope.Payload)
		}
	}
	if p.checkouts, err = checkoutPlace.find(from, enveloped); err != nil {
		return err
	}
	p.payments, err = paymentPlace.find(from, nil)
	return err
}

// find returns the mandate in a place or among the others, or nil if there is none.
func (at place) find(from *pipeline.Wire, others []string) (chain, error) {
	texts := slices.Concat(others, from.Header[at.header])
	if value := from.Meta[at.key]; value != nil {
		var text string
		if json.Unmarshal(value, &text) != nil {
			return nil, badCredential("%s is not a string", at.key)
		}
		texts = append(texts, text)
	}
	switch texts = slices.Compact(texts); len(texts) {
	case 0:
		return nil, nil
	case 1:
		return parseChain(texts[0])
	}
	return nil, badCredential("the request has several mandates of one kind")
}

// put adds a JWT to an answer.
func (at place) put(req *pipeline.Request, jwt string, to *pipeline.Wire) {
	if req.Carrier&pipeline.Headers != 0 {
		to.AddHeader(at.header, jwt)
	}
	if req.Carrier&pipeline.Metadata != 0 {
		to.SetMeta(at.key, []byte(`"`+jwt+`"`))
	}
}
