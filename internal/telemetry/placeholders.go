package telemetry

import (
	"github.com/caddyserver/caddy/v2"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

const prefix = "http.agent_commerce."

// Preview implements pipeline.Previewer. It sets the placeholders in time for the answer's headers.
func (s *Service) Preview(report *pipeline.Report) {
	req := report.Request
	replacer, ok := req.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer)
	if !ok {
		return
	}
	replacer.Set(prefix+"capability", req.Capability.ID)
	replacer.Set(prefix+"channel", req.Channel)
	replacer.Set(prefix+"outcome", outcome(report))
	tx := report.Transaction
	if tx == nil {
		return
	}
	replacer.Set(prefix+"request_id", tx.RequestID)
	replacer.Set(prefix+"mode", string(tx.Mode))
	replacer.Set(prefix+"rail", tx.Payment.Rail)
	replacer.Set(prefix+"payer", tx.Payment.Payer)
	replacer.Set(prefix+"amount", tx.Payment.Price.Amount.String())
	replacer.Set(prefix+"currency", tx.Payment.Price.Currency)
	replacer.Set(prefix+"payment", string(tx.Payment.Status))
	replacer.Set(prefix+"reference", tx.Payment.Reference)
}
