package console

import (
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal"
	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/report"
	"github.com/caddyagentcommerce/caddy-agent-commerce/pipeline"
	"github.com/caddyagentcommerce/caddy-agent-commerce/services/operator"
)

const (
	pageSize = 50
	// maxSearch is longer than anything that the journal can be searched by.
	maxSearch = 1024
)

type siteInfo struct {
	Name     string `json:"name"`
	Merchant string `json:"merchant"`
	// Modes starts with the kind of money that the site takes now, and has the other if it ever took that.
	Modes        []journal.Mode `json:"modes"`
	Capabilities []string       `json:"capabilities"`
}

func describeSite(r *request) (siteInfo, error) {
	p := r.pipeline
	info := siteInfo{Merchant: p.Config().Merchant, Modes: []journal.Mode{p.Mode()}}
	for _, c := range p.Capabilities() {
		if !c.Free() {
			info.Capabilities = append(info.Capabilities, c.ID)
		}
	}
	other := journal.Live
	if p.Mode() == journal.Live {
		other = journal.Test
	}
	earlier, err := r.summary().Search(r.ctx, journal.Filter{Site: r.name, Mode: other, Limit: 1}, "")
	if len(earlier) > 0 {
		info.Modes = append(info.Modes, other)
	}
	return info, err
}

// period is so many spans, the last of which is the present one. Zero is all that there are.
type period struct {
	span  report.Span
	count int
}

var periods = map[string]period{
	"24h": {report.Hour, 24}, "7d": {report.Day, 7}, "30d": {report.Day, 30}, "12m": {report.Month, 12}, "all": {report.Month, 0},
}

type revenueReport struct {
	Mode journal.Mode `json:"mode"`
	Span report.Span  `json:"span"`
	// Starts has every span of the period, with takings or without.
	Starts     []time.Time       `json:"starts"`
	Currencies []*report.Revenue `json:"currencies"`
	// CountedUntil is set while the summary is catching up with the journal.
	CountedUntil *time.Time `json:"countedUntil,omitzero"`
}

func revenue(r *request) (*revenueReport, error) {
	period, err := choose(r, "period", "30d", periods)
	if err != nil {
		return nil, err
	}
	answer := &revenueReport{Mode: r.mode, Span: period.span}
	if answer.CountedUntil, err = r.refresh(r.ctx); err != nil {
		return nil, err
	}
	now, since := r.pipeline.Now().UTC(), time.Time{}
	first := period.span.Start(now, 0)
	if period.count > 0 {
		first = period.span.Start(now, 1-period.count)
		since = first
	}
	answer.Currencies, err = r.summary().Revenue(r.ctx, report.Query{Site: r.name, Mode: r.mode, Span: period.span, Since: since})
	for _, currency := range answer.Currencies {
		if start := currency.Series[0].Start; start.Before(first) {
			first = start
		}
	}
	for start := first; !start.After(now); start = period.span.Start(start, 1) {
		answer.Starts = append(answer.Starts, start)
	}
	return answer, err
}

// states returns the filters that a list can have, by name.
func states(now time.Time) map[string]journal.Filter {
	return map[string]journal.Filter{
		"all":         {},
		"attention":   {Unresolved: true, Owed: true, NotReusableAt: now},
		"unresolved":  {Unresolved: true},
		"owed":        {Owed: true},
		"unconfirmed": {Unconfirmed: true},
		"open":        {Open: true},
		"settled":     {Status: journal.Settled},
		"refunded":    {Status: journal.Refunded},
		"refused":     {Status: journal.Refused},
		"released":    {Status: journal.Released},
		"reused":      {Status: journal.Reused},
	}
}

// page is part of a listing. Next, if there is more, is the "after" that continues it.
type page[T any] struct {
	Items []T    `json:"items"`
	Next  string `json:"next,omitzero"`
}

// pageOf makes a page from up to one more item than fits.
func pageOf[T any](items []T, id func(T) string) page[T] {
	if len(items) <= pageSize {
		return page[T]{Items: items}
	}
	return page[T]{items[:pageSize], id(items[pageSize-1])}
}

type listed struct {
	journal.Receipt
	State operator.State `json:"state"`
}

func transactions(r *request) (none page[listed], err error) {
	now := r.pipeline.Now()
	filter, err := choose(r, "state", "all", states(now))
	if err != nil {
		return none, err
	}
	query := r.URL.Query()
	text := strings.TrimSpace(query.Get("q"))
	if len(text) > maxSearch {
		return none, refuse(http.StatusBadRequest, "a search is at most %d bytes", maxSearch)
	}
	filter.Site, filter.Mode, filter.After, filter.Limit = r.name, r.mode, query.Get("after"), pageSize+1
	found, err := r.summary().Search(r.ctx, filter, text)
	items := make([]listed, len(found))
	for i, tx := range found {
		items[i] = listed{tx.Receipt(), operator.StateOf(tx, now)}
	}
	return pageOf(items, func(l listed) string { return l.ID }), err
}

type detail struct {
	*operator.Detail
	Subject string `json:"subject,omitzero"`
	// Funds is the balance that the payment bought credit for.
	Funds string `json:"funds,omitzero"`
	// RefundByTransfer says that the merchant sends a refund from its own wallet, and then names it.
	RefundByTransfer bool `json:"refundByTransfer"`
	// Unrefundable is why a refund would be refused.
	Unrefundable string `json:"unrefundable,omitzero"`
}

func transaction(r *request) (*detail, error) {
	tx, err := r.transaction()
	if err != nil {
		return nil, err
	}
	return r.describe(tx)
}

// transaction reads the one that the path names.
func (r *request) transaction() (*journal.Transaction, error) {
	tx, err := r.pipeline.Journal().Transaction(r.ctx, r.PathValue("id"))
	if errors.Is(err, journal.ErrNotFound) || err == nil && tx.Site != r.name {
		return nil, refuse(http.StatusNotFound, "this site has no transaction with that id")
	}
	return tx, err
}

func (r *request) describe(tx *journal.Transaction) (*detail, error) {
	described, err := operator.Describe(r.ctx, r.pipeline, tx)
	_, refunds := r.pipeline.Rail(tx.Payment.Rail).(pipeline.Refunder)
	d := &detail{Detail: described, Subject: tx.Subject, Funds: tx.Payment.Funds, RefundByTransfer: !refunds && !tx.Payment.Prepaid}
	if why := r.pipeline.Refundable(r.ctx, tx); why != nil {
		d.Unrefundable = why.Error()
	}
	return d, err
}

func balances(r *request) (page[*journal.Balance], error) {
	found, err := r.pipeline.Journal().Balances(r.ctx, r.name, r.URL.Query().Get("after"), pageSize+1)
	return pageOf(found, func(b *journal.Balance) string { return b.ID }), err
}

func liabilities(r *request) ([]journal.Liability, error) {
	return r.pipeline.Journal().Liabilities(r.ctx, r.name)
}
