package pipeline_test

import (
	"encoding/json"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/report"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
)

// closedPeriod is a period's statement, as it was when an accountant took it.
type closedPeriod struct {
	report.Query
	statement string
}

// accountant reads the journal as another process would, on a disk that does not fail, and with a clock that is a little fast.
func (m *model) accountant() (*journal.Journal, *report.Summary) {
	now := func() time.Time { return m.clock().Add(5 * time.Second) }
	j := journal.New(m.store, now)
	return j, report.New(j, now)
}

func (m *model) statement(q report.Query) string {
	_, summary := m.accountant()
	statements, err := summary.Statements(m.t.Context(), q)
	must(m.t, err)
	text, err := json.Marshal(statements)
	must(m.t, err)
	return string(text)
}

// closeIfDue closes a period every few minutes. It draws nothing from the seed.
func (m *model) closeIfDue() {
	period := report.Query{Site: "model", Mode: journal.Test, Until: m.now.Add(2 * time.Second)}
	if len(m.closed) > 0 {
		period.Since = m.closed[len(m.closed)-1].Until
	}
	if period.Until.Sub(period.Since) >= 5*time.Minute {
		m.closed = append(m.closed, closedPeriod{period, m.statement(period)})
	}
}

// books is the sums of all entries.
type books struct {
	received, lost money.Amount
	credit         map[string]money.Amount
}

// auditBooks checks that no closed period has changed, and returns what the entries add up to.
func (m *model) auditBooks() books {
	j, summary := m.accountant()
	_, err := j.Prune(m.t.Context())
	must(m.t, err)
	for _, period := range m.closed {
		if now := m.statement(period.Query); now != period.statement {
			m.violate("the period until %s was\n%s\nand is\n%s", period.Until, period.statement, now)
		}
	}
	if len(m.closed) < 10 {
		m.violate("the run proves little: %d periods were closed", len(m.closed))
	}

	sums := books{credit: map[string]money.Amount{}}
	for entry, err := range report.Entries(m.t.Context(), j, journal.EntryFilter{}) {
		must(m.t, err)
		sums.received += entry.Received()
		sums.credit[entry.Balance] += entry.Credit()
		switch entry.Kind {
		case journal.Loss:
			sums.lost += entry.Amount
		case journal.LossRecovered:
			sums.lost -= entry.Amount
		case journal.Refund:
			m.violate("%s has a refund, which nobody made", entry.TransactionID)
		}
	}
	whole, err := summary.Statements(m.t.Context(), report.Query{Site: "model", Mode: journal.Test})
	must(m.t, err)
	if whole[0].Revenue.Amount() != sums.received.String() || whole[0].Lost.Amount() != sums.lost.String() {
		m.violate("the entries add up to %+v, and the statement is %+v", sums, whole[0])
	}
	return sums
}

// auditTakings holds the books to the world's own ledger.
func (m *model) auditTakings() {
	var paid, unpaidAdvances money.Amount
	for _, p := range m.proofs {
		amount := money.Unit
		if m.metered {
			amount = p.amount
		}
		if p.paid {
			paid += amount
		} else if p.advanced {
			unpaidAdvances += amount
		}
	}
	var listed money.Amount
	for tx, err := range m.pipeline.Journal().Each(m.t.Context(), journal.Filter{Status: journal.Lost}) {
		must(m.t, err)
		listed += tx.Payment.Price.Amount
	}
	// After a crash the gateway may count a result as lost that never left.
	sums := m.auditBooks()
	if sums.received != paid || sums.lost < unpaidAdvances || sums.lost != listed {
		m.violate("%s was paid and %s lost, and the entries have %s and %s", paid, unpaidAdvances, sums.received, sums.lost)
	}
}
