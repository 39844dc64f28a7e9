package ap2

import (
	"cmp"
	"strings"

	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const receiptType = "receipt+jwt"

// receipt has the claims of AP2's checkout receipt and of its payment receipt.
type receipt struct {
	Status    string `json:"status"`
	Issuer    string `json:"iss"`
	IssuedAt  int64  `json:"iat"`
	Reference string `json:"reference"`

	Error       string `json:"error,omitzero"`
	Description string `json:"error_description,omitzero"`

	OrderID      string `json:"order_id,omitzero"`
	PaymentID    string `json:"payment_id,omitzero"`
	PSP          string `json:"psp_confirmation_id,omitzero"`
	Confirmation string `json:"network_confirmation_id,omitzero"`
}

const subjectPrefix = "ap2:"

// subject keeps the mandates' references with the transaction, since a retry need not bring them.
func subject(p *purchase) string {
	if p.payments == nil {
		return subjectPrefix + p.checkouts.reference()
	}
	return subjectPrefix + p.checkouts.reference() + ":" + p.payments.reference()
}

// Receipt implements pipeline.Authorizer. An agent may use its open mandate again after an error
// receipt, so there is none unless the holds are free.
func (a *Authorizer) Receipt(req *pipeline.Request, tx *journal.Transaction, to *pipeline.Wire) {
	references, ours := strings.CutPrefix(tx.Subject, subjectPrefix)
	if !ours {
		return
	}
	var ofCheckout, ofPayment receipt
	switch {
	case tx.Payment.Status == journal.Settled:
		ofCheckout = receipt{Status: "Success", OrderID: tx.RequestID}
		ofPayment = receipt{Status: "Success", PSP: tx.RequestID, Confirmation: cmp.Or(tx.Payment.Reference, tx.RequestID)}
	case !tx.KeepsClaims():
		ofCheckout = receipt{Status: "Error", Error: "payment_" + string(tx.Payment.Status), Description: "Nothing was charged."}
		ofPayment = ofCheckout
	default:
		return
	}
	ofPayment.PaymentID = tx.RequestID
	ofCheckout.Reference, ofPayment.Reference, _ = strings.Cut(references, ":")
	a.add(req, checkoutReceiptPlace, ofCheckout, to)
	if ofPayment.Reference != "" {
		a.add(req, paymentReceiptPlace, ofPayment, to)
	}
}

// addRefusal gives an error receipt, unless the same mandate is in a purchase that may be paid.
func (a *Authorizer) addRefusal(req *pipeline.Request, mandates chain, refused *refusal, to *pipeline.Wire) {
	if mandates == nil {
		return
	}
	if tx, err := a.holder(req.Context(), a.hold("closed", mandates.reference())); err == nil && !tx.KeepsClaims() {
		a.add(req, checkoutReceiptPlace, receipt{Status: "Error", Reference: mandates.reference(), Error: refused.code, Description: refused.reason}, to)
	}
}

func (a *Authorizer) add(req *pipeline.Request, at place, r receipt, to *pipeline.Wire) {
	r.Issuer, r.IssuedAt = a.MerchantID, a.pipeline.Now().Unix()
	signed, err := a.keys.JWT(receiptType, r)
	if err != nil {
		a.pipeline.Logger().Error("signing an AP2 receipt", zap.Error(err))
		return
	}
	at.put(req, signed, to)
}
