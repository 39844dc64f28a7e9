package telemetry

import (
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

type fact struct{ name, value string }

// facts lists what the log, events and placeholders say of a report's transaction.
func facts(report *pipeline.Report) [16]fact {
	tx := report.Transaction
	payment := &tx.Payment
	return [...]fact{
		{"request_id", tx.RequestID}, {"outcome", outcome(report)}, {"attention", attention(report)},
		{"site", tx.Site}, {"mode", string(tx.Mode)}, {"capability", tx.Capability}, {"channel", tx.Channel},
		{"rail", payment.Rail}, {"network", payment.Network}, {"payer", payment.Payer}, {"reference", payment.Reference},
		{"amount", payment.Price.Amount.String()}, {"currency", payment.Price.Currency},
		{"payment", string(payment.Status)}, {"execution", string(tx.Execution.Status)}, {"delivery", string(tx.Delivery.Status)},
	}
}

// log writes the transaction's line, as a warning if it needs attention.
func (s *Service) log(report *pipeline.Report) {
	level := zap.InfoLevel
	if attention(report) != "" {
		level = zap.WarnLevel
	}
	if entry := s.logger.Check(level, "transaction"); entry != nil {
		entry.Write(zap.Inline((*line)(report)))
	}
}

type line pipeline.Report

func (l *line) MarshalLogObject(to zapcore.ObjectEncoder) error {
	for _, fact := range facts((*pipeline.Report)(l)) {
		if fact.value != "" {
			to.AddString(fact.name, fact.value)
		}
	}
	if l.Transaction.Payment.Prepaid {
		to.AddBool("prepaid", true)
	}
	if l.Transaction.Payment.ReusedFrom != "" {
		to.AddBool("from_earlier_call", true)
	}
	if l.Request != nil {
		to.AddInt("backend_status", l.Transaction.Execution.BackendStatus)
		// Whole numbers encode several times faster than zap's fractions of a second.
		to.AddInt64("verify_us", l.Verify.Microseconds())
		to.AddInt64("journal_us", l.Journal.Microseconds())
		to.AddInt64("execute_us", l.Execute.Microseconds())
		to.AddInt64("settle_us", l.Settle.Microseconds())
	}
	return nil
}
