package telemetry

import (
	"cmp"
	"context"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/report"
	"github.com/caddyagentcommerce/caddy-agent-commerce/money"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
)

// entryCounters are the counters that each kind of entry adds to.
var entryCounters = map[journal.EntryKind]*prometheus.CounterVec{
	journal.Sale:         revenue,
	journal.CreditBought: revenue,
	journal.Refund:       refunds,
	journal.Chargeback:   chargebacks,
	journal.Loss:         losses,
	journal.CreditSpent:  creditSpent,
}

// countEntry counts an entry that this process has made.
func countEntry(e *journal.Entry) {
	counter := entryCounters[e.Kind]
	if counter == nil {
		return
	}
	capability := e.Capability
	if e.Transaction != nil {
		capability = cmp.Or(e.Transaction.SoldThrough, capability)
	}
	counter.WithLabelValues(e.Site, string(e.Mode), capability, e.Channel, e.Rail, e.Currency).
		Add(float64(e.Amount) / float64(money.Unit))
}

// books reports a site's totals since its beginning. It reads the journal at each scrape, so unlike
// the counters it has what other nodes and commands have recorded, and survives a restart.
type books struct {
	pipeline *pipeline.Pipeline
	summary  *report.Summary
	gauge    *prometheus.Desc
}

func newBooks(p *pipeline.Pipeline) *books {
	site := prometheus.Labels{"site": p.Config().Site, "mode": string(p.Mode())}
	gauge := prometheus.NewDesc(namespace+"books", "The totals of all entries, as a statement has them.", []string{"currency", "total"}, site)
	return &books{pipeline: p, summary: report.New(p.Journal(), p.Now), gauge: gauge}
}

func (b *books) Describe(to chan<- *prometheus.Desc) { to <- b.gauge }

// Collect leaves out totals that it cannot read, as an error would fail all of Caddy's metrics.
func (b *books) Collect(to chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	statements, err := b.summary.Statements(ctx, report.Query{Site: b.pipeline.Config().Site, Mode: b.pipeline.Mode()})
	if err != nil {
		b.pipeline.Logger().Warn("adding up the books for metrics", zap.Error(err))
	}
	for _, s := range statements {
		for name, total := range map[string]report.Total{
			"received": s.Revenue, "sales": s.Sales, "refunded": s.Refunded, "charged_back": s.ChargedBack, "lost": s.Lost,
			"credit_spent": s.Credit, "credit_unspent": s.ClosingCredit,
		} {
			amount, _ := strconv.ParseFloat(total.Amount(), 64) // it is always a decimal
			to <- prometheus.MustNewConstMetric(b.gauge, prometheus.GaugeValue, amount, s.Currency, name)
		}
	}
}
