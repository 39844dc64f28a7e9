package facilitator

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/web/outbound"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Settle asks the facilitator, once, to submit the payment in body on the CAIP-2 network. The
// outcome's reason is safe to log, and an unknown outcome may have a reference too.
func (c *Client) Settle(ctx context.Context, network string, body []byte) pipeline.Settlement {
	answer, err := c.call(ctx, http.MethodPost, c.settle, body)
	return outcomeOf(answer, err, network)
}

// SettleAmount is Settle for so many of the token's units, which in the upto scheme may be fewer than were verified.
func (c *Client) SettleAmount(ctx context.Context, network string, body []byte, units string) pipeline.Settlement {
	body, err := withAmount(body, units)
	if err != nil {
		return pipeline.Settlement{Verdict: pipeline.NotSent, Reason: err.Error()}
	}
	answer, err := c.call(ctx, http.MethodPost, c.settle, body)
	outcome := outcomeOf(answer, err, network)

	var said struct {
		Amount string `json:"amount"`
	}
	_ = json.Unmarshal(answer.Body, &said) // it need not repeat the amount
	if outcome.Verdict == pipeline.Settled && said.Amount != "" && said.Amount != units {
		outcome.Verdict = pipeline.Unknown
		outcome.Reason = "success was reported for another amount than " + units + " units"
	}
	return outcome
}

func outcomeOf(answer outbound.Answer, err error, network string) pipeline.Settlement {
	switch {
	case errors.Is(err, outbound.ErrNotSent):
		return pipeline.Settlement{Verdict: pipeline.NotSent, Reason: err.Error(), Outage: true}
	case err != nil:
		return pipeline.Settlement{Reason: err.Error(), Outage: true}
	}
	return classify(answer, network)
}

// classify reads a settle answer. Whatever is not listed here is unknown.
//
//	200, success, a transaction, our network                settled
//	200 or 400, no transaction, a reason in refusals        refused
//	200 or 400, no transaction, a reason in merchantFaults  not sent
//	Coinbase's 402 for an unpaid bill                       not sent
//
// A 401 or 403 is unknown too. The same credentials have just passed /verify, so it may come from
// a step after the transfer, and a buyer who was told to pay again would pay twice.
func classify(answer outbound.Answer, network string) pipeline.Settlement {
	var said struct {
		Success     *bool  `json:"success"`
		Transaction string `json:"transaction"`
		Network     string `json:"network"`
		Reason      string `json:"errorReason"`
		// Status marks a failure that is not final, in a draft of the specification.
		Status jsontext.Value `json:"status"`
	}
	err := json.Unmarshal(answer.Body, &said)
	readable := err == nil && said.Success != nil
	var outcome pipeline.Settlement
	if isTransactionID(said.Transaction) {
		outcome.Reference = said.Transaction
	}
	switch {
	case isUnpaidBill(answer) && said.Transaction == "":
		return pipeline.Settlement{Verdict: pipeline.NotSent, Reason: unexpected(answer).Error(), Outage: true}
	case !readable:
		outcome.Reason = unexpected(answer).Error()
		outcome.Outage = isOutageStatus(answer.Status) && readErrorBody(answer.Body).paymentReason() == ""
	case !*said.Success:
		reason := reasonCode(said.Reason)
		if carriesVerdict(answer.Status) && said.Transaction == "" && said.Status == nil {
			return classifyFailure(reason)
		}
		outcome.Reason = reason
		outcome.Outage = isOutage(reason) || refusesMerchant(answer.Status)
	case answer.Status == http.StatusOK && outcome.Reference != "" && said.Network == network:
		outcome.Verdict = pipeline.Settled
	default:
		outcome.Reason = "success was reported without a transaction on " + network
	}
	return outcome
}

// classifyFailure reads the reason for a failure that is final, and names no transaction.
func classifyFailure(reason string) pipeline.Settlement {
	if fault, ours := merchantFaults[reason]; ours {
		return pipeline.Settlement{Verdict: pipeline.NotSent, Reason: fault.explain(reason), Outage: !fault.partial}
	}
	if refusals[reason] {
		return pipeline.Settlement{Verdict: pipeline.Refused, Reason: reason}
	}
	return pipeline.Settlement{Reason: reason, Outage: isOutage(reason)}
}

// isOutageStatus leaves out the statuses by which a server finds fault with one request's body.
func isOutageStatus(status int) bool {
	switch status {
	case http.StatusBadRequest, http.StatusConflict, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
		return false
	}
	return true
}

// refusesMerchant reports whether a status is about the merchant's account, whatever reason comes with it.
func refusesMerchant(status int) bool {
	return status == http.StatusUnauthorized || status == http.StatusForbidden || status == http.StatusTooManyRequests
}

// isTransactionID admits EVM hashes and Solana signatures, and nothing that could break out of
// a header, a link or a JSON string.
func isTransactionID(id string) bool {
	return id != "" && len(id) <= 128 && !strings.ContainsFunc(id, func(r rune) bool {
		return (r < '0' || r > '9') && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z')
	})
}
