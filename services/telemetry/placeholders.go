package telemetry

import (
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// Placeholders provides {http.agent_commerce.*} for a request. Few are ever asked for, so none is worked out until it is.
func Placeholders(caller *pipeline.Caller) caddy.ReplacerFunc {
	return func(key string) (any, bool) {
		name, ours := strings.CutPrefix(key, "http.agent_commerce.")
		if !ours { // which other goroutines may ask for, while the report is being made
			return nil, false
		}
		report := caller.Report
		switch {
		case report == nil:
		case name == "capability":
			return report.Request.Capability.ID, true
		case name == "channel":
			return report.Request.Channel, true
		case name == "outcome":
			return outcome(report), true
		case report.Transaction != nil && name == "from_earlier_call":
			return report.Transaction.Payment.ReusedFrom != "", true
		case report.Transaction != nil:
			for _, fact := range facts(report) {
				if fact.name == name {
					return fact.value, true
				}
			}
		}
		return nil, false
	}
}
