package console

import (
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/report"
)

type revenueReport struct {
	Mode journal.Mode `json:"mode"`
	period
	Span report.Span `json:"span"`
	// Starts has every span of the period, with takings or without.
	Starts     []time.Time       `json:"starts"`
	Currencies []*report.Revenue `json:"currencies"`
}

func revenue(r *request) (*revenueReport, error) {
	p, err := r.period("30d")
	if err != nil {
		return nil, err
	}
	r.refresh(r.ctx)
	currencies, err := r.summary().Revenue(r.ctx, r.reportOn(p))
	if err != nil {
		return nil, err
	}

	if p.Since.IsZero() { // the chart begins with the first takings
		p.Since = p.span.Start(p.Until.Add(-time.Millisecond), 0)
		for _, currency := range currencies {
			if len(currency.Series) > 0 && currency.Series[0].Start.Before(p.Since) {
				p.Since = currency.Series[0].Start
			}
		}
	}
	answer := &revenueReport{Mode: r.mode, period: p, Span: p.span, Currencies: currencies}
	for start := p.span.Start(p.Since, 0); start.Before(p.Until); start = p.span.Start(start, 1) {
		answer.Starts = append(answer.Starts, start)
	}
	return answer, nil
}
