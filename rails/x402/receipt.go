package x402

import (
	"cmp"
	"encoding/base64"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/rails/evm/permit2"
)

// settleResponse is the protocol's receipt.
type settleResponse struct {
	Success     bool   `json:"success"`
	ErrorReason string `json:"errorReason,omitempty"`
	Transaction string `json:"transaction"`
	Network     string `json:"network"`
	Payer       string `json:"payer"`
	// Amount is what an upto payment took, in its token's units.
	Amount string       `json:"amount,omitempty"`
	Extra  receiptExtra `json:"extra,omitzero"`
}

// receiptExtra tells a buyer why a receipt names no transaction yet.
type receiptExtra struct {
	Status journal.PaymentStatus `json:"status,omitzero"`
}

func newSettleResponse(tx *journal.Transaction, refusal string) settleResponse {
	payment := &tx.Payment
	response := settleResponse{
		Success:     payment.Status.WasSettled(),
		Transaction: payment.Reference,
		Network:     payment.Network,
		Payer:       payment.Payer,
	}
	if response.Success {
		response.Amount = permit2.UptoAmount(payment)
	}
	if tx.Collecting() { // clients take anything but success for a reason to pay again
		response.Success = true
		response.Extra.Status = journal.Collecting
	}
	if !response.Success {
		response.ErrorReason = cmp.Or(refusal, "settlement_failed")
	}
	return response
}

// Receipt implements pipeline.Proof.
func (p *proof) Receipt(req *pipeline.Request, tx *journal.Transaction, to *pipeline.Wire) {
	response := newSettleResponse(tx, p.refusal)
	header := receiptHeader
	if p.sent.Version == 1 {
		header = receiptHeaderV1
		// On redelivery the payment may be on another network, whose version 1 name we were not given.
		if response.Network == p.decoded.Network() {
			response.Network = p.sent.NetworkV1
		}
	}
	document := encode(response)
	if req.Carrier&pipeline.Headers != 0 {
		to.AddHeader(header, base64.StdEncoding.EncodeToString(document))
	}
	if req.Carrier&pipeline.Metadata != 0 {
		to.SetMeta(ReceiptKey, []byte(document))
	}
}

// ReceiptOf returns a transaction's receipt from the journal alone, or nil unless this rail has
// an answer to its settlement.
func ReceiptOf(tx *journal.Transaction) []byte {
	if tx == nil || tx.Payment.Rail != name {
		return nil
	}
	if tx.Payment.SettledAt.IsZero() && tx.Payment.Status != journal.Refused && !tx.Collecting() {
		return nil
	}
	return encode(newSettleResponse(tx, ""))
}
