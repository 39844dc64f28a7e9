package console

import (
	"net/http"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/journal/report"
)

// period is the time that a request asks about, in the viewer's time zone.
type period struct {
	// Since and Until are zero where there is no bound. Until is exclusive.
	Since time.Time `json:"since"`
	Until time.Time `json:"until"`
	// span is the step of its chart.
	span report.Span
	zone *time.Location
}

// namedPeriod is so many units of the calendar, the last of which is the present one. Zero is all that there are.
type namedPeriod struct {
	count      int
	unit, span report.Span
}

var namedPeriods = map[string]namedPeriod{
	"today": {1, report.Day, report.Hour},
	"24h":   {24, report.Hour, report.Hour},
	"7d":    {7, report.Day, report.Day},
	"30d":   {30, report.Day, report.Day},
	"month": {1, report.Month, report.Day},
	"12m":   {12, report.Month, report.Month},
	"all":   {0, report.Month, report.Month},
}

// The years between which a period's bounds lie. They keep a series by months within report.MaxSeries.
const firstYear, lastYear = 2020, 2100

// period reads the query's tz, and either its since and until or the name of its period.
func (r *request) period(byDefault string) (p period, err error) {
	query := r.URL.Query()
	zone := query.Get("tz")
	p.zone, err = time.LoadLocation(zone)
	if err != nil || zone == "Local" {
		return p, refuse(http.StatusBadRequest, "tz is the name of a time zone, such as Europe/Berlin")
	}
	now := r.pipeline.Now().In(p.zone)

	if query.Get("since") == "" && query.Get("until") == "" {
		named, err := choose(r, "period", byDefault, namedPeriods)
		if err != nil {
			return p, err
		}
		p.span = named.span
		p.Until = named.unit.Start(now, 1)
		if named.count > 0 {
			p.Since = named.unit.Start(now, 1-named.count)
		}
		return p, nil
	}

	if query.Get("period") != "" {
		return p, refuse(http.StatusBadRequest, "send either period, or since and until")
	}
	if p.Since, err = r.bound("since", p.zone); err != nil {
		return p, err
	}
	if p.Until, err = r.bound("until", p.zone); err != nil {
		return p, err
	}
	if p.Until.IsZero() {
		p.Until = report.Day.Start(now, 1)
	}
	if !p.Since.Before(p.Until) {
		return p, refuse(http.StatusBadRequest, "the period must end after it begins")
	}
	p.span = spanFor(p.Until.Sub(p.Since))
	return p, nil
}

// bound reads a time, or a date that stands for its first moment.
func (r *request) bound(parameter string, zone *time.Location) (time.Time, error) {
	text := r.URL.Query().Get(parameter)
	if text == "" {
		return time.Time{}, nil
	}
	at, err := time.Parse(time.RFC3339, text)
	if err != nil {
		// By way of noon, since some zones skip midnight when their clocks change.
		at, err = time.ParseInLocation(time.DateOnly+" 15", text+" 12", zone)
		at = report.Day.Start(at, 0)
	}
	if err != nil || at.Year() < firstYear || at.Year() > lastYear {
		return at, refuse(http.StatusBadRequest, "%s is a date such as 2027-01-31 or an RFC 3339 time, in the years %d to %d",
			parameter, firstYear, lastYear)
	}
	return at.In(zone), nil
}

// spanFor returns the finest span whose bars still fit a chart.
func spanFor(length time.Duration) report.Span {
	const day = 24 * time.Hour
	switch {
	case length <= 2*day+time.Hour:
		return report.Hour
	case length <= 93*day:
		return report.Day
	}
	return report.Month
}

func (r *request) reportOn(p period) report.Query {
	return report.Query{Site: r.name, Mode: r.mode, Since: p.Since, Until: p.Until, Span: p.span, Zone: p.zone}
}
